#include "binding.hpp"

#include <stdexcept>

#include "run/cores.hpp"
#include "text.hpp"

namespace millrace::bench {

std::optional<std::pair<std::size_t, std::size_t>> choose_two_cores() {
    const auto cores = run::usable_cores();
    if (cores.size() > 1) {
        return std::pair(cores[0][0], cores[1][0]);
    }
    if (cores.size() == 1 && cores[0].size() > 1) {
        return std::pair(cores[0][0], cores[0][1]);
    }
    return std::nullopt;
}

void bind_this_thread(std::size_t core) {
    cpu_set_t only;
    CPU_ZERO(&only);
    if (core < CPU_SETSIZE) {
        CPU_SET(core, &only);
    }
    if (::sched_setaffinity(0, sizeof only, &only) != 0) {
        throw std::runtime_error(
            concat("--cores: core ", core, " does not exist, or this process may not use it"));
    }
}

}  // namespace millrace::bench
