#pragma once

#include <cstdint>

namespace millrace::detail {

/// Changes with any incompatible change to the handshake, the frames or a link's framing.
inline constexpr std::uint16_t wire_version = 2;

/// What each side tells the other in the handshake, once the key is proved.
struct greeting {
    std::uint64_t receive_window = 0;     ///< The eager credit that the other side starts with.
    std::uint32_t max_announcements = 0;  ///< How many rendezvous the other side may have open.

    // For the layer that asked for the connection. They mean nothing below it.
    std::int32_t label = -1;
    std::uint64_t nonce = 0;
};

}  // namespace millrace::detail
