#pragma once

#include "command_line.hpp"
#include "processes.hpp"

namespace millrace::run {

/// A signal that `millrace-run` was sent.
struct order {
    int signal = 0;
    bool delivered = false;  ///< It came from the terminal, so the ranks have it too.
};

/// Starts the ranks, sees them and all their descendants out, and gives the exit status. The job is
/// killed once `orders`, a pipe of `order`s, closes. Every signal must be blocked.
int supervise(const plan& wanted, const inheritance& original, unique_fd orders);

}  // namespace millrace::run
