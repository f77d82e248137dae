#pragma once

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <vector>

#include "cuda/cuda.hpp"
#include "support/catch.hpp"
#include "support/simulated_device.hpp"
#include "support/test_memory.hpp"

namespace millrace::test {

using bytes = std::vector<std::byte>;

inline bytes pattern(std::size_t size, std::uint64_t seed) {
    bytes made(size);
    std::byte* const data = made.data();
    for (std::size_t i = 0; i < size; ++i) {
        data[i] = static_cast<std::byte>(((i + seed * 977) * 0x9e3779b97f4a7c15) >> 56);
    }
    return made;
}

template <class Condition>
bool eventually(Condition holds) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(15);
    while (!holds()) {
        if (std::chrono::steady_clock::now() > deadline) {
            return false;
        }
        std::this_thread::yield();
    }
    return true;
}

/// The real GPU if MILLRACE_TEST_DEVICE is `cuda`, and otherwise the simulated one.
inline std::unique_ptr<test_memory> chosen_memory() {
    const char* choice = std::getenv("MILLRACE_TEST_DEVICE");  // NOLINT(concurrency-mt-unsafe)
    if (choice == nullptr || std::string_view(choice) != "cuda") {
        return simulated_memory();
    }
    auto memory = gpu_memory();
    if (!memory) {
        skip_program("there is no GPU");
    }
    return memory;
}

inline bytes contents(test_memory& memory, const std::byte* at, std::size_t size) {
    bytes found(size);
    memory.read(at, found);
    return found;
}

inline std::shared_ptr<std::byte> filled(test_memory& memory, buffer_kind kind, const bytes& with) {
    auto buffer = memory.allocate(kind, with.size());
    memory.write(buffer.get(), with);
    return buffer;
}

struct counting_job final : detail::device_job {
    void on_device_done(const error_code& ec) override {
        ++calls;
        result = ec ? ec : result;
    }

    std::size_t calls = 0;
    error_code result;
};

struct flag_waker final : detail::waker {
    void wake() noexcept override { woken = true; }
    std::atomic<bool> woken{false};
};

struct device_rig {
    void finish(counting_job& job, std::size_t calls = 1) const {
        REQUIRE(eventually([&] {
            copier->poll();
            return job.calls >= calls;
        }));
        REQUIRE(job.calls == calls);
        INFO(job.result.message());
        REQUIRE_FALSE(job.result);
    }

    void copy(detail::copy_direction direction,
              const std::vector<detail::copy_range>& ranges) const {
        counting_job job;
        copier->copy(0, direction, ranges, job);
        finish(job);
    }

    std::unique_ptr<test_memory> memory = chosen_memory();
    detail::device& gpu =
        memory->simulation() != nullptr ? *memory->simulation() : *detail::cuda_device();
    flag_waker waker;
    std::unique_ptr<detail::copier> copier = gpu.make_copier(waker);
};

}  // namespace millrace::test
