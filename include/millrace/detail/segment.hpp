#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace millrace::detail {

/// A contiguous range of host or device memory. A send's segments are never written to.
struct segment {
    std::byte* data = nullptr;
    std::size_t size = 0;
};

using segments = std::span<const segment>;

/// Which blocks of something, as the caller gave them.
struct block_choice {
    std::size_t block_size = 0;
    std::span<const std::uint32_t> indices;
};

struct segment_blocks {
    segment whole;
    block_choice chosen;
};

}  // namespace millrace::detail
