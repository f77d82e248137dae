// CUDA's memory, on the simulated device and on a real GPU.

#include "cache_rig.hpp"
#include "cuda/cuda.hpp"
#include "support/simulated_device.hpp"
#include "support/test_memory.hpp"

namespace millrace::test {
namespace {

void check_reused_addresses(test_memory& memory, detail::device& gpu) {
    constexpr std::size_t size = 2 * mib;
    for (const auto& [allocator, kind] :
         {std::pair{buffer_kind::device, memory_kind::device},
          {buffer_kind::pinned, memory_kind::pinned},
          {buffer_kind::host_registered, memory_kind::host_registered}}) {
        CAPTURE(to_string(allocator));
        // Where userfaultfd is refused, the application's own pages are not cached at all.
        std::string why_not;
        const bool cached =
            kind != memory_kind::host_registered || detail::unmap_monitor::get(why_not) != nullptr;
        cache_rig rig({}, &gpu);
        const std::byte* previous = nullptr;
        int reuses = 0;
        for (std::uint32_t round = 1; round <= 20; ++round) {
            const std::shared_ptr<std::byte> buffer = memory.allocate(allocator, size);
            const segment range{buffer.get(), size};
            REQUIRE(gpu.classify(range.data).kind == kind);
            reuses += std::exchange(previous, range.data) == range.data ? 1 : 0;
            REQUIRE(!rig.find(range, source, kind));
            REQUIRE(rig.use(range, source, kind).keys().local == round);
            REQUIRE(rig.use({range.data + mib, kib}, source, kind).keys().local ==
                    (cached ? round : 0));
            rig.cache.collect();
            REQUIRE(rig.nic->live().size() == (cached ? 1 : 0));
        }
        CHECK(reuses > 0);
        CHECK(rig.counts().hits == (cached ? 20 : 0));
    }
}

void check_pools(test_memory& memory, detail::device& gpu) {
    for (const buffer_kind allocator :
         {buffer_kind::pooled, buffer_kind::vmm, buffer_kind::managed}) {
        CAPTURE(to_string(allocator));
        cache_rig rig({}, &gpu);
        const std::shared_ptr<std::byte> buffer = memory.allocate(allocator, mib);
        const segment range{buffer.get(), mib};
        CHECK(!rig.use(range, source, gpu.classify(range.data).kind));
        CHECK(!rig.use(range, source, memory_kind::device));  // An application's hint.
        CHECK(rig.noted("never registered") == 2);
        rig.declare(range, true);
        CHECK(rig.nic->made() == (allocator == buffer_kind::managed ? 0 : 1));
    }
}

TEST_CASE("on a GPU, a freed address never hits, and pools are pinned only when registered",
          "[gpu]") {
    const std::unique_ptr<test_memory> memory = gpu_memory();
    if (!memory || detail::cuda_device() == nullptr) {
        skip_program("there is no GPU");
    }
    check_pools(*memory, *detail::cuda_device());
    if (std::string why_not; detail::unmap_monitor::get(why_not) == nullptr) {
        WARN("cudaHostRegister memory is not cached here: " << why_not);
    }
    check_reused_addresses(*memory, *detail::cuda_device());
}

TEST_CASE("an address that CUDA freed and handed out again never hits the old entry", "[plain]") {
    const std::unique_ptr<test_memory> memory = simulated_memory();
    check_reused_addresses(*memory, *memory->simulation());
}

TEST_CASE("pooled, VMM and managed memory is never pinned", "[plain]") {
    const std::unique_ptr<test_memory> memory = simulated_memory();
    check_pools(*memory, *memory->simulation());
}

TEST_CASE("device memory is registered by allocation where that fits the GPU's window", "[plain]") {
    simulated_device gpu;
    gpu.set_nic_window(32 * mib);
    cache_rig rig(limited_to(mib, 100), &gpu);
    const auto small = gpu.make(memory_kind::device, 8 * mib);
    const auto large = gpu.make(memory_kind::device, 64 * mib);
    CHECK(rig.use({small.get() + mib, kib}, sink, memory_kind::device).range().size == 8 * mib);
    CHECK(gpu.memops_synchronised(small.get()));
    for (std::size_t i = 0; i < 32; ++i) {
        const pin piece =
            rig.use({large.get() + (i * 2 * mib), 2 * mib}, sink, memory_kind::device);
        REQUIRE(piece.tier() == tier::cached);
        REQUIRE(piece.range().size == 2 * mib);
        REQUIRE(rig.counts().pinned_bytes <= 16 * mib);
    }
}

TEST_CASE("the cache holds at most 8 GiB of device memory, however wide the GPU's window",
          "[plain]") {
    simulated_device gpu(16 * gib);
    gpu.set_nic_window(128 * gib);
    cache_rig rig({}, &gpu);
    std::vector<std::shared_ptr<std::byte>> buffers(5);
    for (auto& buffer : buffers) {
        buffer = gpu.make(memory_kind::device, 3 * gib);
        REQUIRE(rig.use({buffer.get(), kib}, source, memory_kind::device).tier() == tier::cached);
    }
    CHECK(rig.counts().pinned_bytes == 6 * gib);
}

TEST_CASE("a piece is registered when the NIC has no room for the whole allocation", "[plain]") {
    simulated_device gpu;
    cache_rig rig({}, &gpu);
    rig.nic->limit = 2 * mib;
    const auto buffer = gpu.make(memory_kind::device, 8 * mib);
    CHECK(rig.use({buffer.get(), mib}, sink, memory_kind::device).range().size == mib);
}

TEST_CASE("a hit stays within one allocation, and is not one for pageable memory", "[plain]") {
    simulated_device gpu;
    cache_rig rig({}, &gpu);
    const auto two = gpu.make(memory_kind::device, 4 * mib, 0, 2);
    CHECK(rig.use({two.get(), kib}, source, memory_kind::device));
    CHECK(!rig.use({two.get(), 4 * mib}, source, memory_kind::device));
    CHECK(rig.noted("one CUDA allocation") == 1);
    CHECK(!rig.find({two.get(), kib}, source, memory_kind::pageable));
}

TEST_CASE("entries of freed GPU memory go, though their addresses are not used again", "[plain]") {
    simulated_device gpu;
    cache_rig rig({}, &gpu);
    std::vector<std::shared_ptr<std::byte>> buffers(50);
    for (auto& buffer : buffers) {
        buffer = gpu.make(memory_kind::device, 64 * kib);
    }
    const auto kept = gpu.make(memory_kind::device, 64 * kib);
    const auto use = [&](std::byte* data) {
        REQUIRE(rig.use({data, kib}, source, memory_kind::device));
        if (rig.cache.needs_collecting()) {
            rig.cache.collect();
        }
    };
    use(kept.get());
    for (auto& buffer : buffers) {
        use(buffer.get());
        REQUIRE(rig.nic->live().size() == 2);
        buffer.reset();
    }
    for (int i = 0; i < 1100; ++i) {
        use(kept.get());
    }
    CHECK(rig.nic->live().size() == 1);
    CHECK(rig.counts().invalidations == 50);
}

TEST_CASE("a NIC that may not or cannot reach the GPU means copying, and no error", "[plain]") {
    const int obstacle = GENERATE(0, 1, 2);
    simulated_device gpu;
    detail::settings limits;
    limits.gpudirect = obstacle != 0;
    cache_rig rig(limits, &gpu);
    rig.nic->reaches_device = obstacle != 1;
    rig.nic->refuse = [&](const auto&) { return obstacle == 2 ? EOPNOTSUPP : 0; };
    const auto buffer = gpu.make(memory_kind::device, mib);
    CHECK(!rig.use({buffer.get(), mib}, source, memory_kind::device));
    CHECK(rig.declare({buffer.get(), mib}, true)->memory.kind == memory_kind::device);
    CHECK(!rig.use({buffer.get(), mib}, source, memory_kind::device));
    CHECK(rig.noted(obstacle == 0 ? "GPUDirect is off" : "cannot reach") == 2);
}

}  // namespace
}  // namespace millrace::test
