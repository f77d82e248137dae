#pragma once

#include <sys/socket.h>

#include <boost/asio/ip/tcp.hpp>
#include <cstring>

namespace millrace::detail {

using ip_address = boost::asio::ip::address;

/// An address and a port, which need not be TCP's.
using ip_endpoint = boost::asio::ip::tcp::endpoint;

/// From an IPv4 or IPv6 socket address. An IPv4-mapped one becomes plain IPv4.
inline ip_endpoint to_endpoint(const sockaddr* address) {
    namespace ip = boost::asio::ip;
    ip_endpoint made(address->sa_family == AF_INET6 ? ip::tcp::v6() : ip::tcp::v4(), 0);
    std::memcpy(made.data(), address, made.size());
    if (made.address().is_v6() && made.address().to_v6().is_v4_mapped()) {
        made.address(ip::make_address_v4(ip::v4_mapped, made.address().to_v6()));
    }
    return made;
}

inline ip_endpoint to_endpoint(const sockaddr_storage& address) {
    return to_endpoint(reinterpret_cast<const sockaddr*>(&address));
}

inline sockaddr_storage to_sockaddr(const ip_endpoint& address) noexcept {
    sockaddr_storage made{};
    std::memcpy(&made, address.data(), address.size());
    return made;
}

}  // namespace millrace::detail
