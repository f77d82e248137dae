#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <span>

#include "progress/engine_lock.hpp"
#include "progress/event_set.hpp"

namespace millrace::detail {

struct request_base;

/// Decides who runs the engine: a caller that posts or waits, or else the progress thread.
///
/// Whoever leaves the engine with something awake starts the tick. On each tick the progress thread
/// looks in: if callers are polling it asks them to see to the timers, and otherwise it takes over,
/// works until nothing is left, arms the links and stops the tick.
class driver {
public:
    static constexpr std::chrono::microseconds tick_period{500};

    /// How long a thread polls in vain before it sleeps.
    static constexpr std::chrono::microseconds patience{100};

    /// Holds the engine. Its end delivers completions and runs registrations, with the engine free.
    class session {
    public:
        explicit session(driver& of) noexcept : of_(of) { of_.lock_.lock(); }
        session(const session&) = delete;
        session& operator=(const session&) = delete;
        ~session() { of_.release(role::poster); }

        engine* operator->() const noexcept { return &of_.engine_; }
        engine& operator*() const noexcept { return of_.engine_; }

    private:
        driver& of_;
    };

    driver(engine& driven, event_set& events);

    /// One poll by a caller, unless another thread has the engine. Returns whether anything
    /// happened.
    bool turn() noexcept;

    /// Drives until one of `requests` is done or `deadline` passes: spinning, then asleep.
    void wait(std::span<request_base* const> requests, time_point deadline) noexcept;

    /// Gives the engine a whole turn, timers included, and then to `ask`. It is for a process that
    /// is exiting, perhaps from a signal handler that interrupted the holder, so it waits only so
    /// long for the engine, and is then false.
    bool look_in(bool (*ask)(engine&)) noexcept;

    /// A caller that has been polling stops: the progress thread is on call from now, not a tick
    /// later.
    void stand_down() noexcept;

    /// A caller is busy starting operations, and will poll soon. Its posts see to the timers, and
    /// the progress thread would only compete with it for the engine.
    void note_driving() noexcept;

    /// Sends what has gathered in the links.
    void flush() noexcept {
        // Relaxed: this thread set it itself, if the frames that it cares about are waiting.
        if (gathered_.load(std::memory_order_relaxed)) {
            turn();
        }
    }
    void note_gathered() noexcept { gathered_.store(true, std::memory_order_relaxed); }

    // For the progress thread.

    /// What became of a stint at the engine.
    struct stint {
        bool unfinished = false;     ///< Let other handlers run, then call again.
        time_point wake_at = never;  ///< When to call again, if nothing happens before.
    };

    [[nodiscard]] int tick() const noexcept { return tick_.get(); }

    /// On a tick: whether callers have kept polling since the last.
    bool callers_drive() noexcept;
    stint take_over() noexcept;

    /// Leaves the engine alone until the next tick.
    void stand_back() noexcept;

    /// The progress thread has ended, so nothing is to start the tick again.
    void retire_tick() noexcept;

private:
    enum class role : std::uint8_t { poster, poller, progress_thread };

    /// After a small message there is usually nothing to do but unlock and deliver.
    void release(role as) noexcept {
        if (!engine_.settled() || sleeper_on_links_ || !ticking_ ||
            housekeeping_due_.load(std::memory_order_relaxed)) {  // A hint.
            release_with_chores(as);
            return;
        }
        unlock_and_deliver();
    }

    /// Requests are finished on the spot, and only handlers need more than an unlock.
    void unlock_and_deliver() noexcept {
        completion* first = engine_.completions.take();
        if (first == nullptr) {
            lock_.unlock();
            return;
        }
        while (first != nullptr && first->deliver == nullptr) {
            finish(*std::exchange(first, first->next));
        }
        // Relaxed: a sleeper counts itself before it takes the engine to look at its requests.
        if (first == nullptr && sleepers_.load(std::memory_order_relaxed) == 0) {
            lock_.unlock();
        } else {
            unlock_and_call(first);
        }
    }

    /// Release: the result is whole before its owner sees it, and may destroy it.
    static void finish(completion& done) noexcept {
        done.finished.store(true, std::memory_order_release);
    }

    void unlock_and_call(completion* first) noexcept;
    void release_with_chores(role as) noexcept;
    void await_turn(std::uint32_t turn) const noexcept;
    void wake_sleepers() noexcept;
    void keep_house() noexcept;
    void set_tick(bool running) noexcept;
    bool lock_unless_callers_poll(std::uint32_t polls_before) noexcept;
    bool spin(std::span<request_base* const> requests, time_point deadline) noexcept;
    void sleep(std::span<request_base* const> requests, time_point deadline) noexcept;
    void sleep_on_links(time_point deadline) noexcept;

    engine& engine_;
    event_set& events_;
    unique_fd tick_;

    alignas(64) engine_lock lock_;
    std::uint32_t turns_taken_ = 0;
    std::atomic<std::uint32_t> turns_done_{0};
    unsigned idle_polls_ = 0;
    bool sleeper_on_links_ = false;
    std::uint32_t polls_before_sleep_ = 0;

    // Hints, and so read and written relaxed: a stale value costs at most a tick.
    std::atomic<std::uint32_t> polls_{0};
    std::atomic<bool> housekeeping_due_{false};
    std::atomic<bool> gathered_{false};
    std::atomic<bool> crowded_{false};  ///< Other threads want this machine's cores.

    std::atomic<bool> ticking_{false};
    std::atomic<std::uint32_t> polls_at_tick_{0};

    // One sleeping caller, the leader, sleeps on the links; the rest wait for it or a delivery.
    std::atomic<unsigned> sleepers_{0};
    std::mutex sleep_mutex_;
    std::condition_variable delivered_;
    bool has_leader_ = false;
};

}  // namespace millrace::detail
