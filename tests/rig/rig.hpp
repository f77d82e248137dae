#pragma once

// What the tests of the public interface have in common. A helper here reports a failure by
// throwing, so that it also serves in a thread or a peer process, where Catch2 does not.

#include <boost/asio/error.hpp>
#include <chrono>
#include <functional>
#include <millrace/millrace.hpp>
#include <random>
#include <string>
#include <string_view>

#include "base/units.hpp"
#include "rig/pattern.hpp"
#include "support/catch.hpp"

namespace millrace::test {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using detail::gib;
using detail::kib;
using detail::mib;

inline constexpr auto aborted = asio::error::operation_aborted;
inline constexpr auto timed_out = asio::error::timed_out;

/// Sizes that every link sends eagerly, and that none does.
inline constexpr std::size_t small = 100;
inline constexpr std::size_t large = 600 * kib + 3;

/// The line of the test that called a helper.
struct caller {
    explicit caller(const char* in = __builtin_FILE(), int at = __builtin_LINE())
        : file(in), line(at) {}

    const char* file;
    int line;
};

[[noreturn]] void fail(std::string_view what, caller where = caller());
void demand(bool holds, std::string_view what, caller where = caller());

/// An environment variable, or `otherwise`.
std::string parameter(const char* name, std::string_view otherwise = {});

/// The link under test: TEST_TRANSPORT, by default shared memory.
transport tested_transport();

/// `settings` with the link under test forced.
options forced(options settings = {});

/// A number of repetitions times TEST_SCALE, which is a percentage. At least 1.
std::size_t scaled(std::size_t count);

/// How long to wait before calling it a hang: TEST_PATIENCE, in seconds.
std::chrono::seconds patience();

/// Seeded by TEST_SEED, or else afresh. The seed is printed once.
std::mt19937_64 seeded_random();

/// Polls until `condition` holds.
void eventually(const std::function<bool()>& condition, caller where = caller());

/// Waits without sleeping, for moments too short for the scheduler.
void spin_for(std::chrono::nanoseconds duration);

/// Compares as `ec == error::kind` does, with the kind known only at run time.
bool same_kind(const error_code& ec, const error_code& expected);

bool mentions(std::string_view text, std::string_view part);

/// Waits for a request, and returns its error.
template <class Request>
error_code outcome(Request&& pending, caller where = caller()) {
    const auto start = std::chrono::steady_clock::now();
    // A wait polls once more when its time is up, which would hide a missed wake-up.
    demand(pending.wait_for(patience()) && std::chrono::steady_clock::now() - start < patience(),
           "the operation did not complete", where);
    error_code ec;
    wait_all(std::span(&pending, 1), ec);
    return ec;
}

/// Waits for a request that must succeed, and returns its result.
template <class Request>
auto finish(Request&& pending, caller where = caller()) {
    if (const error_code ec = outcome(pending, where)) {
        fail("the operation failed: " + ec.message(), where);
    }
    return pending.wait();
}

// The commonest operations, compiled once.
request start_send(const endpoint& to, std::uint64_t tag, std::span<const std::byte> data,
                   const transfer_options& how = {});
request start_receive(const endpoint& from, match tags, std::span<std::byte> room,
                      const transfer_options& how = {});
endpoint accept_from(const listener& door, caller where = caller());
endpoint connect_to(const context& from, const std::string& address, caller where = caller());

/// Two contexts in this process, and a connection between them.
struct connected_pair {
    explicit connected_pair(const options& settings = {});
    explicit connected_pair(const asio::any_io_executor& executor);

    context left;
    context right;
    listener door = right.listen(":0");
    endpoint a = connect_to(left, door.address());
    endpoint b = accept_from(door);
};

}  // namespace millrace::test

template <>
struct Catch::StringMaker<millrace::error_code> {
    static std::string convert(const millrace::error_code& ec) { return '"' + ec.message() + '"'; }
};

template <>
struct Catch::StringMaker<millrace::error> : Catch::StringMaker<millrace::error_code> {};

template <>
struct Catch::StringMaker<boost::asio::error::basic_errors>
    : Catch::StringMaker<millrace::error_code> {};

template <>
struct Catch::StringMaker<millrace::protocol> {
    static std::string convert(millrace::protocol value) { return std::string(to_string(value)); }
};
