#pragma once

#include <sched.h>

#include <vector>

namespace millrace::run {

/// An equal share for each rank of the cores that this process may use, neighbours together, with
/// all their hardware threads. Empty if there are fewer cores than ranks.
///
/// A rank gets a share rather than one core because its threads, the progress thread among them,
/// inherit the binding.
std::vector<cpu_set_t> share_cores(int ranks);

}  // namespace millrace::run
