#include "base/log.hpp"
#include "protocol/hostile_peer.hpp"
#include "protocol/wire.hpp"
#include "support/catch.hpp"

namespace millrace::test {
namespace {

namespace wire = detail::wire;
using bytes = std::vector<std::byte>;

template <class... Parts>
bytes frame(std::size_t padding, const Parts&... parts) {
    bytes made((padding + ... + sizeof parts));
    [[maybe_unused]] std::byte* at = made.data();
    ((at = wire::put(at, parts)), ...);
    return made;
}

bytes eager(std::uint64_t tag, std::size_t size, std::uint32_t space = 0, int rank = -1) {
    return frame(size, wire::envelope::of(wire::type::eager, space, rank, tag));
}

bytes announce(std::uint64_t tag, std::uint64_t size, std::uint32_t id = 0) {
    return frame(
        0, wire::announcement{wire::envelope::of(wire::type::announce, 0, -1, tag), size, id});
}

wire::control about(wire::type kind, std::uint64_t offset, std::uint64_t size,
                    std::uint32_t id = 0) {
    return {.kind = kind, .id = id, .offset = offset, .size = size};
}

bytes offer(std::uint8_t reach, std::uint64_t size, wire::place where) {
    return frame(0, wire::control{.kind = wire::type::offer, .reach = reach, .size = size}, where);
}

bytes access(std::uint8_t way, std::uint64_t size, std::uint64_t block_size = 0) {
    return frame(0, wire::control{.kind = wire::type::access, .reach = way, .size = size},
                 wire::access_terms{9, block_size});
}

bytes granted(std::uint64_t size, wire::place where) {
    return frame(0,
                 wire::control{.kind = wire::type::granted, .reach = 3, .offset = 1, .size = size},
                 where);
}

TEST_CASE("a grant to the NIC must add up, be new, and come over RDMA") {
    const bytes sound = granted(4000, {4096, 4000, 1});
    CHECK(!receive_frames(2, {&sound, 1}).ending);
    const std::vector<std::pair<std::size_t, std::vector<bytes>>> cases{
        {0, {sound}},
        {2, {sound, sound}},
        {2, {granted(4001, {4096, 4000, 1})}},
        {2, {granted(4000, {~std::uint64_t{0}, 4000, 1})}}};
    detail::set_log_level(log_level::off);
    for (const auto& [link, frames] : cases) {
        const reception result = receive_frames(link, frames);
        CHECK(result.ending.message().find("grant is malformed") != std::string::npos);
        CHECK(result.all_completed);
    }
}

TEST_CASE("well-formed frames leave the connection alive") {
    const std::vector<bytes> frames{eager(0, 50),
                                    eager(9, 1000),
                                    announce(1, 500),
                                    frame(500, about(wire::type::data, 0, 500)),
                                    frame(0, about(wire::type::want, 0, 100)),
                                    frame(0, about(wire::type::done, 0, 0))};
    const reception result = receive_frames(GENERATE(0, 1, 2), frames);
    CHECK(!result.ending);
    CHECK(result.all_completed);
    CHECK(result.held == wire::cost_of(1000));
}

TEST_CASE("a malformed frame fails its connection, and the error says how") {
    using wire::type;
    constexpr std::uint64_t huge = ~std::uint64_t{0};
    const bytes large = announce(1, 20'000);
    const std::vector<std::pair<std::vector<bytes>, const char*>> cases{
        {{frame(24)}, "unknown type"},
        {{frame(0, about(static_cast<type>(200), 0, 0))}, "unknown type"},
        {{frame(1, about(type::ping, 0, 0))}, "wrong length"},
        {{frame(0, about(type::goodbye, 0, 0))}, "goodbye before closing"},
        {{frame(3, type::eager)}, "malformed envelope"},
        {{eager(0, 8, 2, 0)}, "malformed envelope"},
        {{eager(9, 3000), eager(9, 3000)}, "more than its credit"},
        {{frame(0, about(type::rested, 0, 4097))}, "gave up more than its credit"},
        {{frame(16, type::announce)}, "announcement is malformed"},
        {{announce(9, 1, 400'000)}, "out of range"},
        {{announce(9, 1), announce(9, 1)}, "in use"},
        {{frame(8, about(type::data, 0, 8))}, "nothing is receiving"},
        {{large, frame(8, about(type::data, 0, 9))}, "malformed"},
        {{large, frame(8, about(type::data, 19'993, 8))}, "not asked for"},
        {{large, frame(8, about(type::data, huge - 3, 8))}, "not asked for"},
        {{large, frame(0, about(type::stream, 0, 8))}, "malformed"},
        {{large, offer(wire::reach::read, 100, {0, 101, 0})}, "offer is malformed"},
        {{large, offer(wire::reach::mapping, 100, {8100, 100, 1})}, "offer is malformed"},
        {{large, offer(wire::reach::mapping, 100, {huge - 50, 100, 1})}, "offer is malformed"},
        {{frame(0, about(type::want, 1, 100))}, "does not have"},
        {{frame(0, about(type::want, 2, huge))}, "does not have"},
        {{frame(0, about(type::done, 0, 0, 77))}, "not announced"},
        {{frame(0, about(type::taken, 0, 0))}, "not offered"},
        {{access(3, 8)}, "request to read or write is malformed"},
        {{access(1, 9, 2)}, "request to read or write is malformed"},
        {{access(1, huge, 1)}, "request to read or write is malformed"},
        {{access(2, 8), access(2, 8)}, "request to read or write is malformed"},
        {{access(1, 8, 4), frame(12, about(type::indices, 0, 0))}, "too many blocks"},
        {{frame(0, about(type::accessed, 0, 0, 77))}, "request that was not made"},
        {{frame(0, about(type::revoke, 5, 0))}, "had not granted"},
        {{eager(2, 8, wire::access_space)}, "wrong number of bytes"},
    };
    detail::set_log_level(log_level::off);
    for (const auto& [frames, words] : cases) {
        const reception result = receive_frames(0, frames);
        INFO("expected '" << words << "' in: " << result.ending.message());
        CHECK(result.ending == error::protocol_violation);
        CHECK(result.ending.message().find(words) != std::string::npos);
        CHECK(result.all_completed);
    }
}

constexpr std::size_t handle = 128;  // Two of them.

bytes exported(std::uint64_t key, std::size_t size = handle) {
    return frame(size, about(wire::type::ipc_open, key, 1));
}

TEST_CASE("an export of device memory must be whole, new, within the limit and from this host") {
    const bytes withdrawn = frame(0, about(wire::type::ipc_close, 1, 0));
    CHECK(
        !receive_frames(0, std::vector{withdrawn, exported(1), exported(2), withdrawn, exported(1)})
             .ending);

    std::vector<bytes> endless;
    for (std::uint64_t key = 0; key <= 1U << 16U; ++key) {
        endless.push_back(exported(key));
    }
    const std::vector<std::pair<std::size_t, std::vector<bytes>>> cases{
        {0, {exported(1, 0)}},
        {0, {exported(1, handle - 1)}},
        {0, {exported(1, handle + 1)}},
        {0, {exported(1), exported(1)}},
        {0, endless},
        {1, {exported(1)}},
        {2, {exported(1)}}};
    detail::set_log_level(log_level::off);
    for (const auto& [link, frames] : cases) {
        const reception result = receive_frames(link, frames);
        CHECK(result.ending == error::protocol_violation);
        CHECK(result.ending.message().find("export of device memory") != std::string::npos);
        CHECK(result.all_completed);
    }
}

TEST_CASE("a peer that pleads for credit gets no more than the budget") {
    std::vector<bytes> frames;
    for (int count = 0; count < 100; ++count) {
        frames.push_back(frame(0, about(wire::type::starved, 0, ~std::uint64_t{0})));
        frames.push_back(eager(9, 1000));
    }
    const reception result = receive_frames(0, frames);
    CHECK(result.ending == error::protocol_violation);
    CHECK(result.held > 16 * 1024);
    CHECK(result.held <= 20 * 1024);
}

}  // namespace
}  // namespace millrace::test
