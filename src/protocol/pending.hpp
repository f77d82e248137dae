#pragma once

#include <memory>
#include <millrace/detail/operation.hpp>
#include <millrace/transfer_options.hpp>
#include <optional>

#include "base/error.hpp"

namespace millrace::detail {

/// `transfer_options`, with the clock already read.
struct conditions {
    time_point deadline = never;
    std::optional<CUstream_st*> stream = std::nullopt;
    bool synchronous = false;
    time_point abort_at = never;
};

/// The engine's side of an operation that has started and not completed.
class pending {
public:
    explicit pending(operation& of) noexcept : of_(of) {}
    pending(const pending&) = delete;
    pending& operator=(const pending&) = delete;
    virtual ~pending() = default;

    /// Withdraws it if it can still be withdrawn. It may complete, and be gone, before this
    /// returns.
    virtual void cancel(const error_code& why) noexcept = 0;

    /// Ends it soon, even in mid-transfer, and spares its connection.
    virtual void abort(const error_code& why) noexcept { cancel(why); }

    /// Ends it soon whatever that costs, even its connection.
    virtual void abandon() noexcept { cancel(operation_aborted()); }

    [[nodiscard]] operation& of() const noexcept { return of_; }

private:
    operation& of_;
};

/// A send or a receive that the engine makes for itself.
class inner_operation : public operation {
public:
    inner_operation() noexcept { inner = true; }

    /// With the engine held, and outside any poll.
    virtual void on_done() noexcept = 0;

protected:
    ~inner_operation() = default;
};

struct destroy_in_place {
    void operator()(pending* work) const noexcept { std::destroy_at(work); }
};

/// Destroys the state again unless it is released, once nothing more can throw.
template <class Pending>
using placed = std::unique_ptr<Pending, destroy_in_place>;

/// Builds an operation's state inside it, so that waiting allocates nothing.
template <class Pending, class... Arguments>
placed<Pending> place_in(operation& of, Arguments&&... arguments) noexcept {
    static_assert(sizeof(Pending) <= sizeof of.storage && alignof(Pending) <= alignof(void*));
    return placed<Pending>(new (of.storage.data())
                               Pending(of, std::forward<Arguments>(arguments)...));
}

}  // namespace millrace::detail
