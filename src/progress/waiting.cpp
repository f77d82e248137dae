#include <algorithm>
#include <millrace/detail/request_state.hpp>
#include <thread>

#include "progress/driver.hpp"

// A caller that waits on requests drives the engine itself.

namespace millrace::detail {
namespace {

using namespace std::chrono_literals;

/// How long a wait keeps its core before it offers it to others.
constexpr auto selfish_spin = 15us;

/// A copy on a GPU that two processes share takes 150 us to start, and waking up half as long
/// again.
constexpr auto gpu_patience = 500us;

/// A yield that took this long ran another thread.
constexpr auto slow_yield = 4us;

bool any_done(std::span<request_base* const> requests) noexcept {
    return std::any_of(requests.begin(), requests.end(),
                       [](const request_base* each) { return each->done(); });
}

}  // namespace

void driver::wait(std::span<request_base* const> requests, time_point deadline) noexcept {
    while (!spin(requests, deadline)) {
        sleep(requests, deadline);
    }
}

/// True when the wait is over, and false when it has run out of patience.
bool driver::spin(std::span<request_base* const> requests, time_point deadline) noexcept {
    time_point idle_since = never;
    unsigned idle_turns = 0;
    for (;;) {
        const bool progress = turn();
        if (any_done(requests)) {
            return true;
        }
        if (progress) {
            idle_since = never;
            idle_turns = 0;
        }
        // Relaxed: it is a hint. The clock is read rarely, because a short wait is the common one.
        const bool crowded = crowded_.load(std::memory_order_relaxed);
        if (deadline == never && (progress || (!crowded && ++idle_turns % 32 != 0))) {
            continue;
        }
        const time_point now = time_point::clock::now();
        idle_since = std::min(idle_since, now);
        if (now >= deadline) {
            return true;
        }
        if (now - idle_since > (engine_.moves_device_memory ? gpu_patience : patience)) {
            return false;
        }
        if (!progress && (crowded || now - idle_since > selfish_spin)) {
            std::this_thread::yield();
            crowded_.store(time_point::clock::now() - now > slow_yield, std::memory_order_relaxed);
        }
    }
}

void driver::sleep(std::span<request_base* const> requests, time_point deadline) noexcept {
    std::unique_lock lock(sleep_mutex_);
    ++sleepers_;
    lock_.lock();  // Whoever finishes a request after this sees the count.
    const bool done = any_done(requests);
    lock_.unlock();
    const bool leads = !done && !has_leader_;
    if (leads) {
        has_leader_ = true;
        lock.unlock();
        sleep_on_links(deadline);
        lock.lock();
        has_leader_ = false;
        delivered_.notify_all();  // One of them is to lead now.
    } else if (!done && deadline == never) {
        delivered_.wait(lock);
    } else if (!done) {
        delivered_.wait_until(lock, deadline);
    }
    --sleepers_;
    lock.unlock();
    if (leads) {
        lock_.lock();
        events_.collect(engine_);
        engine_.poll();
        engine_.advance_clock(time_point::clock::now());
        release_with_chores(role::poller);
    }
}

void driver::sleep_on_links(time_point deadline) noexcept {
    lock_.lock();
    const bool rests = engine_.rest();
    if (rests) {
        deadline = std::min(deadline, engine_.next_timer(time_point::clock::now()));
        sleeper_on_links_ = true;
        polls_before_sleep_ = polls_.load(std::memory_order_relaxed);  // A hint.
        events_.set_gate(false);
    }
    release_with_chores(role::poller);
    if (rests) {
        events_.sleep_until(deadline);
        const std::scoped_lock lock(lock_);
        sleeper_on_links_ = false;
    }
}

}  // namespace millrace::detail
