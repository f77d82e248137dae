#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <type_traits>

struct CUstream_st;  // What cudaStream_t and CUstream point to.

namespace millrace {

/// What the caller knows of a buffer. A wrong hint is undefined behaviour.
enum class memory_hint : std::uint8_t {
    unknown,  ///< The library finds out.
    host,     ///< The CPU can read and write all of it, so the GPU driver is not asked.
    device,   ///< Device memory. The driver is still asked which device and allocation.
};

/// Any `std::chrono` duration. One too long for nanoseconds, such as `seconds::max()`, is for ever.
struct time_limit : std::chrono::nanoseconds {
    template <class Rep, class Period>
    constexpr time_limit(std::chrono::duration<Rep, Period> time) noexcept  // NOLINT(*-explicit-*)
        : std::chrono::nanoseconds(saturate(time)) {}

private:
    static constexpr std::chrono::nanoseconds saturate(
        std::chrono::duration<double, std::nano> time) noexcept {
        if (time.count() >= 0x1p63) {
            return max();
        }
        return time.count() > 0 ? std::chrono::ceil<std::chrono::nanoseconds>(time) : zero();
    }
};

/// Optional settings of one operation. Operations without a buffer use the time limits alone.
struct transfer_options {
    /// Bounds the time to match. A matched operation finishes and reports its real result. A read
    /// or write has nothing to match, so there it is the same as `abort_after`.
    std::optional<time_limit> timeout = std::nullopt;

    /// The transfer follows the work that is queued on this CUDA stream when the operation starts.
    std::optional<CUstream_st*> stream = std::nullopt;

    /// A send completes only once a receive has matched it.
    bool synchronous = false;

    memory_hint memory = memory_hint::unknown;

    /// Bounds the whole operation: it then ends with `timed_out`, even in mid-transfer.
    std::optional<time_limit> abort_after = std::nullopt;

    /// A read or write ends by sending the owner an empty message with this tag.
    std::optional<std::uint64_t> notify = std::nullopt;
};

// GCC 12 destroys the members of a braced temporary twice inside co_await.
static_assert(std::is_trivially_copyable_v<transfer_options>);

}  // namespace millrace
