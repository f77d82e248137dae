#pragma once

#include <cstdint>
#include <iosfwd>
#include <vector>

#include "columns.hpp"

namespace millrace::bench {

enum class format : std::uint8_t { table, csv, json };

/// Writes a report while it grows. With CSV and JSON, `out` gets the data and nothing else.
class printer {
public:
    printer(const report& results, format style, std::ostream& out, std::ostream& notes);

    void begin();
    void add(const row& measured);
    void end();

private:
    void write_line(const std::function<std::string(const column&)>& text_of);
    void write_best();

    const report& results_;
    format style_;
    std::ostream& out_;
    std::ostream& notes_;
    std::vector<column> columns_;
};

}  // namespace millrace::bench
