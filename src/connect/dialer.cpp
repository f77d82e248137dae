#include "connect/dialer.hpp"

#include <cerrno>

#include "base/error.hpp"
#include "connect/sockets.hpp"

namespace millrace::detail {

dialer::dialer(connector_services& services, parsed_address target, std::string key,
               on_dialled then)
    : services_(services),
      target_(std::move(target)),
      key_(std::move(key)),
      then_(std::move(then)),
      next_step_(services.io),
      patience_(services.io) {
    next_step_.soon([this] { find_addresses(); });
}

void dialer::find_addresses() {
    error_code ec;
    const std::string host = target_.host.empty() ? "127.0.0.1" : target_.host;
    if (target_.scheme == transport::rdma && services_.rdma(ec) == nullptr) {
        finish(ec, nullptr);
    } else if (target_.scheme == transport::rdma && target_.host.empty()) {
        const std::vector<ip_address> own = services_.rdma_addresses(ec);
        on_addresses(ec, {ec ? ip_address() : own.front().with_port(target_.port)});
    } else if (const auto numeric = ip_address::numeric(host, target_.port)) {
        on_addresses({}, {*numeric});
    } else {
        next_step_.when_resolved(host, target_.port, std::bind_front(&dialer::on_addresses, this));
    }
}

void dialer::on_addresses(const error_code& ec, const std::vector<ip_address>& found) {
    if (ec) {
        finish(ec, nullptr);
        return;
    }
    untried_.assign(found.begin(), found.end());
    try_next();
}

void dialer::try_next() {
    current_ = untried_.front();
    untried_.pop_front();
    patience_.cancel();
    if (!untried_.empty()) {
        // An address that drops packets must leave time for the others.
        const std::chrono::milliseconds limit = services_.limits.connect_timeout;
        const auto share =
            (limit.count() > 0 ? limit : settings().connect_timeout) / (std::ssize(untried_) + 1);
        patience_.after(share, [this] { on_failure(timed_out()); });
    }
    if (target_.scheme == transport::rdma) {
        dial_rdma();
    } else {
        dial_tcp();
    }
}

void dialer::dial_rdma() {
    error_code ignored;  // It is open already.
    rdma_attempt_ = services_.rdma(ignored)->connect(
        current_.storage(), key_, [this](const error_code& ec, std::unique_ptr<link> carrier) {
            if (ec) {
                on_failure(ec);
            } else {
                finish({}, make_link_channel(services_.io, std::move(carrier)));
            }
        });
}

void dialer::dial_tcp() {
    opened_socket opened = start_tcp_connect(current_);
    if (opened.problem != 0) {
        on_tcp_failure(opened.problem);
        return;
    }
    socket_ = std::move(opened.socket);
    next_step_.when_writable(socket_.get(), [this] { on_tcp_writable(); });
}

void dialer::on_tcp_writable() {
    const int problem = connect_result(socket_.get());
    if (problem == EINPROGRESS) {
        next_step_.when_writable(socket_.get(), [this] { on_tcp_writable(); });
    } else if (problem != 0) {
        on_tcp_failure(problem);
    } else if (ip_address::of_socket(socket_.get()).text() == current_.text()) {
        // With nobody on a local port, the kernel may give this socket that port and join it to
        // itself.
        on_tcp_failure(ECONNREFUSED);
    } else {
        finish({}, make_tcp_channel(services_.io, std::move(socket_)));
    }
}

void dialer::on_tcp_failure(int number) {
    const std::string what = concat("cannot connect to ", format_address(target_));
    on_failure(number == ECONNREFUSED ? make_error(error::connection_failed, what,
                                                   ": connection refused; nobody listens there")
                                      : system_failure(error::connection_failed, what, number));
}

void dialer::on_failure(const error_code& ec) {
    if (untried_.empty()) {
        finish(ec, nullptr);
        return;
    }
    patience_.cancel();
    next_step_.soon([this] { try_next(); });
    socket_.reset();
    rdma_attempt_.reset();
}

// The callback's arguments are copies, which outlive the dialer.
void dialer::finish(error_code ec, std::unique_ptr<handshake_channel> opened) {
    patience_.cancel();
    std::exchange(then_, {})(ec, std::move(opened), ip_address(current_));
}

}  // namespace millrace::detail
