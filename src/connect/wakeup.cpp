#include "connect/wakeup.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <list>
#include <optional>

#include "base/blocked_signals.hpp"
#include "base/error.hpp"

namespace millrace::detail {
namespace {

namespace asio = boost::asio;
using descriptor = asio::posix::stream_descriptor;

}  // namespace

/// Handlers hold this weakly, so one that is already queued finds out that it is no longer wanted.
struct wakeup::waiting : std::enable_shared_from_this<waiting> {
    waiting(wakeup& waiter, action to_call) : owner(&waiter), then(std::move(to_call)) {}
    waiting(const waiting&) = delete;
    waiting& operator=(const waiting&) = delete;

    ~waiting() {
        for (descriptor& borrowed : watched) {
            borrowed.release();
        }
    }

    static void fire(const std::weak_ptr<waiting>& weak) {
        if (waiting* const self = weak.lock().get()) {
            const action call = std::move(self->then);
            self->owner->cancel();
            call();
        }
    }

    auto handler() {
        return [weak = weak_from_this()](const error_code& /*ec*/ = {}) { fire(weak); };
    }

    void start_timer(std::chrono::steady_clock::duration delay) {
        timer.emplace(*owner->io_, delay).async_wait(handler());
    }

    void watch(int fd, bool read, bool write) {
        descriptor& borrowed = watched.emplace_back(*owner->io_);
        error_code ec;
        if (borrowed.assign(fd, ec)) {
            // The kernel has no room to watch it, so the caller looks again shortly.
            start_timer(std::chrono::milliseconds(10));
            return;
        }
        if (read) {
            borrowed.async_wait(descriptor::wait_read, handler());
        }
        if (write) {
            borrowed.async_wait(descriptor::wait_write, handler());
        }
    }

    wakeup* owner;
    action then;
    std::list<descriptor> watched;
    std::optional<asio::steady_timer> timer;
    std::optional<asio::ip::tcp::resolver> resolver;
};

wakeup::waiting& wakeup::restart(action then) {
    waiting_ = std::make_shared<waiting>(*this, std::move(then));
    return *waiting_;
}

void wakeup::soon(action then) {
    asio::post(*io_, restart(std::move(then)).handler());
}

void wakeup::after(std::chrono::steady_clock::duration delay, action then) {
    restart(std::move(then)).start_timer(delay);
}

void wakeup::when_readable(int fd, action then) {
    restart(std::move(then)).watch(fd, true, false);
}

void wakeup::when_writable(int fd, action then) {
    restart(std::move(then)).watch(fd, false, true);
}

void wakeup::when_ready(std::span<const link_descriptor> descriptors, action then) {
    waiting& wait = restart(std::move(then));
    for (const link_descriptor& one : descriptors) {
        if (one.fd >= 0) {
            wait.watch(one.fd, true, one.wants_write);
        }
    }
}

void wakeup::when_resolved(const std::string& host, std::uint16_t port, on_resolved then) {
    using resolver = asio::ip::tcp::resolver;
    waiting& wait = restart({});
    const auto resolved = [this, weak = wait.weak_from_this(), host, then](
                              const error_code& ec, const resolver::results_type& results) {
        if (weak.expired()) {
            return;
        }
        cancel();
        std::vector<ip_address> found;
        for (const auto& result : results) {
            found.emplace_back(result.endpoint().data());
        }
        then(found.empty()
                 ? make_error(error::invalid_address, "cannot resolve ", host, ": ", ec.message())
                 : error_code(),
             found);
    };
    try {
        const blocked_signals inherited;  // By the resolver's thread, which starts on first use.
        wait.resolver.emplace(*io_).async_resolve(host, std::to_string(port),
                                                  resolver::numeric_service, resolved);
    } catch (const boost::system::system_error& failure) {
        const error_code ec =
            make_error(error::out_of_resources, "cannot start a thread to resolve ", host, ": ",
                       failure.code().message());
        soon([then = std::move(then), ec] { then(ec, {}); });
    }
}

}  // namespace millrace::detail
