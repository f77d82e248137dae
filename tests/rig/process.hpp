#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <string_view>

#include "base/unique_fd.hpp"
#include "rig/rig.hpp"

namespace millrace::test {

/// Short texts between a test and a process that it started, apart from the library.
class intercom {
public:
    explicit intercom(int fd = -1) : socket_(fd) {}

    void say(std::string_view text) const;
    void say(std::size_t number) const { say(std::to_string(number)); }

    /// Waits for the next text. Fails if the other end has gone.
    std::string hear(caller where = caller()) const;
    std::size_t hear_number(caller where = caller()) const { return std::stoull(hear(where)); }

    [[nodiscard]] bool has_news() const;

protected:
    detail::unique_fd socket_;
};

/// This program once more, running only `role`. It is killed unless it has been joined.
class peer_process : public intercom {
public:
    using role = void (*)(const intercom& test);

    explicit peer_process(role body);
    peer_process(const peer_process&) = delete;
    peer_process& operator=(const peer_process&) = delete;
    ~peer_process() { kill(); }

    [[nodiscard]] pid_t id() const { return id_; }

    /// These return once the signal has taken effect.
    void kill() noexcept;
    void stop() const;
    void resume() const;

    /// Waits for the role to return, which it must do without a failure.
    void join(caller where = caller());

private:
    pid_t id_ = 0;
};

/// What a process uses, from /proc.
struct usage {
    static usage of(pid_t process);
    static usage of_self();

    std::size_t resident = 0;
    std::size_t peak_resident = 0;
    std::size_t data = 0;  ///< What RLIMIT_DATA bounds.
    std::size_t descriptors = 0;
    std::size_t mappings = 0;
    std::size_t named_shared_mappings = 0;  ///< Of files in /dev/shm.
    std::size_t context_switches = 0;       ///< Of all its threads.
    std::chrono::nanoseconds cpu_time{};
};

}  // namespace millrace::test
