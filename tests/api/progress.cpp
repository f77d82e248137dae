#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <csignal>
#include <thread>

#include "api/allocation_count.hpp"
#include "rig/process.hpp"
#include "rig/sanitizers.hpp"

namespace millrace::test {
namespace {

constexpr std::size_t bulk = 16 * mib;

/// Waits as an application that is busy elsewhere does: `done` only reads a flag.
void idle_until_done(const request& pending, bool spinning) {
    const auto deadline = std::chrono::steady_clock::now() + patience();
    while (!pending.done()) {
        demand(std::chrono::steady_clock::now() < deadline, "the transfer did not advance");
        if (!spinning) {
            std::this_thread::sleep_for(5ms);
        }
    }
}

void send_and_idle(const intercom& test) {
    const context ctx(forced());
    const endpoint peer = connect_to(ctx, test.hear());
    const bool spinning = test.hear_number() != 0;
    const bytes data = pattern(bulk, 1);
    test.hear();
    request sent = start_send(peer, 1, data);
    test.say("started");
    idle_until_done(sent, spinning);
    sent.wait();
}

std::vector<void (*)(int)> signal_handlers() {
    std::vector<void (*)(int)> installed;
    for (int number = 1; number <= SIGRTMAX; ++number) {
        struct sigaction action{};
        sigaction(number, nullptr, &action);
        installed.push_back(action.sa_handler);
    }
    return installed;
}

}  // namespace

TEST_CASE("16 MiB cross between two processes while neither calls the library", "[progress]") {
    const bool spinning = GENERATE(false, true);
    const bool receive_first = GENERATE(false, true);
    const context ctx(forced());
    const listener door = ctx.listen(":0");
    peer_process sender(send_and_idle);
    sender.say(door.address());
    sender.say(spinning ? 1U : 0U);
    const endpoint peer = accept_from(door);

    bytes room(bulk);
    request received = receive_first ? start_receive(peer, 1, room) : request();
    sender.say("send");
    sender.hear();
    if (!receive_first) {
        received = start_receive(peer, 1, room);
    }
    idle_until_done(received, spinning);
    sender.join();
    CHECK(received.wait().size == bulk);
    CHECK(is_pattern(room, 1));
}

TEST_CASE("small sends leave although the sender never calls again", "[progress]") {
    const connected_pair pair;
    for (int i = 0; i < 20; ++i) {
        pair.a.send(1, asio::buffer("gathered"));
    }
    pair.a.send(2, asio::const_buffer());
    const request last = start_receive(pair.b, 2, {});
    idle_until_done(last, false);
    CHECK(pair.right.statistics().unmatched_messages == 20);
}

TEST_CASE("the library installs no signal handler and logs nothing unasked", "[quiet]") {
    // In a new process, where no earlier test has had a context.
    peer_process fresh([](const intercom& test) {
        const auto before = signal_handlers();
        std::string logged = "logged:";
        set_log_sink([&](log_level /*level*/, std::string_view line) { logged += line; });
        {
            const connected_pair pair;
            const bytes data(large);
            bytes room(large);
            request sent = start_send(pair.a, 1, data);
            finish(start_receive(pair.b, 1, room));
            finish(sent);
            demand(signal_handlers() == before, "a signal's handling has changed");
            pair.a.close();
        }
        set_log_sink({});
        test.say(logged);
    });
    CHECK(fresh.hear() == "logged:");
    fresh.join();
}

// A sanitizer has its own malloc, and under one the library may keep no blocks.
#if !MILLRACE_TEST_SANITIZED
namespace {

// The progress thread may first step in at any moment, and its caches then fill.
constexpr std::size_t first_uses = 150;

constexpr std::size_t steady_rounds = 2000;

/// The allocations in that many rounds, after as many to warm up.
std::size_t steady_allocations(const std::function<void()>& round) {
    std::size_t before = 0;
    for (int phase = 0; phase < 2; ++phase) {
        before = allocation_count();
        for (std::size_t i = 0; i < steady_rounds; ++i) {
            round();
        }
    }
    return allocation_count() - before;
}

}  // namespace

TEST_CASE("the count of allocations sees one", "[allocations]") {
    CHECK(steady_allocations([] { (void)pattern(small, 1); }) >= steady_rounds);
}

TEST_CASE("blocks of other sizes that an earlier burst left make way", "[allocations]") {
    std::vector<void*> burst(100'000);
    for (void*& block : burst) {
        block = detail::allocate_block(40);
    }
    for (void* block : burst) {
        detail::free_block(block, 40);
    }
    CHECK(steady_allocations([] { detail::free_block(detail::allocate_block(1500), 1500); }) == 0);
}

TEST_CASE("a small message by request allocates nothing in steady state", "[allocations]") {
    const connected_pair pair;
    std::array<std::byte, small> data{};
    std::array<std::byte, small> room{};
    std::uint64_t tag = 0;
    CHECK(steady_allocations([&] {
              request expected = start_receive(pair.b, ++tag, room);
              pair.a.send(tag, asio::buffer(data));
              expected.wait();

              pair.b.send(tag, asio::buffer(data));
              while (!pair.a.try_peek(tag)) {
              }
              pair.left.receive(any_tag, asio::buffer(room));
          }) <= first_uses);
}

TEST_CASE("a small message by callback allocates nothing in steady state", "[allocations]") {
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    std::array<std::byte, small> data{};
    std::array<std::byte, small> room{};

    // Each round starts from the handler that ends the one before, as in an application.
    std::size_t rounds = 0;
    std::size_t before = 0;
    std::size_t allocations = 0;
    int waiting = 1;
    std::function<void()> next;
    const auto completed = [&](error_code ec, status /*result*/) {
        demand(!ec, "an operation failed");
        next();
    };
    next = [&] {
        if (--waiting > 0) {
            return;
        }
        if (++rounds == steady_rounds) {
            before = allocation_count();
        } else if (rounds == 2 * steady_rounds) {
            allocations = allocation_count() - before;
            return;
        }
        waiting = 2;
        pair.b.async_receive(1, asio::buffer(room), completed);
        pair.a.async_send(1, asio::buffer(data), completed);
    };
    next();
    io.run_for(patience());
    REQUIRE(rounds == 2 * steady_rounds);
    CHECK(allocations <= first_uses);
}

TEST_CASE("a small message by coroutine allocates nothing in steady state", "[allocations]") {
    asio::io_context io;
    const connected_pair pair(io.get_executor());
    std::optional<std::size_t> allocations;
    const auto exchange = [&]() -> asio::awaitable<void> {
        std::array<std::byte, small> data{};
        std::size_t before = 0;
        for (std::size_t round = 0; round < 2 * steady_rounds; ++round) {
            before = round == steady_rounds ? allocation_count() : before;
            co_await pair.a.async_send(1, data, asio::use_awaitable);
            co_await pair.b.async_receive(1, data, asio::use_awaitable);
        }
        allocations = allocation_count() - before;
    };
    asio::co_spawn(io, exchange, [](const std::exception_ptr& /*leaves it unset*/) {});
    io.run_for(patience());
    REQUIRE(allocations);
    CHECK(*allocations <= first_uses);
}

TEST_CASE("a small message that the progress thread takes allocates nothing", "[allocations]") {
    const connected_pair pair;
    std::array<std::byte, small> room{};
    CHECK(steady_allocations([&] {
              request received = start_receive(pair.b, 1, room);
              pair.a.send(1, asio::buffer("unattended"));
              while (!received.done()) {
                  std::this_thread::yield();
              }
          }) <= first_uses);
}
#endif

}  // namespace millrace::test
