#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "connect/channel.hpp"
#include "connect/wakeup.hpp"

namespace millrace::detail {
namespace {

class link_channel final : public handshake_channel, private link_handler {
public:
    link_channel(boost::asio::io_context& io, std::unique_ptr<link> carrier)
        : carrier_(std::move(carrier)), next_poll_(io) {}

    link_channel(const link_channel&) = delete;
    link_channel& operator=(const link_channel&) = delete;
    ~link_channel() override { stop_waiting(); }

    void send(handshake::bytes_view message) override {
        stop_waiting();
        if (std::byte* const room = failure_ ? nullptr : carrier_->reserve(message.size())) {
            std::ranges::copy(message, room);
            carrier_->commit(message.size());
            carrier_->flush();
        }
        // A link without room for so little has failed, which its next poll reports.
        if (then_) {
            poll_soon();
        }
    }

    void receive(on_message then) override {
        stop_waiting();
        then_ = std::move(then);
        poll_soon();
    }

    std::unique_ptr<link> into_link(error_code& ec) override {
        stop_waiting();
        ec = failure_;
        return ec ? nullptr : std::move(carrier_);
    }

private:
    void stop_waiting() {
        next_poll_.cancel();
        if (std::exchange(armed_, false)) {
            carrier_->disarm(false);
        }
    }

    void poll_soon() {
        next_poll_.soon([this] { poll(); });
    }

    void poll() {
        const bool active = !failure_ && carrier_->poll(*this);
        if (arrived_ || failure_) {
            const error_code ec = arrived_ ? error_code() : failure_;
            const handshake::bytes message =
                std::exchange(arrived_, {}).value_or(handshake::bytes());
            std::exchange(then_, {})(ec, message);
        } else if (active || !carrier_->arm()) {
            poll_soon();
        } else {
            armed_ = true;
            next_poll_.when_ready(carrier_->descriptors(), [this] {
                armed_ = false;
                carrier_->disarm(true);
                poll();
            });
        }
    }

    /// The frame after this one may already be the engine's.
    bool on_frame(frame_view frame) override {
        frame = frame.first(std::min(frame.size(), handshake::max_message));
        arrived_.emplace(frame.begin(), frame.end());
        return false;
    }

    void on_stream_sent() override {}
    void on_stream_received() override {}

    void on_link_down(const error_code& ec) override {
        failure_ = make_error(error::connection_failed, "the handshake broke off: ", ec.message());
    }

    std::unique_ptr<link> carrier_;
    bool armed_ = false;
    std::optional<handshake::bytes> arrived_;
    error_code failure_;
    on_message then_;
    wakeup next_poll_;
};

}  // namespace

std::unique_ptr<handshake_channel> make_link_channel(boost::asio::io_context& io,
                                                     std::unique_ptr<link> carrier) {
    return std::make_unique<link_channel>(io, std::move(carrier));
}

}  // namespace millrace::detail
