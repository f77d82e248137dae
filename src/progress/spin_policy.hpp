#pragma once

#include <atomic>
#include <chrono>

namespace millrace::detail {

/// How long a waiter spins before it sleeps: only as long as spinning has lately been paying. Where
/// the peer needs this very core it never pays.
///
/// A spin in vain halves the allowance, and one that pays adds to it. While it is short, a wait now
/// and then gets all the patience, to find out whether things have changed.
///
/// Threads may share it. Its state is only advice, and so relaxed.
class spin_policy {
public:
    using duration = std::chrono::nanoseconds;

    /// For the wait that starts now. `patience` is the most that it could be worth.
    duration allowance(duration patience) noexcept {
        return limited() ? limited_allowance(patience) : patience;
    }

    /// Whether spins have been in vain lately, so that `on_paid` matters.
    [[nodiscard]] bool limited() const noexcept {
        return allowance_.load(std::memory_order_relaxed) != duration::max();
    }

    void on_paid(duration after, duration patience) noexcept;
    void on_wasted(duration spent, duration patience) noexcept;

private:
    duration limited_allowance(duration patience) noexcept;

    std::atomic<duration> allowance_{duration::max()};
    std::atomic<unsigned> waits_between_trials_{1};
    std::atomic<unsigned> waits_until_trial_{0};
};

}  // namespace millrace::detail
