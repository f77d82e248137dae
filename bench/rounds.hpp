#pragma once

#include "control.hpp"
#include "printer.hpp"
#include "side.hpp"

// The two halves of the measurement, which keep in step through `control`.

namespace millrace::bench {

/// The sender's half: measures each row of `results.plan`, adds it and prints it.
void lead_rounds(side& own, const control& talk, const context& owner, report& results,
                 printer& output);

/// The receiver's half: obeys until it is told to finish, or finds a wrong byte. It then returns
/// the complaint that it has also sent.
std::string follow_rounds(side& own, const control& talk, const plan& wanted);

}  // namespace millrace::bench
