#include <algorithm>
#include <numeric>
#include <random>

#include "cuda/device_rig.hpp"
#include "memory/shared_block.hpp"

using namespace millrace;
using namespace millrace::detail;
using namespace millrace::test;

namespace {

constexpr std::array device_kinds{buffer_kind::device, buffer_kind::pooled, buffer_kind::vmm,
                                  buffer_kind::managed};

/// Moves `size` bytes from host to device, within the device and back, each time to an address
/// `skew` further on, and checks that nothing around them changed.
void round_trip(device_rig& rig, buffer_kind kind, std::size_t size, std::size_t skew) {
    INFO(to_string(kind) << ", " << size << " bytes, skew " << skew);
    test_memory& memory = *rig.memory;
    const bytes sent = pattern(size, size);
    const bytes blank(size + 64, std::byte{0xee});
    const auto source = filled(memory, buffer_kind::pinned, sent);
    const auto first = filled(memory, kind, blank);
    const auto second = filled(memory, kind, blank);
    const auto sink = filled(memory, buffer_kind::pinned, blank);
    const auto expect = [&](const std::shared_ptr<std::byte>& buffer, std::size_t offset) {
        bytes expected = blank;
        std::ranges::copy(sent, expected.data() + offset);
        REQUIRE((contents(memory, buffer.get(), blank.size()) == expected));
    };
    rig.copy(copy_direction::to_device, {{first.get() + 3, source.get(), size}});
    expect(first, 3);
    rig.copy(copy_direction::on_device, {{second.get() + 3 + skew, first.get() + 3, size}});
    expect(second, 3 + skew);
    rig.copy(copy_direction::to_host, {{sink.get() + 1, second.get() + 3 + skew, size}});
    expect(sink, 1);
}

/// `count` blocks of `size`, from consecutive places to shuffled ones.
std::vector<copy_range> shuffled(std::byte* to, const std::byte* from, std::size_t count,
                                 std::size_t size, const bytes& sent, bytes& expected) {
    std::vector<std::size_t> places(count);
    std::iota(places.begin(), places.end(), 0);
    std::shuffle(places.begin(), places.end(), std::mt19937(count));
    std::vector<copy_range> ranges;
    for (std::size_t i = 0; i < count; ++i) {
        ranges.push_back({to + places[i] * size, from + i * size, size});
        std::copy_n(sent.data() + i * size, size, expected.data() + places[i] * size);
    }
    return ranges;
}

void scatter_every_way(device_rig& rig, test_stream* filling, buffer_kind kind, std::size_t count,
                       std::size_t size) {
    test_memory& memory = *rig.memory;
    const bytes sent = pattern(count * size, count);
    for (const copy_direction way :
         {copy_direction::to_device, copy_direction::to_host, copy_direction::on_device}) {
        INFO(to_string(kind) << ", direction " << static_cast<int>(way) << ", " << count);
        bytes expected(sent.size());
        const auto from =
            filled(memory, way == copy_direction::to_device ? buffer_kind::pinned : kind, sent);
        const auto to =
            filled(memory, way == copy_direction::to_host ? buffer_kind::pinned : kind, expected);
        const bytes blank = expected;
        if (filling != nullptr) {
            filling->hold_whole_gpu();
        }
        rig.copy(way, shuffled(to.get(), from.get(), count, size, sent, expected));
        CHECK((contents(memory, to.get(), sent.size()) == expected));
        if (filling != nullptr) {
            // The buffer has been given back, so the launch that could not start must not write.
            memory.write(to.get(), blank);
            filling->release();
            counting_job drained;
            rig.copier->await_stream(filling->handle(), 0, drained);
            rig.finish(drained);
            memory.allocate(buffer_kind::device, 1).reset();  // Waits for every kernel.
            CHECK((contents(memory, to.get(), sent.size()) == blank));
        }
    }
}

}  // namespace

TEST_CASE("every allocator's memory is classified, by any address within it", "[device]") {
    device_rig rig;
    const std::array expected{memory_kind::pageable,        memory_kind::pinned,
                              memory_kind::host_registered, memory_kind::device,
                              memory_kind::device_pooled,   memory_kind::device_pooled,
                              memory_kind::managed};
    for (const buffer_kind kind : all_buffer_kinds) {
        for (const std::size_t size : {1, 1001, 70001}) {
            INFO(to_string(kind) << ' ' << size);
            const auto buffer = rig.memory->allocate(kind, size);
            const std::byte* last = buffer.get() + size - 1;
            memory_info found;
            // A thread that has never used CUDA has no current context.
            std::thread([&] { found = rig.gpu.classify(last); }).join();
            CHECK(found.kind == expected[static_cast<std::size_t>(kind)]);
            if (kind != buffer_kind::pageable) {
                CHECK(address_of(last) - found.base < found.size);
                CHECK(found.buffer_id != 0);
            }
        }
    }
}

