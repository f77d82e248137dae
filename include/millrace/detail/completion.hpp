#pragma once

#include <atomic>
#include <chrono>
#include <millrace/error.hpp>
#include <millrace/status.hpp>

namespace millrace::detail {

class pending;

using time_point = std::chrono::steady_clock::time_point;
inline constexpr time_point never = time_point::max();

/// Where one operation's result goes. The caller owns it, and lends it to the engine until
/// `deliver` is called: exactly once, from any thread, with the engine released. Without a
/// `deliver`, `finished` is set instead, with the engine still held, which spares a request every
/// fence.
struct completion {
    /// Hands it back from outside the engine.
    void hand_back() noexcept {
        if (deliver != nullptr) {
            deliver(*this);
        } else {
            finished = true;
        }
    }

    void (*deliver)(completion&) noexcept = nullptr;
    error_code error;
    status result;
    void* object = nullptr;  ///< The connection or claimed message that the operation yields.

    // The engine's own, guarded by its lock.
    completion* next = nullptr;
    pending* work = nullptr;
    time_point deadline = never;

    /// The send has completed, but its frame waits in the link for others to join it.
    bool gathered = false;

    std::atomic<bool> finished{false};
};

}  // namespace millrace::detail
