#pragma once

#include <cstddef>
#include <millrace/detail/export.hpp>

namespace millrace::detail {

/// Memory from a per-thread cache, so that a steady stream of operations allocates nothing.
/// Any thread may free a block, giving the size that it was allocated with.
MILLRACE_API void* allocate_block(std::size_t size);
MILLRACE_API void free_block(void* block, std::size_t size) noexcept;

}  // namespace millrace::detail
