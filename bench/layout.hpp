#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "pattern.hpp"
#include "plan.hpp"

namespace millrace::bench {

enum class direction : std::uint8_t { outgoing, incoming };

/// Where the pieces of a trial lie in one side's buffer. Piece `n` uses slot `n % slots()`.
///
/// A ring has one more slot to send from than to receive into, so each lap puts other bytes in
/// every slot, and what an earlier lap of the same round left there fails the check.
class layout {
public:
    layout(const trial& setting, direction way);

    /// The bytes of buffer that a trial needs.
    static std::size_t extent(const trial& setting, direction way);

    [[nodiscard]] std::size_t extent() const { return extent_; }
    [[nodiscard]] std::size_t slots() const { return slots_; }

    [[nodiscard]] std::size_t offset(std::size_t slot) const {
        return (shuffled_.empty() ? slot : shuffled_[slot]) * setting_.piece;
    }

    /// Of the blocks, in `scatter`.
    [[nodiscard]] std::span<const std::uint32_t> order() const { return shuffled_; }

    [[nodiscard]] std::size_t length(std::size_t slot) const {
        return std::min(setting_.piece, extent_ - slot * setting_.piece);
    }

    /// Writes a round's payload into an outgoing buffer.
    void fill(std::span<std::byte> buffer, const pattern& payload) const;

    /// Checks every slot of an incoming buffer that `messages` have written.
    /// @throws wrong_payload, naming the offset.
    void check(std::span<const std::byte> buffer, const pattern& payload,
               std::size_t messages) const;

private:
    trial setting_;
    std::size_t slots_;
    std::size_t extent_;
    std::vector<std::uint32_t> shuffled_;
};

}  // namespace millrace::bench
