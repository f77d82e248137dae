#pragma once

#include <memory>

#include "transport/link.hpp"

namespace millrace::detail {

/// A link whose frames come back to its own handler, for a rank's messages to itself.
std::unique_ptr<link> make_self_link();

}  // namespace millrace::detail
