#include "plot.hpp"

#include "chart.hpp"
#include "columns.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

void add_row(chart& plot, const row& r, const report& results) {
    const trial& setting = r.setting;
    const std::size_t x = setting.piece;
    const std::string in_flight = concat(setting.depth, " in flight");
    // Depths that the program chose to suit each size belong on one line.
    const std::string stream = results.plan.depths.empty() ? "millrace" : in_flight;
    switch (setting.mode) {
        case mode::latency:
            plot.add("median", x, r.median_us);
            plot.add("p99", x, r.p99_us);
            plot.add("p99.9", x, r.p999_us);
            break;
        case mode::scatter:
            plot.add(concat("total, ", setting.pieces()), x, r.message_seconds.median * 1e6);
            plot.add(concat("post send, ", setting.pieces()), x, r.sender.post_us);
            plot.add(concat("post receive, ", setting.pieces()), x, r.receiver.post_us);
            break;
        case mode::rate:
            plot.add(stream, x, 1e-6 / r.message_seconds.median);
            break;
        case mode::chunked:
            if (setting.pieces() == 1) {
                plot.add("whole message", x, r.gb_per_s(), results.rows.size() > 1);
                plot.add("plain copy", x, r.copy_gb_per_s, results.rows.size() > 1);
            } else {
                plot.add(in_flight, x, r.gb_per_s());
            }
            break;
        default:
            plot.add(stream, x, r.gb_per_s());
            plot.add("plain copy", x, r.copy_gb_per_s);
    }
}

chart chart_of(const report& results) {
    const mode kind = results.plan.shape();
    chart plot{title_of(results), conditions_of(results), "message size",
               "GB/s (10⁹ bytes a second)"};
    if (single_pass(kind)) {
        plot.x_label = kind == mode::chunked ? "chunk size" : "block size";
    }
    if (kind == mode::latency || kind == mode::scatter) {
        plot.y_label = "microseconds";
        plot.logarithmic = true;
    } else if (kind == mode::rate) {
        plot.y_label = "million messages a second";
    }
    for (const row& each : results.rows) {
        add_row(plot, each, results);
    }
    return plot;
}

}  // namespace

std::string to_svg(const report& results) {
    return to_svg(chart_of(results));
}

}  // namespace millrace::bench
