#include "connect/connector.hpp"

#include "connect/services.hpp"

namespace millrace::detail {
namespace {

class asio_connector final : public connector {
public:
    asio_connector(boost::asio::io_context& io, const settings& limits, device* gpu,
                   fallback_log& fallbacks)
        : services_(io, limits, gpu, fallbacks) {}

    std::unique_ptr<connector_task> listen(std::string_view address, std::string key, greeter greet,
                                           on_accepted accepted, error_code& ec) override {
        return start_listening(services_, address,
                               {std::move(key), std::move(greet), std::move(accepted)}, ec);
    }

    std::unique_ptr<connector_task> connect(std::string_view address, std::string key,
                                            const greeting& own, on_connected connected) override {
        return start_connecting(services_, address, std::move(key), own, std::move(connected));
    }

private:
    connector_services services_;
};

}  // namespace

std::unique_ptr<connector> make_connector(boost::asio::io_context& io, const settings& limits,
                                          device* gpu, fallback_log& fallbacks) {
    return std::make_unique<asio_connector>(io, limits, gpu, fallbacks);
}

}  // namespace millrace::detail
