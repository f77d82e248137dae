#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "base/spin.hpp"

namespace millrace::detail {

/// Waits for another thread's bounded piece of work. A long wait means that it has lost its core.
/// Then this sleeps, since a yield could give a whole time slice to a third.
template <class Condition>
void back_off_until(Condition reached) noexcept {
    for (unsigned tries = 0; !reached(); ++tries) {
        if (tries < 400) {
            cpu_relax();
        } else {
            std::this_thread::sleep_for(std::chrono::microseconds(10));
        }
    }
}

/// A lock that costs one atomic exchange when free. Threads that only want to poll give way to
/// those that have something to post.
class spin_lock {
public:
    void lock() noexcept {
        if (!try_take()) [[unlikely]] {
            wait_and_take();
        }
    }

    // Relaxed, here and below: these loads are hints, and the exchange does the ordering.
    bool try_lock_to_poll() noexcept {
        return contenders_.load(std::memory_order_relaxed) == 0 &&
               !held_.load(std::memory_order_relaxed) && try_take();
    }

    // Release and acquire hand the guarded state to the next holder.
    void unlock() noexcept { held_.store(false, std::memory_order_release); }

private:
    bool try_take() noexcept { return !held_.exchange(true, std::memory_order_acquire); }

    [[gnu::noinline]] void wait_and_take() noexcept {
        ++contenders_;
        back_off_until([this] { return !held_.load(std::memory_order_relaxed) && try_take(); });
        --contenders_;
    }

    std::atomic<bool> held_{false};
    std::atomic<unsigned> contenders_{0};
};

}  // namespace millrace::detail
