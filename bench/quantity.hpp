#pragma once

#include <chrono>
#include <cstddef>
#include <string_view>
#include <vector>

// Quantities as people type them. Each function throws `usage_error`, quoting the text.

namespace millrace::bench {

/// `4096`, `4k`, `4 MiB`, `4mb`, `1.5G`. Every spelling of a unit is a power of 1024.
std::size_t parse_size(std::string_view text);

/// `500`, `20k`, `1e6`, where k is 1000.
std::size_t parse_count(std::string_view text);

/// `0.5` (seconds), `500ms`, `2s`, `1min`.
std::chrono::duration<double> parse_duration(std::string_view text);

/// Values and ranges, separated by commas. `1k:64M` doubles, and `1k:64M:4` quadruples; both ends
/// are included. The result is in rising order, without repeats.
std::vector<std::size_t> parse_list(std::string_view text, std::size_t (&parse)(std::string_view));

std::vector<std::string_view> split(std::string_view text, char separator);

}  // namespace millrace::bench
