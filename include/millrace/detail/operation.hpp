#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <millrace/error.hpp>
#include <millrace/status.hpp>

namespace millrace::detail {

class pending;

using time_point = std::chrono::steady_clock::time_point;
inline constexpr time_point never = time_point::max();

/// One send, receive or other operation, whichever front end started it. The caller owns it, and
/// lends it to the engine until `deliver` is called: exactly once, from any thread, with the engine
/// released. Without a `deliver`, `finished` is set instead, with the engine still held, which
/// spares a request every fence.
struct operation {
    // NOLINTNEXTLINE(*-member-init,*-use-equals-default): `storage` stays as it is.
    operation() noexcept {}

    /// Hands it back from outside the engine.
    void hand_back() noexcept {
        if (deliver != nullptr) {
            deliver(*this);
        } else {
            finished = true;
        }
    }

    void (*deliver)(operation&) noexcept = nullptr;
    error_code error;
    status result;
    void* object = nullptr;  ///< The connection or claimed message that the operation yields.

    // The engine's own, guarded by its lock.
    operation* next = nullptr;
    pending* work = nullptr;
    time_point deadline = never;  ///< The sooner of its timeout and `abort_at`.
    time_point abort_at = never;  ///< Once `aborting`, the end of its grace.
    bool aborting = false;
    bool inner = false;  ///< It is the engine's own `inner_operation`.

    /// The send has completed, but its frame waits in the link for others to join it.
    bool gathered = false;

    std::atomic<bool> finished{false};

    /// Where the engine builds `work`, if the operation cannot complete on the spot.
    alignas(void*) std::array<std::byte, 152> storage;
};

}  // namespace millrace::detail
