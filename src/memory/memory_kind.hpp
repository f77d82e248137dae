#pragma once

#include <cstddef>
#include <cstdint>

namespace millrace::detail {

enum class memory_kind : std::uint8_t {
    pageable,         ///< Host memory that the GPU driver does not know.
    host_registered,  ///< The application's own pages, pinned by `cudaHostRegister`.
    pinned,           ///< The driver's host memory, from `cudaHostAlloc`.
    device,           ///< From `cudaMalloc`: it can be exported to a NIC or another process.
    device_pooled,    ///< From `cudaMallocAsync` or a VMM range: only the GPU's copies reach it.
    managed,          ///< From `cudaMallocManaged`: likewise, so that its pages do not migrate.
};

/// Whether the CPU may copy to and from it.
constexpr bool on_host(memory_kind kind) noexcept {
    return kind <= memory_kind::pinned;
}

/// What the GPU driver says of an address. All but `kind` is zero for pageable memory.
struct memory_info {
    memory_kind kind = memory_kind::pageable;
    int ordinal = 0;          ///< Of the GPU.
    std::uintptr_t base = 0;  ///< The allocation, or VMM segment, that holds the address.
    std::size_t size = 0;
    std::uint64_t buffer_id = 0;  ///< Never reused within a process.
};

}  // namespace millrace::detail
