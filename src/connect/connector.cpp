#include "connect/connector.hpp"

#include "base/error.hpp"
#include "connect/fallback_reason.hpp"

namespace millrace::detail {

// A failure is not remembered, since its cause may pass: a port comes up, a descriptor is freed.
rdma_network* connector::rdma(error_code& ec) {
    ec.clear();
    if (!rdma_) {
        rdma_ = open_rdma(io_, limits_, gpu_, fallbacks_, ec);
    }
    return rdma_.get();
}

std::vector<sockaddr_storage> connector::rdma_addresses(error_code& ec) {
    std::vector<sockaddr_storage> all;
    if (rdma_network* const network = rdma(ec)) {
        all = network->addresses();
        if (all.empty()) {
            ec = make_error(
                error::no_transport,
                "no active RDMA port has an IP address; see `rdma link` and `ip address`");
        }
    }
    return all;
}

transport connector::forced_by(const parsed_address& address, error_code& ec) const {
    if (address.scheme == transport::automatic) {
        return limits_.transport;
    }
    if (limits_.transport != transport::automatic && limits_.transport != address.scheme) {
        ec = make_error(
            error::no_transport, format_address(address), " asks for ", title_of(address.scheme),
            ", but MILLRACE_TRANSPORT or options::transport is ", to_string(limits_.transport));
    }
    return address.scheme;
}

}  // namespace millrace::detail
