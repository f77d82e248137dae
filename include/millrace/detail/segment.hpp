#pragma once

#include <cstddef>
#include <span>

namespace millrace::detail {

/// A contiguous range of host or device memory. A send's segments are never written to.
struct segment {
    std::byte* data = nullptr;
    std::size_t size = 0;
};

using segments = std::span<const segment>;

}  // namespace millrace::detail
