#include <cuda_runtime_api.h>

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

}  // namespace millrace::bench::gpu
