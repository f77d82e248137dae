#include "host/interfaces.hpp"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <memory>

#include "base/error.hpp"
#include "base/unique_fd.hpp"
#include "host/proc_file.hpp"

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

bool is_bridge(const unique_fd& socket, std::string_view name) {
    ethtool_drvinfo about{};
    about.cmd = ETHTOOL_GDRVINFO;
    ifreq request{};
    name.copy(std::begin(request.ifr_name), sizeof request.ifr_name - 1);
    request.ifr_data = reinterpret_cast<char*>(&about);
    return ::ioctl(socket.get(), SIOCETHTOOL, &request) == 0 &&
           std::string_view(std::begin(about.driver)) == "bridge";
}

}  // namespace

bool interface_address::is_called(std::string_view typed) const {
    error_code not_numeric;
    const ip_address numeric = boost::asio::ip::make_address(trim(typed), not_numeric);
    return not_numeric ? lower_case(trim(typed)) == lower_case(name) : numeric == address;
}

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
            all.push_back({entry->ifa_name, to_endpoint(entry->ifa_addr).address(),
                           (entry->ifa_flags & IFF_LOOPBACK) != 0,
                           (entry->ifa_flags & IFF_RUNNING) != 0, usual == entry->ifa_name,
                           is_bridge(any_socket, entry->ifa_name)});
        }
    }
    return all;
}

}  // namespace millrace::detail
