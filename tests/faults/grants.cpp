// Reads and writes against peers that stop, die and start again.

#include "faults/fixture.hpp"

namespace millrace::test {
namespace {

constexpr std::size_t pool_size = 12 * mib;

remote_region hear_region(const endpoint& from) {
    remote_region region;
    finish(from.async_receive(0, asio::buffer(&region, sizeof region), use_request));
    return region;
}

grant expose_and_tell(const endpoint& to, std::span<std::byte> pool) {
    grant made = to.expose(asio::buffer(pool.data(), pool.size()), permission::read_write);
    const remote_region region = made.region();
    finish(to.async_send(0, asio::buffer(&region, sizeof region), use_request));
    return made;
}

/// Reads or writes over and over, and says why that ended.
void access_until_refused(const intercom& test) {
    const context ctx(forced());
    const endpoint peer = connect_to(ctx, test.hear());
    const bool writes = test.hear() == "write";
    const remote_region region = hear_region(peer);
    bytes memory = pattern(pool_size, 1);
    const auto once = [&] {
        return outcome(writes ? peer.async_write(region, memory, use_request)
                              : peer.async_read(region, memory, use_request));
    };
    error_code ec = once();
    test.say("started");
    while (!ec) {
        demand(is_pattern(memory, 1), "a read succeeded with later bytes");
        ec = once();
    }
    test.say(ec == error::access_denied ? "denied"
             : ec == error::peer_lost   ? "lost"
                                        : ec.message());
}

void own_a_pool(const intercom& test) {
    const context ctx(forced());
    const endpoint peer = connect_to(ctx, test.hear());
    bytes pool = pattern(pool_size, 1);
    const grant granted = expose_and_tell(peer, pool);
    for (;;) {
        test.say(is_pattern(pool, test.hear_number()) ? "yes" : "no");
    }
}

struct with_owner : with_peer {
    with_owner() : with_peer(own_a_pool) {}

