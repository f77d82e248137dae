#pragma once

#include <cstdint>
#include <utility>

namespace millrace::detail {

/// Whether a peer has been silent for too long. Ticks are counted, not timed, so the time that this
/// process spends suspended counts as one.
class liveness {
public:
    /// How many ticks make a peer timeout.
    static constexpr int ticks_per_timeout = 6;

    enum class verdict : std::uint8_t { fine, quiet, lost };

    void on_frame() noexcept { ++frames_; }
    [[nodiscard]] std::uint64_t frames() const noexcept { return frames_; }

    /// A stream or a read has ended.
    void on_other_sign() noexcept { sign_ = sign::whole; }

    /// Part of a stream came, and no frame can until it has ended.
    void on_trickle() noexcept { sign_ = sign_ == sign::none ? sign::trickle : sign_; }

    /// What has been heard so far earns the peer no extra tick.
    void forget_signs() noexcept {
        frames_at_tick_ = frames_;
        sign_ = sign::none;
    }

    verdict on_tick(bool awaited) noexcept {
        const bool heard = frames_ != frames_at_tick_ || sign_ == sign::whole;
        // The pings of a slow sender wait behind its own stream, so it lives on those of this side.
        silent_ticks_ = sign_ == sign::trickle ? 0 : silent_ticks_;
        forget_signs();
        if (heard || !awaited) {
            silent_ticks_ = 0;
            return verdict::fine;
        }
        return ++silent_ticks_ < ticks_per_timeout ? verdict::quiet : verdict::lost;
    }

    /// Whether a ping has gone unanswered for a whole tick.
    [[nodiscard]] bool slow() const noexcept { return silent_ticks_ > 1; }

private:
    enum class sign : std::uint8_t { none, trickle, whole };

    std::uint64_t frames_ = 0;
    std::uint64_t frames_at_tick_ = 0;
    int silent_ticks_ = 0;
    sign sign_ = sign::none;
};

}  // namespace millrace::detail
