#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include "base/unique_fd.hpp"
#include "rig/rig.hpp"

namespace millrace::test {
namespace {

/// A loopback port that takes connections and never says a word, or that refuses them.
class mute_port {
public:
    explicit mute_port(bool listening) : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
        sockaddr_in where{};
        where.sin_family = AF_INET;
        where.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        socklen_t size = sizeof(where);
        auto* const generic = reinterpret_cast<sockaddr*>(&where);
        demand(::bind(socket_.get(), generic, size) == 0 &&
                   ::getsockname(socket_.get(), generic, &size) == 0 &&
                   (!listening || ::listen(socket_.get(), 8) == 0),
               "cannot open a port");
        port = std::to_string(ntohs(where.sin_port));
    }

    [[nodiscard]] std::string address() const { return "127.0.0.1:" + port; }

    std::string port;

private:
    detail::unique_fd socket_;
};

error_code thrown_by(const std::function<void()>& action) {
    try {
        action();
    } catch (const boost::system::system_error& failure) {
        CHECK(mentions(failure.what(), failure.code().message()));
        return failure.code();
    }
    return {};
}

void check_explains(const error_code& ec, error kind, std::string_view part) {
    CAPTURE(ec, part);
    CHECK(ec == kind);
    CHECK(mentions(ec.message(), part));
}

}  // namespace

TEST_CASE("empty handles say so and their operations fail cleanly", "[handles]") {
    const endpoint nobody;
    listener nowhere;
    message nothing;
    CHECK_FALSE((nobody || nowhere || nothing || registration() || allocation() || request()));
    CHECK(nobody.id() == endpoint_id{});
    CHECK(nobody.remote_address().empty());
    CHECK_FALSE(nobody.try_peek(any_tag).has_value());
    CHECK(nowhere.address().empty());
    CHECK(allocation().buffer().size() == 0);
    nobody.abort();
    nowhere.close();

    CHECK(outcome(start_send(nobody, 1, {})) == error::invalid_argument);
    CHECK(outcome(start_receive(nobody, 1, {})) == error::invalid_argument);
    CHECK(outcome(nobody.async_probe(1, use_request)) == error::invalid_argument);
    CHECK(outcome(nobody.async_close(use_request)) == error::invalid_argument);
    CHECK(outcome(nobody.async_wait_closed(use_request)) == error::invalid_argument);
    CHECK(outcome(nowhere.async_accept(use_request)) == error::invalid_argument);
    CHECK(outcome(nothing.async_receive(asio::mutable_buffer(), use_request)) ==
          error::invalid_argument);

    request none;
    none.cancel();
    none.detach();
    CHECK(none.test());
    CHECK(none.wait().size == 0);
}

TEST_CASE("a context moves with its connections and leaves an empty one", "[handles]") {
    connected_pair pair;
    request received = pair.right.async_receive(1, asio::mutable_buffer(), use_request);
    const context moved = std::move(pair.right);
    pair.a.send(1, asio::const_buffer());
    CHECK((moved.find(finish(received).source) == pair.b));

    error_code ec;
    CHECK_FALSE(pair.right.listen(":0", ec));
    CHECK(ec == error::invalid_argument);
    CHECK_FALSE(pair.right.allocate(1, ec));
    CHECK(ec == error::invalid_argument);
    CHECK_FALSE(pair.right.find(pair.b.id()).has_value());
    CHECK(pair.right.statistics().open_endpoints == 0);
    pair.right.invalidate({});
}

TEST_CASE("every handle is safe after its context has gone", "[handles]") {
    const bytes data(large);
    bytes room(large);
    std::optional<connected_pair> pair(std::in_place);
    const endpoint a = pair->a;
    const endpoint b = pair->b;
    const listener door = std::move(pair->door);
    const allocation block = pair->right.allocate(large);
    const registration pinned = pair->right.register_memory(asio::buffer(room));
    request sent = start_send(a, 1, data);
    message claimed = finish(b.async_probe(1, use_request));
    request pending = start_receive(b, 2, room);
    basic_request<endpoint> accepting = door.async_accept(use_request);
    auto deferred = a.async_send(3, asio::buffer(data));
    const endpoint_id id = a.id();
    pair.reset();

    CHECK((sent.done() && pending.done() && accepting.done()));
    CHECK(outcome(pending) == aborted);
    CHECK(outcome(accepting) == aborted);
    CHECK(outcome(claimed.async_receive(asio::buffer(room), use_request)).failed());
    CHECK(outcome(std::move(deferred)(use_request)).failed());
    CHECK(outcome(start_receive(b, 1, room)) == error::closed);
    CHECK(outcome(door.async_accept(use_request)) == error::closed);
    CHECK(a.id() == id);
    CHECK_FALSE(b.try_peek(any_tag).has_value());
    a.abort();
    write_pattern({block.data(), block.size()}, 1);
    CHECK(is_pattern({block.data(), block.size()}, 1));
}

