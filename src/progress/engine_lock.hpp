#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "base/spin.hpp"

namespace millrace::detail {

/// Waits for another thread's bounded piece of work. A long wait means that it has lost its core.
template <class Condition>
void back_off_until(Condition reached) noexcept {
    for (unsigned tries = 0; !reached(); ++tries) {
        if (tries < 200) {
            cpu_relax();
        } else if (tries < 400) {
            std::this_thread::yield();
        } else {
            std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
    }
}

/// A lock that costs one atomic exchange when free. Threads that only want to poll give way to
/// those that have something to post.
class engine_lock {
public:
    void lock() noexcept {
        if (!try_take()) {
            wait_and_take();
        }
    }

    // Relaxed, here and below: these loads are hints, and the exchange does the ordering.
    bool try_lock_to_poll() noexcept {
        return contenders_.load(std::memory_order_relaxed) == 0 &&
               !held_.load(std::memory_order_relaxed) && try_take();
    }

    // Release and acquire hand the engine's state to the next holder.
    void unlock() noexcept { held_.store(false, std::memory_order_release); }

private:
    bool try_take() noexcept { return !held_.exchange(true, std::memory_order_acquire); }
    void wait_and_take() noexcept;

    std::atomic<bool> held_{false};
    std::atomic<unsigned> contenders_{0};
};

}  // namespace millrace::detail
