#pragma once

#include <deque>

#include "connect/channel.hpp"
#include "connect/services.hpp"
#include "connect/wakeup.hpp"

namespace millrace::detail {

/// Opens a channel to a host, trying each of its addresses: over rdma_cm for `rdma://`, and
/// otherwise over TCP. Destroying it stops that.
class dialer {
public:
    /// Never called inline. It may destroy the dialer.
    using on_dialled = std::function<void(const error_code&, std::unique_ptr<handshake_channel>,
                                          const ip_address&)>;

    dialer(connector_services& services, parsed_address target, std::string key, on_dialled then);

private:
    void find_addresses();
    void on_addresses(const error_code& ec, const std::vector<ip_address>& found);
    void try_next();
    void dial_rdma();
    void dial_tcp();
    void on_tcp_writable();
    void on_tcp_failure(int number);
    void on_failure(const error_code& ec);
    void finish(error_code ec, std::unique_ptr<handshake_channel> opened);

    connector_services& services_;
    parsed_address target_;
    std::string key_;
    on_dialled then_;
    std::deque<ip_address> untried_;
    ip_address current_;
    unforked_fd socket_;
    std::unique_ptr<rdma_activity> rdma_attempt_;
    wakeup next_step_;
    wakeup patience_;
};

}  // namespace millrace::detail
