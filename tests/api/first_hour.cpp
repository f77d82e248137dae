// What a newcomer writes first.

#include <boost/asio/io_context.hpp>
#include <boost/asio/thread_pool.hpp>
#include <list>
#include <system_error>

#include "rig/rig.hpp"

namespace millrace::test {
namespace {

enum class topic : std::uint16_t { question = 0x101, answer = 0x102, family = 0xff00 };

template <class Buffer>
concept sendable =
    requires(endpoint peer) { peer.async_send(1, std::declval<Buffer>(), use_request); };

template <class Buffer>
concept receivable =
    requires(endpoint peer) { peer.async_receive(1, std::declval<Buffer>(), use_request); };

static_assert(sendable<const std::vector<int>&> && sendable<std::span<const int>>);
static_assert(receivable<std::vector<int>&> && receivable<std::span<int>>);

// Each of these would move bytes that are gone, or that mean nothing to the peer.
static_assert(!sendable<std::vector<int>> && !receivable<std::vector<int>>);
static_assert(!receivable<const std::vector<int>&> && !receivable<std::span<const int>>);
static_assert(!sendable<std::vector<std::string>&> && !sendable<std::vector<int*>&>);
static_assert(!sendable<std::vector<std::string_view>&> && !sendable<std::list<int>&>);

}  // namespace

TEST_CASE("a context takes an io_context or a thread pool as it is", "[first-hour]") {
    asio::io_context io;
    asio::thread_pool pool(1);
    CHECK((context{io}.get_executor() == asio::any_io_executor(io.get_executor())));
    CHECK((context{pool, forced()}.get_executor() == asio::any_io_executor(pool.get_executor())));
}

TEST_CASE("an enumerator is a tag and a vector or a span is a buffer", "[first-hour]") {
    const connected_pair pair;
    const std::vector<double> data{1.5, 2.5, 3.5};
    std::vector<double> room(3);

    request received = pair.b.async_receive(topic::question, room, use_request);
    pair.a.send(topic::question, data);
    CHECK(finish(received).tag == 0x101);
    CHECK(room == data);

    auto later = pair.a.async_send(topic::answer, std::span(data).last(2));
    finish(std::move(later)(use_request));
    const status got = pair.right.receive({topic::question, topic::family}, std::span(room));
    CHECK(got.size == 2 * sizeof(double));
    CHECK(room == std::vector{2.5, 3.5, 3.5});
}

TEST_CASE("a deferred receive fills the caller's vector and no copy of it", "[first-hour]") {
    const connected_pair pair;
    std::vector<int> room(2);
    auto later = pair.b.async_receive(1, room);
    pair.a.send(1, std::array{4, 5});
    finish(std::move(later)(use_request));
    CHECK(room == std::vector{4, 5});
}

TEST_CASE("an operation's timeout does not blame the connection", "[first-hour]") {
    const connected_pair pair;
    const error_code ec = outcome(start_receive(pair.b, 1, {}, {.timeout = 1ms}));
    CHECK(ec.message() == "the operation's own timeout passed");
    CHECK(ec == asio::error::timed_out);
    CHECK(ec == boost::system::errc::timed_out);
    CHECK(std::error_code(ec) == std::errc::timed_out);
    CHECK(ec.category() == boost::system::system_category());
}

TEST_CASE("an endpoint is open until either side ends it", "[first-hour]") {
    CHECK(!endpoint().is_open());
    const connected_pair pair;
    CHECK((pair.a.is_open() && pair.b.is_open()));
    GENERATE(false, true) ? pair.a.abort() : pair.a.close();
    CHECK(!pair.a.is_open());
    eventually([&pair] { return !pair.b.is_open(); });
}

}  // namespace millrace::test
