#include <atomic>
#include <thread>

#include "faults/fixture.hpp"
#include "rig/sanitizers.hpp"

namespace millrace::test {
namespace {

using random_source = std::mt19937_64;

std::size_t bulk() {
    return tested_transport() == transport::rdma ? 4 * mib : 16 * mib;
}

/// Somewhere in the time that `bulk` bytes take, and more often early.
std::chrono::microseconds random_moment(random_source& random) {
    const std::uint64_t longest = tested_transport() == transport::rdma ? 100'000 : 4000;
    return std::chrono::microseconds(random() % (longest >> (random() % 4)));
}

/// Otherwise the connection is aborted. Few, since a stopped peer can cost each its grace.
bool of_one_transfer(std::size_t round) {
    return round / 4 % 8 == 1;
}

/// Ordinary memory in even rounds and an allocation in odd ones, since their paths differ.
class either_memory {
public:
    explicit either_memory(const context& ctx) : plain_(bulk()), block_(ctx.allocate(bulk())) {}

    std::span<std::byte> in_round(std::size_t round) {
        return {round % 2 == 0 ? plain_.data() : block_.data(), bulk()};
    }

private:
    bytes plain_;
    allocation block_;
};

void send_each_round(const intercom& test) {
    const context ctx(forced());
    const std::string address = test.hear();
    either_memory memory(ctx);
    for (;;) {
        const std::size_t round = test.hear_number();
        write_pattern(memory.in_round(round), round);
        const endpoint peer = connect_to(ctx, address);
        (void)outcome(start_send(peer, 1, memory.in_round(round)));
        (void)outcome(peer.async_wait_closed(use_request));
        test.say("over");
    }
}

void receive_each_round(const intercom& test) {
    const context ctx(forced());
    const std::string address = test.hear();
    bytes room(bulk());
    for (;;) {
        const std::size_t round = test.hear_number();
        const endpoint peer = connect_to(ctx, address);
        request received = start_receive(peer, 1, room);
        test.say("waiting");
        if (const error_code ec = outcome(received)) {
            test.say(ec == error::peer_lost || ec == error::transfer_aborted ||
                             ec == error::peer_closed
                         ? "lost"
                         : ec.message());
        } else {
            test.say(is_pattern(room, round) ? "right" : "wrong bytes");
        }
    }
}

/// Messages of every protocol, both ways, until the connection fails. Returns the error.
error_code mixed_traffic(const context& ctx, const endpoint& peer) {
    constexpr std::array<std::size_t, 7> sizes{8, large, 0, 3000, 70 * kib, small, 1 * mib};
    const allocation block = ctx.allocate(1 * mib);
    bytes plain(1 * mib);
    bytes room(1 * mib);
    for (std::size_t round = 0;; ++round) {
        const std::size_t size = sizes[round % sizes.size()];
        const std::span data(round % 2 == 0 ? plain.data() : block.data(), size);
        write_pattern(data, round);
        request sent = start_send(peer, round, data, {.synchronous = round % 5 == 0});
        request received = start_receive(peer, any_tag, room);
        const error_code of_receive = outcome(received);
        const error_code of_send = outcome(sent);
        if (!of_receive) {
            demand(received.wait().tag == round && received.wait().size == size &&
                       is_pattern(std::span(room).first(size), round),
                   "a receive succeeded with the wrong message");
        }
        if (of_receive || of_send) {
            return of_receive ? of_receive : of_send;
        }
    }
}

/// Serves one peer until it has been killed, `delay` after it is "connecting" or "connected".
void outlive_one_peer(const context& ctx, const listener& door, std::string_view stage,
                      std::chrono::microseconds delay) {
    peer_process victim([](const intercom& test) {
        const context own(forced());
        const std::string address = test.hear();
        test.say("connecting");
        const endpoint peer = connect_to(own, address);
        test.say("connected");
        (void)mixed_traffic(own, peer);
    });
    victim.say(door.address());
    while (victim.hear() != stage) {
    }
    std::atomic<bool> killed = false;
    const std::jthread killer([&] {
        std::this_thread::sleep_for(delay);
        victim.kill();
        killed = true;
    });
    // An earlier victim's connection may come first, if it was killed just as it finished.
    while (!killed) {
        error_code ec;
        if (const endpoint peer = door.accept({.timeout = 1ms}, ec)) {
            CHECK(mixed_traffic(ctx, peer) == error::peer_lost);
        }
    }
}

}  // namespace

TEST_CASE("nothing lands in a buffer after its receive was aborted", "[aborts]") {
    with_peer test(send_each_round);
    random_source random = seeded_random();
    bytes room = blank_bytes(bulk());
    std::size_t cut_short = 0;
    const std::size_t rounds = std::max<std::size_t>(8, scaled(200));
    for (std::size_t round = 0; round < rounds; ++round) {
        const bool stop_sender = round % 4 < 2;
        test.process.say(round);
        const endpoint peer = accept_from(test.door);
        eventually([&] { return peer.try_peek(1).has_value(); });
        request received = start_receive(peer, 1, room);
        received.wait_for(random_moment(random));
        if (stop_sender) {
            test.process.stop();
        }
        of_one_transfer(round) ? received.abort() : peer.abort();
        const error_code ec = outcome(received);
        CHECK((ec == aborted || (!ec && is_pattern(room, round))));
        cut_short += ec && !is_blank(room) ? 1 : 0;

        make_blank(room);
        if (stop_sender) {
            test.process.resume();
        }
        (void)outcome(peer.async_close(use_request));
        test.process.hear();
        REQUIRE(blank_prefix(room) == room.size());
    }
    report(cut_short, " of ", rounds, " receives were aborted part of the way");
}

TEST_CASE("a sender that aborts and overwrites delivers the original or an error", "[aborts]") {
    with_peer test(receive_each_round);
    random_source random = seeded_random();
    either_memory memory(test.ctx);
    std::size_t lost = 0;
    const std::size_t rounds = std::max<std::size_t>(8, scaled(200));
    for (std::size_t round = 0; round < rounds; ++round) {
        const bool stop_receiver = round % 4 < 2;
        const std::span data = memory.in_round(round);
        write_pattern(data, round);
        test.process.say(round);
        const endpoint peer = accept_from(test.door);
        test.process.hear();
        request sent = start_send(peer, 1, data);
        sent.wait_for(random_moment(random));
        if (stop_receiver) {
            test.process.stop();
        }
        of_one_transfer(round) ? sent.abort() : peer.abort();
        (void)outcome(sent);
        // The end first, which the receiver is the least likely to have copied.
        make_blank(data.last(4 * kib));
        make_blank(data);
        if (stop_receiver) {
            test.process.resume();
        }
        (void)outcome(peer.async_close(use_request));  // For a message withdrawn unmatched.
        const std::string result = test.process.hear();
        CAPTURE(round, result);
        REQUIRE((result == "right" || result == "lost"));
        lost += result == "lost" ? 1 : 0;
    }
    report(lost, " of ", rounds, " sends were aborted before they arrived");
}

TEST_CASE("peers killed at random moments leave nothing behind", "[kills]") {
    // A thousand over the three links. In the guest each takes more than a second.
    const std::size_t kills = scaled(tested_transport() == transport::rdma ? 100 : 450);
    const std::uint64_t longest = tested_transport() == transport::rdma ? 1'000'000 : 30'000;
    random_source random = seeded_random();
    const context ctx(forced({.peer_timeout = 0s}));
    const listener door = ctx.listen(":0");
    const auto drain = [&] {
        eventually([&] {
            error_code ec;
            door.accept({.timeout = 1ms}, ec);
            return ec && ctx.statistics().open_endpoints == 0;
        });
    };

    // The first connection opens what the context then keeps.
    {
        const endpoint first = connect_to(ctx, door.address());
        const endpoint second = accept_from(door);
        const bytes data(large);
        bytes room(large);
        request sent = start_send(first, 1, data);
        finish(start_receive(second, 1, room));
        finish(sent);
        CHECK(usage::of_self().named_shared_mappings == 0);
    }
    drain();
    const usage before = usage::of_self();
    for (std::size_t i = 0; i < kills; ++i) {
        const std::uint64_t bound = longest >> (i % 4 == 0 ? 3 + random() % 3 : random() % 3);
        outlive_one_peer(ctx, door, i % 4 == 0 ? "connecting" : "connected",
                         std::chrono::microseconds(random() % bound));
    }
    drain();
    eventually([&] { return usage::of_self().descriptors <= before.descriptors; });
    const usage after = usage::of_self();
    report(kills, " kills, ", ctx.statistics().messages_received, " messages checked; descriptors ",
           before.descriptors, " to ", after.descriptors, ", mappings ", before.mappings, " to ",
           after.mappings);
    CHECK(ctx.statistics().unmatched_messages == 0);
    CHECK(after.named_shared_mappings == 0);
    if (MILLRACE_TEST_SANITIZED == 0) {
        CHECK(after.mappings <= before.mappings + 32);
    }
}

}  // namespace millrace::test
