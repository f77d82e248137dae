#pragma once

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "base/units.hpp"
#include "transport/shm/shm.hpp"
#include "transport/tcp/tcp.hpp"

namespace millrace::test {

using bytes = std::vector<std::byte>;

/// For set-up, and for threads and children, where Catch2's macros cannot be used.
inline void must(bool holds, const char* what) {
    if (!holds) {
        throw std::runtime_error(what);
    }
}

template <class Condition>
void until(Condition holds) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (!holds()) {
        must(std::chrono::steady_clock::now() < deadline, "a condition never came true");
        std::this_thread::yield();
    }
}

/// Has a prime period, so that misplaced bytes show.
inline bytes pattern(std::size_t size, std::size_t seed) {
    constexpr std::size_t period = 251;
    bytes made(size);
    for (std::size_t i = 0; i < std::min(size, period); ++i) {
        made[i] = static_cast<std::byte>(1 + (seed + i) % period);
    }
    for (std::size_t done = period; done < size; done *= 2) {
        std::memcpy(&made[done], made.data(), std::min(done, size - done));
    }
    return made;
}

inline bool same(const bytes& a, const bytes& b) {
    return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

struct job final : detail::read_job {
    std::optional<bool> arrived;
    void on_read_done(bool result) override {
        must(!arrived, "a read ended twice");
        arrived = result;
    }
};

/// A link, and everything that it has said.
struct link_end final : detail::link_handler {
    detail::fallback_log fallbacks;
    std::unique_ptr<detail::link> link;
    std::vector<bytes> frames;
    std::optional<std::vector<detail::segment>> room;  ///< Makes the next frame start a stream.
    bool takes_more = true;
    int streams_sent = 0;
    std::optional<std::size_t> frames_before_stream_end;
    error_code down;

    bool on_frame(detail::frame_view frame) override {
        frames.emplace_back(frame.begin(), frame.end());
        if (room) {
            link->receive_stream(*std::exchange(room, std::nullopt));
        }
        return takes_more;
    }
    void on_stream_sent() override { ++streams_sent; }
    void on_stream_received() override { frames_before_stream_end = frames.size(); }
    void on_link_down(const error_code& ec) override {
        must(!down, "a link went down twice");
        down = ec;
    }

    bool poll() { return link->poll(*this); }

    [[nodiscard]] bool send(const bytes& frame) const {
        std::byte* at = link->reserve(frame.size());
        if (at != nullptr) {
            std::memcpy(at, frame.data(), frame.size());
            link->commit(frame.size());
            link->flush();
        }
        return at != nullptr;
    }

    [[nodiscard]] bool ready(int milliseconds) const {
        const detail::link_descriptor wanted = link->descriptors()[0];
        pollfd entry{wanted.fd, static_cast<short>(POLLIN | (wanted.wants_write ? POLLOUT : 0)), 0};
        return ::poll(&entry, 1, milliseconds) == 1;
    }

    /// Never spins, so a lost wake-up shows.
    void poll_or_sleep() {
        if (!poll() && link->arm()) {
            must(ready(30'000), "a sleeping link was never woken");
            link->disarm(true);
        }
    }

    void run_until_down() {
        until([&] { return poll_or_sleep(), down.failed(); });
    }

    void create(detail::unique_fd socket) {
        error_code ec;
        link = create_shm_link(std::move(socket), fallbacks, ec);
        must(link != nullptr, "create_shm_link");
    }

    void join(detail::unique_fd socket) {
        pollfd entry{socket.get(), POLLIN, 0};
        ::poll(&entry, 1, 60'000);
        error_code ec;
        link = join_shm_link(std::move(socket), fallbacks, ec);
        must(link != nullptr, "join_shm_link");
    }
};

/// Listens on loopback, or on a fresh abstract Unix name.
class meeting_point {
public:
    explicit meeting_point(transport kind) : tcp_(kind == transport::tcp), listener_(open()) {
        sockaddr_in any{};
        any.sin_family = tcp_ ? AF_INET : AF_UNIX;
        any.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        must(bind(listener_.get(), reinterpret_cast<sockaddr*>(&any),
                  tcp_ ? sizeof any : sizeof(sa_family_t)) == 0 &&
                 listen(listener_.get(), 1) == 0 &&
                 getsockname(listener_.get(), address(), &size_) == 0,
             "listen");
    }

    detail::unique_fd connect() {
        detail::unique_fd fd = open();
        must(::connect(fd.get(), address(), size_) == 0, "connect");
        return fd;
    }

    detail::unique_fd accept() {
        return detail::unique_fd(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    }

private:
    [[nodiscard]] detail::unique_fd open() const {
        return detail::unique_fd(tcp_ ? socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)
                                      : socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    }
    sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

    bool tcp_;
    detail::unique_fd listener_;
    sockaddr_storage address_{};
    socklen_t size_ = sizeof address_;
};

struct link_pair {
    link_end a;
    link_end b;

    explicit link_pair(transport kind = transport::shm) {
        meeting_point point(kind);
        if (kind == transport::tcp) {
            a.link = make_tcp_link(point.connect());
            b.link = make_tcp_link(point.accept());
        } else {
            a.create(point.connect());
            b.join(point.accept());
        }
    }

    template <class Condition>
    void run_until(Condition holds) {
        until([&] { return a.poll(), b.poll(), holds(); });
    }
};

}  // namespace millrace::test
