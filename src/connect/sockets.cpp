#include "connect/sockets.hpp"

#include <netinet/in.h>
#include <sys/un.h>

#include <cerrno>
#include <limits>

#include "transport/keepalive.hpp"

namespace millrace::detail {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

/// The kernel cuts this down to net.core.somaxconn.
constexpr int backlog = std::numeric_limits<int>::max();

template <class Prepare>
opened_socket open_socket(int family, int type, const Prepare& prepare) {
    unforked_fd socket([=] { return ::socket(family, type | socket_flags, 0); });
    if (!socket || !prepare(socket.get())) {
        return {{}, errno};
    }
    return {std::move(socket), 0};
}

class abstract_name {
public:
    explicit abstract_name(const std::string& name)
        : length_(name.copy(&address_.sun_path[1], sizeof address_.sun_path - 1)) {}

    [[nodiscard]] const sockaddr* data() const {
        return reinterpret_cast<const sockaddr*>(&address_);
    }
    [[nodiscard]] socklen_t size() const {
        return static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length_);
    }

private:
    sockaddr_un address_{AF_UNIX, {}};
    std::size_t length_;
};

}  // namespace

opened_socket listen_tcp(const ip_address& address) {
    return open_socket(address.family(), SOCK_STREAM, [&address](int socket) {
        return set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1) &&
               (address.family() != AF_INET6 || set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0)) &&
               ::bind(socket, address.data(), address.size()) == 0 &&
               ::listen(socket, backlog) == 0;
    });
}

opened_socket listen_unix(const std::string& name) {
    return open_socket(AF_UNIX, SOCK_SEQPACKET, [address = abstract_name(name)](int socket) {
        return ::bind(socket, address.data(), address.size()) == 0 &&
               ::listen(socket, backlog) == 0;
    });
}

opened_socket start_tcp_connect(const ip_address& address) {
    return open_socket(address.family(), SOCK_STREAM, [&address](int socket) {
        // Otherwise this socket's port, lingering in TIME_WAIT, could not be listened on.
        return set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1) &&
               (::connect(socket, address.data(), address.size()) == 0 || errno == EINPROGRESS);
    });
}

int connect_result(int socket) noexcept {
    int problem = 0;
    socklen_t size = sizeof problem;
    if (getsockopt(socket, SOL_SOCKET, SO_ERROR, &problem, &size) != 0 || problem != 0) {
        return problem != 0 ? problem : errno;
    }
    sockaddr_storage peer{};
    size = sizeof peer;
    return getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &size) == 0 ? 0 : EINPROGRESS;
}

opened_socket connect_unix(const std::string& name) {
    return open_socket(AF_UNIX, SOCK_SEQPACKET, [address = abstract_name(name)](int socket) {
        return ::connect(socket, address.data(), address.size()) == 0;
    });
}

opened_socket accept_from(int listening, sockaddr_storage& peer) {
    socklen_t size = sizeof peer;
    unforked_fd socket([&] {
        return accept4(listening, reinterpret_cast<sockaddr*>(&peer), &size, socket_flags);
    });
    const int problem = socket ? 0 : errno;
    return {std::move(socket), problem};
}

bool peer_is_same_user(int socket) noexcept {
    ucred peer{};
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

}  // namespace millrace::detail
