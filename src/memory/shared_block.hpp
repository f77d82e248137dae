#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <millrace/detail/segment.hpp>
#include <millrace/error.hpp>
#include <mutex>

#include "base/unique_fd.hpp"

namespace millrace::detail {

class device;

/// Host memory in a sealed memfd, which a peer on this host can map.
class shared_block {
public:
    /// Zeroed, mapped read-write and a whole number of pages. Null on failure.
    static std::shared_ptr<shared_block> create(std::size_t size, error_code& ec);

    /// Maps a peer's block, having checked that it is sealed against shrinking and at least `size`
    /// long. The descriptor is not kept. Null on failure.
    static std::shared_ptr<shared_block> map(const unique_fd& fd, std::size_t size, bool writable,
                                             error_code& ec);

    shared_block(const shared_block&) = delete;
    shared_block& operator=(const shared_block&) = delete;
    ~shared_block();

    [[nodiscard]] std::byte* data() const noexcept { return range_.data; }
    [[nodiscard]] std::size_t size() const noexcept { return range_.size; }

    /// Never zero, and never reused within a process.
    [[nodiscard]] std::uint64_t id() const noexcept { return id_; }

    /// -1 for a peer's block and after `close_descriptor`: it then cannot be shared.
    [[nodiscard]] int descriptor() const noexcept { return fd_.get(); }
    void close_descriptor() noexcept { fd_.reset(); }

    /// Pins the block for GPU copies, the first time. Failure only makes those copies slower.
    /// Slow, and thread-safe.
    error_code pin_for(device& gpu, int ordinal);
    [[nodiscard]] bool pin_tried() const noexcept { return pin_tried_; }

private:
    shared_block(unique_fd fd, segment range, bool writable) noexcept;

    unique_fd fd_;
    segment range_;
    std::uint64_t id_;
    bool writable_;
    std::mutex pinning_;
    std::atomic<bool> pin_tried_{false};
    std::shared_ptr<void> device_pin_;
};

}  // namespace millrace::detail
