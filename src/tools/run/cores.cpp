#include "cores.hpp"

#include <fstream>
#include <map>

#include "failure.hpp"

namespace millrace::run {
namespace {

int topology(int cpu, const char* property, int otherwise) {
    std::ifstream file(concat("/sys/devices/system/cpu/cpu", cpu, "/topology/", property));
    int first = 0;
    return file >> first ? first : otherwise;
}

}  // namespace

std::vector<cpu_set_t> share_cores(int ranks) {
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
    const std::size_t share = cores.size() / ranks;
    std::vector<cpu_set_t> shares(share != 0 ? ranks : 0);
    auto core = cores.begin();
    for (cpu_set_t& own : shares) {
        for (std::size_t taken = 0; taken < share; ++taken, ++core) {
            for (const int cpu : core->second) {
                CPU_SET(cpu, &own);
            }
        }
    }
    return shares;
}

}  // namespace millrace::run
