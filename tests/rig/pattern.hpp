#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace millrace::test {

using bytes = std::vector<std::byte>;

/// What memory holds where nothing may be written.
inline constexpr std::byte blank{0xEE};

/// Writes the part of message `seed` that starts at `position`. No two messages, and no two places
/// in one, look alike, so bytes that are stale, shifted or someone else's all show.
void write_pattern(std::span<std::byte> to, std::uint64_t seed, std::size_t position = 0);

/// How many leading bytes are what `write_pattern` would have written.
std::size_t matching_prefix(std::span<const std::byte> seen, std::uint64_t seed,
                            std::size_t position = 0);

/// How many leading bytes are `blank`.
std::size_t blank_prefix(std::span<const std::byte> seen);

void make_blank(std::span<std::byte> to);
bytes pattern(std::size_t size, std::uint64_t seed);
bytes blank_bytes(std::size_t size);

inline bool is_pattern(std::span<const std::byte> seen, std::uint64_t seed,
                       std::size_t position = 0) {
    return matching_prefix(seen, seed, position) == seen.size();
}

inline bool is_blank(std::span<const std::byte> seen) {
    return blank_prefix(seen) == seen.size();
}

}  // namespace millrace::test
