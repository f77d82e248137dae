#pragma once

#include <string>

#include "group/launcher.hpp"

namespace millrace::detail {

/// One word, the same for two processes exactly when they run on one kernel under one name.
std::string host_identity();

/// What this rank listens on, with port 0. Every rank calls it, since it may take an exchange.
std::string choose_listen_address(launcher& job, const settings& limits, error_code& ec);

}  // namespace millrace::detail
