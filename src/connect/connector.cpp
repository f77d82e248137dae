#include "base/error.hpp"
#include "connect/services.hpp"

namespace millrace::detail {
namespace {

class asio_connector final : public connector {
public:
    asio_connector(boost::asio::io_context& io, const settings& limits, device* gpu,
                   fallback_log& fallbacks)
        : services_(io, limits, gpu, fallbacks) {}

    std::unique_ptr<connector_task> listen(std::string_view address, const greeting& own,
                                           on_accepted accepted, error_code& ec) override {
        return start_listening(services_, address, own, std::move(accepted), ec);
    }

    std::unique_ptr<connector_task> connect(std::string_view address, const greeting& own,
                                            on_connected connected) override {
        return start_connecting(services_, address, own, std::move(connected));
    }

private:
    connector_services services_;
};

}  // namespace

// A failure is not remembered, since its cause may pass: a port comes up, a descriptor is freed.
rdma_network* connector_services::rdma(error_code& ec) {
    ec.clear();
    if (!rdma_) {
        rdma_ = open_rdma(io, limits, gpu_, fallbacks, ec);
    }
    return rdma_.get();
}

std::vector<ip_address> connector_services::rdma_addresses(error_code& ec) {
    std::vector<ip_address> all;
    if (rdma_network* const network = rdma(ec)) {
        for (const sockaddr_storage& address : network->addresses()) {
            all.emplace_back(address);
        }
        if (all.empty()) {
            ec = make_error(
                error::no_transport,
                "no active RDMA port has an IP address; see `rdma link` and `ip address`");
        }
    }
    return all;
}

transport connector_services::forced_by(const parsed_address& address, error_code& ec) const {
    if (address.scheme == transport::automatic) {
        return limits.transport;
    }
    if (limits.transport != transport::automatic && limits.transport != address.scheme) {
        ec = make_error(
            error::no_transport, format_address(address), " asks for ", title_of(address.scheme),
            ", but MILLRACE_TRANSPORT or options::transport is ", to_string(limits.transport));
    }
    return address.scheme;
}

std::string_view title_of(transport kind) noexcept {
    if (kind == transport::shm) {
        return "shared memory";
    }
    return kind == transport::rdma ? "RDMA" : "TCP";
}

std::string_view describe(handshake::setback why) noexcept {
    using enum handshake::setback;
    switch (why) {
        case other_host:
            return "the peer is on another host or in another network namespace";
        case other_user:
            return "the peer runs as another user";
        case listener_lacks:
            return "the listening side does not have it";
        case connector_lacks:
            return "the connecting side does not have it";
        case too_slow:
            return "setting it up took too long";
        case failed:
        case none:
            break;
    }
    return "setting it up failed";
}

void note_setback(fallback_log& fallbacks, transport faster, handshake::setback why,
                  std::string_view particulars) {
    if (why != handshake::setback::none) {
        fallbacks.note(
            concat("a connection does not use ", title_of(faster), " because ", describe(why)),
            particulars);
    }
}

std::unique_ptr<connector> make_connector(boost::asio::io_context& io, const settings& limits,
                                          device* gpu, fallback_log& fallbacks) {
    return std::make_unique<asio_connector>(io, limits, gpu, fallbacks);
}

}  // namespace millrace::detail
