#include <fcntl.h>
#include <sys/resource.h>

#include <thread>

#include "faults/fixture.hpp"
#include "rig/sanitizers.hpp"

namespace millrace::test {
namespace {

/// Lowers a limit of this process for as long as it lives.
class lowered_limit {
public:
    lowered_limit(int resource, rlim_t value) : resource_(resource) {
        getrlimit(resource_, &before_);
        const rlimit lower{value, before_.rlim_max};
        demand(setrlimit(resource_, &lower) == 0, "cannot lower a limit");
    }
    lowered_limit(const lowered_limit&) = delete;
    lowered_limit& operator=(const lowered_limit&) = delete;
    ~lowered_limit() { setrlimit(resource_, &before_); }

private:
    int resource_;
    rlimit before_{};
};

/// Takes all the descriptors that are free, but for `spare`.
class descriptor_shortage {
public:
    explicit descriptor_shortage(std::size_t spare) {
        while (detail::unique_fd one{::open("/dev/null", O_RDONLY | O_CLOEXEC)}) {
            taken_.push_back(std::move(one));
        }
        taken_.resize(taken_.size() - spare);
    }

private:
    lowered_limit limit_{RLIMIT_NOFILE, 128};
    std::vector<detail::unique_fd> taken_;
};

void trade(const endpoint& a, const endpoint& b, std::size_t size) {
    const bytes data = pattern(size, size);
    bytes room(size);
    request sent = start_send(a, 1, data);
    finish(start_receive(b, 1, room));
    finish(sent);
    demand(is_pattern(room, size), "wrong bytes");
}

/// From no spare descriptor upwards, until there are enough for a context and a connection.
void connect_short_of_descriptors(const intercom& test) {
    const std::string address = test.hear();
    for (std::size_t spare = 0; spare < 64; ++spare) {
        error_code ec;
        try {
            const descriptor_shortage shortage(spare);
            const context ctx(forced());
            const listener door = ctx.listen(":0");
            ctx.connect(address).send(7, asio::buffer(&spare, sizeof(spare)));
            return;
        } catch (const boost::system::system_error& failure) {
            ec = failure.code();
        }
        demand(ec == error::out_of_resources && mentions(ec.message(), "ulimit -n"),
               "with " + std::to_string(spare) + " spare descriptors: " + ec.message());
    }
    fail("no number of descriptors was enough");
}

void listen_short_of_descriptors(const intercom& test) {
    const context ctx(forced());
    const listener door = ctx.listen(":0");
    test.say(door.address());
    for (std::string word = test.hear(); word != "enough"; word = test.hear()) {
        const descriptor_shortage shortage(std::stoul(word));
        test.say("short");
        test.hear();
    }
    std::vector<endpoint> clients;
    do {
        clients.push_back(accept_from(door));
    } while (outcome(start_receive(clients.back(), 1, {})));
}

/// Starts operations until memory runs out, is flooded in that state, and then carries on.
[[maybe_unused]] void run_out_of_memory(const intercom& test) {
    const context ctx(forced());
    const std::string address = test.hear();
    const endpoint peer = connect_to(ctx, address);
    std::vector<request> pending;
    pending.reserve(4'000'000);
    const std::vector<asio::const_buffer> long_list(1'000'000);
    bool refused = false;
    error_code ec;
    {
        const lowered_limit limit(RLIMIT_DATA, usage::of_self().data + 2 * mib);
        while (!refused && pending.size() < pending.capacity()) {
            try {
                pending.push_back(start_receive(peer, ~pending.size(), {}));
                refused =
                    pending.back().done() && outcome(pending.back()) == error::out_of_resources;
            } catch (const std::bad_alloc&) {
                refused = true;
            }
        }
        peer.send(1, long_list, ec);
        test.say("exhausted");
        while (!test.has_news()) {
            std::this_thread::sleep_for(1ms);
        }
        pending.clear();
    }
    demand(refused, "memory never ran out");
    demand(ec == error::out_of_resources, "a blocking call did not report it");
    finish(start_send(connect_to(ctx, address), 1, {}, {.synchronous = true}));
}

}  // namespace

TEST_CASE("connecting and closing again and again leaves memory and descriptors flat", "[leaks]") {
    const connected_pair pair;
    const auto cycle = [&](std::size_t count) {
        for (std::size_t i = 0; i < count; ++i) {
            const endpoint a = connect_to(pair.left, pair.door.address());
            const endpoint b = accept_from(pair.door);
            trade(a, b, i % 8 == 0 ? 100 * kib : small);
            if (i % 3 == 0) {
                finish(a.async_close(use_request));
            } else if (i % 3 == 1) {
                b.abort();
            }
        }
        eventually([&] {
            return pair.left.statistics().open_endpoints + pair.right.statistics().open_endpoints ==
                   2;
        });
    };
    cycle(scaled(500));
    const usage before = usage::of_self();
    const std::size_t count = scaled(10'000);
    cycle(count);
    eventually([&] { return usage::of_self().descriptors <= before.descriptors; });
    const usage after = usage::of_self();
    report(count, " connections: resident ", before.resident / kib, " to ", after.resident / kib,
           " KiB, descriptors ", before.descriptors, " to ", after.descriptors, ", mappings ",
           before.mappings, " to ", after.mappings);
    if (MILLRACE_TEST_SANITIZED == 0) {
        CHECK(after.resident <= before.resident + 2 * mib);
        CHECK(after.mappings <= before.mappings + 16);
    }
}

/// UndefinedBehaviorSanitizer opens a pipe to check a virtual call, and blames the call if it
/// cannot.
static void skip_if_sanitizer_needs_descriptors() {
#if defined(__SANITIZE_ADDRESS__) || (defined(__clang__) && MILLRACE_TEST_SANITIZED)
    skip_program("the sanitizer needs descriptors of its own");
#endif
}

TEST_CASE("running out of descriptors at any step of connecting is an error that says so",
          "[.descriptors]") {
    skip_if_sanitizer_needs_descriptors();
    with_peer test(connect_short_of_descriptors);
    test.process.join();
    std::size_t spare = 0;
    while (outcome(accept_from(test.door).async_receive(7, asio::buffer(&spare, sizeof(spare)),
                                                        use_request))) {
    }
    report("a context, a listener and a connection need ", spare, " descriptors");
    CHECK(spare > 0);
}

TEST_CASE("a listener that ran out of descriptors accepts again", "[.descriptors]") {
    skip_if_sanitizer_needs_descriptors();
    peer_process server(listen_short_of_descriptors);
    const std::string address = server.hear();
    const context ctx(forced());
    for (std::size_t spare = 0; spare < 6; ++spare) {
        server.say(spare);
        server.hear();
        const error_code ec = outcome(ctx.async_connect(address, {.timeout = 50ms}, use_request));
        CHECK((spare > 0 || ec));
        server.say("tried");
    }
    server.say("enough");
    finish(start_send(connect_to(ctx, address), 1, {}, {.synchronous = true}));
    server.join();
}

#if !MILLRACE_TEST_SANITIZED
TEST_CASE("running out of memory is an error that the program survives", "[exhaustion]") {
    with_peer test(run_out_of_memory);
    const endpoint first = accept_from(test.door);
    test.process.hear();
    // The peer may have to give this connection up, but not its life.
    const bytes data(kib);
    std::vector<request> flood;
    while (flood.size() < 20'000) {
        flood.push_back(start_send(first, flood.size(), data));
    }
    flood.back().wait_for(200ms);
    test.process.say("flooded");
    CHECK(outcome(start_receive(accept_from(test.door), 1, {})) == error_code());
    test.process.join();
}
#endif

}  // namespace millrace::test
