#pragma once

#include <stdexcept>

namespace millrace::bench {

/// The command line asks for something that makes no sense.
struct usage_error : std::runtime_error {
    using runtime_error::runtime_error;
};

/// A transfer succeeded and delivered something other than what was sent.
struct wrong_payload : std::runtime_error {
    using runtime_error::runtime_error;
};

}  // namespace millrace::bench
