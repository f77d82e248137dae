#pragma once

#include <cstddef>
#include <millrace/detail/blocks.hpp>

namespace millrace::detail {

/// A base for objects that come and go with every message.
struct pooled {
    static void* operator new(std::size_t size) { return allocate_block(size); }
    static void operator delete(void* block, std::size_t size) noexcept { free_block(block, size); }
};

}  // namespace millrace::detail
