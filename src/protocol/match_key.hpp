#pragma once

#include <cstdint>

namespace millrace::detail {

/// The messages that a receive accepts. An arrival's own key has a full mask and a real source.
struct match_key {
    static constexpr std::uint64_t any_source = ~std::uint64_t{0};

    std::uint64_t source = 0;  ///< An endpoint's id, or in a group's space a member's number.
    std::uint64_t tag = 0;     ///< Already masked.
    std::uint64_t mask = ~std::uint64_t{0};
    std::uint32_t space = 0;

    bool operator==(const match_key&) const = default;

    [[nodiscard]] bool accepts(const match_key& sent) const noexcept {
        return (sent.tag & mask) == tag && space == sent.space &&
               (source == sent.source || source == any_source);
    }

    [[nodiscard]] std::uint64_t hash() const noexcept {
        const std::uint64_t mixed =
            (tag ^ (source + (std::uint64_t{space} << 32) + mask * 31) * 0xc2b2ae3d27d4eb4f) *
            0x9e3779b97f4a7c15;
        return (mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93 >> 32;
    }
};

}  // namespace millrace::detail
