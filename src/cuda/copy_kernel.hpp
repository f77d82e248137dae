#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "cuda/driver.hpp"
#include "memory/device.hpp"

namespace millrace::detail::cuda {

/// Launches in one lane run one after another.
inline constexpr unsigned copy_kernel_lanes = 2;

/// The start of a launch's orders, in pinned memory. The `tile`s follow.
///
/// A launch cannot be cancelled, and it waits for as long as the application's kernels fill the
/// GPU: for ever, if they are waiting for this very copy. So it can be revoked. The kernel sets
/// `started` and then reads `revoked`; the host sets `revoked` and then reads `started`. If the
/// host reads zero, the kernel will touch nothing.
struct alignas(32) kernel_orders {
    std::uint32_t started = 0;
    std::uint32_t revoked = 0;
};

/// What one block of threads copies at a time.
struct alignas(32) tile {
    copy_range range;
};

/// The library's one kernel, in one context. Thread-safe once it is loaded.
class copy_kernel {
public:
    /// The machine code for the current context's GPU. Compiling takes a while and waits for
    /// nothing, so it is kept apart from loading.
    static CUresult compile(std::vector<std::byte>& image);

    /// Waits for every kernel in that context, and stalls all other calls there meanwhile.
    CUresult load(const context_life& life, const std::vector<std::byte>& image) noexcept;
    [[nodiscard]] bool loaded() const noexcept { return function_ != nullptr; }

    /// Runs it in `lane` on the `count` tiles behind `orders`, and records `done`.
    CUresult launch(unsigned lane, kernel_orders* orders, unsigned count, unsigned blocks,
                    event& done) noexcept;

    /// Copies one range, and waits for that. `orders` has room for one tile.
    CUresult run(kernel_orders* orders, const copy_range& range) noexcept;

private:
    context_life life_;
    CUfunction function_ = nullptr;
    std::array<stream, copy_kernel_lanes> lanes_;
    std::atomic<std::uint64_t> last_ticket_{0};
};

}  // namespace millrace::detail::cuda
