#include "quantity.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <set>
#include <string>

#include "failure.hpp"
#include "text.hpp"

namespace millrace::bench {
namespace {

// Doubles are exact far beyond this, and no machine has so much memory.
constexpr double largest = 0x1p48;

struct unit {
    std::initializer_list<std::string_view> spellings;
    double scale;
};

std::string_view trim(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

double parse_scaled(std::string_view typed, std::initializer_list<unit> units,
                    std::string_view expected) {
    const std::string_view text = trim(typed);
    double number = 0;
    const auto [rest, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (problem == std::errc{} && std::isfinite(number) && !std::signbit(number)) {
        std::string suffix(trim(text.substr(rest - text.data())));
        for (char& letter : suffix) {
            letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
        }
        for (const auto& [spellings, scale] : units) {
            if (std::ranges::find(spellings, suffix) != spellings.end()) {
                return number * scale;
            }
        }
    }
    throw usage_error(concat('"', typed, "\" is not ", expected));
}

std::size_t whole(double value, std::string_view typed) {
    if (value > largest) {
        throw usage_error(concat('"', typed, "\" is too large"));
    }
    // The allowance is for decimals such as 1.1k, which binary cannot hold exactly.
    if (std::abs(value - std::round(value)) > 1e-6) {
        throw usage_error(concat('"', typed, "\" comes to ", format_figure(value, 8),
                                 ", which is not a whole number"));
    }
    return static_cast<std::size_t>(std::round(value));
}

void add_range(std::set<std::size_t>& values, std::string_view text,
               std::size_t (&parse)(std::string_view)) {
    const auto parts = split(text, ':');
    if (parts.size() > 3) {
        throw usage_error(concat('"', text, "\" is not a range: write FROM:TO or FROM:TO:FACTOR"));
    }
    const std::size_t from = parse(parts[0]);
    const std::size_t to = parts.size() > 1 ? parse(parts[1]) : from;
    const std::size_t factor = parts.size() > 2 ? parse_count(parts[2]) : 2;
    if (from > to) {
        throw usage_error(concat("the range \"", text, "\" runs backwards"));
    }
    if (factor < 2 || factor > 1024) {
        throw usage_error(concat("the factor in \"", text, "\" must be from 2 to 1024"));
    }
    for (std::size_t value = from; value < to; value = std::max<std::size_t>(1, value * factor)) {
        values.insert(value);
    }
    values.insert(to);
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (;;) {
        const std::size_t end = text.find(separator);
        parts.push_back(trim(text.substr(0, end)));
        if (end == std::string_view::npos) {
            return parts;
        }
        text.remove_prefix(end + 1);
    }
}

std::size_t parse_size(std::string_view text) {
    return whole(parse_scaled(text,
                              {{{"", "b", "byte", "bytes"}, 1},
                               {{"k", "kb", "ki", "kib"}, 0x1p10},
                               {{"m", "mb", "mi", "mib"}, 0x1p20},
                               {{"g", "gb", "gi", "gib"}, 0x1p30},
                               {{"t", "tb", "ti", "tib"}, 0x1p40}},
                              "a size such as 4096, 64K or 4MiB"),
                 text);
}

std::size_t parse_count(std::string_view text) {
    return whole(
        parse_scaled(text, {{{""}, 1}, {{"k"}, 1e3}, {{"m"}, 1e6}}, "a count such as 16 or 20k"),
        text);
}

std::chrono::duration<double> parse_duration(std::string_view text) {
    return std::chrono::duration<double>(parse_scaled(text,
                                                      {{{"", "s", "sec", "second", "seconds"}, 1},
                                                       {{"us"}, 1e-6},
                                                       {{"ms"}, 1e-3},
                                                       {{"m", "min"}, 60},
                                                       {{"h"}, 3600}},
                                                      "a time such as 0.5, 500ms or 2s"));
}

std::vector<std::size_t> parse_list(std::string_view text, std::size_t (&parse)(std::string_view)) {
    std::set<std::size_t> values;
    for (const std::string_view item : split(text, ',')) {
        // Nobody writes 024 in a list, so 1,024 was meant as one number.
        if (!values.empty() && item.size() > 1 && item[0] == '0' &&
            std::isdigit(static_cast<unsigned char>(item[1])) != 0) {
            throw usage_error(concat("commas separate the values of a list: write \"", text,
                                     "\" without thousands separators"));
        }
        add_range(values, item, parse);
    }
    return {values.begin(), values.end()};
}

}  // namespace millrace::bench
