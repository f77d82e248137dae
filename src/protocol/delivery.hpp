#pragma once

#include <cstdint>
#include <utility>

namespace millrace::detail {

/// Whether what this side has reported as done would still reach the peer if the process ended now.
///
/// The peer's receipt shows that. A stopped peer gives none, but its host may have every byte. So
/// may a proxy that is still passing them on, so that counts only once the peer has fallen quiet.
class delivery {
public:
    /// Whether the frames of completed operations reach further than a receipt was asked for.
    [[nodiscard]] bool unvouched(std::uint64_t owed_until) const noexcept {
        return owed_until != asked_until_;
    }

    /// Returns the number for the `ping` that asks.
    std::uint32_t ask_for_receipt(std::uint64_t owed_until) noexcept {
        asked_until_ = owed_until;
        return awaited_ = ++receipts_;
    }

    [[nodiscard]] bool awaits_receipt() const noexcept { return awaited_ != 0; }
    void on_pong(std::uint32_t number) noexcept { awaited_ = number == awaited_ ? 0 : awaited_; }
    void stop_awaiting() noexcept { awaited_ = 0; }

    /// Whether the peer has sent no frame since this was last asked.
    bool quiet(std::uint64_t frames_heard) noexcept {
        return std::exchange(frames_heard_, frames_heard) == frames_heard;
    }

    // A loss is worth a warning only if the peer had kept this side waiting.

    void set_overdue(bool overdue) noexcept { overdue_ = overdue; }
    [[nodiscard]] bool overdue() const noexcept { return overdue_; }

private:
    std::uint64_t asked_until_ = 0;
    std::uint64_t frames_heard_ = 0;
    std::uint32_t receipts_ = 0;
    std::uint32_t awaited_ = 0;
    bool overdue_ = false;
};

}  // namespace millrace::detail
