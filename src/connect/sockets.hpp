#pragma once

#include <millrace/error.hpp>
#include <string>

#include "base/unforked_fd.hpp"
#include "connect/ip_address.hpp"

namespace millrace::detail {

// Every socket is non-blocking and closed on fork and exec. A Unix socket is SOCK_SEQPACKET and
// has an abstract name, so it leaves no file behind and is reachable only in its network namespace.

/// A socket, or the `errno` that prevented it.
struct opened_socket {
    unforked_fd socket;
    int problem = 0;
};

opened_socket listen_tcp(const ip_address& address);
opened_socket listen_unix(const std::string& name);

/// The socket turns writable once `connect_result` is known.
opened_socket start_tcp_connect(const ip_address& address);

/// Zero, an `errno`, or EINPROGRESS.
int connect_result(int socket) noexcept;

opened_socket connect_unix(const std::string& name);

opened_socket accept_from(int listening, sockaddr_storage& peer);

/// Whether the process at the other end of a Unix socket has this one's effective user.
bool peer_is_same_user(int socket) noexcept;

}  // namespace millrace::detail
