#pragma once

#include <map>
#include <vector>

#include "protocol/arrival.hpp"
#include "protocol/operation.hpp"
#include "protocol/receive_window.hpp"

namespace millrace::detail {

struct in_line;

/// What a connection's peer has sent: it checks each frame, keeps the credit, and knows what has
/// become of every announcement.
class inbox {
public:
    static constexpr std::uint32_t most_announcements = 500'000;

    inbox(connection& of, engine& in) noexcept;
    inbox(const inbox&) = delete;
    inbox& operator=(const inbox&) = delete;
    ~inbox() = default;

    /// The window that the handshake gave the peer, where that may be less than usual.
    void open(std::size_t promised) noexcept { window_.open(promised); }

    /// Lets messages match, starting with those that came before the endpoint was accepted.
    void admit();

    void on_eager(frame_view frame);
    void on_announce(frame_view frame);
    void on_control(const wire::control& frame, frame_view rest);
    void on_stream_received();

    /// An eager payload has been copied out or thrown away, so its credit is free.
    void on_consumed(std::size_t payload) noexcept {
        if (window_.free(wire::cost_of(payload))) {
            return_credit();
        }
    }

    /// Remembers an announcement that the matcher has kept, matched or handed to a probe.
    void track(arrival& message) noexcept;

    /// Throws away a claimed message. Its send completes.
    void discard(arrival::pointer message) noexcept;

    /// Withdraws the unmatched announcements and, with `claimed_too`, those that probes hold.
    void refuse_announcements(bool claimed_too) noexcept;

    void fail_receives(const error_code& why) noexcept;

    /// No more messages will come, so the room for them goes back.
    void close() noexcept;
    void count_against(byte_pool& pool) noexcept { window_.move_to(pool); }

    /// Fails every rendezvous. The link has been shut.
    void fail_fetches(const error_code& why) noexcept;

    /// Throws away the messages that nobody can ask for any more.
    void drop_unmatched() noexcept;

    [[nodiscard]] bool has_backlog() const noexcept { return !line_.empty(); }
    bool pump();

    [[nodiscard]] bool fetching_several() const noexcept { return fetches_.size() > 1; }
    [[nodiscard]] bool settled() const noexcept { return open_ == 0; }
    [[nodiscard]] bool fetching() const noexcept { return !fetches_.empty(); }
    [[nodiscard]] bool streaming() const noexcept { return streaming_ != nullptr; }
    [[nodiscard]] bool admitted() const noexcept { return admitted_; }

    /// The cost of the eager messages that it holds.
    [[nodiscard]] std::size_t held() const noexcept { return window_.held(); }

    intrusive_list<operation> receives;  ///< Posted, and naming this endpoint.
    intrusive_list<operation> discards;  ///< Likewise, but nothing waits for these.

    // For `inbound`.
    void begin_fetch(inbound& fetcher);
    void end_fetch(inbound& fetcher, protocol way) noexcept;
    void line_up(transfer& fetcher) noexcept;
    std::size_t chunks_held = 0;
    std::size_t pinned_bytes = 0;

private:
    arrival::pointer take_early() noexcept;
    void deliver(arrival::pointer message);
    void on_starved(std::size_t cost) noexcept;
    void on_piece(const wire::control& frame, frame_view rest);
    void return_credit() noexcept;
    void refuse(arrival& message) noexcept;
    void forget(const arrival& message) noexcept;

    connection& peer_;
    engine& engine_;
    bool admitted_ = false;
    intrusive_list<arrival, same_sender> early_;

    receive_window window_;

    std::vector<arrival*> announced_;  ///< By id.
    std::size_t open_ = 0;
    std::map<std::uint32_t, inbound*, std::less<>,
             block_allocator<std::pair<const std::uint32_t, inbound*>>>
        fetches_;
    intrusive_list<transfer, in_line> line_;
    inbound* streaming_ = nullptr;
};

}  // namespace millrace::detail
