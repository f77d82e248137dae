#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "plan.hpp"

namespace millrace::bench {

/// A fresh run of this program. It is killed when this object or the calling thread ends, however
/// that happens.
class second_process {
public:
    explicit second_process(std::vector<std::string> arguments);
    second_process(const second_process&) = delete;
    second_process& operator=(const second_process&) = delete;
    ~second_process();

    /// Waits at most `limit`, and says whether the process has ended.
    bool wait_for(seconds limit);

    [[nodiscard]] bool succeeded() const { return status_ == 0; }

    /// For example "was killed by signal 9 (Killed)".
    [[nodiscard]] std::string fate() const;

private:
    pid_t pid_ = -1;
    std::optional<int> status_;
};

}  // namespace millrace::bench
