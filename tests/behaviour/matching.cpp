#include <algorithm>
#include <future>

#include "behaviour/two_sides.hpp"

namespace millrace::test {
namespace {

constexpr std::array<std::size_t, 8> mixed_sizes{large, small, 0, 70 * kib, 8, large, 5 * kib, 1};

}  // namespace

TEST_CASE("messages match in the order sent whatever protocol each uses", "[order]") {
    two_sides run;
    for (const bool receives_first : {true, false}) {
        std::vector<transfer> sent;
        std::vector<transfer> received;
        const auto start_receives = [&] {
            while (received.size() < mixed_sizes.size()) {
                received.push_back(run.b.receive(7, large));
            }
        };
        if (receives_first) {
            start_receives();
        }
        for (const std::size_t size : mixed_sizes) {
            sent.push_back(run.a.send(7, size, {.synchronous = size == 8}));
        }
        run.settle();
        start_receives();
        for (std::size_t i = 0; i < sent.size(); ++i) {
            received[i].gets(sent[i]);
            sent[i].succeeds();
        }
    }
}

TEST_CASE("receives match in the order started whatever their wildcards", "[order]") {
    two_sides run;
    constexpr std::size_t kinds = 5;
    const auto start = [&](std::size_t kind) {
        switch (kind % kinds) {
            case 0:
                return run.b.receive(0x17, small);
            case 1:
                return run.b.receive_from_any(any_tag, small);
            case 2:
                return run.b.receive(match{0x10, 0xf0}, small);
            case 3:
                return run.b.receive_from_any(0x17, small);
            default:
                return run.b.receive(any_tag, small);
        }
    };
    for (std::size_t first = 0; first < kinds; ++first) {
        std::vector<transfer> received;
        while (received.size() < kinds) {
            received.push_back(start(first + received.size()));
        }
        for (transfer& each : received) {
            transfer sent = run.a.send(0x17, small);
            sent.succeeds();
            each.gets(sent);
        }
    }
}

TEST_CASE("a mask selects the oldest message that agrees in its bits", "[wildcards]") {
    two_sides run;
    constexpr std::uint64_t top = std::uint64_t{1} << 63;
    constexpr std::array<std::uint64_t, 6> tags{0x101, top | 5, 0x202, 5, 0x1ff, ~std::uint64_t{0}};
    std::vector<transfer> sent;
    sent.reserve(tags.size());
    for (const std::uint64_t tag : tags) {
        sent.push_back(run.a.send(tag, tag == 0x202 ? large : small));
    }
    run.b.sees(tags.back());
    run.b.sees_no(match{0x300, 0xf00});
    run.b.sees_no(std::uint64_t{1} << 32 | 5);
    run.b.receive(5, small).gets(sent[3]);
    // Bits of the tag outside the mask count for nothing.
    run.b.receive(match{0x2ee, 0xf00}, large).gets(sent[2]);
    run.b.receive(-1, small).gets(sent[5]);
    run.b.receive_from_any(match{0x100, 0xf00}, small).gets(sent[0]);
    run.b.receive(any_tag, small).gets(sent[1]);
    run.b.receive_from_any(any_tag, small).gets(sent[4]);
    run.b.sees_no(any_tag);
    for (transfer& each : sent) {
        each.succeeds();
    }
}

TEST_CASE("a message passes the receives that do not accept it", "[wildcards]") {
    two_sides run;
    transfer other_tag = run.b.receive(1, small);
    transfer other_bits = run.b.receive_from_any(match{0x100, 0x100}, small);
    transfer fitting = run.b.receive(match{2, 0xff}, small);
    transfer sent = run.a.send(0x202, small);
    sent.succeeds();
    fitting.gets(sent);
    for (transfer* const each : {&other_tag, &other_bits}) {
        each->cancel();
        each->fails_untouched(aborted);
    }
}

TEST_CASE("an endpoint receives from its own peer and a context from any", "[wildcards]") {
    two_sides run;
    const endpoint first_of_a = run.a.peer;
    const endpoint first_of_b = run.b.peer;
    transfer on_first = run.a.send(1, large);
    run.b.sees(1);

    run.connect();
    run.b.sees_no(any_tag);
    transfer on_second = run.a.send(1, small);
    run.b.receive(any_tag, small).gets(on_second);
    if (run.b.turn()) {
        const std::optional<status> next = run.b.ctx->try_peek(any_tag);
        REQUIRE(next);
        CHECK((run.b.ctx->find(next->source) == first_of_b));
        CHECK(first_of_b.id() != run.b.peer.id());
    }
    run.b.receive_from_any(1, large).gets(on_first);
    on_first.succeeds();
    on_second.succeeds();
}

TEST_CASE("messages match only once their endpoint is accepted") {
    two_sides run{two_sides::any_memory{}};
    transfer received = run.b.receive_from_any(1, small);
    const std::string address = run.b.tell(run.door ? run.door.address() : "");
    endpoint early;
    if (run.a.turn()) {
        early = connect_to(*run.a.ctx, address);
        finish(start_send(early, 1, {}));
        finish(start_send(early, 2, {}));
    }
    run.settle();
    received.is_pending();
    if (run.b.turn()) {
        CHECK_FALSE(run.b.ctx->try_peek(any_tag).has_value());
        const endpoint accepted = accept_from(run.door);
        CHECK(finish(start_receive(accepted, any_tag, {})).tag == 2);
    }
    CHECK(received.succeeded_unless(aborted));
}

TEST_CASE("a probe claims a message and says how large it is", "[probes]") {
    two_sides run;
    for (const std::size_t size : {std::size_t{0}, small, large}) {
        transfer first = run.a.send(0x123, size);
        transfer second = run.a.send(0x123, small);
        message claimed = run.b.probe(match{0x100, 0xf00});
        if (run.b.turn()) {
            CHECK(claimed.tag() == 0x123);
            CHECK(claimed.size() == size);
            CHECK(claimed.source() == run.b.peer.id());
            CHECK(claimed.rank() == -1);
        }
        run.b.receive(0x123, small).gets(second);
        run.b.sees_no(any_tag);
        transfer received = run.b.receive(claimed, size);
        claimed = {};
        received.gets(first);
        first.succeeds();
        second.succeeds();
    }
}

TEST_CASE("a probe takes its turn among the receives", "[probes]") {
    two_sides run;
    transfer before = run.b.receive(1, small);
    basic_request<message> probe;
    if (run.b.turn()) {
        probe = run.b.ctx->async_probe(any_tag, use_request);
    }
    transfer after = run.b.receive(1, small);
    std::array sent{run.a.send(1, small), run.a.send(1, large), run.a.send(1, small)};
    before.gets(sent[0]);
    after.gets(sent[2]);
    message claimed = run.b.turn() ? finish(probe) : message{};
    run.b.receive(claimed, large / 2).gets(sent[1]);
    for (transfer& each : sent) {
        each.succeeds();
    }
}

TEST_CASE("a claimed message is received once", "[probes]") {
    two_sides run{two_sides::any_memory{}};
    transfer sent = run.a.send(1, small);
    message claimed = run.b.probe(1);
    run.b.receive(claimed, small).gets(sent);
    run.b.receive(claimed, small).fails_untouched(error::invalid_argument);
    sent.succeeds();
}

TEST_CASE("dropping a claimed message discards it and its send completes", "[probes]") {
    two_sides run;
    for (const std::size_t size : {small, large}) {
        transfer sent = run.a.send(1, size, {.synchronous = true});
        run.b.probe(1);
        CHECK(sent.succeeded_unless(aborted));
        run.b.sees_no(any_tag);
    }
    run.still_works();
}

TEST_CASE("a peek describes the next message and claims nothing", "[probes]") {
    two_sides run;
    run.b.sees_no(any_tag);
    transfer first = run.a.send(1, large);
    transfer second = run.a.send(2, small);
    run.b.sees(2);
    for (int again = 0; again < 2 && run.b.turn(); ++again) {
        const std::optional<status> next = run.b.peer.try_peek(any_tag);
        REQUIRE(next);
        CHECK(next->tag == 1);
        CHECK(next->size == large);
        CHECK(next->source == run.b.peer.id());
    }
    run.b.receive(any_tag, large).gets(first);
    run.b.receive(any_tag, large).gets(second);
    first.succeeds();
    second.succeeds();
}

TEST_CASE("a cancelled or timed-out receive is withdrawn", "[cancellation]") {
    two_sides run;
    for (const std::size_t size : {small, large}) {
        std::array cancelled{run.b.receive(1, size), run.b.receive_from_any(any_tag, size)};
        for (transfer& each : cancelled) {
            each.cancel();
            each.cancel();
        }
        run.b.receive(1, size, {.timeout = 2ms}).fails_untouched(timed_out);
        run.b.receive(1, size, {.timeout = 0ms}).fails_untouched(timed_out);
        transfer sent = run.a.send(1, size);
        run.b.receive(1, size).gets(sent);
        sent.succeeds();
        for (transfer& each : cancelled) {
            each.fails_untouched(aborted);
        }
    }
}

TEST_CASE("a cancelled or timed-out send is withdrawn and never received", "[cancellation]") {
    two_sides run;
    for (const std::size_t size : {small, large}) {
        const bool synchronous = size == small;
        transfer before = run.a.send(1, size, {.synchronous = synchronous});
        transfer cancelled = run.a.send(1, size, {.synchronous = synchronous});
        transfer expired = run.a.send(1, size, {.timeout = 2ms, .synchronous = synchronous});
        transfer after = run.a.send(1, size, {.synchronous = synchronous});
        cancelled.cancel();
        cancelled.fails_with(aborted);
        expired.fails_with(timed_out);
        run.b.receive(1, size).gets(before);
        run.b.receive(1, size).gets(after);
        run.b.sees_no(any_tag);
        before.succeeds();
        after.succeeds();
    }
}

TEST_CASE("probes and accepts and waits for the end can be withdrawn", "[cancellation]") {
    two_sides run{two_sides::any_memory{}};
    const auto withdraw = [](const auto& start) {
        CHECK(outcome(start(transfer_options{.timeout = 1ms})) == timed_out);
        auto pending = start(transfer_options{});
        pending.cancel();
        CHECK(outcome(pending) == aborted);
    };
    if (run.b.turn()) {
        withdraw([&](auto how) { return run.b.peer.async_probe(any_tag, how, use_request); });
        withdraw([&](auto how) { return run.b.ctx->async_probe(any_tag, how, use_request); });
        withdraw([&](auto how) { return run.b.peer.async_wait_closed(how, use_request); });
        withdraw([&](auto how) { return run.door.async_accept(how, use_request); });
    }
    run.still_works();
    run.connect();
    run.still_works();
}

TEST_CASE("an operation that has matched finishes in spite of a cancellation", "[cancellation]") {
    two_sides run;
    transfer sent = run.a.send(1, large);
    message claimed = run.b.probe(1);
    sent.cancel();
    run.settle();
    transfer received = run.b.receive(claimed, large, {.timeout = 0ms});
    received.cancel();
    received.gets(sent);
    sent.succeeds();

    transfer waiting = run.a.send(2, large);
    run.b.sees(2);
    transfer matched_at_once = run.b.receive(2, large, {.timeout = 0ms});
    matched_at_once.cancel();
    matched_at_once.gets(waiting);
    waiting.cancel();
    waiting.succeeds();
}

TEST_CASE("a send whose withdrawal races the match is delivered or never received",
          "[cancellation]") {
    two_sides run;
    for (std::size_t round = 0; round < scaled(60); ++round) {
        const std::size_t size = round % 4 < 2 ? small : 200 * kib;
        // A cancel races at once, and the timeouts sweep across the start of the receive.
        const bool by_timeout = round % 2 == 0;
        transfer_options how{.synchronous = true};
        if (by_timeout) {
            how.timeout = round * 10us;
        }
        transfer sent = run.a.send(1, size, how);
        if (!by_timeout) {
            sent.cancel();
        }
        transfer received = run.b.receive(1, size);
        if (sent.succeeded_unless(by_timeout ? timed_out : aborted)) {
            sent.succeeds();
            received.gets(sent);
        } else {
            run.settle();
            received.cancel();
            received.fails_untouched(aborted);
        }
    }
}

TEST_CASE("a receive whose withdrawal races the match loses no message", "[cancellation]") {
    two_sides run;
    for (std::size_t round = 0; round < scaled(60); ++round) {
        const std::size_t size = round % 4 < 2 ? small : 200 * kib;
        const bool by_timeout = round % 2 == 0;
        transfer received = run.b.receive(
            1, size, by_timeout ? transfer_options{.timeout = round * 10us} : transfer_options{});
        transfer sent = run.a.send(1, size);
        if (!by_timeout) {
            received.cancel();
        }
        const error_code withdrawn = by_timeout ? timed_out : aborted;
        if (received.succeeded_unless(withdrawn)) {
            received.gets(sent);
        } else {
            run.b.receive(1, size).gets(sent);
            received.fails_untouched(withdrawn);
        }
        sent.succeeds();
    }
}

}  // namespace millrace::test
