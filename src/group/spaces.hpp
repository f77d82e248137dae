#pragma once

#include <atomic>
#include <cstdint>

#include "api/core.hpp"

namespace millrace::detail {

/// Opens a pair of matching spaces that this process has never used, and returns the first. The
/// second is for collectives. Never with the engine held.
inline std::uint32_t new_spaces(core& /*in*/) {
    static std::atomic<std::uint32_t> next{0};
    const std::uint32_t first = next += 2;
    return first != 0 ? first : next += 2;
}

}  // namespace millrace::detail
