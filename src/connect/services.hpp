#pragma once

#include "connect/address.hpp"
#include "connect/connector.hpp"
#include "connect/ip_address.hpp"
#include "transport/verbs/rdma.hpp"

namespace millrace::detail {

/// What the connects and listeners of one connector share.
class connector_services {
public:
    connector_services(boost::asio::io_context& context, const settings& resolved, device* gpu,
                       fallback_log& log)
        : io(context), limits(resolved), fallbacks(log), gpu_(gpu) {}

    /// Opens it on first use. Null, with `ec` saying why, where there is none.
    rdma_network* rdma(error_code& ec);

    /// The addresses of this host's RDMA ports, best first. Not empty unless `ec` is set.
    std::vector<ip_address> rdma_addresses(error_code& ec);

    /// The transport that the scheme or the settings force, or `automatic`.
    transport forced_by(const parsed_address& address, error_code& ec) const;

    boost::asio::io_context& io;
    const settings& limits;
    fallback_log& fallbacks;

private:
    device* gpu_;
    std::unique_ptr<rdma_network> rdma_;
};

std::unique_ptr<connector_task> start_connecting(connector_services& services,
                                                 std::string_view address, std::string key,
                                                 const greeting& own,
                                                 connector::on_connected connected);

/// Whom a listener lets in, what it tells them, and where they go.
struct listener_terms {
    std::string key;
    connector::greeter greet;
    connector::on_accepted accepted;
};

std::unique_ptr<connector_task> start_listening(connector_services& services,
                                                std::string_view address, listener_terms terms,
                                                error_code& ec);

}  // namespace millrace::detail
