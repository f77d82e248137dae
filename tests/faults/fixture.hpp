#pragma once

#include <sys/resource.h>

#include <chrono>
#include <iostream>
#include <mutex>

#include "rig/process.hpp"

namespace millrace::test {

/// A listener here, and a peer process that has been told its address.
struct with_peer {
    explicit with_peer(peer_process::role body, const options& settings = {})
        : ctx(forced(settings)), process(body) {
        process.say(door.address());
    }

    context ctx;
    listener door = ctx.listen(":0");
    peer_process process;
};

/// Keeps the warnings that this process logs while it lives.
class warnings {
public:
    warnings() {
        set_log_sink([this](log_level level, std::string_view line) {
            const std::scoped_lock lock(mutex_);
            if (level >= log_level::warning) {
                lines_.emplace_back(line);
            }
        });
    }
    warnings(const warnings&) = delete;
    warnings& operator=(const warnings&) = delete;
    ~warnings() { set_log_sink({}); }

    [[nodiscard]] std::vector<std::string> lines() const {
        const std::scoped_lock lock(mutex_);
        return lines_;
    }

private:
    mutable std::mutex mutex_;
    std::vector<std::string> lines_;
};

inline void allow_all_descriptors() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

class stopwatch {
public:
    [[nodiscard]] double milliseconds() const {
        return std::chrono::duration<double, std::milli>(clock::now() - start_).count();
    }

private:
    using clock = std::chrono::steady_clock;
    clock::time_point start_ = clock::now();
};

/// Prints a figure for docs/reliability.md. No test asserts a time.
template <class... Parts>
void report(const Parts&... parts) {
    std::cout << to_string(tested_transport()) << ": ";
    (std::cout << ... << parts) << '\n' << std::flush;
}

}  // namespace millrace::test
