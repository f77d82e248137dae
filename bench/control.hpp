#pragma once

#include <cstdint>
#include <millrace/endpoint.hpp>
#include <string>

namespace millrace::bench {

/// What the sender tells the receiver to do next.
struct order {
    enum class verb : std::uint64_t { select, round, report, finish };

    verb what = verb::finish;
    std::uint64_t number = 0;    ///< Of the row to select, or of the round.
    std::uint64_t messages = 0;  ///< In the round.
};

/// The conversation around the timed messages, on the same connection under a tag of its own.
class control {
public:
    explicit control(endpoint peer) : peer_(std::move(peer)) {}

    [[nodiscard]] const endpoint& peer() const { return peer_; }

    void signal() const;
    void await_signal() const;

    void send(const order& next) const;
    [[nodiscard]] order receive_order() const;

    void send(const std::string& text) const;
    [[nodiscard]] std::string receive_text() const;

private:
    endpoint peer_;
};

}  // namespace millrace::bench