TEST_CASE("an address that is freed and allocated again has a new buffer ID", "[device]") {
    device_rig rig;
    for (const buffer_kind kind : {buffer_kind::device, buffer_kind::pinned, buffer_kind::pooled}) {
        const memory_info first = rig.gpu.classify(rig.memory->allocate(kind, 4 * mib).get());
        const memory_info second = rig.gpu.classify(rig.memory->allocate(kind, 4 * mib).get());
        CHECK(first.base == second.base);
        CHECK(first.buffer_id != second.buffer_id);
    }
}

TEST_CASE("copies of any size and alignment move exactly their bytes", "[device]") {
    device_rig rig;
    for (const buffer_kind kind : device_kinds) {
        for (const std::size_t size : {1, 2, 3, 12, 13, 29, 4109, 16397, 32768, 32769, 100001}) {
            round_trip(rig, kind, size, 16);
            round_trip(rig, kind, size, 5);
        }
    }
    round_trip(rig, buffer_kind::device, 9 * mib + 7, 0);
    round_trip(rig, buffer_kind::vmm, 9 * mib + 7, 1);
}

TEST_CASE("long lists of ranges are copied in every direction", "[device]") {
    device_rig rig;
    for (const buffer_kind kind : device_kinds) {
        scatter_every_way(rig, nullptr, kind, 300, 37);
    }
    scatter_every_way(rig, nullptr, buffer_kind::device, 20000, 112);
}

TEST_CASE("copies finish while the application's kernel fills the GPU", "[device][held]") {
    device_rig rig;
    const auto stream = rig.memory->make_stream();
    scatter_every_way(rig, stream.get(), buffer_kind::device, 300, 37);
    scatter_every_way(rig, stream.get(), buffer_kind::pooled, 1, 5 * mib + 1);
}

TEST_CASE("small payloads go in batches, wherever they lie", "[device]") {
    device_rig rig;
    const std::size_t size = GENERATE(1, 8, 1001);
    const std::size_t gap = GENERATE(0, 24, 5000);
    const std::size_t count = GENERATE(3, 400);
    INFO(count << " of " << size << ", " << gap << " apart");
    const std::size_t total = count * (size + gap);
    const bytes sent = pattern(count * size, gap);
    bytes expected(total);
    const auto buffer = filled(*rig.memory, buffer_kind::device, expected);

    counting_job uploads;
    for (std::size_t i = 0; i < count; ++i) {
        bytes fleeting(sent.data() + i * size, sent.data() + (i + 1) * size);
        std::ranges::copy(fleeting, expected.data() + i * (size + gap));
        const copy_range range{buffer.get() + i * (size + gap), fleeting.data(), size};
        rig.copier->upload(0, {&range, 1}, uploads);
        std::ranges::fill(fleeting, std::byte{0});
    }
    CHECK(uploads.calls == 0);
    rig.finish(uploads, count);
    CHECK((contents(*rig.memory, buffer.get(), total) == expected));

    bytes fetched(sent.size());
    counting_job downloads;
    for (std::size_t i = 0; i < count; ++i) {
        const copy_range range{fetched.data() + i * size, buffer.get() + i * (size + gap), size};
        rig.copier->download(0, {&range, 1}, downloads);
    }
    rig.finish(downloads, count);
    CHECK((fetched == sent));
    CHECK_FALSE(rig.copier->busy());
}

TEST_CASE("small payloads in neighbouring allocations are not taken for one", "[device]") {
    device_rig rig;
    const bytes sent = pattern(512, 1);
    std::vector<std::shared_ptr<std::byte>> buffers(3);
    std::ranges::generate(buffers, [&] { return rig.memory->allocate(buffer_kind::device, 512); });
    std::vector<bytes> fetched(buffers.size(), bytes(512));
    counting_job job;
    for (const auto& buffer : buffers) {
        rig.copier->upload(0, std::array{copy_range{buffer.get(), sent.data(), 512}}, job);
    }
    rig.finish(job, 3);
    for (std::size_t i = 0; i < buffers.size(); ++i) {
        rig.copier->download(0, std::array{copy_range{fetched[i].data(), buffers[i].get(), 512}},
                             job);
    }
    rig.finish(job, 6);
    CHECK((fetched == std::vector(3, sent)));
}

