#pragma once

#include <array>
#include <vector>

#include "protocol/grant_set.hpp"
#include "protocol/operation.hpp"
#include "protocol/wire.hpp"

namespace millrace::detail {

struct in_line;

/// A connection's sends, from their start to their completion: their order, their credit, and
/// whose turn it is to supply data.
class outbox {
public:
    explicit outbox(connection& of) noexcept : peer_(of) {}

    void open(std::size_t credit, std::size_t most_announcements) noexcept;

    /// `done.result` already holds the tag and rank. Throws only before it has taken `done`.
    void send(completion& done, std::uint32_t space, buffer_list&& data, const conditions& how);

    enum class attempt : std::uint8_t { refused, sent, gathered };
    attempt try_send(wire::envelope to, segment data) noexcept;

    void withdraw(send_operation& send, const error_code& why) noexcept;

    /// Sends what waits, as far as credit and the link allow. Returns whether any of it could go.
    bool pump();
    [[nodiscard]] bool has_backlog() const noexcept {
        return !queue_.empty() || !lines_[0].empty() || !lines_[1].empty();
    }

    /// The connection is going to sleep. Returns whether that has left a frame to send.
    bool rest() noexcept;

    void on_control(const wire::control& frame);
    void on_stream_sent() noexcept;
    void on_revoked() noexcept;

    /// Fails the sends that the peer has not heard of.
    void fail_queued(const error_code& why) noexcept;

    /// Fails every send. The link has been shut.
    void fail_all(const error_code& why) noexcept;

    [[nodiscard]] bool queue_empty() const noexcept { return queue_.empty(); }
    [[nodiscard]] bool idle() const noexcept {
        return queue_.empty() && open_ == 0 && lapsing_.empty();
    }

    /// Whether the first in the queue waits for the peer to match earlier ones.
    [[nodiscard]] bool jammed() const noexcept { return jammed_; }

    // For `outbound`.
    void line_up(transfer& supplier, std::size_t size) noexcept;
    bool stream(outbound& supplier, const wire::control& header, segments payload);
    void revoke(grant_set& grants) noexcept;
    std::size_t chunks_held = 0;
    std::size_t pinned_bytes = 0;
    std::size_t downloaded_bytes = 0;

private:
    bool pump_queue();
    bool pump_lines();
    [[nodiscard]] bool may_be_eager(const buffer_list& data, const conditions& how) const noexcept {
        return !how.synchronous && !how.stream && data.size() <= eager_limit_;
    }
    void enqueue(completion& done, std::uint32_t space, buffer_list&& data, const conditions& how);

    /// Begins an eager frame, if there is credit and room, and returns where its payload goes.
    std::byte* begin_eager(wire::envelope to, std::size_t size);

    /// Reserves and fills a frame, if there is credit and room. The caller commits it.
    bool write_eager(completion& done, std::uint32_t space, const buffer_list& data,
                     const std::byte* downloaded);
    bool send_first(send_operation& send);
    bool announce(send_operation& send);
    void on_credit(const wire::control& frame) noexcept;
    void conclude(send_operation& send, const error_code& ec) noexcept;

    connection& peer_;
    std::size_t eager_limit_ = 0;
    std::size_t device_eager_limit_ = 0;
    std::size_t credit_ = 0;
    std::size_t resting_credit_ = 0;
    bool borrowing_ = false;  ///< It has asked for credit since it last rested.
    bool starved_ = false;    ///< The peer was asked for credit, and has not answered.
    bool congested_ = false;  ///< It has none to give, so small messages are announced too.
    bool jammed_ = false;
    bool warned_ = false;

    intrusive_list<operation> queue_;
    std::vector<send_operation*> announced_;  ///< By id.
    std::vector<std::uint32_t> free_ids_;
    std::size_t open_ = 0;
    std::size_t most_open_ = 0;

    /// Messages with data to supply: small ones, which go first, and large ones.
    std::array<intrusive_list<transfer, in_line>, 2> lines_;
    outbound* streaming_ = nullptr;
    intrusive_list<grant_set> lapsing_;  ///< In the order in which the link was told.
};

}  // namespace millrace::detail
