#pragma once

#include <memory>
#include <millrace/endpoint.hpp>
#include <span>

#include "flow.hpp"
#include "samples.hpp"

namespace boost::asio {
class io_context;
}

namespace millrace::bench {

/// The timed loops, once for each way of completing an operation. When one returns or throws,
/// nothing is pending.
class driver {
public:
    virtual ~driver() = default;

    /// Runs the flows side by side, each with all its lanes in flight.
    virtual void stream(std::span<flow> flows) = 0;

    /// Alternates between a message of `first` and one of `second`, timing each pair if asked.
    virtual void alternate(flow& first, flow& second, histogram* round_trips) = 0;
};

std::unique_ptr<driver> make_request_driver(endpoint peer);
std::unique_ptr<driver> make_callback_driver(endpoint peer, boost::asio::io_context& io);
std::unique_ptr<driver> make_coroutine_driver(endpoint peer, boost::asio::io_context& io);

/// Starts a lane's next message.
template <class Token>
auto start(const endpoint& peer, flow& messages, const lane& at, Token&& token) {
    const auto with = [&](const auto& buffers) {
        return messages.sends()
                   ? peer.async_send(at.number, buffers, std::forward<Token>(token))
                   : peer.async_receive(at.number, buffers, std::forward<Token>(token));
    };
    const auto access = [&](const auto& theirs, const auto& ours) {
        return messages.sends() ? peer.async_write(theirs, ours, std::forward<Token>(token))
                                : peer.async_read(theirs, ours, std::forward<Token>(token));
    };
    if (messages.one_sided()) {
        return messages.scattered() ? access(messages.their_blocks(), messages.our_blocks())
                                    : access(messages.theirs(at), messages.open(at));
    }
    return messages.scattered() ? with(messages.open_blocks()) : with(messages.open(at));
}

/// Times the posting of a scattered message, and spares other messages the clock.
class post_timer {
public:
    explicit post_timer(flow& messages) : messages_(messages.scattered() ? &messages : nullptr) {
        if (messages_ != nullptr) {
            start_ = clock::now();
        }
    }

    void stop() {
        if (messages_ != nullptr) {
            messages_->note_post(clock::now() - start_);
        }
    }

private:
    flow* messages_;
    clock::time_point start_;
};

/// Times consecutive round trips with one reading of the clock each.
class lap_timer {
public:
    explicit lap_timer(histogram* laps)
        : laps_(laps), last_(laps != nullptr ? clock::now() : clock::time_point()) {}

    void lap() {
        if (laps_ != nullptr) {
            const auto now = clock::now();
            laps_->add(now - last_);
            last_ = now;
        }
    }

private:
    histogram* laps_;
    clock::time_point last_;
};

}  // namespace millrace::bench
