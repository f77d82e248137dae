#pragma once

#include <map>

#include "base/blocks.hpp"
#include "base/intrusive_list.hpp"
#include "mover/frames.hpp"
#include "mover/usage.hpp"

namespace millrace::detail {

class inbound;
class lane;
class transfer;
struct in_line;

/// The transfers that are taking bytes from one lane, by the ids that the peer gave them.
class fetch_queue {
public:
    explicit fetch_queue(lane& of) noexcept : lane_(of) {}

    void add(std::uint32_t id, inbound& fetcher) { by_id_.emplace(id, &fetcher); }
    void remove(std::uint32_t id) noexcept { by_id_.erase(id); }
    [[nodiscard]] inbound* find(std::uint32_t id) const noexcept;
    [[nodiscard]] std::size_t size() const noexcept { return by_id_.size(); }

    /// For one that must wait for chunks or pins.
    void line_up(transfer& fetcher) noexcept;
    [[nodiscard]] bool waiting() const noexcept { return !line_.empty(); }
    bool pump();

    /// A `data`, `stream` or `offer` frame.
    void on_piece(const wire::control& frame, frame_view rest);
    void on_stream_received();
    [[nodiscard]] bool streaming() const noexcept { return streaming_ != nullptr; }

    /// The link has been shut.
    void end_all(const error_code& why) noexcept;

    [[nodiscard]] usage& chunks() noexcept { return chunks_; }
    [[nodiscard]] usage& pinned_bytes() noexcept { return pinned_bytes_; }

private:
    lane& lane_;
    intrusive_list<transfer, in_line> line_;
    std::map<std::uint32_t, inbound*, std::less<>,
             block_allocator<std::pair<const std::uint32_t, inbound*>>>
        by_id_;
    inbound* streaming_ = nullptr;
    usage chunks_;
    usage pinned_bytes_;
};

}  // namespace millrace::detail
