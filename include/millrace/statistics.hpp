#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace millrace {

/// A slower path that was taken, why, and how often.
struct fallback {
    std::string reason;
    std::uint64_t uses = 0;
};

/// What a context has done since it was made.
struct statistics {
    std::uint64_t messages_sent = 0;
    std::uint64_t messages_received = 0;
    std::size_t unmatched_messages = 0;  ///< Arrived, and waiting for a receive now.
    std::size_t open_endpoints = 0;

    std::uint64_t hits = 0;           ///< Lookups that a current registration served.
    std::uint64_t misses = 0;         ///< Lookups that had to register.
    std::uint64_t invalidations = 0;  ///< Registrations dropped because their memory changed.
    std::uint64_t evictions = 0;      ///< Registrations dropped to stay within the limits.
    std::size_t pinned_bytes = 0;     ///< Registered now, counting overlaps twice as Linux does.
    std::size_t cache_entries = 0;

    std::uint64_t registered_uses = 0;     ///< Uses of `tier::registered`.
    std::uint64_t cached_uses = 0;         ///< Uses of `tier::cached`.
    std::uint64_t per_operation_uses = 0;  ///< Uses of `tier::per_operation`.
    std::uint64_t staged_uses = 0;         ///< Buffers that were copied instead of registered.

    std::vector<fallback> fallbacks;
};

}  // namespace millrace
