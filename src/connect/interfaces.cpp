#include "connect/interfaces.hpp"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <memory>

#include "base/error.hpp"
#include "base/unique_fd.hpp"
#include "connect/address.hpp"
#include "memory/proc_file.hpp"

namespace millrace::detail {
namespace {

/// The kernel lists routes by rising metric, so the first default one is the one in use.
std::string default_route_interface() {
    proc_file routes("/proc/net/route");
    while (const auto route = routes.next_line()) {
        const std::size_t name_end = route->find('\t');
        if (route->substr(name_end + 1).starts_with("00000000")) {
            return std::string(route->substr(0, name_end));
        }
    }
    return {};
}

bool is_link_local(const ip_address& address) {
    const std::string host = address.host();
    return host.starts_with("fe80:") || host.starts_with("169.254.");
}

bool is_bridge(const unique_fd& socket, std::string_view name) {
    ethtool_drvinfo about{};
    about.cmd = ETHTOOL_GDRVINFO;
    ifreq request{};
    name.copy(std::begin(request.ifr_name), sizeof request.ifr_name - 1);
    request.ifr_data = reinterpret_cast<char*>(&about);
    return ::ioctl(socket.get(), SIOCETHTOOL, &request) == 0 &&
           std::string_view(std::begin(about.driver)) == "bridge";
}

/// A bridge may hold the host's own link, but those for containers and guests lead nowhere else.
bool is_named_for_guests(std::string_view name) {
    constexpr std::array starts{"br-", "cni", "docker", "lxcbr", "lxdbr", "podman", "virbr"};
    return std::ranges::any_of(starts,
                               [name](const char* start) { return name.starts_with(start); });
}

/// Connecting a datagram socket sends nothing: it only picks the route.
int find_source(const ip_address& target, ip_address& source) {
    const unique_fd probe(::socket(target.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (!probe || ::connect(probe.get(), target.data(), target.size()) != 0) {
        return errno;
    }
    source = ip_address::of_socket(probe.get()).with_port(0);
    return 0;
}

}  // namespace

std::vector<interface_address> list_interfaces(error_code& ec) {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) {
        ec = system_failure(error::listen_failed, "cannot list the network interfaces", errno);
        return {};
    }
    ec.clear();
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
    const std::string usual = default_route_interface();
    const unique_fd any_socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    std::vector<interface_address> all;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
        if ((family == AF_INET || family == AF_INET6) && (entry->ifa_flags & IFF_UP) != 0) {
            all.push_back({entry->ifa_name, ip_address(entry->ifa_addr),
                           (entry->ifa_flags & IFF_LOOPBACK) != 0,
                           (entry->ifa_flags & IFF_RUNNING) != 0, usual == entry->ifa_name,
                           is_bridge(any_socket, entry->ifa_name)});
        }
    }
    return all;
}

std::vector<interface_address> rank_interfaces(std::vector<interface_address> all,
                                               std::string_view wanted, int family,
                                               error_code& ec) {
    std::erase_if(all, [family](const interface_address& one) {
        return family == AF_INET && one.address.family() != AF_INET;
    });
    std::string listing;
    for (const interface_address& one : all) {
        listing += concat(listing.empty() ? "" : ", ", one.name, " (", one.address.host(), ')');
    }
    wanted = trim(wanted);
    const auto wanted_address = ip_address::numeric(std::string(wanted), 0);
    std::erase_if(all, [&](const interface_address& one) {
        return wanted_address ? one.address.host() != wanted_address->host()
                              : !wanted.empty() && lower_case(one.name) != lower_case(wanted);
    });
    if (all.empty()) {
        ec = wanted.empty()
                 ? make_error(error::listen_failed, "no network interface is up")
                 : make_error(
                       error::invalid_setting, "MILLRACE_INTERFACE is \"", printable(wanted),
                       "\", but must be the name or address of an interface that is up: ", listing);
        return {};
    }
    ec.clear();
    const int preferred = family == AF_INET6 ? AF_INET6 : AF_INET;
    // Equals keep the kernel's order.
    std::multimap<std::array<bool, 7>, interface_address> by_drawbacks;
    for (const interface_address& one : all) {
        by_drawbacks.emplace(std::array{!one.running, is_link_local(one.address), one.loopback,
                                        !one.default_route, is_named_for_guests(one.name),
                                        one.bridge, one.address.family() != preferred},
                             one);
    }
    std::ranges::transform(by_drawbacks, all.begin(), [](const auto& each) { return each.second; });
    return all;
}

ip_address choose_interface(std::vector<interface_address> all, std::string_view wanted, int family,
                            error_code& ec) {
    all = rank_interfaces(std::move(all), wanted, family, ec);
    return ec ? ip_address() : all.front().address;
}

ip_address local_address_towards(const std::string& host, error_code& ec) {
    constexpr std::uint16_t any_port = 9;
    ip_address source;
    for (const ip_address& target : resolve_now(host, any_port, ec)) {
        const int number = find_source(target, source);
        if (number == 0) {
            ec.clear();
            break;
        }
        ec = system_failure(error::connection_failed, concat("cannot find a route to ", host),
                            number);
    }
    return source;
}

std::string numeric_listen_address(std::string_view address, error_code& ec) {
    const parsed_address parsed = parse_address(address, ec);
    if (ec || parsed.host.empty()) {
        return std::string(address);
    }
    const std::vector<ip_address> found = resolve_now(parsed.host, parsed.port, ec);
    return ec ? std::string() : found.front().text(parsed.scheme);
}

}  // namespace millrace::detail
