#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <millrace/detail/handle.hpp>
#include <optional>
#include <span>
#include <type_traits>

namespace millrace::detail {

/// The completion behind a `basic_request`, less its result.
struct request_base : completion {
    enum class stage : std::uint8_t { pending, done, detached };

    std::shared_ptr<core> owner;
    std::atomic<stage> progress{stage::pending};
    bool reported = false;  ///< `wait_any` has returned it.

    // Acquire: pairs with the delivery, which publishes the result and the received bytes.
    [[nodiscard]] bool done() const noexcept {
        return progress.load(std::memory_order_acquire) == stage::done;
    }
};

template <class Result>
struct request_state final : request_base {
    static constexpr bool yields_handle =
        !std::is_void_v<Result> && !std::is_same_v<Result, status>;

    request_state() noexcept {
        deliver = [](completion& finished) noexcept {
            auto* self = static_cast<request_state*>(&finished);
            if (self->progress.exchange(stage::done) == stage::detached) {
                delete self;
            }
        };
    }
    request_state(const request_state&) = delete;
    request_state& operator=(const request_state&) = delete;

    ~request_state() {
        if constexpr (yields_handle) {
            result_of<Result>::take(*this, owner);
        }
    }

    /// The result. A shared handle is kept, so that it can be asked for again.
    Result value() {
        if constexpr (yields_handle && std::is_copy_constructible_v<Result>) {
            if (object != nullptr) {
                kept_ = result_of<Result>::take(*this, owner);
            }
            return kept_;
        } else {
            return result_of<Result>::take(*this, owner);
        }
    }

    static void* operator new(std::size_t size) { return allocate_block(size); }
    static void operator delete(void* block) noexcept { free_block(block, sizeof(request_state)); }

private:
    struct nothing {};
    [[no_unique_address]] std::conditional_t<yields_handle, Result, nothing> kept_;
};

/// Runs the engine once, if no other thread is running it.
MILLRACE_API void drive_once(core& owner) noexcept;

/// Runs the engine, spinning and then sleeping, until one of `requests` is done or time is up.
MILLRACE_API void drive_until_any(std::span<request_base* const> requests,
                                  std::optional<std::chrono::nanoseconds> limit) noexcept;

[[noreturn]] MILLRACE_API void throw_error(const error_code& code);

}  // namespace millrace::detail
