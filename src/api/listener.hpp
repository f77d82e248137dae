#pragma once

#include "api/core.hpp"

namespace millrace::detail {

/// The state of a new `listener`, or null on failure.
std::shared_ptr<handle> open_listener(const std::shared_ptr<core>& owner, std::string_view address,
                                      error_code& ec);

}  // namespace millrace::detail
