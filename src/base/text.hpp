#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace millrace::detail {

/// Joins strings, characters and integers.
template <class... Parts>
std::string concat(const Parts&... parts) {
    std::string text;
    const auto append = [&text]<class Part>(const Part& part) {
        if constexpr (std::is_integral_v<Part> && !std::is_same_v<Part, char>) {
            text += std::to_string(part);
        } else {
            text += part;
        }
    };
    (append(parts), ...);
    return text;
}

/// `16 MiB`, `1.5 GiB`, `100 B`.
std::string format_bytes(std::size_t bytes);

/// `30 s`, `250 ms`.
std::string format_duration(std::chrono::milliseconds time);

/// What `strerror` says, safely from any thread.
std::string describe_errno(int number);

std::string_view trim(std::string_view text) noexcept;
std::string lower_case(std::string_view text);

/// `4096`, `4k`, `4 MiB`, `1.5gb`. Every unit is a power of 1024.
std::optional<std::size_t> parse_bytes(std::string_view text);

/// `250ms`, `1.5 s`, `2min`. A bare number is seconds.
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);

}  // namespace millrace::detail
