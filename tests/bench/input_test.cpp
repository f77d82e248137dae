#include <cstring>
#include <sstream>

#include "command_line.hpp"
#include "expect.hpp"
#include "failure.hpp"
#include "json.hpp"
#include "layout.hpp"
#include "quantity.hpp"
#include "samples.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

using namespace std::chrono_literals;
using list = std::vector<std::size_t>;
using bytes = std::vector<std::byte>;

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = kib * kib;

command parse(std::vector<const char*> words) {
    words.insert(words.begin(), "millrace-bench");
    std::ostringstream unused;
    return parse_command_line(static_cast<int>(words.size()), words.data(), unused)
        .value_or(command{});
}

/// Does by `memcpy` what a round does, leaving out one piece if asked.
void deliver(const trial& setting, const pattern& payload, std::size_t pieces, bytes& room,
             std::size_t lost = SIZE_MAX) {
    const layout from(setting, direction::outgoing);
    const layout to(setting, direction::incoming);
    bytes source(from.extent());
    from.fill(source, payload);
    room.resize(to.extent());
    for (std::size_t piece = 0; piece < pieces; ++piece) {
        if (piece != lost) {
            std::memcpy(&room[to.offset(piece % to.slots())],
                        &source[from.offset(piece % from.slots())], to.length(piece % to.slots()));
        }
    }
}

std::string verdict(const trial& setting, const pattern& payload, std::size_t messages,
                    const bytes& room) {
    return thrown<wrong_payload>(
        [&] { layout(setting, direction::incoming).check(room, payload, messages); });
}

