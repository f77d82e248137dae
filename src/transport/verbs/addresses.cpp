#include "transport/verbs/addresses.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#include "base/text.hpp"
#include "host/interfaces.hpp"
#include "transport/verbs/cm_channel.hpp"

namespace millrace::detail {
namespace {

struct candidate {
    sockaddr_storage address{};
    int rate = 0;
    std::size_t position = 0;  ///< In the kernel's list, which settles ties.
    bool chosen = false;       ///< By the `interface` setting.
};

/// In units of 100 Mb/s. Width and speed are each reported as one bit.
int rate_of(const ibv_port_attr& port) noexcept {
    constexpr std::array lanes{1, 4, 8, 12, 2, 1, 1, 1, 1};
    constexpr std::array lane_rate{25, 50, 100, 100, 140, 250, 500, 1000, 1};
    return lanes.at(std::countr_zero(port.active_width)) *
           lane_rate.at(std::countr_zero(port.active_speed));
}

/// Zero unless the address is that of an active RDMA port. Only binding to it tells.
int rate_at(cm_channel& channel, sockaddr_storage address) {
    error_code ec;
    const unique_cm_id id = channel.make_id(ec);
    ibv_port_attr port{};
    const bool active =
        id && rdma_bind_addr(id.get(), as_sockaddr(address)) == 0 && id->verbs != nullptr &&
        ibv_query_port(id->verbs, id->port_num, &port) == 0 && port.state == IBV_PORT_ACTIVE;
    return active ? rate_of(port) : 0;
}

}  // namespace

std::vector<sockaddr_storage> rdma_addresses(std::string_view interface) {
    cm_channel channel;
    if (channel.open()) {
        return {};
    }
    error_code ignored;
    std::vector<candidate> found;
    for (const interface_address& each : list_interfaces(ignored)) {
        const sockaddr_storage address = to_sockaddr({each.address, 0});
        if (const int rate = each.needs_scope() ? 0 : rate_at(channel, address); rate > 0) {
            found.push_back({address, rate, found.size(), each.is_called(interface)});
        }
    }
    if (std::ranges::any_of(found, &candidate::chosen)) {
        std::erase_if(found, [](const candidate& each) { return !each.chosen; });
    }
    std::ranges::sort(found, {}, [](const candidate& each) {
        return std::tuple(-each.rate, each.address.ss_family != AF_INET, each.position);
    });
    std::vector<sockaddr_storage> addresses(found.size());
    std::ranges::transform(found, addresses.begin(), &candidate::address);
    return addresses;
}

std::string describe_rdma_address(const sockaddr_storage& address) {
    // The key's token covers this text, so it has no scope, which each host names differently.
    const ip_endpoint where = to_endpoint(address);
    std::string host = where.address().to_string();
    host = host.substr(0, host.find('%'));
    return where.address().is_v6() ? concat('[', host, "]:", where.port())
                                   : concat(host, ':', where.port());
}

sockaddr_storage without_port(sockaddr_storage address) noexcept {
    return to_sockaddr({to_endpoint(address).address(), 0});
}

}  // namespace millrace::detail
