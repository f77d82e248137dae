#pragma once

#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/fallbacks.hpp"
#include "base/unforked_fd.hpp"
#include "memory/shared_block.hpp"
#include "transport/shm/layout.hpp"

namespace millrace::detail::shm {

/// Sends `what`, with `fd` unless that is -1. Returns 0 or the `errno`.
int send_notice(int socket, const notice& what, int fd = -1) noexcept;

struct received_notice {
    /// 0 or the `errno`, with EPIPE for a hang-up and EPROTO for a packet that is not a notice.
    int failure = 0;
    notice what;
    unique_fd fd;
    bool fd_dropped = false;  ///< This process had no descriptor to spare.
};

received_notice receive_notice(int socket) noexcept;

/// A link's socket: its doorbell, its death notice, and the blocks that each end has shared.
class control_socket {
public:
    /// In each direction.
    static constexpr std::size_t max_blocks = 256;

    control_socket(unforked_fd socket, side& own, side& peer, fallback_log& fallbacks) noexcept
        : socket_(std::move(socket)), own_(&own), peer_(&peer), fallbacks_(&fallbacks) {}

    [[nodiscard]] int descriptor() const noexcept { return socket_.get(); }

    /// Set once the peer has hung up or said something malformed.
    [[nodiscard]] const error_code& failure() const noexcept { return failure_; }

    /// Whether something waits for room in the socket.
    [[nodiscard]] bool backlog() const noexcept { return owes_ring_ || !withdrawn_.empty(); }

    [[nodiscard]] bool quiet() const noexcept {
        return !backlog() && peer_->notices.load() == notices_seen_;
    }

    /// Makes no system call while it is `quiet`.
    void poll() {
        if (backlog()) {
            send_backlog();
        }
        catch_up();
    }

    enum class up_to : std::uint8_t { doorbell, end };

    /// Takes what is in the socket. Stopping at a doorbell spares a woken end a system call.
    void receive(up_to limit = up_to::end);

    void ring() noexcept;
    void hang_up() noexcept;

    bool share(const shared_block& block);
    void unshare(std::uint64_t id);
    std::shared_ptr<shared_block> mapped(std::uint64_t id);

    bool pass(std::uint64_t key, int descriptor) noexcept;
    unforked_fd passed(std::uint64_t key);

    /// Where the peer has a block that `mapped` returned, or 0 once it has unshared it.
    [[nodiscard]] std::uint64_t address_in_peer(const shared_block& block) const noexcept;

private:
    struct peer_block {
        std::shared_ptr<shared_block> mapping;  ///< Null if it could not be mapped.
        std::uint64_t address = 0;
    };

    void catch_up() {
        if (const std::uint32_t sent = peer_->notices.load(); sent != notices_seen_) {
            notices_seen_ = sent;
            receive();
        }
    }

    void send_backlog() noexcept;
    void on_notice(received_notice& got);
    void on_share(const received_notice& got);

    unforked_fd socket_;
    side* own_;
    side* peer_;
    fallback_log* fallbacks_;
    error_code failure_;
    bool owes_ring_ = false;
    std::uint32_t notices_seen_ = 0;
    std::vector<std::uint64_t> withdrawn_;  ///< Unshared, but the peer has not been told.
    std::unordered_set<std::uint64_t> shared_;
    std::unordered_map<std::uint64_t, peer_block> mapped_;
    std::unordered_map<std::uint64_t, unique_fd> passed_;
};

}  // namespace millrace::detail::shm
