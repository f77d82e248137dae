#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace millrace::bench {

/// An endless run of bytes that depend on their position and on a seed, so that neither misplaced
/// bytes nor those of another round pass for the right ones.
class pattern {
public:
    explicit pattern(std::uint64_t seed);

    [[nodiscard]] std::byte at(std::size_t position) const;

    /// Writes the bytes from `position` on.
    void fill(std::span<std::byte> room, std::size_t position) const;

    /// The index of the first byte that is not what `fill` would have written.
    [[nodiscard]] std::optional<std::size_t> first_difference(std::span<const std::byte> data,
                                                              std::size_t position) const;

private:
    std::uint64_t key_;
};

}  // namespace millrace::bench
