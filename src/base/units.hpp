#pragma once

#include <cstddef>
#include <cstdint>

namespace millrace::detail {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
inline constexpr std::size_t gib = 1024 * mib;

/// `step` is a power of two.
constexpr std::size_t round_down(std::size_t value, std::size_t step) noexcept {
    return value & ~(step - 1);
}

constexpr std::size_t round_up(std::size_t value, std::size_t step) noexcept {
    return round_down(value + step - 1, step);
}

inline std::uintptr_t address_of(const void* pointer) noexcept {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

inline std::byte* pointer_to(std::uintptr_t address) noexcept {
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace millrace::detail
