#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <csignal>
#include <functional>
#include <string>
#include <vector>

#include "failure.hpp"

namespace millrace::run {

struct pipe_ends {
    unique_fd reader;
    unique_fd writer;
};

pipe_ends make_pipe();

/// What `millrace-run` changes for itself, as it was, for the ranks to inherit.
struct inheritance {
    sigset_t blocked{};
    rlimit descriptors{};
};

/// Runs `command` in a child that is killed if this thread ends. `prepare` runs in the child first.
/// @throws failure if the program cannot be run.
pid_t spawn(const std::vector<char*>& command, const inheritance& original,
            const std::function<void()>& prepare);

std::vector<pid_t> list_children();

/// Kills and reaps every child but `spared`. In a subreaper that reaches every descendant.
void kill_descendants(const std::vector<pid_t>& spared = {});

/// What a shell would report for a status from `waitpid`.
int exit_status_of(int wait_status) noexcept;

/// `exited with status 3`, `was killed by signal 9 (Killed)`.
std::string describe_end(int wait_status);

}  // namespace millrace::run
