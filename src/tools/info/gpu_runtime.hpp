#pragma once

#include <memory>

#include "tools/info/machine.hpp"
#include "tools/info/trial.hpp"

// CUDA as an application uses it. A failure throws `std::runtime_error`.

namespace millrace::info {

/// Adds what CUDA knows to `gpus`, and any GPU that sysfs hides. Returns why it cannot, or nothing.
std::string describe_gpus(std::vector<gpu>& gpus);

/// Makes a GPU the current one. Returns why it cannot, or nothing.
std::string use_gpu(int ordinal);

/// Null if this GPU has no such memory.
std::shared_ptr<void> allocate_with_cuda(origin kind, std::size_t size);

/// Returns once the bytes are in place.
void copy_with_cuda(void* to, const void* from, std::size_t size);

}  // namespace millrace::info
