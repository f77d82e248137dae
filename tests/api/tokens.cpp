#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>
#include <boost/version.hpp>
#if BOOST_VERSION >= 108600
#include <boost/asio/cancel_after.hpp>
#endif

#include "rig/rig.hpp"

namespace millrace::test {
namespace {

using asio::use_awaitable;

/// Runs the coroutine to its end, and passes its exception on.
void run_to_end(asio::io_context& io, asio::awaitable<void> coroutine) {
    std::optional<std::exception_ptr> ended;
    asio::co_spawn(io, std::move(coroutine), [&](std::exception_ptr thrown) { ended = thrown; });
    io.run_for(patience());
    REQUIRE(ended.has_value());
    if (*ended) {
        std::rethrow_exception(*ended);
    }
}

asio::awaitable<void> use_every_operation(const context& ctx) {
    const listener door = ctx.listen("127.0.0.1:0");
    const endpoint b = co_await ctx.async_connect(door.address(), use_awaitable);
    const endpoint a = co_await door.async_accept({.timeout = patience()}, use_awaitable);
    const bytes data = pattern(small, 1);
    bytes room(small);

    co_await b.async_send(42, asio::buffer(data), use_awaitable);
    status got = co_await a.async_receive(42, asio::buffer(room), use_awaitable);
    CHECK(got.tag == 42);
    CHECK(is_pattern(room, 1));

    co_await b.async_send(7, asio::buffer(data), {.timeout = patience()}, use_awaitable);
    got = co_await ctx.async_receive(any_tag, asio::buffer(room), use_awaitable);
    CHECK((ctx.find(got.source) == a));

    co_await b.async_send(0x123, asio::buffer(data, 10), use_awaitable);
    message claimed = co_await ctx.async_probe(match{0x100, 0xf00}, use_awaitable);
    room = blank_bytes(claimed.size());
    co_await claimed.async_receive(asio::buffer(room), use_awaitable);
    CHECK(room == pattern(10, 1));

    co_await b.async_close(use_awaitable);
    co_await a.async_wait_closed(use_awaitable);
}

asio::awaitable<void> receive_into(endpoint from, bytes& room, transfer_options how) {
    co_await from.async_receive(1, asio::buffer(room), how, use_awaitable);
}

asio::awaitable<void> race_with_timer(const connected_pair& pair, bytes& room) {
    using asio::experimental::awaitable_operators::operator||;
    asio::steady_timer timer(pair.b.get_executor(), 1ms);
    const auto winner =
        co_await (receive_into(pair.b, room, {}) || timer.async_wait(use_awaitable));
    CHECK(winner.index() == 1);
}

template <class Result>
Result get(std::future<Result> promised) {
    REQUIRE(promised.wait_for(patience()) == std::future_status::ready);
    return promised.get();
}

}  // namespace

TEST_CASE("every operation can be awaited in a coroutine", "[tokens]") {
    asio::io_context io;
    const context ctx(io.get_executor(), forced());
    run_to_end(io, use_every_operation(ctx));
}

TEST_CASE("a failure reaches a coroutine as an exception", "[tokens]") {
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    bytes room(small);
    CHECK_THROWS_AS(run_to_end(io, receive_into(pair.b, room, {.timeout = 1ms})),
                    boost::system::system_error);
}

TEST_CASE("a receive that loses a race with a timer is withdrawn", "[tokens]") {
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    bytes room = blank_bytes(small);
    run_to_end(io, race_with_timer(pair, room));
    pair.a.send(1, asio::buffer("later"));
    CHECK(finish(pair.b.async_probe(1, use_request)).size() == sizeof("later"));
    CHECK(is_blank(room));
}

TEST_CASE("every operation takes a callback that can only be moved", "[tokens]") {
    asio::io_context io;
    const context ctx(io.get_executor(), forced());
    const listener door = ctx.listen(":0");
    int calls = 0;
    const auto keeping = [&](auto&... kept) {
        return [&, unique = std::make_unique<int>(1)](error_code ec, auto... result) {
            CHECK(ec == error_code());
            ((kept = std::move(result)), ...);
            calls += *unique;
        };
    };
    const auto run = [&](int expected) {
        io.restart();
        io.run_for(patience());
        REQUIRE(std::exchange(calls, 0) == expected);
    };

    endpoint a;
    endpoint b;
    door.async_accept(keeping(b));
    ctx.async_connect(door.address(), keeping(a));
    run(2);

    const bytes data = pattern(large, 1);
    bytes room(large);
    status sent;
    status received;
    message claimed;
    a.async_send(1, asio::buffer(data), keeping(sent));
    a.async_send(2, asio::buffer(data, small), keeping(sent));
    b.async_receive(1, asio::buffer(room), keeping(received));
    b.async_probe(2, keeping(claimed));
    run(4);
    CHECK(received.size == large);
    CHECK(is_pattern(room, 1));

    claimed.async_receive(asio::buffer(room), keeping(received));
    a.async_close(keeping());
    b.async_wait_closed(keeping());
    run(3);
    CHECK(received.size == small);
}

TEST_CASE("futures are fulfilled with no io_context running", "[tokens]") {
    const context ctx(forced());
    const listener door = ctx.listen(":0");
    const endpoint a = get(ctx.async_connect(door.address(), asio::use_future));
    const endpoint b = get(door.async_accept(asio::use_future));
    const bytes data = pattern(large, 1);
    bytes room(large);

    std::future<status> sent = a.async_send(1, asio::buffer(data), asio::use_future);
    message claimed = get(b.async_probe(1, asio::use_future));
    CHECK(get(claimed.async_receive(asio::buffer(room), asio::use_future)).size == large);
    CHECK(get(std::move(sent)).size == large);
    CHECK(is_pattern(room, 1));

    get(a.async_close(asio::use_future));
    CHECK_THROWS_AS(get(b.async_receive(1, asio::buffer(room), asio::use_future)),
                    boost::system::system_error);
}

TEST_CASE("a deferred operation starts when it is run and never otherwise", "[tokens]") {
    const connected_pair pair;
    const bytes data = pattern(small, 1);
    bytes room(small);
    bytes unused = blank_bytes(small);

    // The list of buffers is a temporary, and with no token an operation is deferred.
    auto later = pair.a.async_send(1, std::vector{asio::buffer(data)});
    auto receive = pair.b.async_receive(any_tag, asio::buffer(room), asio::deferred);
    {
        const auto send = pair.a.async_send(2, asio::buffer(data), asio::deferred);
        const auto steal = pair.b.async_receive(any_tag, asio::buffer(unused), asio::deferred);
        const auto close = pair.a.async_close(asio::deferred);
    }
    pair.a.send(3, asio::buffer(data));
    CHECK(get(std::move(later)(asio::use_future)).tag == 1);

    CHECK(finish(std::move(receive)(use_request)).tag == 3);
    CHECK(finish(start_receive(pair.b, any_tag, room)).tag == 1);
    CHECK(is_pattern(room, 1));
    CHECK(is_blank(unused));
}

TEST_CASE("a deferred operation of any kind can be completed as a request", "[tokens]") {
    const connected_pair pair;
    auto connect = pair.left.async_connect(std::string(pair.door.address()));
    basic_request<endpoint> accepted = pair.door.async_accept()(use_request);
    const endpoint a = finish(std::move(connect)(use_request));
    const endpoint b = finish(accepted);

    const auto send = a.async_send(5, asio::buffer("twice"));
    finish(send(use_request));
    finish(send(use_request));
    CHECK(finish(b.async_probe(5)(use_request)).size() == sizeof("twice"));
    CHECK(finish(b.async_probe(5)(use_request)).size() == sizeof("twice"));
    basic_request<void> closed = a.async_close()(use_request);
    CHECK(outcome(closed) == error_code());
}

TEST_CASE("each operation has a blocking twin that throws and one that does not", "[tokens]") {
    const connected_pair pair;
    const transfer_options briefly{.timeout = 1ms};
    bytes room(2);
    error_code ec = error::closed;

    const endpoint a = pair.left.connect(pair.door.address(), ec);
    CHECK(ec == error_code());
    const endpoint b = pair.door.accept();
    CHECK_FALSE(pair.door.accept(briefly, ec));
    CHECK(ec == timed_out);
    CHECK_FALSE(b.probe(1, briefly, ec));
    CHECK(ec == timed_out);
    b.wait_closed(briefly, ec);
    CHECK(ec == timed_out);

    for (int i = 0; i < 3; ++i) {
        a.send(1, asio::buffer("long"), ec);
        CHECK(ec == error_code());
    }
    CHECK(b.receive(1, asio::buffer(room), ec).size == sizeof("long"));
    CHECK(ec == error::truncated);
    CHECK(b.probe(1).receive(asio::buffer(room), ec).size == sizeof("long"));
    CHECK(ec == error::truncated);
    CHECK_THROWS_AS(pair.right.receive(1, asio::buffer(room)), boost::system::system_error);

    a.close(ec);
    CHECK(ec == error_code());
    b.wait_closed();
    CHECK_THROWS_AS(a.send(1, asio::buffer(room)), boost::system::system_error);
}

#if BOOST_VERSION >= 108600
TEST_CASE("a coroutine awaits without a token, and cancel_after withdraws") {
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    run_to_end(io, [](const connected_pair& both) -> asio::awaitable<void> {
        bytes room(small);
        try {
            co_await both.b.async_receive(1, asio::buffer(room), asio::cancel_after(1ms));
            FAIL("nothing was sent");
        } catch (const boost::system::system_error& failure) {
            CHECK(failure.code() == aborted);
        }
        co_await both.a.async_send(1, asio::buffer("in time"));
        const status got =
            co_await both.b.async_receive(1, asio::buffer(room), asio::cancel_after(patience()));
        CHECK(got.size == sizeof "in time");
    }(pair));
}
#endif

}  // namespace millrace::test
