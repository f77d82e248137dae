#include <boost/asio/io_context.hpp>

#include "rig/rig.hpp"

namespace millrace::test {

TEST_CASE("a discard throws away one message, before or after it has come", "[discard]") {
    const connected_pair pair;
    const bytes data = pattern(GENERATE(small, large), 1);
    const bool first = GENERATE(true, false);
    const bool on_context = GENERATE(true, false);
    const auto discard = [&] { on_context ? pair.right.discard({6, 6}) : pair.b.discard({6, 6}); };
    if (first) {
        discard();
    }
    std::array sent{start_send(pair.a, 1, data), start_send(pair.a, 7, data),
                    start_send(pair.a, 6, data)};
    if (!first) {
        eventually([&] { return pair.b.try_peek(6).has_value(); });
        discard();
    }
    CHECK(outcome(sent[1]) == error_code());
    bytes room(data.size());
    CHECK(finish(start_receive(pair.b, any_tag, room)).tag == 1);
    CHECK(finish(start_receive(pair.b, any_tag, room)).tag == 6);
    CHECK(is_pattern(room, 1));
    CHECK_NOTHROW(wait_all(sent));
    CHECK(pair.right.statistics().unmatched_messages == 0);
}

TEST_CASE("a discard takes its turn among the receives", "[discard]") {
    const connected_pair pair;
    request before = start_receive(pair.b, any_tag, {});
    pair.b.discard(any_tag);
    request after = start_receive(pair.b, any_tag, {});
    for (const std::uint64_t tag : {1U, 2U, 3U}) {
        finish(start_send(pair.a, tag, {}));
    }
    CHECK(finish(before).tag == 1);
    CHECK(finish(after).tag == 3);
}

TEST_CASE("a discard keeps neither its endpoint open nor an io_context running", "[discard]") {
    asio::io_context io;
    connected_pair pair(io.get_executor());
    pair.b.discard(1);
    pair.right.discard(2);
    CHECK(io.run_for(patience()) == 0);
    CHECK(io.stopped());
    pair.b = {};
    CHECK(outcome(pair.a.async_wait_closed(use_request)) == error_code());
    pair.a.discard(1);
    endpoint().discard(1);
}

TEST_CASE("late replies that are discarded never fill an endpoint", "[discard]") {
    const connected_pair pair(options{.receive_window = 16 * kib, .receive_budget = 0});
    bytes reply(kib);
    for (std::uint64_t call = 0; call < 200; ++call) {
        REQUIRE(outcome(start_receive(pair.a, call, reply, {.timeout = 0s})) == timed_out);
        pair.a.discard(call);
        finish(start_send(pair.b, call, reply));
    }
    finish(start_send(pair.b, 999, {}));
    CHECK(finish(start_receive(pair.a, any_tag, {})).tag == 999);
}

}  // namespace millrace::test
