#pragma once

#include <pthread.h>

#include <csignal>

namespace millrace::detail {

/// Blocks every signal in this thread while it lives. Threads started meanwhile inherit the mask,
/// and so never take a signal that the application waits for.
class blocked_signals {
public:
    blocked_signals() noexcept {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    blocked_signals(const blocked_signals&) = delete;
    blocked_signals& operator=(const blocked_signals&) = delete;
    ~blocked_signals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

}  // namespace millrace::detail
