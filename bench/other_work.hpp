#pragma once

#include <atomic>
#include <future>
#include <optional>
#include <thread>
#include <vector>

#include "plan.hpp"

namespace millrace::bench {

/// The work that `--busy` has one side do beside its transfers.
class other_work {
public:
    other_work() = default;
    other_work(const other_work&) = delete;
    other_work& operator=(const other_work&) = delete;
    ~other_work() { gpu_stop_.request_stop(); }

    /// Before this thread is bound to a core, which would then have to feed the GPU too.
    void occupy_gpu(std::size_t device);

    /// This thread's core if it is `bound`, and otherwise all.
    void occupy_cores(bool bound);

    /// Takes a moment to find the GPU's pace while nothing is being transferred.
    void calibrate();

    /// A share of that pace, over the spans since `restart`.
    [[nodiscard]] std::optional<double> pace() const;
    void restart() { timed_ = {}; }
    void begin_span();
    void end_span();

private:
    struct progress {
        std::uint64_t kernels = 0;
        seconds time{};
    };

    [[nodiscard]] progress now() const { return {kernels_, clock::now().time_since_epoch()}; }

    std::atomic<std::uint64_t> kernels_{0};
    double undisturbed_ = 0;
    progress start_;
    progress timed_;
    std::stop_source gpu_stop_;
    std::future<void> feeder_;
    std::vector<std::jthread> spinners_;
};

}  // namespace millrace::bench
