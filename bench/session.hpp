#pragma once

#include <exception>
#include <string>

#include "command_line.hpp"

// How the two processes find each other, agree on a plan, and part.

namespace millrace::bench {

/// Runs the plan against a listener or a second process, printing as it goes.
report run_sender(const command& given);

/// Serves one run, for `--listen` or as the second process.
void run_receiver(const command& given);

/// The second process has failed in a way that the first reports.
struct reported_by_sender : std::exception {};

/// The cause of a failure, for a person.
std::string describe(const std::exception& problem);

}  // namespace millrace::bench
