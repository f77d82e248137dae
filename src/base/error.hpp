#pragma once

#include <millrace/error.hpp>
#include <string>

#include "base/text.hpp"

namespace millrace::detail {

/// A code equal to `kind` whose `message()` is `particulars`: the cause, the figures and the cure.
/// The process remembers the last few thousand distinct texts; an older code gives the kind's own.
error_code explain(error kind, std::string particulars) noexcept;

template <class... Parts>
error_code make_error(error kind, const Parts&... parts) noexcept {
    try {
        return explain(kind, concat(parts...));
    } catch (const std::bad_alloc&) {
        return kind;
    }
}

/// The failure of a system call while doing `what`. Running out of memory or descriptors gives
/// `error::out_of_resources` with its cure, and anything else `kind`.
error_code system_failure(error kind, std::string_view what, int number);

// Asio's two codes, without Asio's headers.
error_code operation_aborted() noexcept;
error_code timed_out() noexcept;

}  // namespace millrace::detail
