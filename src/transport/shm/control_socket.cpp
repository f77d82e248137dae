#include "transport/shm/control_socket.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "base/error.hpp"

namespace millrace::detail::shm {
namespace {

/// A `msghdr` for one notice, with room for one descriptor.
class envelope {
public:
    explicit envelope(notice& what) noexcept : body_{&what, sizeof what} {
        message_.msg_iov = &body_;
        message_.msg_iovlen = 1;
    }

    msghdr* plain() noexcept { return &message_; }

    msghdr* with_descriptor() noexcept {
        message_.msg_control = control_.data();
        message_.msg_controllen = CMSG_LEN(sizeof(int));  // With its padding, two would fit.
        return &message_;
    }

private:
    iovec body_;
    msghdr message_{};
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control_{};
};

bool hung_up(int number) noexcept {
    return number == EPIPE || number == ECONNRESET || number == ENOTCONN;
}

}  // namespace

int send_notice(int socket, const notice& what, int fd) noexcept {
    notice copy = what;
    envelope packet(copy);
    if (fd >= 0) {
        cmsghdr* rights = CMSG_FIRSTHDR(packet.with_descriptor());
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(sizeof fd);
        std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    }
    return sendmsg(socket, packet.plain(), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno : 0;
}

received_notice receive_notice(int socket) noexcept {
    received_notice got;
    envelope packet(got.what);
    msghdr* message = packet.with_descriptor();
    ssize_t size = recvmsg(socket, message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == ECONNRESET) {  // Reported once, ahead of what is still queued.
        size = recvmsg(socket, message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    }
    if (size < 0) {
        got.failure = errno;
        return got;
    }
    const cmsghdr* rights = CMSG_FIRSTHDR(message);
    if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS &&
        rights->cmsg_len == CMSG_LEN(sizeof(int))) {
        int fd = -1;
        std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
        got.fd.reset(fd);
    }
    got.fd_dropped = !got.fd && (message->msg_flags & MSG_CTRUNC) != 0;
    if (size == 0) {
        got.failure = EPIPE;
    } else if (size != sizeof(notice) || (message->msg_flags & MSG_TRUNC) != 0) {
        got.failure = EPROTO;
    }
    return got;
}

void control_socket::receive(up_to limit) {
    // More than an honest peer can have queued, and an end to one that never stops.
    for (std::size_t taken = 0; taken < 4 * max_blocks && !failure_; ++taken) {
        received_notice got = receive_notice(socket_.get());
        if (got.failure == 0) {
            on_notice(got);
            if (limit == up_to::doorbell && got.what.kind == notice_kind::doorbell) {
                return;
            }
        } else if (got.failure == EPROTO) {
            failure_ = make_error(error::protocol_violation,
                                  "the peer sent a malformed packet on its Unix socket");
        } else if (hung_up(got.failure)) {
            failure_ = make_error(error::peer_lost, "the peer process died or hung up");
        } else {
            return;
        }
    }
}

void control_socket::on_notice(received_notice& got) {
    switch (got.what.kind) {
        case notice_kind::doorbell:
            break;
        case notice_kind::share:
            on_share(got);
            break;
        case notice_kind::unshare:
            mapped_.erase(got.what.id);
            break;
        case notice_kind::pass:
            if (passed_.size() < max_blocks) {  // Otherwise that memory is not mapped.
                passed_[got.what.id] = std::move(got.fd);
            }
            break;
        default:
            failure_ = make_error(error::protocol_violation,
                                  "the peer sent an unexpected packet on its Unix socket");
    }
}

void control_socket::on_share(const received_notice& got) {
    if (mapped_.size() == max_blocks) {
        failure_ = make_error(error::protocol_violation, "the peer shared more than ", max_blocks,
                              " blocks of memory");
        return;
    }
    error_code ec;
    std::shared_ptr<shared_block> mapping;
    if (got.fd_dropped) {
        ec = system_failure(error::out_of_resources, "cannot take the peer's memfd", EMFILE);
    } else {
        mapping = shared_block::map(got.fd, got.what.size, false, ec);
    }
    if (ec == error::protocol_violation) {
        failure_ = ec;
    } else if (ec) {
        fallbacks_->note(
            "a peer's allocation is treated as ordinary memory, because descriptors or mappings "
            "ran out",
            ec.message());
    }
    mapped_[got.what.id] = {std::move(mapping), got.what.address};
}

void control_socket::ring() noexcept {
    // A full socket wakes the peer as well as one more packet would.
    const int failure = send_notice(socket_.get(), {.kind = notice_kind::doorbell});
    owes_ring_ = failure != 0 && failure != EAGAIN && !hung_up(failure);
}

void control_socket::hang_up() noexcept {
    shutdown(socket_.get(), SHUT_RDWR);  // Closing would not do while a forked child holds it.
    owes_ring_ = false;
    withdrawn_.clear();
    mapped_.clear();
    passed_.clear();
}

void control_socket::send_backlog() noexcept {
    if (owes_ring_) {
        ring();
    }
    while (!withdrawn_.empty()) {
        const int failure =
            send_notice(socket_.get(), {.kind = notice_kind::unshare, .id = withdrawn_.back()});
        if (failure != 0 && !hung_up(failure)) {
            return;
        }
        withdrawn_.pop_back();
        ++own_->notices;
    }
}

bool control_socket::share(const shared_block& block) {
    if (shared_.contains(block.id())) {
        return true;
    }
    send_backlog();
    if (block.descriptor() < 0 || !withdrawn_.empty()) {
        return false;
    }
    if (shared_.size() == max_blocks) {
        fallbacks_->note(
            "an allocation is treated as ordinary memory, because its peer already maps 256; make "
            "fewer and larger allocations");
        return false;
    }
    shared_.insert(block.id());
    const notice offer{.kind = notice_kind::share,
                       .id = block.id(),
                       .size = block.size(),
                       .address = address_of(block.data())};
    if (send_notice(socket_.get(), offer, block.descriptor()) != 0) {
        shared_.erase(block.id());
        return false;
    }
    ++own_->notices;
    return true;
}

void control_socket::unshare(std::uint64_t id) {
    if (shared_.erase(id) != 0) {
        withdrawn_.push_back(id);
        send_backlog();
    }
}

std::shared_ptr<shared_block> control_socket::mapped(std::uint64_t id) {
    catch_up();
    const auto found = mapped_.find(id);
    return found == mapped_.end() ? nullptr : found->second.mapping;
}

bool control_socket::pass(std::uint64_t key, int descriptor) noexcept {
    if (send_notice(socket_.get(), {.kind = notice_kind::pass, .id = key}, descriptor) != 0) {
        return false;
    }
    ++own_->notices;
    return true;
}

unforked_fd control_socket::passed(std::uint64_t key) {
    catch_up();
    const auto found = passed_.extract(key);
    return found ? std::move(found.mapped()) : unique_fd();
}

std::uint64_t control_socket::address_in_peer(const shared_block& block) const noexcept {
    for (const auto& [id, known] : mapped_) {
        if (known.mapping.get() == &block) {
            return known.address;
        }
    }
    return 0;
}

}  // namespace millrace::detail::shm
