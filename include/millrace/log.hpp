#pragma once

#include <cstdint>
#include <functional>
#include <millrace/detail/export.hpp>
#include <string_view>

namespace millrace {

enum class log_level : std::uint8_t { debug, info, warning, error, off };

/// Called from any thread, one call at a time. It must not call into millrace.
using log_sink = std::function<void(log_level, std::string_view)>;

/// Sends the whole process's log to `sink`. An empty one restores standard error.
MILLRACE_API void set_log_sink(log_sink sink);

}  // namespace millrace
