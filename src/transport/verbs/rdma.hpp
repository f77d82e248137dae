#pragma once

#include <sys/socket.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/fallbacks.hpp"
#include "base/settings.hpp"
#include "memory/device.hpp"
#include "transport/link.hpp"

namespace boost::asio {
class io_context;
}

namespace millrace::detail {

/// Something that rdma_cm is doing. Destroying it stops that, and its callback is not called
/// again; the callback itself may destroy it.
class rdma_activity {
public:
    virtual ~rdma_activity() = default;

    /// For a listener, the address with the port that was bound.
    [[nodiscard]] virtual sockaddr_storage local_address() const = 0;

    /// For a connect that has failed, whether that is because nobody listens.
    [[nodiscard]] virtual bool refused() const { return false; }
};

/// Makes one context's verbs links. Everything here happens on the thread that runs the
/// `io_context`, and no callback is called inline. A finished link belongs to no thread, and may
/// outlive this.
class rdma_network {
public:
    using on_accepted = std::function<void(std::unique_ptr<link>, const sockaddr_storage& peer)>;
    using on_connected = std::function<void(const error_code&, std::unique_ptr<link>)>;

    virtual ~rdma_network() = default;

    /// The IP addresses of active RDMA ports, best first, and only on `settings::interface` if
    /// that is an RDMA interface.
    virtual std::vector<sockaddr_storage> addresses() = 0;

    /// `key` is what the links' peers will have to prove, or is empty.
    virtual std::unique_ptr<rdma_activity> listen(const sockaddr_storage& address, std::string key,
                                                  on_accepted accepted, error_code& ec) = 0;

    /// It has no time limit of its own beyond rdma_cm's.
    virtual std::unique_ptr<rdma_activity> connect(const sockaddr_storage& address, std::string key,
                                                   on_connected connected) = 0;
};

/// Null, with `ec` saying why and the cure, where the machine or the build has no RDMA.
std::unique_ptr<rdma_network> open_rdma(boost::asio::io_context& io, const settings& limits,
                                        device* gpu, fallback_log& fallbacks, error_code& ec);

}  // namespace millrace::detail
