#pragma once

#include <string>

#include "group/launcher.hpp"

namespace millrace::detail {

/// The key that the job's ranks prove to each other: `given` if they all have one, and otherwise a
/// fresh one, which nobody learns by reading the exchanges. Every rank calls it.
std::string agree_on_key(launcher& job, const std::string& given, error_code& ec);

}  // namespace millrace::detail
