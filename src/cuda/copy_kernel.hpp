#pragma once

#include <cstddef>
#include <cstdint>

#include "memory/device.hpp"

namespace millrace::detail::cuda {

/// The one kernel, `copy_tiles(orders, tile count, ticket, lane)`. It is PTX, so that building
/// needs no CUDA compiler and every later GPU can run it.
extern const char* const copy_kernel_source;

inline constexpr unsigned copy_kernel_threads = 256;

/// Launches in one lane run one after another.
inline constexpr unsigned copy_kernel_lanes = 2;

/// The start of a launch's orders, in pinned memory. The `tile`s follow.
///
/// A launch cannot be cancelled, and it waits for as long as the application's kernels fill the
/// GPU: for ever, if they are waiting for this very copy. So it can be revoked. The kernel sets
/// `started` and then reads `revoked`; the host sets `revoked` and then reads `started`. If the
/// host reads zero, the kernel will touch nothing.
struct alignas(32) kernel_orders {
    std::uint32_t started = 0;
    std::uint32_t revoked = 0;
};

/// What one block of threads copies at a time.
struct alignas(32) tile {
    copy_range range;
};

}  // namespace millrace::detail::cuda
