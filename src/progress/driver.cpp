#include "progress/driver.hpp"

#include <sys/timerfd.h>

#include "base/spin.hpp"

// Handing the engine on, and the progress thread's turns at it. waiting.cpp has the callers'.

namespace millrace::detail {
namespace {

using namespace std::chrono_literals;
constexpr auto relaxed = std::memory_order_relaxed;  // For the hints; see the header.

/// Fewer polls than this in a tick would move a large message too slowly to count as driving.
constexpr std::uint32_t polls_that_count = 4;

/// The progress thread may be using the application's core, so it waits for more work only briefly.
constexpr auto progress_patience = 20us;
constexpr auto longest_stint = 300us;

/// A polling caller looks at the sleeping links once in this many idle polls.
constexpr unsigned polls_per_look = 128;

constexpr unsigned gpu_posts_per_poll = 48;

[[gnu::tls_model("initial-exec")]] thread_local bool delivering = false;

}  // namespace

driver::driver(engine& driven, event_set& events)
    : engine_(driven),
      events_(events),
      tick_(essential_descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK))) {}

bool driver::turn() noexcept {
    polls_.store(polls_.load(relaxed) + 1, relaxed);
    if (!lock_.try_lock_to_poll()) {
        return false;
    }
    gathered_.store(false, relaxed);
    bool progress = engine_.poll();
    if (progress) {
        idle_polls_ = 0;
    } else if ((++idle_polls_ % polls_per_look == 0 || !engine_.restless()) &&
               engine_.has_sleepers()) {
        progress = events_.collect(engine_);
    }
    release(role::poller);
    return progress;
}

void driver::note_driving() noexcept {
    polls_.store(polls_.load(relaxed) + polls_that_count / 2, relaxed);
}

// Threads deliver in the order in which they took, so handlers are queued in the order in which
// their operations completed. A delivery from inside another cannot wait for its turn.
void driver::unlock_and_call(completion* first) noexcept {
    for (completion** link = &first; *link != nullptr;) {
        if ((*link)->deliver == nullptr) {
            finish(*std::exchange(*link, (*link)->next));
        } else {
            link = &(*link)->next;
        }
    }
    const bool nested = std::exchange(delivering, true);
    const std::uint32_t turn = nested ? 0 : turns_taken_++;
    lock_.unlock();
    if (!nested && turns_done_ != turn) [[unlikely]] {
        await_turn(turn);
    }
    while (first != nullptr) {
        completion& done = *std::exchange(first, first->next);
        done.deliver(done);
    }
    if (!nested) {
        delivering = false;
        ++turns_done_;
    }
    // A sleeper counts itself and then looks at its requests, so one of us sees the other.
    if (sleepers_ != 0) {
        wake_sleepers();
    }
}

void driver::release_with_chores(role as) noexcept {
    // A long run of device posts drives the GPU as it goes. Otherwise the progress thread would
    // take over, and keep the poster waiting for the engine through every call to the driver.
    if (thread_local unsigned posts = 0;
        as == role::poster && engine_.gpu_busy() && ++posts % gpu_posts_per_poll == 0) {
        polls_.store(polls_.load(relaxed) + 1, relaxed);
        engine_.poll();
    }
    for (;;) {
        if (housekeeping_due_.load(relaxed)) [[unlikely]] {
            keep_house();
        }
        engine_.settle();
        transfer* const registration = engine_.take_registration();
        if (as != role::progress_thread && !ticking_ &&
            (engine_.restless() || !(sleeper_on_links_ || events_.gate_open()))) {
            set_tick(true);
        }
        // A post has disarmed a link that a caller sleeps on, and nobody else is polling it.
        if (sleeper_on_links_ && as == role::poster && engine_.restless() &&
            polls_before_sleep_ == polls_.load(relaxed)) {
            --polls_before_sleep_;
            events_.interrupt();
        }
        unlock_and_deliver();
        // Deregistering is slow, so a post leaves it to a poller or the progress thread.
        if ((as != role::poster || registration != nullptr) && engine_.cache.needs_collecting()) {
            engine_.cache.collect();
        }
        if (registration == nullptr) {
            return;
        }
        registration->register_memory();
        lock_.lock();
        registration->on_registered();
        engine_.poll();
    }
}

