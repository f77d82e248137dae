#include <sys/ioctl.h>

#include <array>
#include <future>

#include "link_rig.hpp"
#include "support/catch.hpp"

namespace millrace::test {
namespace {

using detail::kib;

std::vector<detail::segment> split(bytes& whole, std::size_t step) {
    std::vector<detail::segment> pieces{{nullptr, 0}};
    for (std::size_t at = 0; at < whole.size(); at += step) {
        pieces.push_back({&whole[at], std::min(step, whole.size() - at)});
    }
    return pieces;
}

TEST_CASE("frames of every size cross both ways in order between ends that sleep when idle") {
    link_pair pair(GENERATE(transport::shm, transport::tcp));
    const std::size_t largest = pair.a.link->traits().max_frame;
    const std::array<std::size_t, 7> sizes{1, 56, 57, 4000, largest, 121, 9999};
    constexpr std::size_t count = 11'000;
    // The second half is laps of small frames over what the large ones left.
    const auto frame = [&](std::size_t i) { return pattern(i < 2000 ? sizes[i % 7] : 32, i); };
    const auto run = [&](link_end& end) {
        std::size_t sent = 0;
        std::size_t received = 0;
        while (received <= count) {
            // An end's last frame says that it has had all the others.
            while (sent < count + (received >= count ? 1 : 0) && end.send(frame(sent))) {
                ++sent;
            }
            end.poll_or_sleep();
            must(!end.down, "the link went down");
            for (const bytes& got : std::exchange(end.frames, {})) {
                must(same(got, frame(received++)), "a wrong frame arrived");
            }
        }
        while (sent <= count) {
            sent += end.send(frame(sent)) ? 1 : 0;
            end.poll();
        }
        return received;
    };
    auto other = std::async(std::launch::async, [&] { return run(pair.b); });
    CHECK(run(pair.a) == count + 1);
    until([&] {
        pair.a.poll();
        return other.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
    });
    CHECK(other.get() == count + 1);
}

TEST_CASE("a sender that nobody reads runs out of room, and is woken when there is some") {
    link_pair pair(GENERATE(transport::shm, transport::tcp));
    const bytes frame = pattern(60 * kib, 0);
    std::size_t sent = 0;
    while (pair.a.send(frame)) {
        must(++sent < 2000, "the link buffers without bound");
    }
    REQUIRE(pair.a.link->arm());
    until([&] { return pair.b.poll(), pair.a.ready(0); });
    pair.a.link->disarm(true);
    pair.run_until([&] { return pair.b.frames.size() == sent; });
    CHECK(pair.a.send(frame));
}

TEST_CASE("an idle link sleeps until a frame comes, and a handler can end a poll") {
    link_pair pair(GENERATE(transport::shm, transport::tcp));
    CHECK_FALSE(pair.b.poll());
    REQUIRE(pair.b.link->arm());
    CHECK_FALSE(pair.b.ready(0));
    REQUIRE((pair.a.send(pattern(8, 1)) && pair.a.send(pattern(8, 2))));
    REQUIRE(pair.b.ready(60'000));
    pair.b.link->disarm(true);
    pair.b.takes_more = false;
    pair.b.poll();
    CHECK(pair.b.frames.size() == 1);
    until([&] { return pair.b.poll_or_sleep(), pair.b.frames.size() == 2; });
}

TEST_CASE("a peer's last frames precede its hang-up, even when sending to it has failed") {
    link_pair pair(GENERATE(transport::shm, transport::tcp));
    for (std::size_t i = 0; i < 300; ++i) {
        REQUIRE(pair.a.send(pattern(40, i)));
    }
    // TCP drops what a closed socket has not yet transmitted as soon as anything arrives for it.
    until([&] {
        int unsent = 0;
        ioctl(pair.a.link->descriptors()[0].fd, TIOCOUTQ, &unsent);
        return unsent == 0;
    });
    pair.a.link.reset();
    until([&] { return !pair.b.send(pattern(1000, 0)); });
    pair.b.run_until_down();
    CHECK(pair.b.down == error::peer_lost);
    REQUIRE(pair.b.frames.size() == 300);
    CHECK(same(pair.b.frames.back(), pattern(40, 299)));
}

TEST_CASE("a TCP stream goes between any segments, and later frames follow it") {
    link_pair pair(transport::tcp);
    const std::size_t size = GENERATE(0U, 1U, 3000U, 9 * 1024 * 1024 + 1U);
    bytes source = pattern(size, 3);
    bytes target(size);
    pair.b.room = split(target, 1777);
    pair.a.link->send_stream(pattern(24, 1), split(source, GENERATE(999U, 1U << 30U)));
    REQUIRE(pair.a.send(pattern(5, 2)));
    pair.run_until([&] { return pair.b.frames.size() == 2 && pair.a.streams_sent == 1; });
    CHECK(pair.b.frames_before_stream_end == 1U);
    CHECK(same(target, source));
    CHECK(same(pair.b.frames[1], pattern(5, 2)));
}

TEST_CASE("a TCP frame of an impossible length is a protocol violation") {
    link_pair pair(transport::tcp);
    const std::uint32_t length = GENERATE(0U, 0x7f7f7f7fU);
    REQUIRE(pair.a.send(pattern(5, 2)));
    REQUIRE(write(pair.a.link->descriptors()[0].fd, &length, 4) == 4);
    pair.b.run_until_down();
    CHECK(pair.b.frames.size() == 1);
    CHECK(pair.b.down == error::protocol_violation);
}

}  // namespace
}  // namespace millrace::test
