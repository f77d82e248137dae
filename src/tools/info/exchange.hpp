#pragma once

#include "tools/info/trial.hpp"

namespace millrace::info {

/// What one process of a trial leaves for its parent, in memory that they share.
struct side_result {
    verdict outcome = verdict::failed;
    path small;
    path large;
    std::array<char, 1024> problem{};
    std::array<char, 4096> fallbacks{};  ///< One on each line.
};

struct side_orders {
    const trial_plan& plan;
    const trial& row;
    std::string key;
    bool listens;
    int address_pipe;  ///< The listener writes its address here, and the other side reads it.
};

/// The whole life of one of a trial's two processes.
[[noreturn]] void run_side(const side_orders& orders, side_result& result);

}  // namespace millrace::info
