#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "base/fallbacks.hpp"
#include "base/settings.hpp"
#include "mover/chores.hpp"
#include "mover/gpu_pairs.hpp"
#include "mover/holders.hpp"
#include "mover/ipc_exporter.hpp"
#include "mover/staging_pool.hpp"
#include "mover/transfer.hpp"

namespace millrace::detail {

/// What one context's transfers and lanes share. It knows no tags, does no I/O of its own and reads
/// no clock. The engine's lock guards it.
class mover {
public:
    /// Lists that live only within one call, kept for their capacity.
    struct scratch_lists {
        std::vector<copy_range> copies;
        std::vector<read_range> reads;
        std::vector<wire::place> places;
        std::vector<segment> segments;
    };

    mover(const settings& limits, device* gpu, registration_cache& cache, fallback_log& fallbacks,
          waker& wake, chores& due);

    // For whoever drives it.

    /// Submits and collects the GPU's work. Returns whether anything happened.
    bool poll_gpu() noexcept;
    [[nodiscard]] bool gpu_busy() const noexcept { return copier_ && copier_->busy(); }
    [[nodiscard]] bool gpu_needs_polling() const noexcept { return !gpu_armed_ && gpu_busy(); }

    /// Has the waker called when the GPU needs polling. False if it does already.
    bool arm_gpu() noexcept;
    void on_woken() noexcept;

    /// Ever. It may be read without the engine.
    [[nodiscard]] bool moves_device_memory() const noexcept { return moves_device_memory_; }

    /// Hands the transfers that have ended back to their customers.
    void retire_ended() noexcept;
    void abandon_all() noexcept;
    [[nodiscard]] bool idle() const noexcept { return transfers_.empty(); }

    /// Once it is idle for good.
    void free_buffers() noexcept;

    // For its transfers and lanes.

    [[nodiscard]] const settings& limits() const noexcept { return limits_; }
    [[nodiscard]] device* gpu() const noexcept { return gpu_; }
    [[nodiscard]] registration_cache& cache() const noexcept { return cache_; }
    [[nodiscard]] fallback_log& fallbacks() const noexcept { return fallbacks_; }
    [[nodiscard]] waker& wake() const noexcept { return wake_; }
    [[nodiscard]] block_source& blocks() noexcept { return blocks_; }
    [[nodiscard]] staging_pool& staging() noexcept { return staging_; }
    [[nodiscard]] ipc_exporter& exporter() noexcept { return exporter_; }
    [[nodiscard]] gpu_pairs& pairs() noexcept { return pairs_; }
    [[nodiscard]] scratch_lists& scratch() noexcept { return scratch_; }

    copier& gpu_work();
    [[nodiscard]] std::chrono::nanoseconds turn_wait(int ordinal) const noexcept {
        return copier_ ? copier_->turn_wait(ordinal) : std::chrono::nanoseconds();
    }
    void note_device_memory() noexcept { moves_device_memory_ = true; }
    void queue(slow_job& job) noexcept { chores_.queue(job); }

    void adopt(transfer& made) noexcept { transfers_.push_back(made); }
    void retire(transfer& ended) noexcept;
    void await_waking(transfer& ended) noexcept { awaiting_waker_.push_back(ended); }

    // A lane's peer is told when what it was given has been freed.
    void note_shared(const shared_block& block, lane& with) { sharing_.add(block.id(), with); }
    void note_exported(const device_export& memory, lane& to) { importing_.add(memory.key, to); }
    void forget(lane& ended) noexcept;

private:
    const settings& limits_;
    device* gpu_;
    registration_cache& cache_;
    fallback_log& fallbacks_;
    waker& wake_;
    chores& chores_;

    block_source blocks_;
    staging_pool staging_;
    ipc_exporter exporter_;
    gpu_pairs pairs_;
    holders sharing_;
    holders importing_;
    scratch_lists scratch_;

    std::unique_ptr<copier> copier_;
    bool gpu_armed_ = false;
    std::atomic<bool> moves_device_memory_{false};

    intrusive_list<transfer, in_mover> transfers_;
    intrusive_list<transfer, in_mover> ended_;
    intrusive_list<transfer, in_line> awaiting_waker_;
};

}  // namespace millrace::detail
