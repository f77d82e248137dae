#include "cores.hpp"

#include <sched.h>

#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "text.hpp"

namespace millrace::bench {
namespace {

std::vector<std::size_t> allowed_cpus() {
    std::vector<std::size_t> cpus;
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
            if (CPU_ISSET(cpu, &allowed)) {
                cpus.push_back(cpu);
            }
        }
    }
    return cpus;
}

std::string topology(std::size_t cpu, const char* property) {
    std::string value;
    std::ifstream(concat("/sys/devices/system/cpu/cpu", cpu, "/topology/", property)) >> value;
    return value;
}

}  // namespace

std::optional<std::pair<std::size_t, std::size_t>> choose_two_cores() {
    const auto cpus = allowed_cpus();
    if (cpus.size() < 2) {
        return std::nullopt;
    }
    const auto shared = [&](std::size_t cpu, const char* property) {
        return topology(cpu, property) == topology(cpus[0], property);
    };
    for (const std::size_t cpu : cpus) {
        if (shared(cpu, "physical_package_id") && !shared(cpu, "thread_siblings_list")) {
            return std::pair(cpus[0], cpu);
        }
    }
    return std::pair(cpus[0], cpus[1]);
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
