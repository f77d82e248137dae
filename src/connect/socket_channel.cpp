#include <sys/socket.h>

#include <cerrno>

#include "base/error.hpp"
#include "connect/channel.hpp"
#include "connect/wakeup.hpp"
#include "transport/keepalive.hpp"
#include "transport/tcp/tcp.hpp"

namespace millrace::detail {
namespace {

class socket_channel final : public handshake_channel {
public:
    enum class framing : std::uint8_t { stream, packets };

    socket_channel(boost::asio::io_context& io, unforked_fd socket, framing kind, link_maker make)
        : socket_(std::move(socket)), framing_(kind), make_link_(std::move(make)), readable_(io) {}

    void send(handshake::bytes_view message) override {
        const ssize_t sent =
            ::send(socket_.get(), message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent != static_cast<ssize_t>(message.size())) {
            ::shutdown(socket_.get(), SHUT_RDWR);
        }
    }

    void receive(on_message then) override {
        readable_.when_readable(socket_.get(), [this, then = std::move(then)] {
            error_code ec;
            if (read_message(ec) || ec) {
                then(ec, std::exchange(arrived_, {}));
            } else {
                receive(then);
            }
        });
    }

    std::unique_ptr<link> into_link(error_code& ec) override {
        readable_.cancel();
        return make_link_(std::move(socket_), ec);
    }

    unforked_fd into_socket() override {
        readable_.cancel();
        return std::move(socket_);
    }

private:
    bool read_message(error_code& ec) {
        if (framing_ == framing::packets) {
            return read_up_to(handshake::max_message, ec);
        }
        while (const std::size_t missing = handshake::bytes_missing(arrived_)) {
            if (!read_up_to(missing, ec)) {
                return false;
            }
        }
        return true;
    }

    bool read_up_to(std::size_t size, error_code& ec) {
        const std::size_t before = arrived_.size();
        arrived_.resize(before + size);
        const ssize_t got = ::recv(socket_.get(), &arrived_[before], size, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno == ECONNRESET)) {
            ec = make_error(error::connection_failed, "the peer hung up during the handshake");
        } else if (got < 0 && errno != EAGAIN && errno != EINTR) {
            ec = system_failure(error::connection_failed, "the handshake broke off", errno);
        }
        arrived_.resize(before + (got > 0 ? got : 0));
        return got > 0;
    }

    unforked_fd socket_;
    framing framing_;
    link_maker make_link_;
    handshake::bytes arrived_;
    wakeup readable_;
};

}  // namespace

std::unique_ptr<handshake_channel> make_tcp_channel(boost::asio::io_context& io,
                                                    unforked_fd socket) {
    // The offer follows the proof at once, and must not wait for its acknowledgement.
    set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    return std::make_unique<socket_channel>(io, std::move(socket), socket_channel::framing::stream,
                                            [](unforked_fd finished, error_code& /*ec*/) {
                                                return make_tcp_link(std::move(finished));
                                            });
}

std::unique_ptr<handshake_channel> make_unix_channel(boost::asio::io_context& io,
                                                     unforked_fd socket, link_maker make) {
    return std::make_unique<socket_channel>(io, std::move(socket), socket_channel::framing::packets,
                                            std::move(make));
}

}  // namespace millrace::detail
