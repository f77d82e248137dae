#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace millrace {

namespace detail {

/// An integer, or an enumerator that converts to one.
template <class T>
concept integer = std::integral<T> || (std::is_enum_v<T> && std::convertible_to<T, int>);

}  // namespace detail

/// Selects the messages for which `(sent & mask) == (tag & mask)`.
struct match {
    std::uint64_t tag = 0;
    std::uint64_t mask = ~std::uint64_t{0};

    /// Exactly this tag.
    template <detail::integer Integer>
    constexpr match(Integer exact) noexcept  // NOLINT(google-explicit-constructor)
        : tag(static_cast<std::uint64_t>(exact)) {}

    constexpr match(std::uint64_t wanted, std::uint64_t bits) noexcept : tag(wanted), mask(bits) {}
};

inline constexpr match any_tag{0, 0};

}  // namespace millrace
