#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <thread>

#include "base/unforked_fd.hpp"
#include "rig/rig.hpp"

namespace millrace::test {

/// A plain TCP connection to a listener of this test.
inline detail::unique_fd raw_connection(const listener& door) {
    const std::string address = door.address();
    sockaddr_in where{};
    where.sin_family = AF_INET;
    where.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    where.sin_port =
        htons(static_cast<in_port_t>(std::stoi(address.substr(address.rfind(':') + 1))));
    detail::unique_fd made(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    demand(::connect(made.get(), reinterpret_cast<sockaddr*>(&where), sizeof(where)) == 0,
           "cannot reach the listener");
    return made;
}

/// Passes one TCP connection on to a listener, each way at 1.6 MB/s. As proxies do, it drops both
/// sides once either has broken.
class slow_relay {
public:
    explicit slow_relay(const listener& door)
        : port_(listen_on_loopback(where_)),
          onward_(raw_connection(door)),
          thread_([this](const std::stop_token& stop) { relay(stop); }) {}

    [[nodiscard]] std::string address() const {
        return "127.0.0.1:" + std::to_string(ntohs(where_.sin_port));
    }

private:
    static detail::unique_fd listen_on_loopback(sockaddr_in& where) {
        where.sin_family = AF_INET;
        where.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        auto* const address = reinterpret_cast<sockaddr*>(&where);
        socklen_t size = sizeof where;
        detail::unique_fd made(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        demand(::bind(made.get(), address, size) == 0 && ::listen(made.get(), 1) == 0 &&
                   ::getsockname(made.get(), address, &size) == 0,
               "cannot open the relay's port");
        return made;
    }

    void relay(const std::stop_token& stop) {
        detail::unique_fd client;
        for (; !stop.stop_requested(); std::this_thread::sleep_for(10ms)) {
            if (!client) {
                client.reset(::accept4(port_.get(), nullptr, nullptr, SOCK_CLOEXEC));
            } else if (!pass_on(client.get(), onward_.get()) ||
                       !pass_on(onward_.get(), client.get())) {
                break;
            }
        }
        onward_.reset();
    }

    static bool pass_on(int from, int to) {
        std::array<char, 16 * kib> piece{};
        const ssize_t got = ::recv(from, piece.data(), piece.size(), MSG_DONTWAIT);
        return got > 0 ? ::send(to, piece.data(), got, MSG_NOSIGNAL) == got
                       : got < 0 && errno == EAGAIN;
    }

    sockaddr_in where_{};
    detail::unforked_fd port_;
    detail::unique_fd onward_;
    std::jthread thread_;
};

}  // namespace millrace::test
