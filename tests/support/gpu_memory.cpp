#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "support/test_memory.hpp"

// The driver is looked up at run time, so that the tests start on a machine without one.
#define MILLRACE_QUOTE(name) #name
#define MILLRACE_DRIVER(name, ...) check(driver<decltype(name)>(MILLRACE_QUOTE(name))(__VA_ARGS__))

namespace millrace::test {
namespace {

using namespace detail;

// wait_then_copy(flag, to, from, size): spins until *flag is not zero, then copies.
// After 20 s it faults, so that a deadlock fails a test and does not hang the GPU.
constexpr const char* slow_kernel = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry wait_then_copy(.param .u64 p_flag, .param .u64 p_to, .param .u64 p_from,
                               .param .u64 p_size) {
    .reg .u64 flag, to, from, size, now, limit, at, step, address;
    .reg .u32 word;
    .reg .pred stop;
    ld.param.u64 flag, [p_flag];
    ld.param.u64 to, [p_to];
    ld.param.u64 from, [p_from];
    ld.param.u64 size, [p_size];
    mov.u32 word, %tid.x;
    setp.ne.u32 stop, word, 0;
    @stop bra RELEASED;
    mov.u64 limit, %globaltimer;
    add.u64 limit, limit, 20000000000;
WAIT:
    mov.u64 now, %globaltimer;
    setp.gt.u64 stop, now, limit;
    @stop trap;
    ld.volatile.u32 word, [flag];
    setp.eq.u32 stop, word, 0;
    @stop bra WAIT;
RELEASED:
    bar.sync 0;
    cvt.u64.u32 at, %tid.x;
    cvt.u64.u32 step, %ntid.x;
COPY:
    setp.ge.u64 stop, at, size;
    @stop ret;
    add.u64 address, from, at;
    ld.u8 word, [address];
    add.u64 address, to, at;
    st.u8 [address], word;
    add.u64 at, at, step;
    bra COPY;
})";

void check(cudaError_t result) {
    if (result != cudaSuccess) {
        throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(result));
    }
}

void check(CUresult result) {
    if (result != CUDA_SUCCESS) {
        throw std::runtime_error("CUDA driver error " + std::to_string(result));
    }
}

template <class Function>
Function* driver(const char* name) {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    return reinterpret_cast<Function*>(dlsym(library, name));
}

std::byte* bytes_at(void* address) {
    return static_cast<std::byte*>(address);
}

std::shared_ptr<std::byte> allocate_vmm(std::size_t size) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    std::size_t grain = 0;
    MILLRACE_DRIVER(cuMemGetAllocationGranularity, &grain, &properties,
                    CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    const std::size_t half = round_up(size / 2 + 1, grain);
    CUdeviceptr base = 0;
    MILLRACE_DRIVER(cuMemAddressReserve, &base, 2 * half, 0, 0, 0);
    for (const CUdeviceptr at : {base, base + half}) {
        CUmemGenericAllocationHandle handle = 0;
        MILLRACE_DRIVER(cuMemCreate, &handle, half, &properties, 0);
        MILLRACE_DRIVER(cuMemMap, at, half, 0, handle, 0);
        MILLRACE_DRIVER(cuMemRelease, handle);
    }
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    MILLRACE_DRIVER(cuMemSetAccess, base, 2 * half, &access, 1);
    return {pointer_to(base + half - size / 2), [base, half](std::byte*) {
                MILLRACE_DRIVER(cuMemUnmap, base, 2 * half);
                MILLRACE_DRIVER(cuMemAddressFree, base, 2 * half);
            }};
}

class gpu_stream final : public test_stream {
public:
    gpu_stream(test_memory& memory, CUfunction kernel, cudaStream_t stream)
        : memory_(memory),
          kernel_(kernel),
          stream_(stream),
          flag_(memory.allocate(buffer_kind::pinned, sizeof(std::uint32_t))) {}

    ~gpu_stream() override {
        set_flag(1);
        cudaStreamSynchronize(stream_);
        if (stream_ != nullptr) {
            cudaStreamDestroy(stream_);
        }
    }

    [[nodiscard]] CUstream_st* handle() const noexcept override { return stream_; }

    void hold(std::byte* to, std::span<const std::byte> bytes) override {
        check(cudaStreamSynchronize(stream_));
        set_flag(0);
        cudaPointerAttributes target{};
        check(cudaPointerGetAttributes(&target, to));
        const bool by_kernel = !bytes.empty() && target.type != cudaMemoryTypeUnregistered;
        std::byte* flag = flag_.get();
        std::byte* from = nullptr;
        std::size_t size = by_kernel ? bytes.size() : 0;
        if (by_kernel) {
            // Kept to the end, since a free waits for every kernel.
            from = sources_.emplace_back(memory_.allocate(buffer_kind::device, size)).get();
            memory_.write(from, bytes);
        }
        std::array<void*, 4> arguments{&flag, &to, &from, &size};
        MILLRACE_DRIVER(cuLaunchKernel, kernel_, 1, 1, 1, 256, 1, 1, 0, stream_, arguments.data(),
                        nullptr);
        if (!by_kernel && !bytes.empty()) {
            host_target_ = to;
            host_bytes_.assign(bytes.begin(), bytes.end());
            check(cudaLaunchHostFunc(stream_, write_on_host, this));
        }
    }

