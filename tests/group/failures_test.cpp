// Collectives that fail although every rank lives, and messages that nothing can receive.

#include <random>
#include <stdexcept>

#include "group/joined.hpp"

namespace millrace::test {
namespace {

bool says(const error_code& ec, std::string_view words) {
    return ec.message().find(words) != std::string::npos;
}

/// Sums `step` over the ranks. A success with any other sum fails the test.
error_code checked_sum(const communicator& in, int step, std::size_t count = 8) {
    std::vector<int> values(count, step);
    error_code ec;
    in.allreduce(std::span{values}, std::plus{}, ec);
    REQUIRE((ec || values == std::vector<int>(count, step * in.size())));
    return ec;
}

/// Every later collective of `broken` fails with the cause, and nothing else is harmed.
void check_only_collectives_are_broken(const joined& job, const communicator& broken,
                                       std::string_view cause) {
    for (const int step : {100, 10'000}) {
        const error_code ec = checked_sum(broken, step);
        INFO(ec.message());
        REQUIRE(ec == error::communicator_broken);
        REQUIRE(says(ec, cause));
    }
    error_code ec;
    REQUIRE(!broken.dup(ec));
    REQUIRE(ec == error::communicator_broken);

    int value = job.rank;
    broken.send(job.next, 0, bytes(value));
    broken.receive(any_source, 0, bytes(value));
    REQUIRE(value == job.previous);
    REQUIRE(!checked_sum(job.world, 1));
}

}  // namespace

TEST_CASE_METHOD(joined, "sizes that differ break the communicator, and no sum is ever wrong") {
    for (const std::size_t count : {8U, 100'000U}) {
        const communicator copy = world.dup();
        const error_code ec = checked_sum(copy, 1, rank == size / 2 ? count / 2 : count);
        REQUIRE(ec.failed() == (size > 1));
        if (size > 1) {
            check_only_collectives_are_broken(*this, copy, "the ranks disagree");
        }
    }
}

TEST_CASE_METHOD(joined, "one rank's own error breaks the communicator with that cause") {
    const communicator copy = world.dup();
    int value = 0;
    error_code ec;
    copy.broadcast(rank == 0 ? size : 0, bytes(value), ec);
    REQUIRE(ec == (rank == 0 ? error::invalid_argument : error::communicator_broken));
    check_only_collectives_are_broken(*this, copy, "number 1 failed on rank 0: there is no rank");
}

TEST_CASE_METHOD(joined, "an operation that throws breaks the communicator") {
    const communicator copy = world.dup();
    int value = 1;
    error_code ec;
    const auto overflow = [](int /*a*/, int /*b*/) -> int { throw std::range_error("overflow"); };
    if (rank == 0 && size > 1) {
        REQUIRE_THROWS_AS(copy.reduce(0, std::span{&value, 1}, overflow, ec), std::range_error);
    } else {
        copy.reduce(0, std::span{&value, 1}, std::plus{}, ec);
    }
    if (size > 1) {
        check_only_collectives_are_broken(*this, copy, "on rank 0: it threw: overflow");
    }
}

TEST_CASE_METHOD(joined, "one collective's message is never taken for another's") {
    const communicator copy = world.dup();
    int value = 7;
    error_code ec;
    if (rank == 0) {
        copy.broadcast(0, bytes(value), ec);
    } else {
        copy.allreduce(std::span{&value, 1}, std::plus{}, ec);
        REQUIRE(ec);
    }
    world.barrier();  // Rank 0 has succeeded, and hears of the failure ahead of this.
    if (size > 1) {
        check_only_collectives_are_broken(*this, copy, "(broadcast)");
    }
}

TEST_CASE_METHOD(joined, "a rank that lags still finishes the calls before the one that failed") {
    const communicator copy = world.dup();
    int value = rank == 0 ? 42 : 0;
    int go = 0;
    error_code ec;
    if (rank != 0) {
        world.receive(0, 0, bytes(go));
    }
    copy.broadcast(0, bytes(value));
    REQUIRE(value == 42);
    copy.broadcast(rank == 0 ? -1 : 0, bytes(value), ec);
    REQUIRE(ec);
    for (int other = 1; rank == 0 && other < size; ++other) {
        world.send(other, 0, bytes(go));
    }
    world.barrier();
}

TEST_CASE_METHOD(joined, "a communicator that is gone leaves no message behind, early or late") {
    communicator copy = world.dup();
    int value = 0;
    request late;
    if (rank == 0) {
        for (int other = 1; other < size; ++other) {
            world.receive(other, 0, bytes(value));
        }
        copy.discard(any_source, 9);
        copy.discard(next, 9);
        copy = {};
    } else {
        copy.send(0, 1, bytes(value));
        world.send(0, 0, bytes(value));
    }
    world.barrier();
    if (rank != 0) {
        copy.send(0, 2, bytes(value), {.synchronous = true});
    }
    world.barrier();
    REQUIRE((rank != 0 || ctx.statistics().unmatched_messages == 0));
    world.broadcast(0, bytes(value));  // Until then nothing else is sent to rank 0.
}

TEST_CASE_METHOD(joined, "a communicator discards by rank or from any") {
    int value = 0;
    world.discard(previous, 1);
    world.discard(any_source, 2);
    for (value = 0; value < 4; ++value) {
        world.send(next, 1 + value % 2, bytes(value));
    }
    for (const int expected : {2, 3}) {
        world.receive(previous, any_tag, bytes(value));
        REQUIRE(value == expected);
    }
}

TEST_CASE("jobs that come and go, and fail now and then, are never wrong and log nothing",
          "[.][stress]") {
    static std::string logged;
    set_log_sink([](log_level /*level*/, std::string_view line) { logged = line; });
    const char* const given = std::getenv("TEST_ROUNDS");  // NOLINT(concurrency-mt-unsafe)
    for (int round = 0; round < (given != nullptr ? std::stoi(given) : 100); ++round) {
        INFO("round " << round);
        std::mt19937 random(round);  // NOLINT(cert-msc*): every rank must draw the same.
        const joined job;
        for (auto calls = random() % 4; calls != 0; --calls) {
            const communicator part =
                job.world.split(job.rank % static_cast<int>(1 + random() % 2));
            const std::size_t count = 1 + random() % (random() % 4 == 0 ? 50'000 : 50);
            const bool spoilt = random() % 3 == 0 && part.size() > 1;
            const bool culprit = static_cast<int>(random() % part.size()) == part.rank();
            REQUIRE(checked_sum(part, round, spoilt && culprit ? count + 1 : count).failed() ==
                    spoilt);
            const error_code later = checked_sum(part, -round, count);
            REQUIRE((spoilt ? later == error::communicator_broken : !later));
            job.world.barrier();
        }
        // The ranks leave at different moments, which is the fault.
        std::this_thread::sleep_for(
            std::chrono::microseconds((job.rank * 7919 + round * 104729) % 5000));
    }
    set_log_sink({});
    REQUIRE(logged == "");  // NOLINT(readability-container-size-empty): this shows the line.
}

}  // namespace millrace::test
