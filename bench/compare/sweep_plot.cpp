// Draws a sweep as SVG. Each line of the input is `LINK BYTES RATIO LOW HIGH`.

#include <iostream>

#include "chart.hpp"

int main() {
    millrace::bench::chart plot{"millrace's bandwidth over the best peer's",
                                "the median of the rounds, and its 95% interval", "message size",
                                "ratio", true};
    std::string link;
    for (millrace::bench::point at{0, 0};
         std::cin >> link >> at.bytes >> at.value >> at.low >> at.high;) {
        plot.line(link).points.push_back(at);
    }
    if (!std::cin.eof() || plot.lines.empty()) {
        std::cerr << "millrace-sweep-plot: the input is lines of LINK BYTES RATIO LOW HIGH\n";
        return 1;
    }
    plot.add("best peer", 0, 1, true);
    return std::cout << to_svg(plot) << std::flush ? 0 : 1;
}
