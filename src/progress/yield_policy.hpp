#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

namespace millrace::detail {

/// Whether a waiter may yield its core instead of sleeping. Among threads that all wait for one
/// another that is the cheapest way to hand it over, but a busy thread keeps it for a whole time
/// slice. So each wait earns a microsecond, a lost slice is paid for out of that, and nobody yields
/// while in debt.
///
/// Threads may share it. Its state is only advice, and so relaxed.
class yield_policy {
public:
    using duration = std::chrono::nanoseconds;

    /// For the wait that starts now.
    bool allows() noexcept { return add(std::chrono::microseconds(1)) > duration::zero(); }

    void on_lost(duration slice) noexcept { add(-slice); }

private:
    static constexpr duration usual_slice = std::chrono::milliseconds(3);

    duration add(duration more) noexcept {
        const duration sum = std::clamp(balance_.load(std::memory_order_relaxed) + more,
                                        -4 * usual_slice, usual_slice);
        balance_.store(sum, std::memory_order_relaxed);
        return sum;
    }

    std::atomic<duration> balance_{-usual_slice};  ///< The first risk has to be earned too.
};

}  // namespace millrace::detail
