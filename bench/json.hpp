#pragma once

#include <string>

#include "result.hpp"

namespace millrace::bench {

/// The output of `--json`.
std::string to_json(const report& results);

// What the two sides tell each other. Decoding throws for anything malformed.

std::string encode(const plan& wanted);
plan decode_plan(const std::string& text);

std::string encode(const side_result& seen);
side_result decode_side_result(const std::string& text);

}  // namespace millrace::bench
