#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "faults/fixture.hpp"
#include "faults/slow_relay.hpp"
#include "rig/sanitizers.hpp"

namespace millrace::test {
namespace {

/// Runs `body` in a forked child, and returns whether it said true.
bool in_a_child(const std::function<bool()>& body) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(static_cast<unsigned>(patience().count()));
        std::_Exit(body() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
}

/// How many sockets and rdma_cm channels this process holds.
std::size_t ports_and_connections() {
    std::size_t count = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code closed;
        const std::string target = std::filesystem::read_symlink(entry, closed);
        count += target.starts_with("socket:") || target.ends_with("rdma_cm") ? 1 : 0;
    }
    return count;
}

void trade_both_ways(const connected_pair& pair) {
    for (const auto& [from, to] : {std::pair(pair.a, pair.b), std::pair(pair.b, pair.a)}) {
        const bytes data = pattern(large, 1);
        bytes room(large);
        request sent = start_send(from, 1, data);
        demand(finish(start_receive(to, any_tag, room)).tag == 1 && is_pattern(room, 1),
               "a wrong message came");
        finish(sent);
    }
}

}  // namespace

TEST_CASE("a forked child holds no port, connection or handshake of its parent's", "[forks]") {
    const std::size_t before = ports_and_connections();
    const connected_pair pair;
    const listener door = pair.right.listen("127.0.0.1:0");
    const std::size_t without_stray = ports_and_connections();
    const detail::unique_fd stray = raw_connection(door);
    eventually([&] { return ports_and_connections() >= without_stray + 2; });
    CHECK(in_a_child([&] { return ports_and_connections() == before + 1; }));
    CHECK_NOTHROW(trade_both_ways(pair));
}

TEST_CASE("a port is free as soon as its listener closes, whatever was forked", "[forks]") {
    const context ctx(forced());
    listener door = ctx.listen(":0");
    const std::string address = door.address();
    const pid_t child = fork();
    if (child == 0) {
        alarm(static_cast<unsigned>(patience().count()));
        pause();
        std::_Exit(0);
    }
    door.close();
    error_code ec;
    door = ctx.listen(address, ec);
    CHECK(ec == error_code());
    CHECK(kill(child, SIGKILL) == 0);
    waitpid(child, nullptr, 0);
}

TEST_CASE("a forked child's calls and its exit touch nothing of its parent's", "[forks]") {
    peer_process parent([](const intercom& /*test*/) {
        const connected_pair pair;
        trade_both_ways(pair);
        const auto refused = [](const error_code& ec) {
            return ec == error::closed && mentions(ec.message(), "fork");
        };
        demand(in_a_child([&] {
                   error_code ec;
                   pair.a.abort();
                   pair.b.discard(1);
                   std::ignore = pair.left.listen(":0", ec);
                   return refused(ec) && refused(outcome(start_send(pair.a, 2, {}))) &&
                          refused(outcome(start_receive(pair.b, 1, {}))) &&
                          refused(outcome(pair.a.async_close(use_request)));
               }),
               "a call in the child was not refused");
        // Its status is a leak checker's to choose, which sees none of the parent's threads.
        in_a_child([]() -> bool { std::exit(0); });  // NOLINT(concurrency-mt-unsafe)
        trade_both_ways(pair);
    });
    CHECK_NOTHROW(parent.join());
}

TEST_CASE("a forked child connects with a context of its own, or is told that fork is the cause",
          "[.child-context]") {
    if (MILLRACE_TEST_SANITIZED != 0) {
        skip_program("a sanitizer lets no child of a threaded process start threads");
    }
    const connected_pair pair;
    const std::string address = pair.door.address();
    const bool rdma = tested_transport() == transport::rdma;
    CHECK(in_a_child([&] {
        const context own(forced());
        error_code ec;
        const endpoint parent = own.connect(address, ec);
        return rdma ? ec == error::no_transport && mentions(ec.message(), "fork")
                    : !ec && !outcome(start_send(parent, 7, {}));
    }));
    if (!rdma) {
        CHECK(outcome(start_receive(accept_from(pair.door), 7, {})) == error_code());
    }
}

}  // namespace millrace::test
