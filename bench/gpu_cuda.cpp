#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <array>
#include <bit>
#include <stdexcept>

#include "gpu.hpp"
#include "text.hpp"

namespace millrace::bench::gpu {
namespace {

void check(cudaError_t result, const char* call, std::size_t size = 0) {
    if (result != cudaSuccess) {
        throw std::runtime_error(concat(call, size == 0 ? "" : " of " + format_size(size),
                                        " failed: ", cudaGetErrorString(result)));
    }
}

/// The runtime has no VMM calls, and has loaded the driver by now.
template <class Function, class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
    static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (const CUresult result = reinterpret_cast<Function*>(dlsym(driver, name))(arguments...)) {
        throw std::runtime_error(concat(name, " failed with CUDA error ", int{result}));
    }
}

#define MILLRACE_DRIVER(name, ...) call_driver<decltype(name)>(#name, __VA_ARGS__)

}  // namespace

void open(std::size_t device) {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
        throw std::runtime_error("this host has no NVIDIA driver");
    }
    int count = 0;
    check(cudaGetDeviceCount(&count), "looking for one");
    if (device >= static_cast<std::size_t>(count)) {
        throw std::runtime_error(concat("--gpus names device ", device, " and CUDA sees ", count));
    }
    check(cudaSetDevice(static_cast<int>(device)), "cudaSetDevice");
}

std::shared_ptr<void> allocate_device(std::size_t size) {
    void* data = nullptr;
    check(cudaMalloc(&data, size), "cudaMalloc", size);
    return {data, cudaFree};
}

std::shared_ptr<void> allocate_pooled(std::size_t size) {
    void* data = nullptr;
    check(cudaMallocAsync(&data, size, cudaStreamPerThread), "cudaMallocAsync", size);
    finish_copies();
    return {data, cudaFree};
}

std::shared_ptr<void> allocate_vmm(std::size_t size) {
    constexpr std::size_t segment = std::size_t{20} << 20;  // As PyTorch's are.
    size = (size + segment - 1) / segment * segment;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    check(cudaGetDevice(&properties.location.id), "cudaGetDevice");
    CUdeviceptr base = 0;
    MILLRACE_DRIVER(cuMemAddressReserve, &base, size, 0, 0, 0);
    for (std::size_t at = 0; at < size; at += segment) {
        CUmemGenericAllocationHandle handle = 0;
        MILLRACE_DRIVER(cuMemCreate, &handle, segment, &properties, 0);
        MILLRACE_DRIVER(cuMemMap, base + at, segment, 0, handle, 0);
        MILLRACE_DRIVER(cuMemRelease, handle);
    }
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    MILLRACE_DRIVER(cuMemSetAccess, base, size, &access, 1);
    return {std::bit_cast<void*>(base), [base, size](void* /*data*/) {
                MILLRACE_DRIVER(cuMemUnmap, base, size);
                MILLRACE_DRIVER(cuMemAddressFree, base, size);
            }};
}

std::shared_ptr<void> allocate_pinned(std::size_t size) {
    void* data = nullptr;
    check(cudaHostAlloc(&data, size, cudaHostAllocDefault), "cudaHostAlloc", size);
    return {data, cudaFreeHost};
}

std::shared_ptr<void> pin(void* data, std::size_t size) {
    check(cudaHostRegister(data, size, cudaHostRegisterDefault), "cudaHostRegister", size);
    return {data, cudaHostUnregister};
}

void start_copy(void* to, const void* from, std::size_t size) {
    check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, cudaStreamPerThread),
          "cudaMemcpyAsync", size);
}

void finish_copies() {
    check(cudaStreamSynchronize(cudaStreamPerThread), "cudaStreamSynchronize");
}

void keep_busy(const std::stop_token& stop, std::atomic<std::uint64_t>& kernels) {
    constexpr std::size_t size = std::size_t{256} << 20;
    const auto from = allocate_device(size);
    const auto to = allocate_device(size);
    std::array<cudaEvent_t, 16> ends{};
    for (cudaEvent_t& each : ends) {
        check(cudaEventCreateWithFlags(&each, cudaEventDisableTiming | cudaEventBlockingSync),
              "cudaEventCreate");
    }
    for (; !stop.stop_requested(); ++kernels) {
        cudaEvent_t oldest = ends.at(kernels % ends.size());
        check(cudaEventSynchronize(oldest), "cudaEventSynchronize");
        start_copy(to.get(), from.get(), size);
        check(cudaEventRecord(oldest, cudaStreamPerThread), "cudaEventRecord");
    }
    for (cudaEvent_t each : ends) {
        cudaEventDestroy(each);
    }
}

}  // namespace millrace::bench::gpu
