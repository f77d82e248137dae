// A send that succeeded can be received, however its context or its process ends.

#include <boost/asio/bind_executor.hpp>
#include <boost/asio/io_context.hpp>
#include <cstdlib>
#include <thread>

#include "faults/fixture.hpp"
#include "faults/slow_relay.hpp"

namespace millrace::test {
namespace {

constexpr std::size_t piece = 1000;

/// More than a stopped process's socket or NIC takes.
constexpr std::size_t most_pieces = 3500;

constexpr std::uint64_t unreceived = std::uint64_t{1} << 40U;

void send_pieces(const endpoint& to, std::size_t count) {
    for (std::size_t index = 0; index < count; ++index) {
        to.send(index, asio::buffer(pattern(piece, index)));
    }
}

/// Receives until the connection has ended, and returns how many came.
std::size_t receive_pieces(const endpoint& from, error_code& ending) {
    bytes room(piece);
    for (std::size_t index = 0;; ++index) {
        request received = start_receive(from, {0, unreceived}, room);
        ending = outcome(received);
        if (ending) {
            return index;
        }
        demand(received.wait().tag == index && is_pattern(room, index), "a message is wrong");
    }
}

// NOLINTBEGIN(concurrency-mt-unsafe): exiting beside other threads is what is tested.

/// Sends as it is told, and then ends in the way that it is told.
void send_and_end(const intercom& test) {
    static const context* ctx = nullptr;
    static const endpoint* peer = nullptr;
    static std::size_t count = 0;
    const std::string address = test.hear();
    const std::string manner = test.hear();
    count = test.hear_number();
    if (manner == "sending from an earlier exit handler") {
        demand(std::atexit([] { send_pieces(*peer, count); }) == 0, "atexit");
    }
    ctx = new context(forced({.peer_timeout = 1ms * test.hear_number()}));
    peer = new endpoint(connect_to(*ctx, address));
    if (manner != "sending from an earlier exit handler") {
        send_pieces(*peer, count);
    }
    if (manner == "exit") {
        std::exit(0);
    } else if (manner == "an io_context that aborts the connection, then _exit") {
        const bytes data(large);
        {
            asio::io_context io;
            peer->async_send(unreceived, asio::buffer(data),
                             asio::bind_executor(io, [](error_code, status) {}));
        }
        std::_Exit(0);
    } else if (manner == "quick_exit") {
        std::quick_exit(0);
    } else if (manner == "destroying the context, then _exit") {
        delete ctx;
        std::_Exit(0);
    }
}

/// Fills all the room that a stopped receiver has, says how many sends that took, and ends.
void fill_and_end(const intercom& test) {
    const warnings logged;
    const std::string address = test.hear();
    const std::string manner = test.hear();
    {
        const context ctx(forced({.peer_timeout = 1ms * test.hear_number()}));
        const endpoint peer = connect_to(ctx, address);
        test.say("connected");
        test.hear();
        const bytes data(60 * kib);
        std::size_t count = 0;
        // A send that takes this long has found no room, and is withdrawn.
        while (start_send(peer, count, std::span(data).first(count % 2 == 0 ? piece : 8 * piece))
                   .wait_for(1s)) {
            ++count;
        }
        test.say(count);
        if (manner == "exit") {
            std::exit(0);
        }
    }
    const std::vector<std::string> lines = logged.lines();
    test.say(lines.empty() ? "nothing" : lines.front());
    std::_Exit(0);
}

// NOLINTEND(concurrency-mt-unsafe)

/// Accepts, waits to be told, and says how many messages it could then receive, and why no more.
void count_when_told(const intercom& test) {
    const context ctx(forced({.peer_timeout = 0s, .receive_window = 64 * mib}));
    const listener door = ctx.listen(":0");
    test.say(door.address());
    const endpoint peer = accept_from(door);
    test.say("accepted");
    test.hear();
    bytes room(8 * piece);
    std::size_t count = 0;
    error_code ec;
    while (!(ec = outcome(start_receive(peer, count, room)))) {
        ++count;
    }
    test.say(count);
    test.say(ec == error::peer_closed ? "closed" : "lost");
}

/// A receiver that is stopped, and a sender that has filled its room and is ending.
struct ending_on_a_stopped_peer {
    ending_on_a_stopped_peer(const std::string& manner, std::chrono::milliseconds timeout) {
        sender.say(receiver.hear());
        sender.say(manner);
        sender.say(static_cast<std::size_t>(timeout.count()));
        sender.hear();
        receiver.hear();
        receiver.stop();
        sender.say("send");
        sent = sender.hear_number();
    }

