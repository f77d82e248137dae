#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>
#include <vector>

#include "transport/verbs/handles.hpp"

namespace millrace::detail {

/// The IP addresses of active RDMA ports, fastest first and IPv4 before IPv6. If `interface`, a
/// name or an address, has any of them, only those.
std::vector<sockaddr_storage> rdma_addresses(std::string_view interface);

/// `10.0.0.1:7000`, `[fd00::1]:7000`.
std::string describe_rdma_address(const sockaddr_storage& address);

sockaddr_storage without_port(sockaddr_storage address) noexcept;

/// rdma_cm takes addresses by pointers to non-const.
inline sockaddr* as_sockaddr(sockaddr_storage& address) noexcept {
    return reinterpret_cast<sockaddr*>(&address);
}

inline const sockaddr_storage& local_address_of(const rdma_cm_id& id) noexcept {
    return id.route.addr.src_storage;
}

inline const sockaddr_storage& peer_address_of(const rdma_cm_id& id) noexcept {
    return id.route.addr.dst_storage;
}

}  // namespace millrace::detail
