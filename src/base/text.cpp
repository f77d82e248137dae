#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <system_error>
#include <utility>

namespace millrace::detail {
namespace {

struct quantity {
    double number = 0;
    std::string unit;
};

std::optional<quantity> split_quantity(std::string_view text) {
    text = trim(text);
    quantity found;
    const auto [rest, problem] = std::from_chars(text.data(), text.data() + text.size(),
                                                 found.number, std::chars_format::fixed);
    if (problem != std::errc{} || !std::isfinite(found.number) || std::signbit(found.number)) {
        return std::nullopt;
    }
    found.unit = lower_case(trim(text.substr(static_cast<std::size_t>(rest - text.data()))));
    return found;
}

}  // namespace

std::string format_bytes(std::size_t bytes) {
    constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    std::size_t unit = 0;
    auto amount = static_cast<double>(bytes);
    for (; amount >= 1024; ++unit) {
        amount /= 1024;
    }
    const long tenths = std::lround(amount * 10);
    return tenths % 10 == 0 ? concat(tenths / 10, ' ', units.at(unit))
                            : concat(tenths / 10, '.', tenths % 10, ' ', units.at(unit));
}

std::string format_duration(std::chrono::milliseconds time) {
    return time.count() % 1000 == 0 ? concat(time.count() / 1000, " s")
                                    : concat(time.count(), " ms");
}

std::string describe_errno(int number) {
    return std::generic_category().message(number);
}

std::string_view trim(std::string_view text) noexcept {
    constexpr std::string_view blanks = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string lower_case(std::string_view text) {
    std::string lower(text);
    for (char& letter : lower) {
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    return lower;
}

std::optional<std::size_t> parse_bytes(std::string_view text) {
    const auto found = split_quantity(text);
    if (!found) {
        return std::nullopt;
    }
    std::string_view unit = found->unit;
    double bytes = found->number;
    const std::size_t prefix =
        unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit.front());
    if (prefix != std::string_view::npos) {
        bytes = std::floor(std::ldexp(bytes, 10 * static_cast<int>(prefix + 1)));
        unit.remove_prefix(unit.substr(1).starts_with('i') ? 2 : 1);
    }
    const bool known = unit.empty() || unit == "b" || unit == "byte" || unit == "bytes";
    if (!known || bytes != std::floor(bytes) || bytes >= 0x1p63) {
        return std::nullopt;
    }
    return static_cast<std::size_t>(bytes);
}

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
    constexpr std::array<std::pair<std::string_view, double>, 12> units{{{"ms", 1},
                                                                         {"msec", 1},
                                                                         {"", 1e3},
                                                                         {"s", 1e3},
                                                                         {"sec", 1e3},
                                                                         {"second", 1e3},
                                                                         {"seconds", 1e3},
                                                                         {"m", 6e4},
                                                                         {"min", 6e4},
                                                                         {"minute", 6e4},
                                                                         {"minutes", 6e4},
                                                                         {"h", 36e5}}};
    const auto found = split_quantity(text);
    for (const auto& [name, scale] : units) {
        // The ceiling keeps a deadline within the range of a nanosecond clock.
        if (found && found->unit == name && found->number * scale < 1e12) {
            // A tiny time must not round to zero, which means for ever.
            const long rounded = std::lround(found->number * scale);
            return std::chrono::milliseconds(found->number > 0 ? std::max(rounded, 1L) : 0);
        }
    }
    return std::nullopt;
}

}  // namespace millrace::detail
