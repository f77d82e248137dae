// What only the real driver can show.

#include "cuda/driver.hpp"

#include <cuda_runtime_api.h>
#include <fcntl.h>

#include <algorithm>

#include "cuda/device_rig.hpp"

using namespace millrace;
using namespace millrace::detail;
using namespace millrace::test;

namespace {

CUcontext current_context() {
    CUcontext context = nullptr;
    cuda::cu().cuCtxGetCurrent(&context);
    return context;
}

}  // namespace

TEST_CASE("the driver is left alone until the application uses it", "[first_use]") {
    device* gpu = cuda_device();
    if (gpu == nullptr) {
        skip_program("there is no CUDA driver");
    }
    const int local = 0;
    CHECK(gpu->classify(&local).kind == memory_kind::pageable);
    flag_waker waker;
    const auto early = gpu->make_copier(waker);
    CHECK_FALSE(gpu->in_use());

    const auto memory = chosen_memory();
    const bytes sent = pattern(1000, 1);
    const auto buffer = filled(*memory, buffer_kind::device, sent);
    CHECK(gpu->in_use());
    CHECK(gpu->classify(buffer.get()).kind == memory_kind::device);
    bytes fetched(sent.size());
    counting_job job;
    early->download(0, std::array{copy_range{fetched.data(), buffer.get(), sent.size()}}, job);
    REQUIRE(eventually([&] { return early->poll(); }));
    CHECK((fetched == sent));
}

TEST_CASE("the first use of a GPU waits for no kernel", "[first_use_held]") {
    const auto memory = chosen_memory();
    const bytes sent = pattern(mib, 1);
    const auto from = filled(*memory, buffer_kind::device, sent);
    const auto to = memory->allocate(buffer_kind::pooled, mib);
    const auto stream = memory->make_stream();
    stream->hold();

    flag_waker waker;
    const auto copier = cuda_device()->make_copier(waker);
    counting_job job;
    copier->copy(0, copy_direction::on_device, std::array{copy_range{to.get(), from.get(), mib}},
                 job);
    REQUIRE(eventually([&] { return copier->poll(); }));
    CHECK_FALSE(job.result);
    CHECK((contents(*memory, to.get(), mib) == sent));
    CHECK(cudaStreamQuery(stream->handle()) == cudaErrorNotReady);
}

TEST_CASE("a thread's current context stays as it was", "[driver]") {
    device_rig rig;
    const auto buffer = rig.memory->allocate(buffer_kind::device, 2 * mib);
    CUcontext after = current_context();
    std::thread([&] {
        error_code ec;
        rig.gpu.synchronise_memops(rig.gpu.classify(buffer.get()));
        rig.gpu.export_ipc(rig.gpu.classify(buffer.get()), ec);
        counting_job job;
        rig.copier->await_stream(nullptr, 0, job);
        rig.copier->copy(0, copy_direction::on_device,
                         std::array{copy_range{buffer.get(), buffer.get() + mib, mib}}, job);
        eventually([&] { return rig.copier->poll(), job.calls == 2; });
        after = current_context();
    }).join();
    CHECK_FALSE(rig.copier->busy());
    CHECK(after == nullptr);
}

TEST_CASE("a plain cudaMemcpy has ended by the time its target is read", "[driver]") {
    device_rig rig;
    // Within the device, cudaMemcpy returns at once, and this much takes long enough to overtake.
    constexpr std::size_t size = 1024 * mib;
    const buffer_kind kind = GENERATE(buffer_kind::device, buffer_kind::pooled, buffer_kind::vmm);
    const auto source = rig.memory->allocate(buffer_kind::device, size);
    const auto target = rig.memory->allocate(kind, size);
    const auto host = rig.memory->allocate(buffer_kind::pinned, 1);
    for (int value = 0; value < 4; ++value) {
        REQUIRE(cudaMemset(source.get(), value, size) == cudaSuccess);
        REQUIRE(cudaMemcpy(target.get(), source.get(), size, cudaMemcpyDefault) == cudaSuccess);
        if (value == 0) {
            REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
        } else {
            rig.gpu.synchronise_memops(rig.gpu.classify(target.get()));
            if (counting_job wait; kind != buffer_kind::device && rig.gpu.may_be_copying(0) &&
                                   rig.copier->await_plain_copies(0, wait)) {
                rig.finish(wait);
            }
        }
        rig.copy(copy_direction::to_host, {{host.get(), target.get() + size - 1, 1}});
        CHECK(static_cast<int>(*host) == value);
    }
}

