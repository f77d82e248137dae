#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "result.hpp"

// What a report says, whichever format it is written in.

namespace millrace::bench {

struct byte_count {
    std::size_t value;
};

/// `monostate` is a figure that was not measured.
using cell = std::variant<std::monostate, std::uint64_t, byte_count, double, std::string>;

struct column {
    std::string key;      ///< In JSON and CSV. Empty for a column that only the table has.
    std::string heading;  ///< In the table. Empty for a column that the table leaves out.
    int width = 0;        ///< In the table. A negative one aligns to the left.
    std::function<cell(const row&)> read;
};

std::vector<column> columns_of(const plan& wanted);

/// The fastest row, where the rows are alternative ways to move the same buffer.
const row* best_row(const report& results);

/// One line that says what is measured, and one that says under which conditions.
std::string title_of(const report& results);
std::string conditions_of(const report& results);

}  // namespace millrace::bench
