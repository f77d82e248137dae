#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "faults/fixture.hpp"
#include "faults/slow_relay.hpp"

namespace millrace::test {
namespace {

const options impatient{.peer_timeout = 1s};
const options no_timeout{.peer_timeout = 0s};

/// Connects to each address that it is told, and then greets them all when told to.
void connect_and_wait(const intercom& test) {
    const context ctx(forced(no_timeout));
    std::vector<endpoint> peers;
    for (std::string word = test.hear(); word != "greet"; word = test.hear()) {
        peers.push_back(connect_to(ctx, word));
        test.say("connected");
    }
    for (const endpoint& each : peers) {
        (void)outcome(start_send(each, 1, {}));
    }
    test.hear();
}

/// Waits in a receive for what the other side sends only when the test says so.
void wait_for_each_other(const intercom& test, const endpoint& peer) {
    request received = start_receive(peer, 1, {});
    test.say("waiting");
    test.hear();
    finish(start_send(peer, 1, {}));
    finish(received);
}

/// Leaves this process with a loopback interface of its own and no other.
bool enter_own_network() {
    if (::unshare(CLONE_NEWNET) != 0) {
        return false;
    }
    const detail::unique_fd control(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    ifreq loopback{};
    std::string_view("lo").copy(loopback.ifr_name, IFNAMSIZ);
    loopback.ifr_flags = IFF_UP;
    return ::ioctl(control.get(), SIOCSIFFLAGS, &loopback) == 0;
}

bool nft(const std::string& commands) {
    return std::system(("PATH=$PATH:/usr/sbin nft '" + commands + "'").c_str()) == 0;
}

bool prepare_to_cut() {
    return enter_own_network() &&
           nft("add table inet cut; add chain inet cut in { type filter hook input priority 0; }");
}

/// The link is cut with one connection idle, and with a reply on its way over the other.
void lose_hosts_unawaited(const intercom& test) {
    if (!prepare_to_cut()) {
        test.say("unable");
        return;
    }
    const context clients(forced(no_timeout));
    const context server(forced(impatient));
    const listener door = server.listen(":0");
    const std::array far{connect_to(clients, door.address()), connect_to(clients, door.address())};
    const std::array near{accept_from(door), accept_from(door)};
    for (const endpoint& each : far) {
        request sent = start_send(each, 1, {}, {.synchronous = true});
        server.receive(1, asio::mutable_buffer());
        finish(sent);
    }
    const request from_any = server.async_receive(1, asio::mutable_buffer(), use_request);
    demand(nft("add rule inet cut in drop"), "cannot cut the link");
    const stopwatch since_cut;
    finish(start_send(near[1], 2, {}));
    eventually([&] { return server.statistics().open_endpoints == 0; });
    test.say(std::to_string(since_cut.milliseconds()));
    for (const endpoint& each : near) {
        demand(outcome(start_send(each, 2, {})) == error::peer_lost, "a peer is not lost");
    }
    // The clients owe nothing, and so must end although they would wait for ever.
}

void lose_a_cut_link(const intercom& test) {
    if (!prepare_to_cut()) {
        test.say("unable");
        return;
    }
    const bytes data(32 * mib);
    bytes room(data.size());
    const connected_pair pair(impatient);
    const endpoint only_receives = connect_to(pair.left, pair.door.address());
    const endpoint idle = accept_from(pair.door);
    request sent = start_send(pair.a, 1, data);
    message claimed = finish(pair.b.async_probe(1, use_request));

    demand(nft("add rule inet cut in drop"), "cannot cut the link");
    const stopwatch since_cut;
    std::array pending{std::move(sent), claimed.async_receive(asio::buffer(room), use_request),
                       start_receive(only_receives, 1, {})};
    for (request& each : pending) {
        demand(outcome(each) == error::peer_lost, "an operation did not find its peer lost");
    }
    test.say(std::to_string(since_cut.milliseconds()));
}

/// Runs a case that cuts links in a network of its own, and gives the milliseconds that it says.
std::string time_to_notice(void (*cutting)(const intercom&)) {
    peer_process inside(cutting);
    std::string result = inside.hear();
    if (result == "unable") {
        skip_program("this needs nftables and the right to make a network namespace");
    }
    CHECK_NOTHROW(inside.join());
    return result;
}

}  // namespace

TEST_CASE("a killed peer fails everything that waits on it", "[peers]") {
    // With no peer timeout, only the death itself can end these.
    with_peer test(connect_and_wait, no_timeout);
    const endpoint peer = accept_from(test.door);
    bytes data(large);
    std::array pending{start_send(peer, 2, data), start_send(peer, 2, {}, {.synchronous = true}),
                       start_receive(peer, 3, data)};
    basic_request<message> probe = peer.async_probe(4, use_request);
    basic_request<void> end = peer.async_wait_closed(use_request);
    request from_any = test.ctx.async_receive(5, asio::mutable_buffer(), use_request);
    test.process.say("greet");
    eventually([&] { return peer.try_peek(1).has_value(); });

    const stopwatch since_kill;
    test.process.kill();
    for (request& each : pending) {
        CHECK(outcome(each) == error::peer_lost);
    }
    report("a killed peer was noticed after ", since_kill.milliseconds(), " ms");
    CHECK(outcome(probe) == error::peer_lost);
    CHECK(outcome(end) == error::peer_lost);
    CHECK(outcome(start_receive(peer, 1, {})) == error_code());
    CHECK(outcome(start_send(peer, 1, {})) == error::peer_lost);
    CHECK_FALSE(from_any.test());
}

TEST_CASE("a killed peer is noticed by a caller that never stops polling", "[peers]") {
    with_peer test(connect_and_wait, no_timeout);
    request received = start_receive(accept_from(test.door), 2, {});
    test.process.kill();
    for (const stopwatch spent; !received.test();) {
        demand(spent.milliseconds() * 1ms < patience(), "it was not");
    }
    CHECK(outcome(received) == error::peer_lost);
}

TEST_CASE("a killed peer is noticed although a child that it forked lives on", "[peers]") {
    with_peer test(
        [](const intercom& parent) {
            const context ctx(forced(no_timeout));
            const endpoint peer = connect_to(ctx, parent.hear());
            const pid_t child = fork();
            if (child == 0) {
                alarm(2 * static_cast<unsigned>(patience().count()));
                pause();
                _exit(0);
            }
            parent.say(child);
            parent.hear();
        },
        no_timeout);
    request received = start_receive(accept_from(test.door), 1, {});
    const auto child = static_cast<pid_t>(test.process.hear_number());
    REQUIRE(child > 0);
    test.process.kill();
    const bool noticed = received.wait_for(patience());
    CHECK(::kill(child, SIGKILL) == 0);
    REQUIRE(noticed);
    CHECK(outcome(received) == error::peer_lost);
}

TEST_CASE("a transfer that takes many peer timeouts loses neither side", "[.slow-link]") {
    const context left(forced(impatient));
    const context right(forced(impatient));
    const listener door = right.listen("127.0.0.1:0");
    const slow_relay relay(door);
    const endpoint sender = connect_to(left, relay.address());
    const endpoint receiver = accept_from(door);
    const bytes data = pattern(4 * mib, 1);
    bytes room(data.size());
    request sent = start_send(sender, 1, data);
    CHECK(outcome(start_receive(receiver, 1, room)) == error_code());
    CHECK(outcome(sent) == error_code());
    CHECK(is_pattern(room, 1));
}

TEST_CASE("a stopped peer is lost whatever waits on it unless the timeout is zero", "[peers]") {
    with_peer test(connect_and_wait, impatient);
    std::vector<endpoint> peers{accept_from(test.door)};
    while (peers.size() < 6) {
        test.process.say(test.door.address());
        peers.push_back(accept_from(test.door));
    }
    const context debugger(forced(no_timeout));
    const listener patient_door = debugger.listen(":0");
    test.process.say(patient_door.address());
    request patient = start_receive(accept_from(patient_door), 1, {});
    for (std::size_t i = 0; i <= peers.size(); ++i) {
        test.process.hear();
    }

    test.process.stop();
    const stopwatch since_stop;
    const bytes data(large);
    request only_receives = start_receive(peers[0], 2, {});
    request sent = start_send(peers[1], 2, data);
    request withdrawn = start_send(peers[2], 2, data);
    withdrawn.cancel();
    basic_request<void> closing = peers[3].async_close(use_request);
    basic_request<void> end = peers[4].async_wait_closed(use_request);
    const error_code ec = outcome(only_receives);
    report("with a peer timeout of 1 s, a stopped peer was noticed after ",
           since_stop.milliseconds(), " ms");
    CHECK(ec == error::peer_lost);
    CHECK(mentions(ec.message(), "MILLRACE_PEER_TIMEOUT"));
    CHECK(outcome(sent) == error::peer_lost);
    CHECK(outcome(withdrawn).failed());
    CHECK(outcome(closing) == error::peer_lost);
    CHECK(outcome(end) == error::peer_lost);

    // Nothing waited on the last endpoint, so it has lost nothing.
    CHECK_FALSE(patient.test());
    test.process.resume();
    test.process.say("greet");
    CHECK(outcome(patient) == error_code());
    CHECK(outcome(start_receive(peers[5], 1, {})) == error_code());
}

TEST_CASE("a peer that is busy computing is never declared dead", "[peers]") {
    with_peer test(
        [](const intercom& parent) {
            const context ctx(forced(impatient));
            const endpoint peer = connect_to(ctx, parent.hear());
            spin_for(*impatient.peer_timeout * 22 / 10);
            finish(start_send(peer, 1, {}, {.synchronous = true}));
        },
        impatient);
    const endpoint peer = accept_from(test.door);
    CHECK(outcome(start_receive(peer, 1, {})) == error_code());
    test.process.join();
}

TEST_CASE("stopping and resuming both sides kills neither", "[peers]") {
    peer_process first([](const intercom& test) {
        const context ctx(forced(impatient));
        const listener door = ctx.listen(":0");
        test.say(door.address());
        wait_for_each_other(test, accept_from(door));
    });
    peer_process second([](const intercom& test) {
        const context ctx(forced(impatient));
        wait_for_each_other(test, connect_to(ctx, test.hear()));
    });
    second.say(first.hear());
    CHECK(first.hear() == second.hear());
    first.stop();
    second.stop();
    // The stop is the fault, and lasts past the timeout. The first wakes to a silent peer.
    std::this_thread::sleep_for(*impatient.peer_timeout * 1.5);
    first.resume();
    std::this_thread::sleep_for(20ms);
    second.resume();
    first.say("send");
    second.say("send");
    first.join();
    second.join();
}

TEST_CASE("a cut link is noticed by senders and receivers", "[.cut]") {
    report("with a peer timeout of 1 s, a cut link was noticed after ",
           time_to_notice(lose_a_cut_link), " ms");
}

TEST_CASE("a dead host is noticed by a server that only receives on its context", "[.cut]") {
    report("with a peer timeout of 1 s, hosts that nothing waited on were lost after ",
           time_to_notice(lose_hosts_unawaited), " ms");
}

TEST_CASE("a peer that restarts on the same address can be reached again", "[peers]") {
    const context ctx(forced());
    std::string address = ":0";
    std::vector<endpoint> stale;
    for (std::size_t life = 0; life < 3; ++life) {
        peer_process server([](const intercom& test) {
            const context own(forced());
            const listener door = own.listen(test.hear());
            test.say(door.address());
            const endpoint client = accept_from(door);
            client.send(finish(start_receive(client, any_tag, {})).tag, asio::const_buffer());
            test.hear();
        });
        server.say(address);
        address = server.hear();
        stale.push_back(connect_to(ctx, address));
        stale.back().send(life, asio::const_buffer());
        CHECK(finish(start_receive(stale.back(), any_tag, {})).tag == life);
    }
}

TEST_CASE("stray connections keep no client from a listener", "[peers]") {
    const context ctx(forced());
    const listener door = ctx.listen("127.0.0.1:0");
    const bytes noise = pattern(4 * kib, 1);
    const std::string_view http = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    std::vector<detail::unique_fd> strays;
    const std::array<asio::const_buffer, 4> openings{asio::const_buffer(), asio::buffer(noise, 3),
                                                     asio::buffer(noise), asio::buffer(http)};
    for (const asio::const_buffer said : openings) {
        strays.push_back(raw_connection(door));
        ::send(strays.back().get(), said.data(), said.size(), MSG_NOSIGNAL);
        raw_connection(door).reset();

        const endpoint client = connect_to(ctx, door.address());
        client.send(1, said);
        CHECK(finish(accept_from(door).async_probe(1, use_request)).size() == said.size());
    }
}

}  // namespace millrace::test
