#include "cores.hpp"

#include <fstream>
#include <map>
#include <string>

namespace millrace::run {
namespace {

int topology(int cpu, const char* property, int otherwise) {
    std::ifstream file("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/" +
                       property);
    int first = 0;
    return file >> first ? first : otherwise;
}

}  // namespace

std::vector<std::vector<int>> usable_cores() {
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        return {};
    }
    std::map<std::pair<int, int>, std::vector<int>> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &allowed)) {
            cores[{topology(cpu, "physical_package_id", 0),
                   topology(cpu, "thread_siblings_list", cpu)}]
                .push_back(cpu);
        }
    }
    std::vector<std::vector<int>> ordered;
    ordered.reserve(cores.size());
    for (auto& [place, cpus] : cores) {
        ordered.push_back(std::move(cpus));
    }
    return ordered;
}

std::vector<cpu_set_t> share_cores(int ranks) {
    const auto cores = usable_cores();
    const std::size_t share = cores.size() / ranks;
    std::vector<cpu_set_t> shares(share != 0 ? ranks : 0);
    auto core = cores.begin();
    for (cpu_set_t& own : shares) {
        for (std::size_t taken = 0; taken < share; ++taken, ++core) {
            for (const int cpu : *core) {
                CPU_SET(cpu, &own);
            }
        }
    }
    return shares;
}

}  // namespace millrace::run
