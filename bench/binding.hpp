#pragma once

#include <cstddef>
#include <optional>
#include <utility>

namespace millrace::bench {

/// Two CPUs that this process may use: neighbouring cores, or else two threads of one.
std::optional<std::pair<std::size_t, std::size_t>> choose_two_cores();

void bind_this_thread(std::size_t core);

}  // namespace millrace::bench
