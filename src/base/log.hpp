#pragma once

#include <millrace/log.hpp>
#include <string_view>

#include "base/text.hpp"

namespace millrace::detail {

void set_log_level(log_level level) noexcept;
bool log_enabled(log_level level) noexcept;
void write_log(log_level level, std::string_view line) noexcept;

template <class... Parts>
void log(log_level level, const Parts&... parts) noexcept {
    if (log_enabled(level)) {
        try {
            write_log(level, concat(parts...));
        } catch (const std::bad_alloc&) {
            write_log(level, "a log line was lost for want of memory");
        }
    }
}

}  // namespace millrace::detail
