#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "base/unforked_fd.hpp"

namespace millrace::detail {

/// Says when a queue pair should be probed, to learn whether the host at its other end is there.
///
/// A queue pair has no keepalive, so an idle TCP connection to the same host lends it the kernel's.
/// That may cross another network, so its end only starts the probes, which a timer then repeats.
/// So does its absence.
class host_watch {
public:
    void start(std::chrono::milliseconds timeout, unforked_fd spare) noexcept;

    /// Follows a wake-up.
    bool probe_due() noexcept;

    /// Precedes each probe, and says whether the NIC has `retired` nothing for the whole timeout.
    /// A queue pair need not give up by itself: Soft-RoCE retries for ever.
    bool has_given_up(std::uint64_t retired) noexcept;

    [[nodiscard]] int socket() const noexcept { return socket_.get(); }
    [[nodiscard]] int timer() const noexcept { return timer_.get(); }

private:
    void start_timer() noexcept;

    std::chrono::milliseconds timeout_{};
    unforked_fd socket_;
    unique_fd timer_;
    std::optional<std::uint64_t> retired_;
    int silent_periods_ = 0;
};

}  // namespace millrace::detail
