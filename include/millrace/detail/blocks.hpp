#pragma once

#include <cstddef>
#include <millrace/detail/export.hpp>

// Memory from a per-thread cache, so that a steady stream of operations allocates nothing. Any
// thread may free a block, giving the size that it was allocated with.
namespace millrace::detail {

/// Up to here, sizes are rounded to steps of 16 that fill malloc's own chunks exactly.
inline constexpr std::size_t largest_small_block = 2040;

MILLRACE_API void* allocate_small_block(std::size_t steps);
MILLRACE_API void free_small_block(void* block, std::size_t steps) noexcept;
MILLRACE_API void* allocate_large_block(std::size_t size);
MILLRACE_API void free_large_block(void* block, std::size_t size) noexcept;

inline void* allocate_block(std::size_t size) {
    return size <= largest_small_block ? allocate_small_block((size + 7) / 16)
                                       : allocate_large_block(size);
}

inline void free_block(void* block, std::size_t size) noexcept {
    if (size <= largest_small_block) {
        free_small_block(block, (size + 7) / 16);
    } else {
        free_large_block(block, size);
    }
}

/// The same as an allocator.
template <class T>
struct block_allocator {
    using value_type = T;

    block_allocator() = default;
    template <class Other>
    block_allocator(const block_allocator<Other>& /*other*/) noexcept {}  // NOLINT(*-explicit-*)

    T* allocate(std::size_t count) { return static_cast<T*>(allocate_block(count * sizeof(T))); }
    void deallocate(T* block, std::size_t count) noexcept { free_block(block, count * sizeof(T)); }
    bool operator==(const block_allocator&) const = default;
};

}  // namespace millrace::detail
