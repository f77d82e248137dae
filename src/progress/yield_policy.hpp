#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

namespace millrace::detail {

/// Whether a waiter may yield its core instead of sleeping. Among threads that all wait for one
/// another that is the cheapest way to hand it over, but a busy thread keeps it for a whole time
/// slice. So each such loss bans yielding for many times as long.
///
/// Threads may share it. Its state is only advice, and so relaxed.
class yield_policy {
public:
    using time_point = std::chrono::steady_clock::time_point;

    [[nodiscard]] bool allows(time_point now) const noexcept {
        return now >= banned_until_.load(std::memory_order_relaxed);
    }

    /// A yield from `start` to `end` lost a time slice.
    void on_lost(time_point start, time_point end) noexcept {
        const time_point::duration last = ban_.load(std::memory_order_relaxed);
        const bool again = start - banned_until_.load(std::memory_order_relaxed) < last;
        const time_point::duration ban = std::min<time_point::duration>(
            std::max(4 * (end - start), again ? 8 * last : last / 8), longest_ban);
        ban_.store(ban, std::memory_order_relaxed);
        banned_until_.store(end + ban, std::memory_order_relaxed);
    }

private:
    static constexpr std::chrono::seconds longest_ban{2};

    std::atomic<time_point> banned_until_{};
    std::atomic<time_point::duration> ban_{};
};

}  // namespace millrace::detail
