#include "rig/rig.hpp"

#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <thread>

namespace millrace::test {

void fail(std::string_view what, caller where) {
    throw std::runtime_error(std::string(where.file) + ':' + std::to_string(where.line) + ": " +
                             std::string(what));
}

void demand(bool holds, std::string_view what, caller where) {
    if (!holds) {
        fail(what, where);
    }
}

std::string parameter(const char* name, std::string_view otherwise) {
    const char* const value = std::getenv(name);
    return std::string(value != nullptr ? value : otherwise);
}

transport tested_transport() {
    const std::string name = parameter("TEST_TRANSPORT", "shm");
    for (const transport each : {transport::shm, transport::tcp, transport::rdma}) {
        if (name == to_string(each)) {
            return each;
        }
    }
    fail("TEST_TRANSPORT must be shm, tcp or rdma, not " + name);
}

options forced(options settings) {
    settings.transport = tested_transport();
    return settings;
}

std::size_t scaled(std::size_t count) {
    static const std::size_t percent = std::stoul(parameter("TEST_SCALE", "100"));
    return std::max<std::size_t>(1, count * percent / 100);
}

std::chrono::seconds patience() {
    static const std::chrono::seconds limit(std::stol(parameter("TEST_PATIENCE", "120")));
    return limit;
}

std::mt19937_64 seeded_random() {
    static const std::uint64_t seed = [] {
        const std::string text = parameter("TEST_SEED", std::to_string(std::random_device{}()));
        std::cout << "TEST_SEED=" << text << '\n' << std::flush;
        return std::stoull(text);
    }();
    return std::mt19937_64(seed);
}

void eventually(const std::function<bool()>& condition, caller where) {
    const auto deadline = std::chrono::steady_clock::now() + patience();
    while (!condition()) {
        demand(std::chrono::steady_clock::now() < deadline, "the condition never held", where);
        std::this_thread::sleep_for(100us);
    }
}

void spin_for(std::chrono::nanoseconds duration) {
    const auto end = std::chrono::steady_clock::now() + duration;
    while (std::chrono::steady_clock::now() < end) {
    }
}

bool same_kind(const error_code& ec, const error_code& expected) {
    return expected.category() == error_category() ? ec == static_cast<error>(expected.value())
                                                   : ec == expected;
}

bool mentions(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

request start_send(const endpoint& to, std::uint64_t tag, std::span<const std::byte> data,
                   const transfer_options& how) {
    return to.async_send(tag, asio::const_buffer(data.data(), data.size()), how, use_request);
}

request start_receive(const endpoint& from, match tags, std::span<std::byte> room,
                      const transfer_options& how) {
    return from.async_receive(tags, asio::buffer(room.data(), room.size()), how, use_request);
}

endpoint accept_from(const listener& door, caller where) {
    return finish(door.async_accept(use_request), where);
}

endpoint connect_to(const context& from, const std::string& address, caller where) {
    return finish(from.async_connect(address, use_request), where);
}

connected_pair::connected_pair(const options& settings)
    : left(forced(settings)), right(forced(settings)) {}

connected_pair::connected_pair(const asio::any_io_executor& executor)
    : left(executor, forced()), right(executor, forced()) {}

}  // namespace millrace::test
