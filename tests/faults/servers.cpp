// A server that runs for long neither loses messages nor wears out.

#include <thread>

#include "faults/fixture.hpp"

namespace millrace::test {
namespace {

constexpr std::size_t cost_of_a_kib = kib + 96;

/// Sends messages of a KiB that nothing is receiving. Each must complete all the same.
void send_burst(const endpoint& to, std::size_t count, std::uint64_t tag = 1) {
    const bytes data(kib);
    for (std::size_t index = 0; index < count; ++index) {
        finish(start_send(to, tag, data));
    }
}

struct server_and_clients {
    explicit server_and_clients(const options& settings = {})
        : clients(forced()), server(forced(settings)) {}

    [[nodiscard]] std::pair<endpoint, endpoint> connect() const {
        endpoint near = connect_to(clients, door.address());
        return {near, accept_from(door)};
    }

    context clients;
    context server;
    listener door = server.listen(":0");
};

/// 32 MiB of leftovers take five of these clients.
const options roomy{.receive_window = 8 * mib};
constexpr std::size_t big_piece = 1900;
constexpr std::size_t pieces_each = 3600;

}  // namespace

TEST_CASE("the receive budget comes back when a burst has been received or discarded",
          "[servers]") {
    const options scarce{.receive_window = 32 * kib, .receive_budget = 256 * kib};
    const std::size_t fits = (32 * kib + 256 * kib) / cost_of_a_kib;
    const std::string manner = GENERATE("received", "discarded", "closed and received");
    INFO(manner);
    const server_and_clients test(scarce);
    std::vector<std::pair<endpoint, endpoint>> kept;
    bytes room(kib);
    for (int round = 0; round < 12; ++round) {
        const auto& [near, far] = kept.emplace_back(test.connect());
        // An earlier sender gives its spare credit up when it falls asleep, which may be to come.
        for (std::size_t sent = 0; sent < fits; ++sent) {
            eventually(
                [&, &to = near] { return !outcome(start_send(to, 1, room, {.timeout = 20ms})); });
        }
        if (manner.starts_with("closed")) {
            near.close();
        }
        for (std::size_t index = 0; index < fits; ++index) {
            manner == "discarded" ? far.discard(1) : void(finish(start_receive(far, 1, room)));
        }
        eventually([&] { return test.server.statistics().unmatched_messages == 0; });
    }
    CHECK(test.server.statistics().messages_received == (manner == "discarded" ? 0 : 12 * fits));
}

TEST_CASE("a server that falls behind its closed clients holds senders off and loses nothing",
          "[servers]") {
    const warnings logged;
    const server_and_clients test(roomy);
    const bool has_received = GENERATE(true, false);
    if (has_received) {
        const auto [near, far] = test.connect();
        finish(start_send(near, 0, {}));
        finish(start_receive(far, 0, {}));
        CHECK_FALSE(test.server.try_peek(any_tag));
    }
    std::uint64_t sent = 0;
    for (int client = 0; client < 5; ++client) {
        const auto [near, far] = test.connect();
        for (std::size_t index = 0; index < pieces_each; ++index, ++sent) {
            finish(start_send(near, sent, pattern(big_piece, sent)));
        }
        near.close();
        far.wait_closed();
    }
    const auto [near, far] = test.connect();
    const bytes last = pattern(big_piece, sent);
    request held_off = start_send(near, sent++, last);
    eventually([&] { return test.server.statistics().unmatched_messages == sent; });
    CHECK_FALSE(held_off.test());

    bytes room(big_piece);
    std::uint64_t right = 0;
    for (std::uint64_t index = 0; index < sent; ++index) {
        const status got =
            finish(test.server.async_receive(any_tag, asio::buffer(room), use_request));
        right += got.tag == index && is_pattern(room, index) ? 1 : 0;
    }
    CHECK(right == sent);
    CHECK(outcome(held_off) == error_code());
    CHECK_NOTHROW(send_burst(near, 1000));
}

TEST_CASE("a server that only receives on endpoints does not fill up with their leftovers",
          "[servers]") {
    const warnings logged;
    const server_and_clients test(roomy);
    const bytes data(big_piece);
    for (int client = 0; client < 8; ++client) {
        const auto [near, far] = test.connect();
        for (std::size_t index = 0; index < pieces_each; ++index) {
            finish(start_send(near, index, data));
        }
        CHECK(finish(far.async_probe(0, use_request)).size() == big_piece);
        near.close();
        far.wait_closed();
    }
    CHECK(test.server.statistics().unmatched_messages <= 32 * mib / big_piece);
    CHECK(logged.lines().empty());

    // Only a change of habit makes that a loss.
    CHECK(test.server.try_peek(any_tag));
    REQUIRE(logged.lines().size() == 1);
    CHECK(mentions(logged.lines().front(), "what 4 closed endpoints had left"));
}

TEST_CASE("no connect that succeeded is dropped, however many wait to be accepted", "[.backlog]") {
    constexpr std::size_t count = 4096 + 600;
    allow_all_descriptors();
    const server_and_clients test;
    std::vector<basic_request<endpoint>> connects;
    std::vector<endpoint> peers;
    while (peers.size() < 4096) {
        peers.push_back(connect_to(test.clients, test.door.address()));
    }
    eventually([&] { return test.server.statistics().open_endpoints == peers.size(); });
    CHECK(outcome(test.clients.async_connect(test.door.address(), {.timeout = 200ms},
                                             use_request)) == timed_out);
    while (peers.size() + connects.size() < count) {
        connects.push_back(test.clients.async_connect(test.door.address(), use_request));
    }
    std::vector<endpoint> accepted(count);
    std::ranges::generate(accepted, [&] { return accept_from(test.door); });
    for (basic_request<endpoint>& each : connects) {
        peers.push_back(finish(each));
    }
    for (const endpoint& each : peers) {
        finish(start_send(each, 1, {}));
    }
    CHECK(std::ranges::none_of(accepted, [](const endpoint& each) {
        return outcome(start_receive(each, 1, {})).failed();
    }));
}

TEST_CASE("unreceived messages that hold a sender up for long are warned of once, by tag",
          "[servers]") {
    const warnings logged;
    const server_and_clients test(
        {.peer_timeout = 300ms, .receive_window = 8 * cost_of_a_kib, .receive_budget = 0});
    const bytes data(kib);
    std::vector<request> held_up;
    const std::array pairs{test.connect(), test.connect()};
    for (const auto& [near, far] : pairs) {
        send_burst(near, 3, 71);
        send_burst(near, 5, 72);
        held_up.push_back(start_send(near, 73, data));
    }
    eventually([&] { return !logged.lines().empty(); });
    CHECK(mentions(logged.lines().front(),
                   "18 are waiting, and the oldest have the tags 71, 72, 73"));

    // This outlasts the time that the second sender would take to be warned of.
    CHECK(outcome(test.door.async_accept({.timeout = 700ms}, use_request)) == timed_out);
    CHECK(logged.lines().size() == 1);
    for (const auto& [near, far] : pairs) {
        far.discard(73);
    }
    CHECK_NOTHROW(wait_all(held_up));
}

}  // namespace millrace::test
