#include "chart.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <set>

#include "text.hpp"

namespace millrace::bench {
namespace {

constexpr double width = 860;
constexpr double height = 480;
constexpr double left = 80;
constexpr double right = 660;
constexpr double top = 76;
constexpr double bottom = 416;

// Okabe and Ito's colours, which stay apart for colour-blind readers.
constexpr std::array colours{"#0072b2", "#e69f00", "#009e73", "#d55e00",
                             "#cc79a7", "#56b4e9", "#000000"};

std::vector<double> decades(double least, double most) {
    const auto first = static_cast<int>(std::floor(std::log10(std::max(least, 1e-3))));
    std::vector<double> ticks{std::pow(10.0, first)};
    do {
        ticks.push_back(ticks.back() * 10);
    } while (ticks.back() < most);
    return ticks;
}

std::vector<double> round_steps(double most) {
    const double span = most > 0 ? most : 1;
    const double decade = std::pow(10.0, std::floor(std::log10(span / 6)));
    double step = decade;
    for (const double multiple : {2, 5, 10}) {
        step = span / step > 6 ? decade * multiple : step;
    }
    std::vector<double> ticks{0};
    while (ticks.back() < span) {
        ticks.push_back(step * static_cast<double>(ticks.size()));
    }
    return ticks;
}

std::string escaped(std::string_view text) {
    std::string safe;
    for (const char letter : text) {
        const bool special = letter == '<' || letter == '>' || letter == '&';
        safe += special ? concat("&#", static_cast<int>(letter), ';') : std::string(1, letter);
    }
    return safe;
}

class drawing {
public:
    explicit drawing(const chart& plot) : plot_(plot) {
        find_scales();
        svg_ << std::fixed << std::setprecision(1)
             << "<svg xmlns='http://www.w3.org/2000/svg' width='" << width << "' height='" << height
             << "' viewBox='0 0 " << width << ' ' << height
             << "' font-family='sans-serif' font-size='12'>\n"
             << "<rect width='100%' height='100%' fill='white'/>\n";
        text(left, 30, plot.title, "font-size='17' font-weight='bold'");
        text(left, 52, plot.subtitle, "fill='#555'");
        draw_axes();
        for (std::size_t index = 0; index < plot_.lines.size(); ++index) {
            draw_series(index);
        }
        svg_ << "</svg>\n";
    }

    [[nodiscard]] std::string str() const { return svg_.str(); }

private:
    void find_scales() {
        double least = HUGE_VAL;
        double most = 0;
        for (const series& each : plot_.lines) {
            for (const auto& [bytes, value, low, high] : each.points) {
                least = std::min(least, low);
                most = std::max(most, high);
                if (!each.level) {
                    sizes_.insert(bytes);
                }
            }
        }
        ticks_ = plot_.logarithmic ? decades(std::min(least, most), most) : round_steps(most);
    }

    [[nodiscard]] double x_of(std::size_t bytes) const {
        // An empty message goes one step to the left of one byte.
        const auto scaled = [](std::size_t size) {
            return std::log2(std::max(static_cast<double>(size), 0.5));
        };
        const double first = scaled(*sizes_.begin());
        const double span = scaled(*sizes_.rbegin()) - first;
        const double share = span > 0 ? (scaled(bytes) - first) / span : 0.5;
        return left + 24 + share * (right - left - 48);
    }

    [[nodiscard]] double y_of(double value) const {
        const auto scaled = [&](double v) {
            return plot_.logarithmic ? std::log10(std::max(v, ticks_.front())) : v;
        };
        const double first = scaled(ticks_.front());
        return bottom - (scaled(value) - first) / (scaled(ticks_.back()) - first) * (bottom - top);
    }

    void text(double x, double y, std::string_view words, std::string_view style) {
        svg_ << "<text x='" << x << "' y='" << y << "' " << style << '>' << escaped(words)
             << "</text>\n";
    }

    void line(double x1, double y1, double x2, double y2, std::string_view style) {
        svg_ << "<path d='M" << x1 << ' ' << y1 << 'L' << x2 << ' ' << y2 << "' " << style
             << "/>\n";
    }

    void draw_axes() {
        for (const double tick : ticks_) {
            line(left, y_of(tick), right, y_of(tick), "stroke='#ddd'");
            text(left - 8, y_of(tick) + 4, concat(std::setprecision(10), tick),
                 "text-anchor='end'");
        }
        line(left, bottom, right, bottom, "stroke='#333'");
        double labelled = -HUGE_VAL;
        for (const std::size_t bytes : sizes_) {
            const double x = x_of(bytes);
            line(x, bottom, x, bottom + 5, "stroke='#333'");
            if (x - labelled > 56) {
                text(x, bottom + 20, format_size(bytes), "text-anchor='middle'");
                labelled = x;
            }
        }
        text((left + right) / 2, bottom + 46, plot_.x_label, "text-anchor='middle'");
        text(-(top + bottom) / 2, 22, plot_.y_label,
             "text-anchor='middle' transform='rotate(-90)'");
    }

    void draw_band(const std::vector<point>& points, const char* colour) {
        if (std::ranges::equal(points, points, {}, &point::low, &point::high)) {
            return;
        }
        svg_ << "<polygon opacity='0.15' fill='" << colour << "' points='";
        for (const point& each : points) {
            svg_ << x_of(each.bytes) << ',' << y_of(each.high) << ' ';
        }
        for (std::size_t index = points.size(); index-- != 0;) {
            svg_ << x_of(points[index].bytes) << ',' << y_of(points[index].low) << ' ';
        }
        svg_ << "'/>\n";
    }

    void draw_series(std::size_t index) {
        const series& drawn = plot_.lines[index];
        const char* const colour = colours[index % colours.size()];
        const char* const dashes = index < colours.size() ? "none" : "2 3";
        const std::string stroke =
            concat("fill='none' stroke-width='2' stroke='", colour, "' stroke-dasharray='",
                   drawn.level ? "7 5" : dashes, "'");
        const double legend = top + 6 + 20 * static_cast<double>(index);
        line(right + 18, legend, right + 44, legend, stroke);
        text(right + 52, legend + 4, drawn.label, "");
        if (drawn.level) {
            const double y = y_of(drawn.points.front().value);
            line(left, y, right, y, stroke);
            return;
        }
        draw_band(drawn.points, colour);
        svg_ << "<polyline " << stroke << " points='";
        for (const point& each : drawn.points) {
            svg_ << x_of(each.bytes) << ',' << y_of(each.value) << ' ';
        }
        svg_ << "'/>\n";
        for (const point& each : drawn.points) {
            svg_ << "<circle r='3.5' cx='" << x_of(each.bytes) << "' cy='" << y_of(each.value)
                 << "' fill='" << colour << "'/>\n";
        }
    }

    const chart& plot_;
    std::set<std::size_t> sizes_;
    std::vector<double> ticks_;
    std::ostringstream svg_;
};

}  // namespace

series& chart::line(const std::string& label, bool level) {
    const auto found = std::ranges::find(lines, label, &series::label);
    return found != lines.end() ? *found : lines.emplace_back(series{label, {}, level});
}

std::string to_svg(const chart& plot) {
    return drawing(plot).str();
}

}  // namespace millrace::bench
