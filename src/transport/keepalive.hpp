#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>

namespace millrace::detail {

inline bool set_option(int socket, int level, int name, int value) noexcept {
    return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

/// Has the kernel break an idle TCP connection whose other host has not answered for `timeout`. It
/// counts in whole seconds, and wakes the process for nothing else.
inline void keep_alive(int socket, std::chrono::milliseconds timeout) noexcept {
    constexpr int probes = 4;
    static constexpr std::chrono::seconds::rep longest = 32767;
    const auto part = [timeout](int parts) {
        return static_cast<int>(std::clamp<std::chrono::seconds::rep>(
            timeout / parts / std::chrono::seconds(1), 1, longest));
    };
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, part(3));
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, part(6));
    set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, probes);
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, timeout.count() != 0 ? 1 : 0);
}

}  // namespace millrace::detail
