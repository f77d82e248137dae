#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/fallbacks.hpp"
#include "base/settings.hpp"
#include "memory/device.hpp"
#include "protocol/greeting.hpp"
#include "transport/link.hpp"

namespace boost::asio {
class io_context;
}

namespace millrace::detail {

/// A link whose handshake is over: it is not armed, and its next frame is the engine's.
struct established {
    std::unique_ptr<link> carrier;
    greeting peer;
    std::string remote_address;
    greeting own{};  ///< What the peer was told.
};

/// A connect or a listener. Destroying it stops it and closes its sockets at once, and its
/// callback is not called again; the callback itself may destroy it.
class connector_task {
public:
    virtual ~connector_task() = default;

    /// For a listener, what a peer connects to.
    [[nodiscard]] virtual std::string address() const = 0;
};

/// Turns addresses into links. Everything here, destruction included, happens on the one thread
/// that runs the `io_context`. No callback is called inline, and tasks go before the connector.
class connector {
public:
    /// What to tell the next caller. With none it is turned away, and calls again.
    using greeter = std::function<std::optional<greeting>()>;
    using on_accepted = std::function<void(established)>;
    using on_connected = std::function<void(const error_code&, established)>;

    virtual ~connector() = default;

    virtual std::unique_ptr<connector_task> listen(std::string_view address, std::string key,
                                                   greeter greet, on_accepted accepted,
                                                   error_code& ec) = 0;

    /// Gives up after `settings::connect_timeout`. The listener's side is accepted, or about to
    /// be, by the time this succeeds.
    virtual std::unique_ptr<connector_task> connect(std::string_view address, std::string key,
                                                    const greeting& own,
                                                    on_connected connected) = 0;
};

/// The references outlive the connector and its links. It opens nothing until it is used.
std::unique_ptr<connector> make_connector(boost::asio::io_context& io, const settings& limits,
                                          device* gpu, fallback_log& fallbacks);

}  // namespace millrace::detail