    void hold_whole_gpu() override {
        check(cudaStreamSynchronize(stream_));
        set_flag(0);
        std::byte* flag = flag_.get();
        std::size_t nothing = 0;
        std::array<void*, 4> arguments{&flag, &nothing, &nothing, &nothing};
        int processors = 0;
        check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0));
        MILLRACE_DRIVER(cuLaunchKernel, kernel_, 5 * static_cast<unsigned>(processors), 1, 1, 512,
                        1, 1, 0, stream_, arguments.data(), nullptr);
    }

    void release() override { set_flag(1); }

private:
    static void write_on_host(void* stream) {
        auto& self = *static_cast<gpu_stream*>(stream);
        std::ranges::copy(self.host_bytes_, self.host_target_);
    }

    void set_flag(std::uint32_t value) {
        std::atomic_ref(*reinterpret_cast<std::uint32_t*>(flag_.get())) = value;
    }

    test_memory& memory_;
    CUfunction kernel_;
    cudaStream_t stream_;
    std::shared_ptr<std::byte> flag_;
    std::vector<std::shared_ptr<std::byte>> sources_;
    std::byte* host_target_ = nullptr;
    std::vector<std::byte> host_bytes_;
};

class real_gpu final : public test_memory {
public:
    real_gpu() {
        check(cudaSetDevice(0));
        check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
        MILLRACE_DRIVER(cuModuleLoadData, &module_, slow_kernel);
        MILLRACE_DRIVER(cuModuleGetFunction, &kernel_, module_, "wait_then_copy");
    }

    ~real_gpu() override {
        driver<decltype(cuModuleUnload)>("cuModuleUnload")(module_);
        cudaStreamDestroy(stream_);
    }

    std::shared_ptr<std::byte> allocate(buffer_kind kind, std::size_t size) override {
        check(cudaSetDevice(0));
        size = std::max<std::size_t>(size, 1);
        void* data = nullptr;
        switch (kind) {
            case buffer_kind::pageable: {
                const auto bytes = std::make_shared<std::vector<std::byte>>(size);
                return {bytes, bytes->data()};
            }
            case buffer_kind::pinned:
                check(cudaHostAlloc(&data, size, cudaHostAllocDefault));
                return {bytes_at(data), cudaFreeHost};
            case buffer_kind::host_registered:
                data =
                    mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                check(cudaHostRegister(data, size, cudaHostRegisterDefault));
                return {bytes_at(data), [size](std::byte* at) {
                            cudaHostUnregister(at);
                            munmap(at, size);
                        }};
            case buffer_kind::device:
                check(cudaMalloc(&data, size));
                return {bytes_at(data), cudaFree};
            case buffer_kind::pooled:
                check(cudaMallocAsync(&data, size, stream_));
                check(cudaStreamSynchronize(stream_));
                return {bytes_at(data), [this](std::byte* at) { cudaFreeAsync(at, stream_); }};
            case buffer_kind::vmm:
                return allocate_vmm(size);
            case buffer_kind::managed:
                check(cudaMallocManaged(&data, size));
                return {bytes_at(data), cudaFree};
        }
        return nullptr;
    }

    void write(std::byte* to, std::span<const std::byte> bytes) override {
        copy(to, bytes.data(), bytes.size());
    }

    void read(const std::byte* from, std::span<std::byte> bytes) override {
        copy(bytes.data(), from, bytes.size());
    }

    std::unique_ptr<test_stream> make_stream() override {
        cudaStream_t stream = nullptr;
        check(cudaStreamCreate(&stream));
        return std::make_unique<gpu_stream>(*this, kernel_, stream);
    }

    std::unique_ptr<test_stream> default_stream() override {
        return std::make_unique<gpu_stream>(*this, kernel_, nullptr);
    }

private:
    void copy(void* to, const void* from, std::size_t size) {
        if (size != 0) {
            check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream_));
            check(cudaStreamSynchronize(stream_));
        }
    }

    cudaStream_t stream_ = nullptr;
    CUmodule module_ = nullptr;
    CUfunction kernel_ = nullptr;
};

}  // namespace

std::unique_ptr<test_memory> gpu_memory() {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
        return nullptr;
    }
    return std::make_unique<real_gpu>();
}

}  // namespace millrace::test
