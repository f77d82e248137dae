#include "control.hpp"

#include <stdexcept>

namespace millrace::bench {
namespace {

namespace asio = boost::asio;

constexpr std::uint64_t control_tag = std::uint64_t{1} << 63;  // Lanes count up from zero.
constexpr std::size_t longest_text = 1 << 20;
constexpr transfer_options in_host_memory{.memory = memory_hint::host};

void require(bool as_expected) {
    if (!as_expected) {
        throw std::runtime_error("the other side is not a millrace-bench of this version");
    }
}

}  // namespace

void control::signal() const {
    peer_.send(control_tag, asio::const_buffer(), in_host_memory);
}

void control::await_signal() const {
    peer_.receive(control_tag, asio::mutable_buffer(), in_host_memory);
}

void control::send(const order& next) const {
    peer_.send(control_tag, asio::buffer(&next, sizeof next), in_host_memory);
}

order control::receive_order() const {
    order next;
    const status got = peer_.receive(control_tag, asio::buffer(&next, sizeof next), in_host_memory);
    require(got.size == sizeof next && next.what <= order::verb::finish);
    return next;
}

void control::send(const std::string& text) const {
    peer_.send(control_tag, asio::buffer(text), in_host_memory);
}

std::string control::receive_text() const {
    message next = peer_.probe(control_tag);
    require(next.size() <= longest_text);
    std::string text(next.size(), '\0');
    next.receive(asio::buffer(text), in_host_memory);
    return text;
}

}  // namespace millrace::bench
