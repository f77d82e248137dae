#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stop_token>

// The only door to CUDA. Nothing touches it until `open` is called, and every failure throws.

namespace millrace::bench::gpu {

/// Initialises CUDA on this device for the calling thread.
void open(std::size_t device);

std::shared_ptr<void> allocate_device(std::size_t size);
std::shared_ptr<void> allocate_pooled(std::size_t size);
std::shared_ptr<void> allocate_vmm(std::size_t size);
std::shared_ptr<void> allocate_pinned(std::size_t size);

/// Applies `cudaHostRegister` for as long as the result lives.
std::shared_ptr<void> pin(void* data, std::size_t size);

/// Queues a copy between any two kinds of memory.
void start_copy(void* to, const void* from, std::size_t size);
void finish_copies();

/// Keeps the GPU full of kernels that copy within it, and counts them.
void keep_busy(const std::stop_token& stop, std::atomic<std::uint64_t>& kernels);

}  // namespace millrace::bench::gpu
