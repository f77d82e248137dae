#include "protocol/simulation.hpp"

#include <cstdlib>
#include <iostream>

#include "base/log.hpp"
#include "support/catch.hpp"

namespace millrace::test {
namespace {

std::uint64_t number_from(const char* variable, std::uint64_t otherwise) {
    const char* text = std::getenv(variable);
    return text != nullptr ? std::stoull(text) : otherwise;
}

TEST_CASE("simulated engines keep every promise, whatever the seed") {
    detail::set_log_level(log_level::off);
    const std::uint64_t first = number_from("SIMULATION_FIRST_SEED", 1);
    const std::uint64_t count = number_from("SIMULATION_SEEDS", 4000);
    coverage seen;
    for (std::uint64_t seed = first; seed < first + count; ++seed) {
        if (const std::string broken = simulate(seed, seen); !broken.empty()) {
            FAIL("seed " << seed << ": " << broken);
        }
    }
    for (const auto& [name, times] : seen) {
        std::cout << name << ": " << times << '\n';
    }
    for (const char* path : {"shm/eager",
                             "shm/rendezvous",
                             "shm/mapped",
                             "shm/staged",
                             "tcp/rendezvous",
                             "tcp/staged",
                             "rdma/staged",
                             "rdma/rendezvous/registered",
                             "rdma/rendezvous/per-operation",
                             "shm/device-copy",
                             "gpu: upload",
                             "gpu: download",
                             "gpu: to the device",
                             "gpu: to the host",
                             "gpu: on the device",
                             "gpu: relay",
                             "gpu: on the device, from a mapping",
                             "gpu: to the host, from a mapping",
                             "gpu: on the device, from another GPU",
                             "gpu: another GPU misread",
                             "gpu: mapping refused",
                             "gpu: registration dropped",
                             "receive: aborted",
                             "receive: aborted by its sender",
                             "send: the peer abo",
                             "streamed unasked",
                             "access: denied",
                             "read: rdma/one-sided/registered",
                             "write: rdma/one-sided/registered",
                             "read: shm/mapped",
                             "write: shm/device-copy",
                             "write: tcp/rendezvous",
                             "gpu: behind a stream",
                             "gpu: behind a plain copy"}) {
        INFO(path);
        CHECK((count < 4000 || seen.contains(path)));
    }
}

}  // namespace
}  // namespace millrace::test
