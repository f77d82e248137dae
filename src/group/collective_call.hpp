#pragma once

#include <exception>
#include <millrace/detail/group.hpp>

#include "base/error.hpp"

namespace millrace::detail {

/// Runs `body`, which returns an `error_code`, as one collective call. What it throws fails the
/// call, and is passed on.
template <class Body>
error_code collective_call(group& in, collective kind, int root, Body body) {
    error_code ec = in.begin_call(kind, root);
    try {
        ec = ec ? ec : body();
    } catch (const std::exception& thrown) {
        in.end_call(make_error(error::invalid_argument, "it threw: ", thrown.what()));
        throw;
    } catch (...) {
        in.end_call(make_error(error::invalid_argument, "it threw"));
        throw;
    }
    in.end_call(ec);
    return ec;
}

}  // namespace millrace::detail
