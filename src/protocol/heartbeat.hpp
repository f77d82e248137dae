#pragma once

#include <cstdint>
#include <millrace/detail/operation.hpp>
#include <utility>

namespace millrace::detail {

/// Has a side that only receives speak now and then while bytes keep coming. On a slow link the
/// sender's pings wait behind its own messages, and it would take this side for dead.
class heartbeat {
public:
    static constexpr std::chrono::milliseconds period{50};

    /// The link has done something. A `pong` does not count, or two would answer each other.
    void on_activity() noexcept { active_ = !std::exchange(heard_pong_, false) || active_; }
    void on_pong() noexcept { heard_pong_ = true; }

    bool due(time_point now, std::uint64_t frames_sent) noexcept {
        if (!std::exchange(active_, false)) {
            return false;
        }
        const bool spoke = std::exchange(frames_sent_, frames_sent) != frames_sent;
        if (!spoke && now < mute_since_ + period) {
            return false;
        }
        mute_since_ = now;
        frames_sent_ += spoke ? 0 : 1;  // The beat itself.
        return !spoke;
    }

private:
    time_point mute_since_;
    std::uint64_t frames_sent_ = ~std::uint64_t{0};
    bool active_ = false;
    bool heard_pong_ = false;
};

}  // namespace millrace::detail
