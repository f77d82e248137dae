#pragma once

#include <coroutine>
#include <memory>
#include <millrace/error.hpp>
#include <optional>

namespace millrace::detail {

/// Lets a `coroutine` wait for a completion handler. Only the first call of any of its handlers
/// counts, and none does once it is destroyed, even one that Asio has already queued.
class oneshot {
public:
    [[nodiscard]] auto handler() const {
        return [weak = std::weak_ptr(state_)](const error_code& ec = {}) {
            if (const auto alive = weak.lock(); alive && !alive->result) {
                alive->result = ec;
                alive->waiter.resume();
            }
        };
    }

    [[nodiscard]] bool await_ready() const noexcept { return state_->result.has_value(); }
    void await_suspend(std::coroutine_handle<> waiter) const noexcept { state_->waiter = waiter; }
    error_code await_resume() const noexcept { return *state_->result; }

private:
    struct state {
        std::optional<error_code> result;
        std::coroutine_handle<> waiter = std::noop_coroutine();
    };

    std::shared_ptr<state> state_ = std::make_shared<state>();
};

}  // namespace millrace::detail
