#pragma once

#include <bit>
#include <vector>

#include "mover/lane.hpp"
#include "protocol/pending_send.hpp"

namespace millrace::detail {

/// A connection's sends, from their start to their completion: their order and their credit.
class outbox {
public:
    outbox(connection& of, lane& frames) noexcept : peer_(of), lane_(frames) {}

    void open(std::size_t credit, std::size_t most_announcements) noexcept;

    /// Sends pageable bytes eagerly, if they can go now. The lane is usable.
    lane::outcome try_send(wire::envelope to, segment data) {
        const std::size_t cost = wire::cost_of(data.size);
        if (data.size > eager_limit_ || cost > credit_ || !queue_.empty()) [[unlikely]] {
            return lane::outcome::refused;
        }
        const lane::outcome result = lane_.write(std::bit_cast<frame_head>(to), data);
        credit_ -= result != lane::outcome::refused ? cost : 0;
        return result;
    }

    /// `done.result` already holds the tag and the sender. Throws only before it has taken `done`.
    void send(operation& done, std::uint32_t space, buffer_list&& data, const conditions& how);

    /// Sends what waits, as far as credit and the link allow. Returns whether any of it could go.
    bool pump();

    /// The connection is going to sleep. Returns whether that has left a frame to send.
    bool rest() noexcept;

    // The frames of a message's receiver.

    void on_credit(const wire::control& frame) noexcept;

    /// `want`, `taken`, `done` or `withdrawn`.
    void on_answer(const wire::control& frame);

    /// An announced send is about to complete without the peer's answer. Its id waits for that.
    void orphan(std::uint32_t id) noexcept {
        announced_[id] = nullptr;
        orphaned_[id] = true;
    }

    /// Fails the sends that the peer has not heard of.
    void fail_queued(const error_code& why) noexcept;

    /// Fails every send. The link has been shut.
    void fail_all(const error_code& why) noexcept;

    [[nodiscard]] bool queue_empty() const noexcept { return queue_.empty(); }
    [[nodiscard]] bool idle() const noexcept {
        return queue_.empty() && open_ == 0 && !lane_.supplies().revoking();
    }

    /// Whether the first in the queue waits for the peer to match earlier ones.
    [[nodiscard]] bool jammed() const noexcept { return jammed_; }

private:
    /// Whether it has had to ask for credit.
    enum class debt : std::uint8_t {
        none,      ///< Not since it last rested.
        asking,    ///< And the peer has not answered.
        borrowed,  ///< So it gives back what it has to spare when it rests.
    };

    bool send_first(pending_send& send);
    bool announce(pending_send& send);
    void free_id(std::uint32_t id) noexcept;
    void conclude(pending_send& announced, const error_code& ec) noexcept;

    connection& peer_;
    lane& lane_;
    std::size_t eager_limit_ = 0;
    std::size_t credit_ = 0;
    intrusive_list<pending_send> queue_;

    std::size_t device_eager_limit_ = 0;
    std::size_t resting_credit_ = 0;
    debt debt_ = debt::none;
    bool congested_ = false;  ///< The peer has no credit to give, so small messages are announced.
    bool jammed_ = false;
    bool warned_ = false;
    std::uint8_t awaited_ = 0;  ///< A bit for each of the last rendezvous whose receive was posted.

    std::vector<pending_send*> announced_;  ///< By id.
    std::vector<bool> orphaned_;            ///< Likewise.
    std::vector<std::uint32_t> free_ids_;
    std::size_t open_ = 0;
    std::size_t most_open_ = 0;
};

}  // namespace millrace::detail
