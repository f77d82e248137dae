#pragma once

#include <cstddef>
#include <memory>

// The only door to CUDA. Nothing touches it until `open` is called, and every failure throws.

namespace millrace::bench::gpu {

/// Initialises CUDA on this device for the calling thread.
void open(std::size_t device);

std::shared_ptr<void> allocate_device(std::size_t size);
std::shared_ptr<void> allocate_pinned(std::size_t size);

/// Applies `cudaHostRegister` for as long as the result lives.
std::shared_ptr<void> pin(void* data, std::size_t size);

/// Queues a copy between any two kinds of memory.
void start_copy(void* to, const void* from, std::size_t size);
void finish_copies();

}  // namespace millrace::bench::gpu
