#pragma once

#include <cstdint>

#include "transport/link.hpp"

namespace millrace::detail {

/// Whether what this side has reported as done would still reach the peer if the process ended now.
///
/// The peer's receipt shows that. A stopped peer gives none, but its host may have every byte. So
/// may a proxy that is still passing them on, so that counts only once the peer has fallen quiet.
class delivery {
public:
    /// The frame that was just committed stands for a completed operation.
    void owe(const link& carrier) noexcept { owed_until_ = carrier.committed(); }

    /// How much of that has not reached the peer's host.
    std::uint64_t missing(link& carrier) const noexcept {
        return owed_until_ == 0 ? 0 : owed_until_ - std::min(owed_until_, carrier.delivered());
    }

    /// Whether anything has come to be owed since a receipt was last asked for.
    [[nodiscard]] bool unvouched() const noexcept { return owed_until_ != asked_until_; }

    /// Returns the number for the `ping` that asks.
    std::uint32_t ask_for_receipt() noexcept {
        asked_until_ = owed_until_;
        return awaited_ = ++receipts_;
    }

    [[nodiscard]] bool awaits_receipt() const noexcept { return awaited_ != 0; }
    void on_pong(std::uint32_t number) noexcept { awaited_ = number == awaited_ ? 0 : awaited_; }
    void stop_awaiting() noexcept { awaited_ = 0; }

    void on_heard() noexcept { heard_ = true; }

    /// Whether no proxy can be holding anything: nothing was ever owed, or the peer has been quiet
    /// since this was last asked.
    bool settled_on_the_way() noexcept { return !std::exchange(heard_, false) || owed_until_ == 0; }

private:
    std::uint64_t owed_until_ = 0;
    std::uint64_t asked_until_ = 0;
    std::uint32_t receipts_ = 0;
    std::uint32_t awaited_ = 0;
    bool heard_ = false;
};

}  // namespace millrace::detail
