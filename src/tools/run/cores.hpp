#pragma once

#include <sched.h>

#include <vector>

namespace millrace::run {

/// The cores that this process may use, package by package, each as its hardware threads.
std::vector<std::vector<int>> usable_cores();

/// An equal share of those for each rank, neighbours together. Empty if there are fewer cores than
/// ranks.
///
/// A rank gets a share rather than one core because its threads, the progress thread among them,
/// inherit the binding.
std::vector<cpu_set_t> share_cores(int ranks);

}  // namespace millrace::run
