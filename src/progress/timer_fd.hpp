#pragma once

#include <sys/timerfd.h>

#include <chrono>

#include "progress/event_set.hpp"

namespace millrace::detail {

/// A timer that any thread can start, and the progress thread sleeps on. Periods are under a
/// second.
class timer_fd {
public:
    [[nodiscard]] int descriptor() const noexcept { return fd_.get(); }

    void start(std::chrono::nanoseconds first,
               std::chrono::nanoseconds period = {}) const noexcept {
        const itimerspec schedule{{0, period.count()}, {0, first.count()}};
        timerfd_settime(fd_.get(), 0, &schedule, nullptr);
    }

    void stop() const noexcept { start({}); }

    /// Whether it has expired since this was last asked.
    [[nodiscard]] bool expired() const noexcept {
        std::uint64_t times = 0;
        return ::read(fd_.get(), &times, sizeof times) > 0;
    }

private:
    unique_fd fd_ =
        essential_descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
};

}  // namespace millrace::detail
