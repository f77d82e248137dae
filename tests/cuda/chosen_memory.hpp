#pragma once

#include <cstdlib>
#include <vector>

#include "cuda/cuda.hpp"
#include "support/catch.hpp"
#include "support/simulated_device.hpp"
#include "support/test_memory.hpp"

namespace millrace::test {

/// Whether TEST_GPU is `real`. Otherwise these tests run on the simulated device.
inline bool on_real_gpu() {
    const char* choice = std::getenv("TEST_GPU");  // NOLINT(concurrency-mt-unsafe)
    return choice != nullptr && std::string_view(choice) == "real";
}

inline std::unique_ptr<test_memory> chosen_memory() {
    auto memory = on_real_gpu() ? gpu_memory() : simulated_memory();
    if (!memory) {
        skip_program("there is no GPU");
    }
    return memory;
}

inline detail::device& driver_of(test_memory& memory) {
    return memory.simulation() != nullptr ? *memory.simulation() : *detail::cuda_device();
}

inline std::vector<std::byte> contents(test_memory& memory, const std::byte* at, std::size_t size) {
    std::vector<std::byte> found(size);
    memory.read(at, found);
    return found;
}

inline std::shared_ptr<std::byte> filled(test_memory& memory, buffer_kind kind,
                                         std::span<const std::byte> with) {
    auto buffer = memory.allocate(kind, with.size());
    memory.write(buffer.get(), with);
    return buffer;
}

}  // namespace millrace::test
