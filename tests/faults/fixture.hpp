#pragma once

#include <chrono>
#include <iostream>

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
