#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace millrace {

namespace detail {

/// An integer, or an enumerator that converts to one.
template <class T>
concept integer = std::integral<T> || (std::is_enum_v<T> && std::convertible_to<T, int>);

/// A tag as it is given: an integer, or any enumerator.
struct tag_value {
    constexpr tag_value() noexcept = default;

    template <class Tag>
        requires std::is_enum_v<Tag> || std::convertible_to<const Tag&, std::uint64_t>
    constexpr tag_value(const Tag& tag) noexcept  // NOLINT(*-explicit-*)
        : bits(static_cast<std::uint64_t>(tag)) {}

    std::uint64_t bits = 0;
};

}  // namespace detail

/// Selects the messages for which `(sent & mask) == (tag & mask)`.
struct match {
    std::uint64_t tag = 0;
    std::uint64_t mask = ~std::uint64_t{0};

    /// Exactly this tag.
    template <class Tag>
        requires std::integral<Tag> || std::is_enum_v<Tag>
    constexpr match(Tag exact) noexcept  // NOLINT(google-explicit-constructor)
        : tag(static_cast<std::uint64_t>(exact)) {}

    constexpr match(detail::tag_value wanted, detail::tag_value bits) noexcept
        : tag(wanted.bits), mask(bits.bits) {}
};

inline constexpr match any_tag{0, 0};

}  // namespace millrace
