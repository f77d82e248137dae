#pragma once

#include <millrace/error.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "connect/ip_address.hpp"

namespace millrace::detail {

/// One address of a network interface that is up.
struct interface_address {
    std::string name;
    ip_address address;
    bool loopback = false;
    bool running = false;  ///< It has a carrier.
    bool default_route = false;
    bool bridge = false;
};

std::vector<interface_address> list_interfaces(error_code& ec);

/// The addresses that `wanted` allows, led by those at which other hosts most likely reach this
/// one. `wanted` is `settings::interface`, and one that is not in the list is an error. AF_INET
/// leaves IPv6 out, AF_INET6 prefers it, and AF_UNSPEC prefers IPv4.
std::vector<interface_address> rank_interfaces(std::vector<interface_address> all,
                                               std::string_view wanted, int family, error_code& ec);

/// The first of those, which a wildcard listener of `family` advertises.
ip_address choose_interface(std::vector<interface_address> all, std::string_view wanted, int family,
                            error_code& ec);

/// The address of this host that the routing table uses for `host`, with port 0. No packet goes to
/// `host`, but a name is resolved, which blocks.
ip_address local_address_towards(const std::string& host, error_code& ec);

/// `address` with any host name made numeric, which blocks. A caller of `connector::listen` does
/// this first, to keep the name service off the connector's thread.
std::string numeric_listen_address(std::string_view address, error_code& ec);

}  // namespace millrace::detail
