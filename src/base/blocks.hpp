#pragma once

#include <cstddef>
#include <millrace/detail/blocks.hpp>

namespace millrace::detail {

/// A base for objects that come and go with every message.
struct pooled {
    static void* operator new(std::size_t size) { return allocate_block(size); }
    static void operator delete(void* block, std::size_t size) noexcept { free_block(block, size); }
};

/// The same for a node-based container.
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
