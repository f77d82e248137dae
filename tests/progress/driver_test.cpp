#include <future>
#include <numeric>
#include <thread>

#include "api/core.hpp"
#include "progress/watched_link.hpp"

namespace millrace::test {
namespace {

using session = detail::driver::session;

/// An engine with its progress thread, and one connection over a `watched_link`.
struct one_connection {
    one_connection() {
        const session held(in.drive);
        peer = &held->open();
        peer->attach(std::make_unique<watched_link>(seen), held->own_greeting(),
                     held->own_greeting(), "nowhere");
    }
    one_connection(const one_connection&) = delete;
    one_connection& operator=(const one_connection&) = delete;
    ~one_connection() { session(in.drive)->abort_all(); }

    detail::lane::outcome send(detail::engine& held) const {
        return held.try_send(*peer, detail::wire::envelope::of(detail::wire::type::eager, 0, -1, 1),
                             {});
    }

    bool engine_is_free() {
        return in.drive.look_in([](detail::engine& /*held*/) { return true; });
    }

    watched_link::record seen;
    detail::core in{options{}};
    detail::connection* peer = nullptr;
};

}  // namespace

TEST_CASE("the first four messages of a burst leave at once and the rest with no further call") {
    one_connection one;
    {
        const session held(one.in.drive);
        for (int sent = 1; sent <= 20; ++sent) {
            REQUIRE(one.send(*held) != detail::lane::outcome::refused);
            CHECK(one.seen.flushed == std::min(sent, 4));
        }
    }
    eventually([&] { return one.seen.flushed == 20; });
}

TEST_CASE("a link that has gone idle is armed and other traffic does not poll it") {
    one_connection one;
    one.send(*session(one.in.drive));
    eventually([&] {
        const session held(one.in.drive);
        return one.seen.armed.load();
    });
    const int polls = one.seen.polls;
    for (int turn = 0; turn < 1000; ++turn) {
        one.in.drive.turn();
    }
    CHECK(one.seen.polls == polls);
}

TEST_CASE("the engine is free while a link takes long to shut") {
    one_connection one;
    one.seen.may_shut = false;
    const std::jthread aborting([&one] {
        const session held(one.in.drive);
        one.peer->abort();
    });
    eventually([&] { return one.seen.shutting.load(); });
    const bool free = one.engine_is_free();
    const bool closed_early = free && session(one.in.drive)->open_connections() == 0;
    one.seen.may_shut = true;
    one.seen.may_shut.notify_all();
    CHECK(free);
    CHECK(!closed_early);
    eventually([&] { return session(one.in.drive)->open_connections() == 0; });
}

TEST_CASE("a log sink runs with the engine free") {
    one_connection one;
    std::promise<bool> free;
    set_log_sink([&](log_level /*level*/, std::string_view line) {
        if (mentions(line, "a made-up fault")) {
            free.set_value(one.engine_is_free());
        }
    });
    {
        const session held(one.in.drive);
        one.peer->violation("a made-up fault");
    }
    std::future<bool> answer = free.get_future();
    const bool logged = answer.wait_for(patience()) == std::future_status::ready;
    set_log_sink({});
    REQUIRE(logged);
    CHECK(answer.get());
}

TEST_CASE("each of many waiting threads is woken by its own message") {
    constexpr std::uint64_t threads = 8;
    const connected_pair pair;
    std::vector<std::future<void>> echoes;
    const std::size_t rounds = scaled(300);
    for (std::uint64_t tag = 0; tag < threads; ++tag) {
        echoes.push_back(std::async(std::launch::async, [&pair, tag, rounds] {
            for (std::size_t round = 0; round < rounds; ++round) {
                finish(start_receive(pair.b, tag, {}));
                finish(start_send(pair.b, tag, {}));
            }
        }));
    }
    std::vector<std::uint64_t> order(threads);
    std::iota(order.begin(), order.end(), 0);
    std::mt19937_64 random = seeded_random();
    for (std::size_t round = 0; round < rounds; ++round) {
        std::ranges::shuffle(order, random);
        for (const std::uint64_t tag : order) {
            // From before the waiters stop spinning until after they are all asleep.
            spin_for(std::chrono::microseconds(random() % 200));
            finish(start_send(pair.a, tag, {}));
            finish(start_receive(pair.a, tag, {}));
        }
    }
    for (std::future<void>& each : echoes) {
        CHECK_NOTHROW(each.get());
    }
}

}  // namespace millrace::test