TEST_CASE("a wait for a stream ends with its kernel, and holds up nothing", "[device][held]") {
    device_rig rig;
    const bool legacy = GENERATE(false, true);
    const bytes produced = pattern(5000, 2);
    const auto output = rig.memory->allocate(buffer_kind::device, produced.size());
    const auto host = filled(*rig.memory, buffer_kind::pinned, produced);
    std::vector<std::shared_ptr<std::byte>> others;
    for (const buffer_kind kind : device_kinds) {
        others.push_back(rig.memory->allocate(kind, produced.size()));
    }
    const auto stream = legacy ? rig.memory->default_stream() : rig.memory->make_stream();
    stream->hold(output.get(), produced);
    counting_job wait;
    rig.copier->await_stream(stream->handle(), 0, wait);

    for (const auto& other : others) {
        INFO("kind " << static_cast<int>(rig.gpu.classify(other.get()).kind));
        rig.gpu.synchronise_memops(rig.gpu.classify(other.get()));
        rig.copy(copy_direction::to_device, {{other.get(), host.get(), produced.size()}});
        rig.copy(copy_direction::on_device, {{other.get(), other.get() + 1024, 1024}});
        rig.copy(copy_direction::to_host, {{host.get(), other.get(), 8}});
    }
    CHECK(wait.calls == 0);
    stream->release();
    rig.finish(wait);
    CHECK((contents(*rig.memory, output.get(), produced.size()) == produced));
}

TEST_CASE("an abandoned wait ends while its stream is still busy", "[device][held]") {
    device_rig rig;
    const auto stream = rig.memory->make_stream();
    stream->hold();
    counting_job kept;
    counting_job abandoned;
    rig.copier->await_stream(stream->handle(), 0, kept);
    rig.copier->await_stream(stream->handle(), 0, abandoned);
    rig.copier->abandon_stream(abandoned);
    rig.finish(abandoned);
    CHECK(kept.calls == 0);
    rig.copier.reset();
    CHECK(kept.calls == 0);
}

TEST_CASE("an armed copier wakes its engine when a job ends, and not before", "[device][held]") {
    device_rig rig;
    const auto stream = rig.memory->make_stream();
    stream->hold();
    counting_job wait;
    rig.copier->await_stream(stream->handle(), 0, wait);
    REQUIRE(rig.copier->arm());
    CHECK_FALSE(rig.waker.woken);
    stream->release();
    REQUIRE(eventually([&] { return rig.waker.woken.load(); }));
    CHECK(wait.calls == 0);
    CHECK(rig.copier->poll());
    CHECK(wait.calls == 1);
}

TEST_CASE("pinning and unpinning a block do not wait for a kernel", "[device][held]") {
    device_rig rig;
    const bytes sent = pattern(mib, 3);
    const auto buffer = filled(*rig.memory, buffer_kind::device, sent);
    const auto stream = rig.memory->make_stream();
    stream->hold();
    const std::byte* last = nullptr;
    for (int round = 0; round < 2; ++round) {
        error_code ec;
        const auto block = shared_block::create(mib, ec);
        REQUIRE_FALSE(block->pin_for(rig.gpu, 0));
        rig.copy(copy_direction::to_host, {{block->data(), buffer.get(), mib}});
        CHECK(std::equal(sent.begin(), sent.end(), block->data()));
        last = block->data();
    }
    CHECK(rig.gpu.classify(last).kind == memory_kind::pageable);
}

TEST_CASE("a copy that the driver refuses fails its job and no later one", "[device][refused]") {
    device_rig rig;
    const auto buffer = rig.memory->allocate(buffer_kind::device, 4096);
    const auto host = rig.memory->allocate(buffer_kind::pinned, 8 * mib);
    counting_job job;
    rig.copier->copy(0, copy_direction::to_host,
                     std::array{copy_range{host.get(), buffer.get(), 8 * mib}}, job);
    REQUIRE(eventually([&] { return rig.copier->poll(); }));
    CHECK(job.result == error::device_failure);
    rig.copy(copy_direction::to_host, {{host.get(), buffer.get(), 4096}});
}
