#pragma once

#include <millrace/detail/handle.hpp>

namespace millrace::detail {

class connection;

/// That of an endpoint's state.
connection& connection_of(channel& state) noexcept;

}  // namespace millrace::detail