    peer_process receiver{count_when_told};
    peer_process sender{fill_and_end};
    std::size_t sent = 0;
};

}  // namespace

TEST_CASE("every normal end of a process delivers the sends that had completed", "[endings]") {
    const std::string manner =
        GENERATE("exit", "quick_exit", "leaking the context", "destroying the context, then _exit",
                 "sending from an earlier exit handler");
    const std::size_t count = GENERATE(std::size_t{10}, scaled(most_pieces));
    INFO(manner << ", " << count);
    with_peer test(send_and_end);
    test.process.say(manner);
    test.process.say(count);
    test.process.say(30'000);
    const endpoint peer = accept_from(test.door);
    test.process.join();
    error_code ending;
    CHECK(receive_pieces(peer, ending) == count);
    CHECK(ending == (manner.starts_with("destroying") ? error::peer_closed : error::peer_lost));
}

TEST_CASE("a sender that is ending waits for a receiver that is paused", "[endings]") {
    const std::string manner = GENERATE("exit", "destructor");
    INFO(manner);
    ending_on_a_stopped_peer test(manner, 0s);
    std::this_thread::sleep_for(3s);  // The pause is the fault.
    test.receiver.resume();
    if (manner == "destructor") {
        CHECK(test.sender.hear() == "nothing");
    }
    test.sender.join();
    test.receiver.say("count");
    CHECK(test.sent > 0);
    CHECK(test.receiver.hear_number() == test.sent);
    CHECK(test.receiver.hear() == (manner == "exit" ? "lost" : "closed"));
}

TEST_CASE("a destructor that outlasts the peer timeout logs what may be lost", "[endings]") {
    ending_on_a_stopped_peer test("destructor", 2s);
    const std::string logged = test.sender.hear();
    test.sender.join();
    test.receiver.resume();
    test.receiver.say("count");
    const std::size_t received = test.receiver.hear_number();
    INFO(logged << "; " << received << " of " << test.sent);
    // The shared ring outlives its writer.
    if (tested_transport() == transport::shm) {
        CHECK(received == test.sent);
        CHECK(logged == "nothing");
    } else {
        CHECK(mentions(logged, "of completed sends to "));
        CHECK(mentions(logged, "MILLRACE_PEER_TIMEOUT"));
    }
}

TEST_CASE("a context that owes a stopped peer nothing does not wait for it", "[endings]") {
    const std::size_t count = GENERATE(0U, 8U);
    peer_process receiver(count_when_told);
    {
        // With no timeout, waiting would be for ever.
        const context ctx(forced({.peer_timeout = 0s}));
        const endpoint peer = connect_to(ctx, receiver.hear());
        receiver.hear();
        receiver.stop();
        send_pieces(peer, count);
    }
    receiver.resume();
    receiver.say("count");
    CHECK(receiver.hear_number() == count);
    CHECK(receiver.hear() == "closed");
}

TEST_CASE("a context does not wait for ever for a peer that holds its message unreceived",
          "[endings]") {
    const context right(forced());
    const listener door = right.listen(":0");
    const bytes data(large);
    request sent;
    message claimed;
    endpoint accepted;
    {
        const context left(forced());
        sent = start_send(connect_to(left, door.address()), 1, data);
        accepted = accept_from(door);
        claimed = finish(accepted.async_probe(1, use_request));
    }
    CHECK(outcome(sent) == aborted);
}

TEST_CASE("the tail crosses a slow link that takes many peer timeouts", "[.slow-link]") {
    const std::string manner = GENERATE("exit", "destroying the context, then _exit",
                                        "an io_context that aborts the connection, then _exit");
    INFO(manner);
    const context ctx(forced({.receive_window = 8 * mib}));
    const listener door = ctx.listen("127.0.0.1:0");
    const slow_relay relay(door);
    peer_process sender(send_and_end);
    sender.say(relay.address());
    sender.say(manner);
    sender.say(most_pieces);
    sender.say(1000);
    error_code ending;
    CHECK(receive_pieces(accept_from(door), ending) == most_pieces);
    sender.join();
}

}  // namespace millrace::test
