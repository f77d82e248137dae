#include "progress/spin_policy.hpp"

#include <algorithm>

namespace millrace::detail {
namespace {

using namespace std::chrono_literals;

/// What a spin that pays adds, and the least that is worth spinning for.
constexpr std::chrono::nanoseconds step = 2us;

/// Trials in vain then cost a wait a fifth of a microsecond.
constexpr unsigned most_waits_between_trials = 512;

}  // namespace

spin_policy::duration spin_policy::limited_allowance(duration patience) noexcept {
    const unsigned left = waits_until_trial_.load(std::memory_order_relaxed);
    if (left == 0) {
        return patience;
    }
    waits_until_trial_.store(left - 1, std::memory_order_relaxed);
    return std::min(allowance_.load(std::memory_order_relaxed), patience);
}

void spin_policy::on_paid(duration after, duration patience) noexcept {
    const duration grown =
        std::max(std::min(allowance_.load(std::memory_order_relaxed), patience) + step, 2 * after);
    allowance_.store(grown < patience ? grown : duration::max(), std::memory_order_relaxed);
    if (grown >= patience) {
        // Not back to 1 at once: a spin also seems to pay when it is preempted.
        waits_between_trials_.store(
            std::max(waits_between_trials_.load(std::memory_order_relaxed) / 2, 1U),
            std::memory_order_relaxed);
    }
}

void spin_policy::on_wasted(duration spent, duration patience) noexcept {
    const duration halved = std::min(allowance_.load(std::memory_order_relaxed), patience) / 2;
    allowance_.store(halved >= step ? halved : 0ns, std::memory_order_relaxed);
    if (spent >= patience) {
        const unsigned gap = waits_between_trials_.load(std::memory_order_relaxed);
        waits_until_trial_.store(gap, std::memory_order_relaxed);
        waits_between_trials_.store(std::min(8 * gap, most_waits_between_trials),
                                    std::memory_order_relaxed);
    }
}

}  // namespace millrace::detail
