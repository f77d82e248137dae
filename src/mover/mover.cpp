#include "mover/mover.hpp"

#include "mover/lane.hpp"

namespace millrace::detail {

mover::mover(const settings& limits, device* gpu, registration_cache& cache,
             fallback_log& fallbacks, waker& wake, chores& due)
    : limits_(limits),
      gpu_(gpu),
      cache_(cache),
      fallbacks_(fallbacks),
      wake_(wake),
      chores_(due),
      blocks_(cache, wake),
      staging_(blocks_, cache),
      exporter_(limits, gpu, fallbacks, wake) {}

copier& mover::gpu_work() {
    if (!copier_) {
        copier_ = gpu_->make_copier(wake_);
        note_device_memory();
    }
    gpu_armed_ = false;
    chores_.note();  // So that whoever lets go of the engine sees to it that someone polls.
    return *copier_;
}

bool mover::poll_gpu() noexcept {
    gpu_armed_ = false;
    return copier_->poll();
}

bool mover::arm_gpu() noexcept {
    gpu_armed_ = gpu_armed_ || !gpu_busy() || copier_->arm();
    return gpu_armed_;
}

void mover::on_woken() noexcept {
    gpu_armed_ = false;
    for (transfer& each : awaiting_waker_) {
        each.on_woken();
    }
    for (const std::uint64_t key : exporter_.take_dead()) {
        for (lane* each : importing_.take(key)) {
            each->ipc().withdraw(key);
        }
    }
    for (const std::uint64_t block : blocks_.take_dead()) {
        for (lane* each : sharing_.take(block)) {
            each->unshare(block);
        }
    }
}

void mover::retire(transfer& ended) noexcept {
    decltype(ended_)::remove(ended);
    ended_.push_back(ended);
    chores_.note();
}

void mover::retire_ended() noexcept {
    while (!ended_.empty()) {
        ended_.pop_front().retire();
    }
}

void mover::abandon_all() noexcept {
    for (transfer& each : transfers_) {
        each.abandon();
    }
}

void mover::forget(lane& ended) noexcept {
    sharing_.forget(ended);
    importing_.forget(ended);
    exporter_.forget(ended);
}

void mover::free_buffers() noexcept {
    copier_.reset();
    staging_.clear();
    exporter_.clear();
    pairs_.clear();
}

}  // namespace millrace::detail