TEST_CASE("sizes are read as people type them") {
    for (const char* text : {"4194304", "4M", "4m", "4MiB", "4mb", "4MB", "4 MiB", " 4Mi ", "4096k",
                             "4.0M", "4194304 bytes"}) {
        CAPTURE(text);
        CHECK(parse_size(text) == 4 * mib);
    }
    CHECK(parse_size("0") == 0);
    CHECK(parse_size("1.5G") == 1536 * mib);
    CHECK(parse_count("20k") == 20'000);
    CHECK(parse_count("1e6") == 1'000'000);
    CHECK(parse_duration("0.5") == 500ms);
    CHECK(parse_duration("500ms") == 500ms);
    CHECK(parse_duration("2min") == 120s);
}

TEST_CASE("what is not a size is refused and quoted") {
    for (const char* text :
         {"", "M", "-1", "-0", "4X", "4MM", "4 4", "1.5", "0.3k", "nan", "inf", "1e30", "0x10"}) {
        CHECK(mentions(thrown<usage_error>([&] { parse_size(text); }), concat('"', text, '"')));
    }
}

TEST_CASE("lists and ranges give rising values with both ends") {
    CHECK(parse_list("1k:8k", parse_size) == list{kib, 2 * kib, 4 * kib, 8 * kib});
    CHECK(parse_list("1:100:4", parse_size) == list{1, 4, 16, 64, 100});
    CHECK(parse_list("0:4", parse_size) == list{0, 1, 2, 4});
    CHECK(parse_list("1M, 8, 8:16", parse_size) == list{8, 16, mib});
    for (const char* text : {"8:1", "1:8:1", "1:2:3:4", "1,,2", "1:", "1,024"}) {
        CAPTURE(text);
        CHECK_THROWS_AS(parse_list(text, parse_size), usage_error);
    }
}

TEST_CASE("a bad command line names the flag") {
    const std::vector<std::vector<const char*>> lines{{"--size", "4X"},
                                                      {"--size", "0"},
                                                      {"--size", "1M,2M"},
                                                      {"--chunk", "128M"},
                                                      {"--chunk", "0"},
                                                      {"--depth", "0"},
                                                      {"--blocks", "8"},
                                                      {"--chunk", "1k", "rate"},
                                                      {"--depth", "2", "latency"},
                                                      {"--memory", "gpu"},
                                                      {"--transport", "udp"},
                                                      {"--api", "future"},
                                                      {"--cache", "maybe"},
                                                      {"--time", "0"},
                                                      {"--iterations", "0"},
                                                      {"--time", "1", "--iterations", "1"},
                                                      {"--cores", "1,2,3"},
                                                      {"--plot", "chart.png"},
                                                      {"--json", "--csv"},
                                                      {"--size", "1M", "--listen", ":0"},
                                                      {"--frobnicate"}};
    for (const auto& line : lines) {
        CHECK(mentions(thrown<usage_error>([&] { parse(line); }), line.front()));
    }
    CHECK(mentions(thrown<usage_error>([] { parse({"latncy"}); }), "one of chunked, latency"));
}

TEST_CASE("the default plan is the whole of 64 MiB and then a sweep of chunk and depth") {
    const auto rows = trials_of(parse({}).plan);
    REQUIRE(rows.size() == 20);
    CHECK(rows[0].piece == 64 * mib);
    CHECK(rows[1].piece == 64 * kib);
    CHECK(rows[4].depth == 16);
    CHECK(rows[19].piece == 16 * mib);
    CHECK(rows[19].depth == 4);  // There are only four such chunks.
}

TEST_CASE("the receiver gets the plan that was typed") {
    const plan typed = parse({"scatter", "--receive-memory", "by-hand", "--memory", "pinned",
                              "--blocks", "2k", "--size", "1k,4k", "--register", "--cache", "off",
                              "--api", "callback", "--cores", "3,5", "--gpus", "0,1"})
                           .plan;
    const plan heard = decode_plan(encode(typed));
    CHECK(heard.mode == mode::scatter);
    CHECK(heard.sender.memory == memory_kind::pinned);
    CHECK(heard.receiver.memory == memory_kind::by_hand);
    CHECK(heard.blocks == list{2000});
    CHECK(heard.sizes == list{kib, 4 * kib});
    CHECK(heard.register_memory);
    CHECK((heard.cache == false));
    CHECK(heard.api == api::callback);
    CHECK((heard.receiver.core == 5U));
    CHECK(heard.receiver.gpu == 1);
    CHECK(mentions(thrown<std::runtime_error>([] { decode_plan(R"({"version":"0.0"})"); }),
                   "the other side 0.0"));
}

TEST_CASE("one wrong byte anywhere is found at its offset") {
    const trial setting{mode::chunked, 100, 21, 2};
    bytes room;
    deliver(setting, pattern(1), 5, room);
    REQUIRE(verdict(setting, pattern(1), 5, room).empty());
    for (std::size_t offset = 0; offset < room.size(); ++offset) {
        room[offset] ^= std::byte{1};
        CHECK(mentions(verdict(setting, pattern(1), 5, room), concat("offset ", offset, ' ')));
        room[offset] ^= std::byte{1};
    }
}

TEST_CASE("stale and misplaced bytes fail the check") {
    const trial chunks{mode::chunked, 4 * kib, kib, 2};
    bytes room;
    deliver(chunks, pattern(1), 4, room);
    SECTION("a chunk from the round before") {
        deliver(chunks, pattern(2), 4, room, 3);
        CHECK(mentions(verdict(chunks, pattern(2), 4, room), "of message 3"));
    }
    SECTION("two chunks that changed places") {
        std::swap_ranges(&room[kib], &room[2 * kib], &room[2 * kib]);
        CHECK(mentions(verdict(chunks, pattern(1), 4, room), "of message 1"));
    }
    SECTION("a slot of a ring that still holds the lap before") {
        const trial ring{mode::bandwidth, 64, 64, 4};
        deliver(ring, pattern(1), 23, room);
        CHECK(verdict(ring, pattern(1), 23, room).empty());
        deliver(ring, pattern(1), 23, room, 20);
        CHECK(mentions(verdict(ring, pattern(1), 23, room), "of message 20"));
    }
    SECTION("blocks that were laid out in the sender's order") {
        const trial blocks{mode::scatter, 4 * kib, 64, 1};
        deliver(blocks, pattern(1), 64, room);
        CHECK(verdict(blocks, pattern(1), 1, room).empty());
        layout(blocks, direction::outgoing).fill(room, pattern(1));
        CHECK(mentions(verdict(blocks, pattern(1), 1, room), "of block"));
    }
}

TEST_CASE("percentiles go by rank, and need enough samples") {
    histogram samples;
    CHECK(!samples.percentile(500));
    for (auto sample = 1ns; sample < 1000ns; ++sample) {
        samples.add(sample);
    }
    CHECK(!samples.percentile(999));
    samples.add(1h);
    CHECK((samples.percentile(500) == 500ns));
    CHECK((samples.percentile(990) == 990ns));
    CHECK((samples.percentile(999) == 999ns));
}

TEST_CASE("a long duration is kept to one part in a thousand") {
    for (auto sample = 2047ns; sample < 10h; sample = sample * 3 / 2) {
        histogram one;
        one.add(sample);
        CHECK(abs(one.percentile(500).value_or(0ns) - sample) <= sample / 1000);
    }
}

TEST_CASE("the median of an even number of values lies between the middle two") {
    const spread even = spread_of({9, 1, 2, 4}).value_or(spread{});
    CHECK(even.least == 1);
    CHECK(even.median == 3);
    CHECK(even.most == 9);
    CHECK(spread_of({9, 1, 2}).value_or(spread{}).median == 2);
    CHECK(!spread_of({}));
}

}  // namespace
}  // namespace millrace::bench
