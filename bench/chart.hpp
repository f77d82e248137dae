#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace millrace::bench {

struct point {
    std::size_t bytes;
    double value;
    double low = value;  ///< Where these two differ, the line has a band between them.
    double high = value;
};

struct series {
    std::string label;
    std::vector<point> points;
    bool level = false;  ///< One value, drawn across the chart.
};

/// Values over sizes in bytes. Its words are plain text, never markup.
struct chart {
    std::string title;
    std::string subtitle;
    std::string x_label;
    std::string y_label;
    bool logarithmic = false;
    std::vector<series> lines{};

    /// The line of that label, which is new if there was none.
    series& line(const std::string& label, bool level = false);

    void add(const std::string& label, std::size_t bytes, std::optional<double> value,
             bool level = false) {
        if (value) {
            line(label, level).points.push_back({bytes, *value});
        }
    }
};

/// A self-contained SVG document.
std::string to_svg(const chart& plot);

}  // namespace millrace::bench