void driver::keep_house() noexcept {
    housekeeping_due_.store(false, relaxed);
    events_.collect(engine_);
    engine_.poll();
    engine_.advance_clock(time_point::clock::now());
    engine_.cool();
}

void driver::await_turn(std::uint32_t turn) const noexcept {
    // The earlier delivery may have destroyed a handler that is now waiting for this very thread.
    const time_point deadline = time_point::clock::now() + 1s;
    back_off_until([&] {
        return static_cast<std::int32_t>(turns_done_ - turn) >= 0 ||
               time_point::clock::now() > deadline;
    });
}

void driver::wake_sleepers() noexcept {
    const std::scoped_lock lock(sleep_mutex_);
    if (has_leader_) {
        events_.interrupt();
    }
    delivered_.notify_all();
}

void driver::set_tick(bool running) noexcept {
    if (ticking_.exchange(running) == running) {
        return;
    }
    polls_at_tick_.store(polls_.load(relaxed), relaxed);
    const timespec period{0, running ? std::chrono::nanoseconds(tick_period).count() : 0};
    const itimerspec schedule{period, period};
    timerfd_settime(tick_.get(), 0, &schedule, nullptr);
}

void driver::retire_tick() noexcept {
    const std::scoped_lock lock(lock_);
    set_tick(false);
    ticking_ = true;
}

bool driver::callers_drive() noexcept {
    const std::uint32_t polls = polls_.load(relaxed);
    if (polls - polls_at_tick_.exchange(polls, relaxed) < polls_that_count) {
        return false;
    }
    housekeeping_due_.store(true, relaxed);
    return true;
}

void driver::stand_back() noexcept {
    events_.set_gate(false);
    housekeeping_due_.store(true, relaxed);
    set_tick(true);
}

bool driver::lock_unless_callers_poll(std::uint32_t polls_before) noexcept {
    // A post is over within these few tries, unless this thread has taken the poster's core.
    for (int tries = 0; tries < 200; ++tries) {
        if (polls_.load(relaxed) - polls_before >= polls_that_count) {
            return false;
        }
        if (lock_.try_lock_to_poll()) {
            return true;
        }
        cpu_relax();
    }
    return false;
}

driver::stint driver::take_over() noexcept {
    const std::uint32_t polls_before = polls_.load(relaxed);
    const time_point start = time_point::clock::now();
    time_point rest_at = start;
    for (unsigned round = 0;; ++round) {
        if (!lock_unless_callers_poll(polls_before)) {
            stand_back();
            return {};
        }
        const bool woken = round % 16 == 0 && events_.collect(engine_);
        const bool progress = engine_.poll();
        const time_point now = time_point::clock::now();
        engine_.advance_clock(now);
        if (progress || (woken && engine_.gpu_busy())) {
            rest_at = now + (engine_.gpu_busy() ? patience : progress_patience);
        } else if (now >= rest_at && engine_.rest()) {
            const time_point wake_at = engine_.next_timer(now);
            set_tick(false);
            events_.set_gate(!sleeper_on_links_);
            housekeeping_due_.store(false, relaxed);
            release_with_chores(role::progress_thread);
            return {.wake_at = wake_at};
        }
        if (now - start > longest_stint) {
            engine_.cool();
            release_with_chores(role::progress_thread);
            return {.unfinished = true};
        }
        release_with_chores(role::progress_thread);
        cpu_relax();
    }
}

bool driver::look_in(bool (*ask)(engine&)) noexcept {
    const time_point deadline = time_point::clock::now() + 3s;
    bool held = false;
    back_off_until([&] {
        held = lock_.try_lock_to_poll();
        return held || time_point::clock::now() > deadline;
    });
    if (!held) {
        return false;
    }
    keep_house();
    const bool answer = ask(engine_);
    release_with_chores(role::poller);
    return answer;
}

void driver::stand_down() noexcept {
    const session held(*this);
    if (engine_.rest()) {
        events_.set_gate(!sleeper_on_links_);
    }
}

}  // namespace millrace::detail
