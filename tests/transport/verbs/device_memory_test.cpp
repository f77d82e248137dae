// The whole library on the double, with simulated device memory.

#include "rig/rig.hpp"
#include "support/simulated_device.hpp"
#include "transport/verbs/strict/strict_verbs.hpp"

namespace millrace::test {

TEST_CASE("an idle process lets go of device memory that has been freed") {
    simulated_device gpu;
    {
        const device_substitution substitution(gpu);
        const connected_pair pair;
        auto memory = gpu.make(detail::memory_kind::device, large);
        bytes room(large);
        request received = start_receive(pair.b, 1, room);
        finish(start_send(pair.a, 1, {memory.get(), large}));
        finish(received);
        REQUIRE(pair.left.statistics().pinned_bytes >= large);

        // Asking the context would wake it, so this watches the driver.
        const std::size_t asked = gpu.count().classifications;
        memory.reset();
        eventually([&] { return gpu.count().classifications > asked; });
        eventually([&] { return pair.left.statistics().pinned_bytes == 0; });
    }
    CHECK(gpu.misuses().empty());
}

TEST_CASE("a device part too short for a READ is the only one to come in frames") {
    simulated_device gpu;
    const device_substitution substitution(gpu);
    const connected_pair pair;
    const auto memory = gpu.make(detail::memory_kind::device, large + 100);
    const registration kept = pair.right.register_memory({memory.get(), large + 100});
    const bytes data = pattern(large + 10, 1);
    const std::array room{asio::buffer(memory.get() + large + 50, 10),
                          asio::buffer(memory.get(), large)};
    const std::size_t before = strict::count().read_bytes;
    request received = pair.b.async_receive(1, room, use_request);
    finish(start_send(pair.a, 1, data));
    finish(received);
    CHECK(strict::count().read_bytes - before == large);
    CHECK(is_pattern({gpu.backing(room[0].data()), 10}, 1));
    CHECK(is_pattern({gpu.backing(room[1].data()), large}, 1, 10));
}

TEST_CASE("the NIC reads VMM memory once it has been registered") {
    simulated_device gpu;
    const device_substitution substitution(gpu);
    const connected_pair pair;
    const auto memory = gpu.make(detail::memory_kind::device_pooled, large);
    gpu.write(memory.get(), pattern(large, 1));
    const auto way = [&] {
        bytes room(large);
        request received = start_receive(pair.b, 1, room);
        const status sent = finish(start_send(pair.a, 1, {memory.get(), large}));
        finish(received);
        CHECK(is_pattern(room, 1));
        return sent.path.protocol;
    };
    CHECK(way() == protocol::staged);
    const registration kept = pair.left.register_memory({memory.get(), large});
    CHECK(way() == protocol::rendezvous);
}

TEST_CASE("copying the small parts of a list counts as a fallback") {
    const connected_pair pair;
    const bytes data = pattern(64 * kib, 1);
    const std::array parts{asio::buffer(&data[32 * kib], 16 * kib), asio::buffer(data, 16 * kib)};
    bytes room(32 * kib);
    request received = start_receive(pair.b, 1, room);
    finish(pair.a.async_send(1, parts, use_request));
    finish(received);
    CHECK(std::ranges::any_of(pair.left.statistics().fallbacks, [](const fallback& each) {
        return mentions(each.reason, "small parts of a list");
    }));
}

}  // namespace millrace::test
