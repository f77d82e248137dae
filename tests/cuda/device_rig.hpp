#pragma once

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "cuda/chosen_memory.hpp"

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
    detail::device& gpu = driver_of(*memory);
    flag_waker waker;
    std::unique_ptr<detail::copier> copier = gpu.make_copier(waker);
};

}  // namespace millrace::test
