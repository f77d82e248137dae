#include "other_work.hpp"

#include "gpu.hpp"

namespace millrace::bench {

using namespace std::chrono_literals;

void other_work::occupy_gpu(std::size_t device) {
    feeder_ = std::async(std::launch::async, [this, device] {
        gpu::open(device);
        gpu::keep_busy(gpu_stop_.get_token(), kernels_);
    });
    while (kernels_ < 100) {
        if (feeder_.wait_for(1ms) == std::future_status::ready) {
            feeder_.get();  // It ends this early only by throwing.
        }
    }
}

void other_work::occupy_cores(bool bound) {
    while (spinners_.size() < (bound ? 1 : std::thread::hardware_concurrency())) {
        spinners_.emplace_back([](const std::stop_token& stop) {
            while (!stop.stop_requested()) {
            }
        });
    }
}

void other_work::calibrate() {
    begin_span();
    std::this_thread::sleep_for(500ms);
    end_span();
    undisturbed_ = static_cast<double>(timed_.kernels) / timed_.time.count();
}

void other_work::begin_span() {
    start_ = now();
}

void other_work::end_span() {
    const progress end = now();
    timed_.kernels += end.kernels - start_.kernels;
    timed_.time += end.time - start_.time;
}

std::optional<double> other_work::pace() const {
    if (undisturbed_ == 0) {
        return std::nullopt;
    }
    return static_cast<double>(timed_.kernels) / timed_.time.count() / undisturbed_;
}

}  // namespace millrace::bench
