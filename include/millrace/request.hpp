#pragma once

#include <chrono>
#include <cstddef>
#include <millrace/detail/request_state.hpp>
#include <new>
#include <utility>
#include <vector>

namespace millrace {

/// The completion token that makes an operation return a `basic_request`.
struct use_request_t {};
inline constexpr use_request_t use_request{};

/// What `wait_any` returns when it has returned every request.
inline constexpr std::size_t npos = static_cast<std::size_t>(-1);

namespace detail {
struct request_access;
}

/// An operation to test or wait on, as in MPI. No `io_context` needs to run: a thread that waits
/// drives the transfers itself. An empty request counts as complete and successful.
///
/// `cancel()` and `abort()` may be called while another thread waits; other calls on one request
/// must not overlap.
template <class Result>
class [[nodiscard]] basic_request {
public:
    basic_request() = default;
    basic_request(basic_request&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
    basic_request(const basic_request&) = delete;
    basic_request& operator=(const basic_request&) = delete;

    /// Ends the operation that this held, as the destructor does.
    basic_request& operator=(basic_request&& other) noexcept {
        basic_request old(std::move(other));
        std::swap(state_, old.state_);
        return *this;
    }

    /// Cancels the operation and waits for it, so that its buffer is out of use.
    ~basic_request() {
        if (!done()) {
            cancel();
            block(std::nullopt);
        }
        delete state_;
    }

    explicit operator bool() const noexcept { return state_ != nullptr; }

    /// Whether the operation has completed, without advancing anything.
    [[nodiscard]] bool done() const noexcept { return state_ == nullptr || state_->done(); }

    /// Advances the transfers a little, and says whether the operation has completed.
    bool test() noexcept {
        if (!done()) {
            detail::drive_once(*state_->owner);
        } else if (state_ != nullptr) {
            detail::end_gathering(*state_);
        }
        return done();
    }

    /// Waits, and returns the result or throws `boost::system::system_error`. It can be repeated,
    /// though a `message` is handed out only once.
    Result wait() {
        block(std::nullopt);
        if (failed()) {
            detail::throw_error(state_->error);
        }
        return value();
    }

    Result wait(error_code& ec) {
        block(std::nullopt);
        ec = failed() ? state_->error : error_code{};
        return value();
    }

    /// Waits at most `limit`, and says whether the operation has completed. It is not cancelled.
    bool wait_for(time_limit limit) noexcept {
        block(limit);
        return done();
    }

    /// Withdraws the operation if it is still unmatched. `wait` tells which way it went.
    void cancel() noexcept {
        if (!done()) {
            detail::cancel(*state_->owner, *state_);
        }
    }

    /// Ends the operation even in mid-transfer. The buffer is free once it has completed.
    void abort() noexcept {
        if (!done()) {
            detail::abort(*state_->owner, *state_);
        }
    }

    /// Lets the operation run on and empties this. Its buffer must outlive it.
    void detach() noexcept {
        if (auto* state = std::exchange(state_, nullptr)) {
            detail::detach(*state, [](detail::operation& ended) noexcept {
                delete static_cast<detail::request_state<Result>*>(&ended);
            });
        }
    }

private:
    friend struct detail::request_access;

    void block(std::optional<std::chrono::nanoseconds> limit) noexcept {
        if (!done()) {
            detail::request_base* const self = state_;
            detail::drive_until_any({&self, 1}, limit);
        } else if (state_ != nullptr) {
            detail::end_gathering(*state_);
        }
    }

    bool failed() noexcept { return state_ != nullptr && state_->failed(); }
    Result value() { return state_ != nullptr ? state_->value() : Result(); }

    detail::request_state<Result>* state_ = nullptr;
};

using request = basic_request<status>;

struct detail::request_access {
    template <class Result>
    static request_state<Result>*& state(basic_request<Result>& of) noexcept {
        return of.state_;
    }

    /// Lets a blocking send leave its frame in the batch, which goes out within a millisecond.
    static request keep_gathering(request send) noexcept {
        if (send.done()) {
            send.state_->gathered = false;
        }
        return send;
    }
};

namespace detail {

/// The body of a blocking call that does not throw, where `start` returns its request.
template <class Start>
auto block_on(Start start, error_code& ec) {
    using result = decltype(start().wait(ec));
    try {
        return start().wait(ec);
    } catch (const std::bad_alloc&) {
        ec = error::out_of_resources;
        return result();
    }
}

}  // namespace detail

/// Waits for every request in a range, and then reports the first error in it.
template <class Requests>
void wait_all(Requests&& requests, error_code& ec) {
    ec = {};
    for (auto& each : requests) {
        detail::request_base* const state = detail::request_access::state(each);
        if (state == nullptr) {
            continue;
        }
        if (!state->done()) {
            detail::drive_until_any({&state, 1}, std::nullopt);
        }
        detail::end_gathering(*state);
        if (state->error && !ec) {
            ec = state->error;
        }
    }
}

template <class Requests>
void wait_all(Requests&& requests) {
    error_code ec;
    wait_all(requests, ec);
    if (ec) {
        detail::throw_error(ec);
    }
}

/// Waits for a request that no earlier call has returned and gives its index, or `npos` when none
/// is left. Empty requests are passed over. The request's own `wait` gives its result or error.
template <class Requests>
std::size_t wait_any(Requests&& requests) {
    std::vector<detail::request_base*> waiting;
    for (bool collect = false;; collect = true) {
        std::size_t index = 0;
        for (auto& each : requests) {
            detail::request_base* const state = detail::request_access::state(each);
            if (state != nullptr && !state->reported) {
                if (state->done()) {
                    state->reported = true;
                    detail::end_gathering(*state);
                    return index;
                }
                if (collect) {
                    waiting.push_back(state);
                }
            }
            ++index;
        }
        if (collect) {
            if (waiting.empty()) {
                return npos;
            }
            detail::drive_until_any(waiting, std::nullopt);
            waiting.clear();
        }
    }
}

}  // namespace millrace