TEST_CASE("an id finds its endpoint while a handle holds it and is never reused", "[handles]") {
    connected_pair pair;
    const endpoint_id id = pair.b.id();
    CHECK(id != pair.a.id());
    CHECK((pair.right.find(id) == pair.b));
    CHECK_FALSE(pair.left.find(id).has_value());
    CHECK_FALSE(pair.right.find(endpoint_id{}).has_value());

    request pending = start_receive(pair.b, 1, {});
    pair.b = {};
    CHECK(pair.right.find(id).has_value());
    pending = {};
    CHECK(outcome(pair.a.async_wait_closed(use_request)) == error_code());
    CHECK_FALSE(pair.right.find(id).has_value());

    const endpoint again = connect_to(pair.left, pair.door.address());
    CHECK(accept_from(pair.door).id() != id);
}

TEST_CASE("an allocation is zeroed and page-aligned", "[handles]") {
    const context ctx;
    for (const std::size_t size : {std::size_t{1}, std::size_t{4097}, 3 * mib, 3 * mib}) {
        allocation block = ctx.allocate(size);
        const std::span memory(block.data(), block.size());
        CHECK(memory.size() == size);
        CHECK(detail::address_of(memory.data()) % 4096 == 0);
        CHECK(std::ranges::equal(memory, bytes(size)));
        make_blank(memory);
        const allocation moved = std::move(block);
        CHECK(moved.buffer().data() == memory.data());
    }
    CHECK(ctx.allocate(0).size() == 0);
}

TEST_CASE("a request's destructor withdraws its operation", "[requests]") {
    const connected_pair pair;
    bytes room = blank_bytes(large);
    {
        const request received = start_receive(pair.b, 1, room);
        const request sent = start_send(pair.a, 2, room);
        request replaced = start_receive(pair.b, 1, room);
        replaced = {};
    }
    pair.a.send(1, asio::buffer("x"));
    CHECK(finish(pair.b.async_probe(any_tag, use_request)).tag() == 1);
    CHECK(is_blank(room));
}

TEST_CASE("a detached request runs on", "[requests]") {
    const bytes data = pattern(large, 1);
    bytes room(large);
    const connected_pair pair;
    request sent = start_send(pair.a, 1, data);
    sent.detach();
    CHECK_FALSE(sent);
    finish(start_receive(pair.b, 1, room));
    CHECK(is_pattern(room, 1));

    // Nobody gets this endpoint, so it closes.
    pair.door.async_accept(use_request).detach();
    const endpoint unwanted = connect_to(pair.left, pair.door.address());
    CHECK(outcome(unwanted.async_wait_closed(use_request)) == error_code());
}

TEST_CASE("a request can be tested and waited for again and again", "[requests]") {
    const connected_pair pair;
    bytes room(1);
    request received = start_receive(pair.b, 1, room);
    CHECK_FALSE(received.test());
    CHECK_FALSE(received.wait_for(0ms));
    CHECK_FALSE(received.wait_for(2ms));
    pair.a.send(1, asio::buffer("long"));
    CHECK(received.wait_for(std::chrono::nanoseconds::max()));
    for (int again = 0; again < 2; ++again) {
        error_code ec;
        CHECK(received.wait(ec).size == sizeof("long"));
        CHECK(ec == error::truncated);
        CHECK(thrown_by([&] { received.wait(); }) == error::truncated);
    }

    request tested = start_receive(pair.b, 2, room, {.timeout = std::chrono::nanoseconds::max()});
    pair.a.send(2, asio::const_buffer());
    eventually([&] { return tested.test(); });
    CHECK(tested.wait().tag == 2);

    basic_request<endpoint> connecting = pair.left.async_connect(pair.door.address(), use_request);
    const endpoint connected = finish(connecting);
    CHECK((connecting.wait() == connected));
}

TEST_CASE("another thread may cancel a request that one is waiting for", "[requests]") {
    const connected_pair pair;
    for (const auto delay : {0us, 30us, 300us, 5000us}) {
        request received = start_receive(pair.b, 1, {});
        const std::jthread canceller([&] {
            spin_for(delay);
            received.cancel();
        });
        CHECK(outcome(received) == aborted);
    }
}

TEST_CASE("wait_all waits for all and then reports the first error", "[requests]") {
    const connected_pair pair;
    std::array requests{request(), start_receive(pair.b, 1, {}, {.timeout = 5ms}),
                        start_receive(pair.b, 2, {}),
                        start_receive(pair.a, 3, {}, {.timeout = 20ms})};
    requests[2].cancel();
    CHECK(thrown_by([&] { wait_all(requests); }) == timed_out);
    CHECK(std::ranges::all_of(requests, &request::done));
    error_code ec;
    wait_all(std::span(requests).subspan(2), ec);
    CHECK(ec == aborted);
    wait_all(std::vector<request>(), ec);
    CHECK(ec == error_code());
}

