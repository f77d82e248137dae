#pragma once

#include <functional>
#include <memory>

#include "base/unforked_fd.hpp"
#include "connect/messages.hpp"
#include "transport/link.hpp"

namespace boost::asio {
class io_context;
}

namespace millrace::detail {

/// Carries handshake messages over a socket or a link, and then becomes the connection's link.
class handshake_channel {
public:
    /// The bytes are unchecked. It may destroy the channel.
    using on_message = std::function<void(const error_code&, const handshake::bytes&)>;

    virtual ~handshake_channel() = default;

    /// Never waits. What finds no room goes during the next `receive` or `when_sent`. A failure
    /// shows in the next `receive`, after whatever the peer had sent.
    virtual void send(handshake::bytes_view message) = 0;

    /// Calls back, perhaps inline, once no message is waiting for room or the channel has failed.
    /// The callback may destroy the channel. A fresh socket has room for a whole handshake.
    virtual void when_sent(const std::function<void()>& then) { then(); }

    /// Takes one message and not a byte more. The callback is never called inline.
    virtual void receive(on_message then) = 0;

    /// Withdraws any `receive` and leaves nothing with Asio. Only destruction follows.
    virtual std::unique_ptr<link> into_link(error_code& ec) = 0;

    /// Likewise, for a channel that another has replaced: its socket, if it has one.
    virtual unforked_fd into_socket() { return {}; }
};

std::unique_ptr<handshake_channel> make_tcp_channel(boost::asio::io_context& io,
                                                    unforked_fd socket);

using link_maker = std::function<std::unique_ptr<link>(unforked_fd, error_code&)>;

std::unique_ptr<handshake_channel> make_unix_channel(boost::asio::io_context& io,
                                                     unforked_fd socket, link_maker make);

/// One message is one frame.
std::unique_ptr<handshake_channel> make_link_channel(boost::asio::io_context& io,
                                                     std::unique_ptr<link> carrier);

}  // namespace millrace::detail
