#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "base/units.hpp"
#include "memory/device.hpp"

namespace millrace::detail {

/// A peer's device allocation as one GPU of this process sees it. Thread-safe.
class ipc_import {
public:
    /// Maps it, the first time. A VMM segment has a `descriptor`. Slow.
    void open(device& gpu, int ordinal, const ipc_handle& handle, std::optional<int> descriptor,
              std::uint64_t from) {
        const std::scoped_lock lock(opening_);
        if (!tried_) {
            base_ = descriptor ? gpu.import_segment(ordinal, handle, *descriptor, from, problem_)
                               : gpu.import_ipc(ordinal, handle, from, problem_);
            size_ = base_ ? reach_of(gpu, base_.get()) : 0;
            tried_ = true;
        }
    }

    [[nodiscard]] bool tried() const noexcept { return tried_; }

    // Once it has been tried.

    /// With no data if it could not be mapped.
    [[nodiscard]] segment range() const noexcept { return {base_.get(), size_}; }
    [[nodiscard]] const error_code& problem() const noexcept { return problem_; }

    /// The driver, and not the peer, says how far a mapping reaches.
    static std::size_t reach_of(device& gpu, const std::byte* base) noexcept {
        const memory_info all = gpu.classify(base);
        const std::size_t before = address_of(base) - all.base;
        return before < all.size ? all.size - before : 0;
    }

private:
    std::mutex opening_;
    std::atomic<bool> tried_{false};
    std::shared_ptr<std::byte> base_;
    std::size_t size_ = 0;
    error_code problem_;
};

}  // namespace millrace::detail
