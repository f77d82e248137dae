// Tests in which ranks die or leave. `departures_test` runs each in a job of its own, of eight.

#include <atomic>
#include <csignal>

#include "group/joined.hpp"

namespace millrace::test {
namespace {

using namespace std::chrono_literals;

constexpr int victim = 5;

/// Has the victim wait until every other rank has called this, by way of its neighbour alone.
void kill_victim(const communicator& world) {
    int nothing = 0;
    const int size = world.size();
    if (world.rank() != victim + 1) {
        world.receive((world.rank() + size - 1) % size, 99, bytes(nothing));
    }
    if (world.rank() == victim) {
        std::raise(SIGKILL);
    }
    world.send((world.rank() + 1) % size, 99, bytes(nothing));
}

}  // namespace

TEST_CASE_METHOD(joined, "a death fails the wildcards of ranks that never talked to the dead",
                 "[.][wildcards]") {
    int value = 0;
    request receive = world.async_receive(any_source, 1, bytes(value), use_request);
    auto probe = world.async_probe(any_source, 2, use_request);
    kill_victim(world);
    error_code ec;
    receive.wait(ec);
    REQUIRE(ec == error::peer_lost);
    REQUIRE(ec.message().starts_with("rank 5 "));
    probe.wait(ec);
    REQUIRE(ec == error::peer_lost);
    world.receive(any_source, 1, bytes(value), ec);
    REQUIRE(ec == error::peer_lost);
    world.receive(victim, 1, bytes(value), ec);
    REQUIRE(ec == error::peer_lost);
    world.send(victim, 1, bytes(value), {.synchronous = true}, ec);
    REQUIRE(ec == error::peer_lost);
    for (const source_rank from : {source_rank(any_source), source_rank(victim)}) {
        REQUIRE(!world.try_peek(from, 1, ec));
        REQUIRE(ec == error::peer_lost);
    }
    REQUIRE((!world.try_peek(rank, 1, ec) && !ec));
}

TEST_CASE_METHOD(joined, "a death fails collectives only in communicators that held the dead",
                 "[.][collectives]") {
    const communicator rest = world.split(rank == victim ? -1 : 0);
    kill_victim(world);
    error_code ec;
    world.barrier(ec);
    REQUIRE(ec == error::peer_lost);
    int value = 1;
    world.broadcast(0, bytes(value), ec);
    REQUIRE(ec == error::peer_lost);
    REQUIRE(!world.dup(ec));

    rest.allreduce(std::span{&value, 1}, std::plus{});
    REQUIRE(value == size - 1);
    rest.send((rest.rank() + 1) % rest.size(), 0, bytes(value));
    rest.receive(any_source, 0, bytes(value));
    rest.barrier();
}

TEST_CASE_METHOD(joined, "a death is noticed after both of its neighbours have left",
                 "[.][lonely]") {
    int value = 0;
    error_code ec;
    if (rank == victim) {
        world.receive(previous, 0, bytes(value), ec);
        world.receive(next, 0, bytes(value), ec);
        // It talks to nobody more, but is found by the rank before those that left.
        REQUIRE(eventually([&] { return ctx.statistics().open_endpoints == 2; }));
        world.receive(victim - 2, 0, bytes(value));
        std::raise(SIGKILL);
    }
    if (rank == victim - 2) {
        world.receive(next, 0, bytes(value), ec);
        world.send(victim, 0, bytes(value), {.synchronous = true}, ec);
    }
    if (rank != victim - 1 && rank != victim + 1) {
        world.receive(any_source, 1, bytes(value), ec);
        REQUIRE(ec.message().starts_with("rank 5 "));
    }
}

TEST_CASE("ranks that leave early are not taken for dead", "[.][leavers]") {
    // Each that leaves has others connect to one that may be leaving, so this is a race.
    for (int round = 0; round < 30; ++round) {
        const joined job;
        int value = job.rank;
        if (job.rank == 0) {
            for (int each = 1; each < job.size; ++each) {
                job.world.receive(any_source, 0, bytes(value));
            }
            error_code ec;
            for (int each = 1; each < job.size; ++each) {
                job.world.receive(each, 0, bytes(value), ec);
                REQUIRE((ec == error::peer_closed));
            }
            job.world.receive(any_source, 0, bytes(value), {.timeout = 1ms}, ec);
            REQUIRE(ec == boost::asio::error::timed_out);
        } else {
            job.world.send(0, 0, bytes(value));
        }
    }
}

// The log of an accepted link comes after the dialler has been answered and before the job has the
// link, so a sink holds that moment open. It needs MILLRACE_LOG=info.
TEST_CASE_METHOD(joined, "a message arrives although its sender leaves before its link is taken up",
                 "[.][hasty]") {
    constexpr int sender = 1;
    const int last = size - 1;
    int value = rank;
    error_code ec;
    if (rank == sender) {
        world.receive(0, 0, bytes(value));
        value = 42;
        world.send(last, 1, bytes(value));
    } else if (rank == 0) {
        world.receive(last, 0, bytes(value));
        world.send(sender, 0, bytes(value));
        world.receive(last, 0, bytes(value), ec);
    } else if (rank != last) {
        world.receive(next, 0, bytes(value), ec);
    } else {
        REQUIRE(eventually([&] { return ctx.statistics().open_endpoints == 2; }));
        static std::atomic<bool> held;
        set_log_sink([](log_level /*level*/, std::string_view line) {
            if (line.starts_with("accepted")) {
                held = true;
                eventually([] { return !held; });
            }
        });
        request receive = world.async_receive(sender, 1, bytes(value), use_request);
        REQUIRE(eventually([] { return held.load(); }));
        int go = 0;
        world.send(0, 0, bytes(go));
        // The neighbours and the sender remain once the knock has closed.
        REQUIRE(eventually([&] { return receive.test() || ctx.statistics().open_endpoints == 3; }));
        held = false;
        set_log_sink({});
        receive.wait();
        REQUIRE(value == 42);
    }
}

// As above, but the sender is killed, and the news comes by way of the rank between the two.
TEST_CASE_METHOD(joined, "a message arrives although its sender dies before its link is taken up",
                 "[.][overtaken]") {
    const int last = victim + 2;
    int value = 42;
    error_code ec;
    if (rank == victim) {
        world.receive(next, 0, bytes(value));
        world.send(last, 1, bytes(value));
        world.async_send(last, 2, bytes(value), use_request).wait();
        std::raise(SIGKILL);
    } else if (rank == victim + 1) {
        world.receive(last, 0, bytes(value));
        world.send(victim, 0, bytes(value));
        world.receive(victim, 0, bytes(value), ec);
        world.send(last, 0, bytes(value));
        world.receive(last, 0, bytes(value), ec);
    } else if (rank != last) {
        world.receive(rank == victim - 1 ? victim + 1 : next, 0, bytes(value), ec);
    } else {
        REQUIRE(eventually([&] { return ctx.statistics().open_endpoints == 2; }));
        static std::atomic<bool> held;
        static std::atomic<bool> once;
        set_log_sink([](log_level /*level*/, std::string_view line) {
            if (line.starts_with("accepted") && !once.exchange(true)) {
                held = true;
                eventually([] { return !held; });
            }
        });
        std::array got{0, 0};
        request before = world.async_receive(any_source, 1, bytes(got[0]), use_request);
        world.send(previous, 0, bytes(value));
        REQUIRE(eventually([] { return held.load(); }));
        world.receive(previous, 0, bytes(value));
        request after = world.async_receive(victim, 2, bytes(got[1]), use_request);
        held = false;
        set_log_sink({});
        before.wait();
        after.wait();
        REQUIRE(got == std::array{42, 42});
    }
}

TEST_CASE_METHOD(joined, "a collective fails on every rank if one has left without it",
                 "[.][truant]") {
    if (rank != victim) {
        error_code ec;
        world.barrier(ec);
        REQUIRE(ec == error::peer_lost);
    }
}

}  // namespace millrace::test
