#pragma once

#include <sys/types.h>

#include <optional>

#include "base/fallbacks.hpp"
#include "transport/shm/layout.hpp"

namespace millrace::detail::shm {

/// Records why the peer's memory cannot be read, and the cure. `number` is from `peer_process`.
void note_refusal(fallback_log& fallbacks, int number);

/// The process at the other end, and access to its memory. A process id can be reused, or can name
/// the parent that made the socket, so nothing is trusted or written without seeing the cookie.
/// Each `int` is 0 or an `errno`, with ESRCH for any process that does not hold the cookie.
class peer_process {
public:
    peer_process(int socket, const side& published) noexcept;

    [[nodiscard]] bool is_this_process() const noexcept;

    /// Whether its memory can be read. Until it has published its cookie, this is only likely.
    [[nodiscard]] int probe() const noexcept;

    /// Whether it is still there, and has published its cookie.
    [[nodiscard]] bool verify() const noexcept;

    [[nodiscard]] int read(const copy_plan& plan) const noexcept;

    /// The kernel takes the destination from `plan` itself, so the peer can revoke it until then.
    [[nodiscard]] bool write(const copy_plan& plan) const noexcept;

    /// Whether /proc shows this process, so that `thread_state` will know more than dead or alive.
    [[nodiscard]] bool observable();

    enum class activity {
        harmless,  ///< Dead, stopped, or blocked in something other than a write to our memory.
        writing,   ///< Blocked inside `process_vm_writev`.
        running,
        unknown,
    };

    [[nodiscard]] activity thread_state(pid_t thread) const noexcept;

private:
    [[nodiscard]] int read_with_cookie(const copy_plan* plan) const noexcept;

    const side* published_;
    pid_t pid_ = 0;  ///< 0 if it is outside our PID namespace.
    std::optional<bool> observable_;
};

}  // namespace millrace::detail::shm
