#pragma once

#include <cstddef>
#include <sstream>
#include <string>

namespace millrace::bench {

template <class... Parts>
std::string concat(const Parts&... parts) {
    std::ostringstream text;
    (text << ... << parts);
    return text.str();
}

/// Exactly, in the largest unit that divides it: `64 KiB`, `1000 B`.
std::string format_size(std::size_t bytes);

/// At least `digits` significant digits, and never an exponent.
std::string format_figure(double value, int digits = 3);

}  // namespace millrace::bench
