#pragma once

#include <memory>

#include "base/unforked_fd.hpp"
#include "transport/link.hpp"

namespace millrace::detail {

/// A link over a connected TCP socket that no reactor watches, and whose next byte starts a frame.
std::unique_ptr<link> make_tcp_link(unforked_fd socket);

}  // namespace millrace::detail
