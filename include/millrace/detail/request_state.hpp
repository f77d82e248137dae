#pragma once

#include <chrono>
#include <memory>
#include <millrace/detail/handle.hpp>
#include <optional>
#include <span>
#include <type_traits>

namespace millrace::detail {

/// The operation behind a `basic_request`, less its result.
struct request_base : operation {
    bool reported = false;  ///< `wait_any` has returned it.
    std::shared_ptr<core> owner;

    [[nodiscard]] bool done() const noexcept { return finished; }
};

template <class Result>
struct request_state final : request_base {
    static constexpr bool yields_handle =
        !std::is_void_v<Result> && !std::is_same_v<Result, status>;

    request_state() = default;
    request_state(const request_state&) = delete;
    request_state& operator=(const request_state&) = delete;

    ~request_state() {
        if constexpr (yields_handle) {
            result_of<Result>::take(*this, owner);
        }
    }

    /// Comes before `value`, since making a handle can fail too.
    bool failed() noexcept {
        if constexpr (yields_handle) {
            if (object != nullptr) {
                kept_ = result_of<Result>::take(*this, owner);
            }
        }
        return error.failed();
    }

    /// A shared handle is kept, so that it can be asked for again.
    Result value() {
        if constexpr (!yields_handle) {
            return result_of<Result>::take(*this, owner);
        } else if constexpr (std::is_copy_constructible_v<Result>) {
            return kept_;
        } else {
            return std::move(kept_);
        }
    }

    static void* operator new(std::size_t size) { return allocate_block(size); }
    static void operator delete(void* block) noexcept { free_block(block, sizeof(request_state)); }

private:
    struct nothing {};
    [[no_unique_address]] std::conditional_t<yields_handle, Result, nothing> kept_;
};

/// Gives up a request, which `destroy` ends now or once it has completed.
MILLRACE_API void detach(request_base& pending, void (*destroy)(operation&) noexcept) noexcept;

/// Runs the engine once, if no other thread is running it.
MILLRACE_API void drive_once(core& owner) noexcept;

/// Runs the engine, spinning and then sleeping, until one of `requests` is done or time is up.
MILLRACE_API void drive_until_any(std::span<request_base* const> requests,
                                  std::optional<std::chrono::nanoseconds> limit) noexcept;

/// Sends the frames that have gathered in the links, if any have.
MILLRACE_API void flush_gathered(core& owner) noexcept;

/// A caller that waits on a completed send has nothing more to add to its batch.
inline void end_gathering(request_base& completed) noexcept {
    if (completed.gathered) {
        completed.gathered = false;
        flush_gathered(*completed.owner);
    }
}

[[noreturn]] MILLRACE_API void throw_error(const error_code& code);

}  // namespace millrace::detail
