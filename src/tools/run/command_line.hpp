#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

namespace millrace::run {

struct plan {
    int ranks = 0;
    bool bind = true;
    bool keep_going = false;
    std::chrono::seconds grace{3};
    std::vector<char*> command;  ///< Ends with a null, for `execvp`.
};

/// Empty once it has printed the help or the version.
/// @throws failure
std::optional<plan> read_command_line(std::span<char*> words);

}  // namespace millrace::run
