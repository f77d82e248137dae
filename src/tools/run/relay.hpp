#pragma once

#include <string>
#include <thread>
#include <vector>

#include "failure.hpp"

namespace millrace::run {

/// Passes the ranks' output on in whole lines. A terminal is left to the ranks themselves, who
/// then write each line as it is finished.
class relay {
public:
    /// What a rank's standard output and error become. An empty one is inherited.
    struct outlets {
        unique_fd out;
        unique_fd error;
    };

    outlets add_rank();

    /// After the last `fork`. It has a thread, so that a slow reader holds up only the output.
    /// Destruction waits until every writer has gone.
    void start();

private:
    struct stream {
        unique_fd from;
        int to = -1;
        std::string unfinished;
    };

    unique_fd add_stream(int to);
    static void pass_on(stream& which);
    void run();

    std::vector<stream> streams_;
    std::jthread thread_;
};

}  // namespace millrace::run
