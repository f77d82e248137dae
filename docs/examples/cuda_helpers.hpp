#pragma once

// Owners for the CUDA objects of the GPU examples. Nothing here is about millrace.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <iostream>
#include <memory>
#include <stdexcept>

inline void check(cudaError_t result) {
    if (result != cudaSuccess) {
        throw std::runtime_error(cudaGetErrorString(result));
    }
}

using device_memory = std::unique_ptr<std::byte, cudaError_t (*)(void*)>;
using cuda_stream = std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)>;

inline device_memory allocate_on_device(std::size_t size) {
    void* start = nullptr;
    check(cudaMalloc(&start, size));
    return {static_cast<std::byte*>(start), cudaFree};
}

inline cuda_stream make_stream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return {stream, cudaStreamDestroy};
}

/// The exit status for an example: 0 if it returns true, and 77, a skip, without a GPU.
inline int run_on_gpu(bool (*example)()) {
    if (int count = 0; cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
        std::cout << "skipped: there is no GPU\n";
        return 77;
    }
    try {
        return example() ? 0 : 1;
    } catch (const std::exception& failure) {
        std::cerr << failure.what() << '\n';
        return 1;
    }
}
