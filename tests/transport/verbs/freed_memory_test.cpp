// The whole library on the double, with simulated device memory.

#include "rig/rig.hpp"
#include "support/simulated_device.hpp"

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

}  // namespace millrace::test