TEST_CASE("copies do not spoil a graph that is being captured", "[driver]") {
    device_rig rig;
    const auto buffer = rig.memory->allocate(buffer_kind::device, 2 * mib);
    const auto stream = rig.memory->make_stream();
    REQUIRE(cudaStreamBeginCapture(stream->handle(), cudaStreamCaptureModeGlobal) == cudaSuccess);
    rig.copy(copy_direction::on_device, {{buffer.get(), buffer.get() + mib, mib}});
    counting_job wait;
    rig.copier->await_stream(stream->handle(), 0, wait);
    REQUIRE(rig.copier->poll());
    CHECK(wait.result == error::invalid_argument);
    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamEndCapture(stream->handle(), &graph) == cudaSuccess);
    cudaGraphDestroy(graph);
}

TEST_CASE("the GPU offers what a NIC needs", "[driver]") {
    device_rig rig;
    error_code ec;
    const auto memory = rig.gpu.allocate(0, 2 * mib, ec);
    REQUIRE(memory);
    CHECK(rig.gpu.classify(memory.get()).kind == memory_kind::device);
    CHECK(rig.gpu.nic_window(0) >= 224 * mib);
    CHECK_FALSE(rig.gpu.flush_nic_writes(0));
}

TEST_CASE("the GPU exports a dma-buf, if it says that it can", "[dmabuf]") {
    device_rig rig;
    if (int can = 0; cuda::cu().cuDeviceGetAttribute(&can, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
                                                     0) == CUDA_SUCCESS &&
                     can == 0) {
        skip_program("this GPU's driver has no dma-buf");
    }
    error_code ec;
    const auto memory = rig.gpu.allocate(0, 2 * mib, ec);
    const unique_fd exported = rig.gpu.export_dmabuf(0, {memory.get() + mib, 64 * kib}, ec);
    INFO(ec.message());
    REQUIRE(exported);
    CHECK(lseek(exported.get(), 0, SEEK_END) == 64 * kib);
    CHECK(fcntl(exported.get(), F_GETFD) == FD_CLOEXEC);
}

TEST_CASE("a copier outlives cudaDeviceReset", "[reset]") {
    std::unique_ptr<copier> kept;
    for (int life = 0; life < 2; ++life) {
        {
            device_rig rig;
            if (kept) {
                rig.copier = std::move(kept);
            }
            const bytes sent = pattern(2000, 1);
            const auto buffer = filled(*rig.memory, buffer_kind::device, sent);
            const auto host = rig.memory->allocate(buffer_kind::pinned, 1000);
            rig.copy(copy_direction::on_device, {{buffer.get() + 1000, buffer.get(), 1000}});
            rig.copy(copy_direction::to_host, {{host.get(), buffer.get() + 1000, 1000}});
            CHECK(std::equal(host.get(), host.get() + 1000, sent.begin()));
            kept = std::move(rig.copier);
        }
        REQUIRE(cudaDeviceReset() == cudaSuccess);
    }
}

TEST_CASE("a static copier with work pending lets the process exit", "[exit]") {
    // Made first, so destroyed after the driver has shut down.
    static flag_waker waker;
    static counting_job job;
    static std::unique_ptr<copier> last;
    static std::shared_ptr<std::byte> memory;
    const device_rig rig;
    error_code ec;
    memory = rig.gpu.allocate(0, 512 * mib, ec);
    last = rig.gpu.make_copier(waker);
    const copy_range range{memory.get(), memory.get() + 256 * mib, 256 * mib};
    last->copy(0, copy_direction::on_device, {&range, 1}, job);
    last->arm();
    CHECK(last->busy());
}
