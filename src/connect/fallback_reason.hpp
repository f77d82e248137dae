#pragma once

// How errors and the log tell that a connection did not get a transport.

#include <string_view>

#include "base/fallbacks.hpp"
#include "connect/messages.hpp"

namespace millrace::detail {

/// `shared memory`, `RDMA`, `TCP`.
std::string_view title_of(transport kind) noexcept;

std::string_view describe(handshake::fallback_reason why) noexcept;

/// Counts that a finished connection passed over `faster`, unless `why` is `none`.
void note_fallback(fallback_log& fallbacks, transport faster, handshake::fallback_reason why,
                   std::string_view particulars = {});

}  // namespace millrace::detail
