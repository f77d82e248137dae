#include <malloc.h>

#include <thread>

#include "faults/fixture.hpp"
#include "rig/sanitizers.hpp"

namespace millrace::test {
namespace {

/// Message `index` of a flood is a window on one pattern, so the sender needs no memory for it.
constexpr std::size_t flood_period = 4093;

/// Accepts a flooder and then the test, answers the test, and only then receives the flood.
void receive_late(const intercom& test) {
    const std::size_t count = test.hear_number();
    bytes room(test.hear_number());
    const context ctx(forced());
    const listener door = ctx.listen(":0");
    test.say(door.address());
    const endpoint other = accept_from(door);
    test.say("accepted");
    const endpoint flooder = accept_from(door);
    test.say(usage::of_self().resident);

    const std::size_t expected_held = test.hear_number();
    eventually([&] { return ctx.statistics().unmatched_messages >= expected_held; });
    test.say("full");
    test.hear();
    test.say(ctx.statistics().unmatched_messages);
    finish(start_receive(other, 1, room));
    finish(start_send(other, 2, room));

    std::vector<bytes> rooms(64, room);
    std::vector<request> pending(rooms.size());
    for (std::size_t i = 0; i < count + pending.size(); ++i) {
        const std::size_t slot = i % pending.size();
        if (i >= pending.size() && i - pending.size() < count) {
            const std::size_t expected = i - pending.size();
            demand(finish(pending[slot]).tag == expected &&
                       is_pattern(rooms[slot], 1, expected % flood_period),
                   "a message of the flood is wrong or out of order");
        }
        if (i < count) {
            pending[slot] = start_receive(flooder, any_tag, rooms[slot]);
        }
    }
    test.say(usage::of_self().peak_resident);
}

/// Says by how much it has grown when it is asked, and then sees its sends through.
void flood(const intercom& test) {
    const std::size_t count = test.hear_number();
    const std::size_t size = test.hear_number();
    const bool blocking = test.hear_number() != 0;
    const bytes data = pattern(flood_period + size, 1);
    const context ctx(forced());
    const endpoint peer = connect_to(ctx, test.hear());
    std::vector<request> pending(blocking ? 0 : count);
    test.hear();

    const std::size_t before = usage::of_self().resident;
    bool reported = false;
    const auto report_once = [&] {
        if (!std::exchange(reported, true)) {
            test.hear();
            test.say(std::max(before, usage::of_self().resident) - before);
        }
    };
    for (std::size_t i = 0; i < count; ++i) {
        request sent = start_send(peer, i, std::span(data).subspan(i % flood_period, size));
        if (!blocking) {
            pending[i] = std::move(sent);
            continue;
        }
        while (!reported && !sent.wait_for(10ms)) {
            if (test.has_news()) {
                report_once();
            }
        }
        finish(sent);
    }
    report_once();
    for (request& each : pending) {
        finish(each);
    }
    peer.close();
}

void check_flood(std::size_t count, std::size_t size, bool blocking) {
    peer_process receiver(receive_late);
    peer_process sender(flood);
    for (const peer_process* const each : {&receiver, &sender}) {
        each->say(count);
        each->say(size);
    }
    const std::string address = receiver.hear();
    const context ctx(forced());
    const endpoint bystander = connect_to(ctx, address);
    bytes word = pattern(size, 2);
    // A connect may finish before its accept, so make sure that this one is accepted first.
    receiver.hear();
    sender.say(blocking ? 1U : 0U);
    sender.say(address);
    const std::size_t before = receiver.hear_number();
    sender.say("flood");
    // What fits in a window that has borrowed all it may, and then announcements.
    const std::size_t eager = (256 * kib + 4 * mib) / (size + 96);
    const std::size_t expected_held = std::min(count, eager + (blocking ? 1 : 500'000));
    receiver.say(expected_held);
    receiver.hear();
    sender.say("measure");
    const std::size_t sender_growth = sender.hear_number();

    receiver.say("count");
    const std::size_t held = receiver.hear_number();
    CHECK(held == expected_held);
    finish(start_send(bystander, 1, word));
    make_blank(word);
    finish(start_receive(bystander, 2, word));
    CHECK(is_pattern(word, 2));

    // The rest takes as long as the flood is large, and each of its steps has a deadline.
    while (!receiver.has_news()) {
        std::this_thread::sleep_for(10ms);
    }
    const std::size_t receiver_growth = receiver.hear_number() - before;
    receiver.join();
    sender.join();
    report(count, blocking ? " blocking" : " pending", " sends of ", size, " B: the receiver held ",
           held, " and grew by ", receiver_growth / kib, " KiB, the sender by ",
           sender_growth / kib, " KiB");
    if (MILLRACE_TEST_SANITIZED == 0) {
        constexpr std::size_t link_buffers = 4 * mib;
        CHECK(receiver_growth <= 64 * mib);
        CHECK(sender_growth <= link_buffers + (blocking ? 0 : 320 * count));
    }
}

/// Both sides send `count` messages before they receive any, and never call the library between.
void trade_while_asleep(const endpoint& peer, std::size_t count) {
    const bytes data = pattern(count + small, 1);
    std::vector<bytes> rooms(count, bytes(small));
    std::vector<request> pending;
    for (std::size_t i = 0; i < count; ++i) {
        pending.push_back(start_send(peer, 1, std::span(data).subspan(i, small)));
    }
    for (bytes& room : rooms) {
        pending.push_back(start_receive(peer, 1, room));
    }
    for (request& each : pending) {
        eventually([&] { return each.done(); });
    }
    wait_all(pending);
    for (std::size_t i = 0; i < count; ++i) {
        demand(is_pattern(rooms[i], 1, i), "a message is wrong or out of order");
    }
}

options with_window(std::size_t window) {
    return {.peer_timeout = 0s, .receive_window = window, .receive_budget = 0};
}

std::size_t heap_in_use() {
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/// Opens connections, uses each once, and then is idle in the way that it is told.
void fall_idle(const intercom& test) {
    const context ctx(forced());
    const std::string address = test.hear();
    const std::string manner = test.hear();
    std::vector<endpoint> peers(test.hear_number());
    const bytes data(large);
    for (endpoint& each : peers) {
        each = connect_to(ctx, address);
        finish(start_send(each, 1, std::span(data).first(&each == peers.data() ? large : 1)));
        if (manner == "after closing") {
            each.close();
        }
    }
    test.say("idle");
    if (manner == "in a receive") {
        peers[0].receive(2, asio::mutable_buffer());
    }
    test.hear();
}

}  // namespace

TEST_CASE("a flood that nobody receives takes bounded memory and then arrives in order",
          "[overload]") {
    check_flood(scaled(1'000'000), 1 * kib, GENERATE(true, false));
}

TEST_CASE("ten million unreceived sends take bounded memory", "[.ten-million]") {
    check_flood(10'000'000, 8, true);
}

TEST_CASE("pending sends can be received in reverse order of tags", "[overload]") {
    const std::size_t count = scaled(GENERATE(30'000U, 300'000U));
    with_peer test([](const intercom& parent) {
        const context ctx(forced());
        const endpoint peer = connect_to(ctx, parent.hear());
        std::vector<request> pending(parent.hear_number());
        const bytes data = pattern(flood_period + kib, 1);
        for (std::size_t tag = 0; tag < pending.size(); ++tag) {
            pending[tag] = start_send(peer, tag, std::span(data).subspan(tag % flood_period, kib));
        }
        wait_all(pending);
        peer.close();
    });
    const endpoint peer = accept_from(test.door);
    bytes room(kib);
    const stopwatch spent;
    test.process.say(count);
    std::size_t right = 0;
    for (std::size_t tag = count; tag-- > 0;) {
        finish(start_receive(peer, tag, room));
        right += is_pattern(room, 1, tag % flood_period) ? 1 : 0;
    }
    report(count, " sends of 1 KiB were received in reverse in ", spent.milliseconds(), " ms");
    CHECK(right == count);
    test.process.join();
}

TEST_CASE("a flooder that is gone costs only the messages that it left", "[.heap]") {
    if (MILLRACE_TEST_SANITIZED != 0) {
        skip_program("this needs the C library's own heap");
    }
    constexpr std::size_t flood = 140'000;  // Its table takes 2 MiB.
    const context ctx(forced());
    const listener door = ctx.listen(":0");
    const auto outlive_a_flooder = [&] {
        const context other(forced());
        const endpoint flooder = connect_to(other, door.address());
        const endpoint peer = accept_from(door);
        finish(start_send(flooder, 1, {}));
        for (std::size_t sent = 0; sent < flood; ++sent) {
            start_send(flooder, 2, {}, {.synchronous = true}).detach();
        }
        eventually([&] { return ctx.statistics().unmatched_messages > flood; });
        flooder.abort();
        CHECK(outcome(peer.async_wait_closed(use_request)) == error::peer_lost);
    };
    outlive_a_flooder();
    const std::size_t before = heap_in_use();
    for (int more = 0; more < 6; ++more) {
        outlive_a_flooder();
    }
    CHECK(ctx.statistics().unmatched_messages == 7);
    CHECK(heap_in_use() <= before + 6 * mib);
}

TEST_CASE("two sleeping sides get through many times the smallest window", "[wake-ups]") {
    constexpr std::size_t count = 4000;
    // In the first no message is eager, and in the second each needs the last one's credit back.
    const std::size_t window = GENERATE(1, 2 * small + 50);
    with_peer test(
        [](const intercom& parent) {
            const std::string address = parent.hear();
            const context ctx(forced(with_window(parent.hear_number())));
            const endpoint peer = connect_to(ctx, address);
            trade_while_asleep(peer, count);
            parent.hear();
        },
        with_window(window));
    test.process.say(window);
    const endpoint peer = accept_from(test.door);
    CHECK_NOTHROW(trade_while_asleep(peer, count));
    test.process.say("done");
    test.process.join();
}

TEST_CASE("no wake-up is missed around the moment of falling asleep", "[wake-ups]") {
    // With no peer timeout there is no ping to rescue a missed one.
    const connected_pair pair(options{.peer_timeout = 0s});
    std::mt19937_64 random = seeded_random();
    const bytes data = pattern(40 * kib, 1);
    bytes room(data.size());
    const auto pause = [&] { spin_for(1us * (random() % (4096U >> (random() % 8)))); };
    for (std::size_t round = 0; round < scaled(3000); ++round) {
        const std::span part = std::span(data).first(round % 3 == 0 ? data.size() : 8);
        request received = start_receive(round % 2 == 0 ? pair.b : pair.a, 1, room);
        pause();
        request sent = start_send(round % 2 == 0 ? pair.a : pair.b, 1, part);
        eventually([&] { return received.done() && sent.done(); });
        REQUIRE(received.wait().size == part.size());
        pause();
    }
}

TEST_CASE("an idle process does not wake", "[.idle]") {
    if (MILLRACE_TEST_SANITIZED != 0) {
        skip_program("a sanitizer may have a thread of its own that wakes");
    }
    allow_all_descriptors();
    const std::array<std::pair<const char*, std::size_t>, 3> manners{
        {{"in a receive", 1}, {"with open connections", scaled(1000)}, {"after closing", 3}}};
    const context ctx(forced());
    const listener door = ctx.listen(":0");
    std::vector<endpoint> peers;
    std::array<std::optional<peer_process>, manners.size()> idlers;
    bytes room(large);
    for (std::size_t i = 0; i < manners.size(); ++i) {
        idlers[i].emplace(fall_idle);
        idlers[i]->say(door.address());
        idlers[i]->say(manners[i].first);
        idlers[i]->say(manners[i].second);
        for (std::size_t each = 0; each < manners[i].second; ++each) {
            peers.push_back(accept_from(door));
            finish(start_receive(peers.back(), 1, room));
        }
        idlers[i]->hear();
    }

    // Each must have a second in which no thread of it runs at all. A receive pings every five.
    std::array<bool, manners.size()> slept{};
    std::array<usage, manners.size()> last{};
    for (int second = 0; second < 10 && slept != std::array{true, true, true}; ++second) {
        std::this_thread::sleep_for(second < 2 ? 100ms + second * 1s : 1100ms);
        for (std::size_t i = 0; i < manners.size(); ++i) {
            const usage now = usage::of(idlers[i]->id());
            slept[i] |= now.context_switches == last[i].context_switches &&
                        now.cpu_time == last[i].cpu_time;
            last[i] = now;
        }
    }
    for (std::size_t i = 0; i < manners.size(); ++i) {
        INFO(manners[i].first);
        CHECK(slept[i]);
    }
    report(manners[1].second, " idle connections: ", last[1].resident / kib, " KiB resident, ",
           last[1].descriptors, " descriptors");
}

}  // namespace millrace::test