TEST_CASE("wait_any returns each index once even across contexts", "[requests]") {
    const connected_pair pair;
    std::array requests{start_receive(pair.b, 0, {}), request(), start_receive(pair.a, 2, {}),
                        start_receive(pair.b, 3, {}), start_receive(pair.a, 4, {})};
    for (const std::size_t index : {3U, 2U, 0U}) {
        const std::jthread sender([&] {
            spin_for(index * 1ms);
            (index == 2 ? pair.b : pair.a).send(index, asio::const_buffer());
        });
        CHECK(wait_any(requests) == index);
        CHECK(requests[index].wait().tag == index);
    }
    requests[4].cancel();
    CHECK(wait_any(requests) == 4);
    CHECK(wait_any(requests) == npos);
}

TEST_CASE("a connect can be cancelled and timed out", "[cancellation]") {
    const mute_port silent(true);
    const context ctx(forced());
    CHECK(outcome(ctx.async_connect(silent.address(), {.timeout = 2ms}, use_request)) == timed_out);
    for (const auto delay : {0ms, 2ms}) {
        basic_request<endpoint> connecting = ctx.async_connect(silent.address(), use_request);
        CHECK_FALSE(connecting.wait_for(delay));
        connecting.cancel();
        CHECK(outcome(connecting) == aborted);
    }
    basic_request<endpoint> orphan = context(forced()).async_connect(silent.address(), use_request);
    CHECK(outcome(orphan) == aborted);
}

TEST_CASE("a connect that waits for a listener ends at the first of its time limits", "[errors]") {
    const mute_port refusing(false);
    const context ctx(forced({.connect_timeout = 300ms, .wait_for_listener = true}));
    check_explains(thrown_by([&] { (void)ctx.connect(refusing.address()); }),
                   error::connection_failed, "nobody listened there for 300 ms");
    const context endless(forced({.connect_timeout = 0s, .wait_for_listener = true}));
    CHECK(outcome(endless.async_connect(refusing.address(), {.timeout = 200ms}, use_request)) ==
          timed_out);
}

TEST_CASE("a failure to connect or listen names the address", "[errors]") {
    const mute_port refusing(false);
    const mute_port taken(true);
    const context ctx(forced());
    check_explains(thrown_by([&] { (void)ctx.connect(refusing.address()); }),
                   error::connection_failed, refusing.port);
    check_explains(thrown_by([&] { (void)ctx.listen(taken.address()); }), error::listen_failed,
                   taken.port);
    for (const char* const bad : {"127.0.0.1", "127.0.0.1:99999", "udp://127.0.0.1:1"}) {
        check_explains(thrown_by([&] { (void)ctx.connect(bad); }), error::invalid_address, bad);
        check_explains(thrown_by([&] { (void)ctx.listen(bad); }), error::invalid_address, bad);
    }
}

TEST_CASE("a forced link or a wrong key never falls back", "[errors]") {
    const context by_tcp(options{.transport = transport::tcp, .key = "right"});
    const listener door = by_tcp.listen(":0");
    const context by_shm(options{.transport = transport::shm, .key = "right"});
    const context intruder(options{.key = "wrong"});
    check_explains(outcome(by_shm.async_connect(door.address(), use_request)), error::no_transport,
                   "shm");
    check_explains(outcome(intruder.async_connect(door.address(), use_request)), error::wrong_key,
                   "key");
    const context flexible(options{.key = "right"});
    CHECK(connect_to(flexible, door.address()).transport() == transport::tcp);
}

TEST_CASE("a bad setting or argument is an error that says which", "[errors]") {
    check_explains(thrown_by([] { const context ctx(options{.peer_timeout = -1ms}); }),
                   error::invalid_setting, "peer_timeout");

    const connected_pair pair;
    const asio::mutable_buffer null(nullptr, 8);
    check_explains(thrown_by([&] { pair.a.send(1, null); }), error::invalid_argument, "null");
    check_explains(outcome(pair.b.async_receive(1, null, use_request)), error::invalid_argument,
                   "null");
    CHECK(thrown_by([&] { (void)pair.left.register_memory(null); }) == error::invalid_argument);
    for (const std::size_t size : {std::size_t{1} << 60, ~std::size_t{0}}) {
        check_explains(thrown_by([&] { (void)pair.left.allocate(size); }), error::out_of_resources,
                       "iB");
    }
    pair.a.send(1, asio::const_buffer());
    CHECK(finish(start_receive(pair.b, any_tag, {})).size == 0);
}

}  // namespace millrace::test
