#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace millrace::detail::cuda {

/// How long launches have lately waited for their context's turn on a GPU.
class turn_gauge {
public:
    using clock = std::chrono::steady_clock;

    /// What one poll found. Two in a row must agree, since one may itself have come late.
    void note(std::chrono::nanoseconds waited, clock::time_point now) noexcept {
        wait_ = std::min(waited, std::exchange(previous_, waited));
        wait_ = wait_ < no_turn ? std::chrono::nanoseconds() : wait_;
        forgotten_at_ = now + memory * wait_;
    }

    [[nodiscard]] std::chrono::nanoseconds wait() noexcept {
        if (wait_.count() != 0 && clock::now() >= forgotten_at_) {
            wait_ = {};
        }
        return wait_;
    }

private:
    static constexpr std::chrono::microseconds no_turn{80};

    /// In waits, so that finding out again costs a small share of the time.
    static constexpr int memory = 64;

    std::chrono::nanoseconds previous_{};
    std::chrono::nanoseconds wait_{};
    clock::time_point forgotten_at_;
};

}  // namespace millrace::detail::cuda
