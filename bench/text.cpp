#include "text.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>

namespace millrace::bench {

std::string format_size(std::size_t bytes) {
    constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
    std::size_t unit = 0;
    while (bytes != 0 && bytes % 1024 == 0 && unit + 1 < units.size()) {
        bytes /= 1024;
        ++unit;
    }
    return concat(bytes, ' ', units[unit]);
}

std::string format_figure(double value, int digits) {
    const int whole_digits = value > 0 ? static_cast<int>(std::floor(std::log10(value))) + 1 : 1;
    return concat(std::fixed, std::setprecision(std::max(0, digits - whole_digits)), value);
}

}  // namespace millrace::bench
