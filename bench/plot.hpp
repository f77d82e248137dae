#pragma once

#include <string>

#include "result.hpp"

namespace millrace::bench {

/// A line chart of the report, as a self-contained SVG document.
std::string to_svg(const report& results);

}  // namespace millrace::bench
