#pragma once

#include "cuda/driver.hpp"
#include "memory/device.hpp"

// Sharing the segments of a VMM range with another process. Each call needs a context to be
// current.

namespace millrace::detail::cuda {

/// Fails once exports hold a quarter of the descriptors that the process may have.
CUresult export_segment(const std::byte* address, segment_export& made);

/// Maps it for `reader`, at addresses of its own.
CUresult map_segment(const ipc_handle& handle, int descriptor, CUdevice reader,
                     segment& mapped) noexcept;
void unmap_segment(segment mapped) noexcept;

}  // namespace millrace::detail::cuda
