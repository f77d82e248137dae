#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "connect/ip_address.hpp"
#include "transport/link.hpp"

namespace boost::asio {
class io_context;
}

namespace millrace::detail {

/// Calls a function once, later, on the `io_context`. Starting another wait, cancelling or
/// destroying it means that the function is never called, and the function itself may do any of
/// these. A descriptor is known to Asio only while it is waited for, and must stay open that long.
class wakeup {
public:
    using action = std::function<void()>;
    using on_resolved = std::function<void(const error_code&, std::vector<ip_address>)>;

    explicit wakeup(boost::asio::io_context& io) noexcept : io_(&io) {}

    void soon(action then);
    void after(std::chrono::steady_clock::duration delay, action then);

    // These three may also wake for nothing.
    void when_readable(int fd, action then);
    void when_writable(int fd, action then);
    void when_ready(std::span<const link_descriptor> descriptors, action then);

    /// The name service runs on a thread of Asio's.
    void when_resolved(const std::string& host, std::uint16_t port, on_resolved then);

    void cancel() noexcept { waiting_.reset(); }

    wakeup(const wakeup&) = delete;
    wakeup& operator=(const wakeup&) = delete;
    ~wakeup() = default;

private:
    struct waiting;

    waiting& restart(action then);

    boost::asio::io_context* io_;
    std::shared_ptr<waiting> waiting_;
};

}  // namespace millrace::detail