    endpoint peer = accept_from(door);
    remote_region region = hear_region(peer);
    bytes memory = blank_bytes(pool_size);
};

}  // namespace

TEST_CASE("a pool is its owner's again, whatever the peer was doing", "[grants][kills]") {
    const bool writes = GENERATE(true, false);
    const std::string_view fate = GENERATE("runs", "stopped", "killed", "cut off");
    CAPTURE(writes, fate);
    std::mt19937_64 random = seeded_random();
    const bool slow = tested_transport() == transport::rdma || fate == "stopped";
    for (std::size_t round = scaled(slow ? 2 : 20); round != 0; --round) {
        with_peer run(access_until_refused);
        const endpoint peer = accept_from(run.door);
        const allocation block = run.ctx.allocate(pool_size);
        bytes heap(pool_size);
        const std::span pool(random() % 2 == 0 ? block.data() : heap.data(), pool_size);
        write_pattern(pool, 1);
        run.process.say(writes ? "write" : "read");
        const grant granted = expose_and_tell(peer, pool);
        run.process.hear();
        spin_for(std::chrono::microseconds(random() % 3000));
        const stopwatch timer;
        if (fate == "killed" || fate == "cut off") {
            request last = start_receive(peer, 1, {});
            fate == "killed" ? run.process.kill() : peer.abort();
            CHECK(outcome(last));
        } else {
            if (fate == "stopped") {
                run.process.stop();
            }
            finish(granted.async_revoke(use_request));
        }
        make_blank(pool);
        if (round == 1) {
            report("a pool came back after ", timer.milliseconds(), " ms from a peer that ",
                   writes ? "writes: " : "reads: ", fate);
        }
        if (fate == "stopped") {
            run.process.resume();
        }
        if (fate != "killed") {
            const std::string verdict = run.process.hear();
            CAPTURE(verdict);
            CHECK(((verdict == "denied" && fate != "cut off") ||
                   (verdict == "lost" && fate != "runs")));
        }
        REQUIRE(is_blank(pool));
    }
}

TEST_CASE("a stopped owner holds up no read or write past its timeout", "[grants]") {
    with_owner run;
    const transfer_options briefly{.timeout = 20ms};
    run.process.stop();
    if (tested_transport() == transport::rdma) {
        CHECK(finish(run.peer.async_read(run.region, run.memory, use_request)).path.protocol ==
              protocol::one_sided);
        CHECK(is_pattern(run.memory, 1));
        write_pattern(run.memory, 2);
        CHECK(finish(run.peer.async_write(run.region, run.memory, use_request)).path.protocol ==
              protocol::one_sided);
        run.process.resume();
        run.process.say(2);
        CHECK(run.process.hear() == "yes");
        return;
    }
    CHECK(outcome(run.peer.async_read(run.region, run.memory, briefly, use_request)) == timed_out);
    request cancelled = run.peer.async_read(run.region, run.memory, use_request);
    cancelled.cancel();
    CHECK(outcome(cancelled) == aborted);
    const bytes same = pattern(small, 1);
    CHECK(outcome(run.peer.async_write(run.region.slice(0, small), same, briefly, use_request)) ==
          timed_out);
    run.process.resume();
    bytes room(small);
    finish(run.peer.async_read(run.region.slice(0, small), room, use_request));
    CHECK(room == same);
    CHECK(is_blank(run.memory));
}

TEST_CASE("a read that is given up at any moment lands no later", "[grants]") {
    with_owner run;
    std::mt19937_64 random = seeded_random();
    for (std::size_t round = scaled(100); round != 0; --round) {
        const transfer_options how{.timeout = std::chrono::microseconds(random() % 2000)};
        const error_code ec =
            outcome(run.peer.async_read(run.region, run.memory, how, use_request));
        REQUIRE((ec ? ec == timed_out : is_pattern(run.memory, 1)));
        make_blank(run.memory);
        bytes room(large);
        finish(run.peer.async_read(run.region.slice(0, large), room, use_request));
        REQUIRE(is_blank(run.memory));
    }
}

TEST_CASE("an owner's death fails what is in flight, and its region dies with it",
          "[grants][kills]") {
    with_owner run;
    std::vector<request> reads(scaled(200) + 50);
    std::ranges::generate(reads,
                          [&] { return run.peer.async_read(run.region, run.memory, use_request); });
    run.process.kill();
    CHECK(outcome(reads.back()) == error::peer_lost);
    for (request& each : reads) {
        const error_code ec = outcome(each);
        REQUIRE((!ec || ec == error::peer_lost));
    }
    with_owner again;
    CHECK(outcome(again.peer.async_read(run.region, again.memory, use_request)) ==
          error::access_denied);
    finish(again.peer.async_read(again.region, again.memory, use_request));
    CHECK(is_pattern(again.memory, 1));
}

TEST_CASE("more requests than the owner will hold wait their turn", "[grants]") {
    with_owner run;
    std::vector<request> reads(tested_transport() == transport::rdma ? 1000 : 30'000);
    for (std::size_t at = 0; at < reads.size(); ++at) {
        reads[at] = run.peer.async_read(run.region.slice(8 * at, 8),
                                        asio::buffer(&run.memory[8 * at], 8), use_request);
        if (at == 0) {
            run.process.stop();
        }
    }
    run.process.resume();
    std::ranges::for_each(reads, [](request& each) { finish(each); });
    CHECK(matching_prefix(run.memory, 1) >= 8 * reads.size());
}

TEST_CASE("many grants of one pool share its registration", "[grants]") {
    const connected_pair link;
    bytes pool(mib);
    const registration kept = link.left.register_memory(asio::buffer(pool));
    const std::size_t before = link.left.statistics().misses;
    std::vector<grant> grants(300);
    std::ranges::generate(
        grants, [&] { return link.a.expose(asio::buffer(pool), permission::read_write); });
    CHECK(link.left.statistics().misses == before);
    for (std::size_t at = 0; at < grants.size(); ++at) {
        const bytes data = pattern(kib, at);
        finish(link.b.async_write(grants[at].region().slice(at * kib, kib), data, use_request));
        REQUIRE(is_pattern(std::span(pool).subspan(at * kib, kib), at));
    }
}

}  // namespace millrace::test
