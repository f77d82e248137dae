#pragma once

#include <millrace/status.hpp>
#include <optional>
#include <string>

#include "plan.hpp"
#include "printer.hpp"

namespace millrace::bench {

struct command {
    bench::plan plan;
    std::optional<millrace::transport> transport;
    bool choose_cores = true;

    // At most one of these three is set.
    std::optional<std::string> listen;
    std::optional<std::string> connect;
    std::optional<std::string> parent;  ///< This is the second process, and the first listens here.

    bench::format format = format::table;
    std::optional<std::string> plot;
};

/// Nothing when the answer, help or the version, has already been written to `out`.
/// @throws usage_error, naming the flag.
std::optional<command> parse_command_line(int argc, const char* const* argv, std::ostream& out);

}  // namespace millrace::bench
