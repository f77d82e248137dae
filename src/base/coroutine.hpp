#pragma once

#include <chrono>
#include <coroutine>
#include <functional>
#include <millrace/error.hpp>
#include <utility>

namespace boost::asio {
class io_context;
}

namespace millrace::detail {

/// Owns a coroutine that starts when it is called and ends with an error code.
///
/// Destroying it destroys the frame, so what the coroutine holds is closed at once and none of its
/// code runs again. That is all there is to cancellation here. `asio::awaitable` cannot do it: it
/// unwinds later, from the `io_context`, by when the objects that it refers to are gone.
///
/// GCC 12 destroys a braced temporary or a lambda inside a `co_await` twice, so name them first.
class [[nodiscard]] coroutine {
public:
    using on_end = std::function<void(error_code)>;
    class promise_type;

    coroutine() = default;
    coroutine(coroutine&& other) noexcept : frame_(std::exchange(other.frame_, {})) {}
    coroutine& operator=(coroutine&& other) noexcept;
    ~coroutine();

    /// Calls `ended` at the end, or now if that has come. It may destroy the coroutine.
    void then(on_end ended);

    [[nodiscard]] bool await_ready() const noexcept { return frame_.done(); }
    void await_suspend(std::coroutine_handle<> waiter);
    error_code await_resume() const noexcept;

private:
    explicit coroutine(std::coroutine_handle<promise_type> frame) noexcept : frame_(frame) {}

    std::coroutine_handle<promise_type> frame_;
};

class coroutine::promise_type {
    struct report_end : std::suspend_always {
        /// Inlined, Clang would keep its locals in the frame, which the callback may destroy.
        [[gnu::noinline]] static void await_suspend(
            std::coroutine_handle<promise_type> frame) noexcept;
    };

public:
    coroutine get_return_object() noexcept {
        return coroutine(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    std::suspend_never initial_suspend() noexcept { return {}; }
    report_end final_suspend() noexcept { return {}; }
    void return_value(const error_code& ec) noexcept { result_ = ec; }

    /// Nothing here throws except for want of memory, descriptors or threads.
    void unhandled_exception() noexcept { result_ = error::out_of_resources; }

private:
    friend coroutine;

    error_code result_;
    on_end ended_;
};

coroutine sleep_for(boost::asio::io_context& io, std::chrono::milliseconds delay);

/// Lets the handlers that are queued run first.
coroutine reschedule(boost::asio::io_context& io);

/// Until `fd` is readable, or writable if that is asked for too. Asio borrows it meanwhile, so it
/// must stay open, and nothing else may wait on it there.
coroutine until_ready(boost::asio::io_context& io, int fd, bool or_writable = false);

/// Ends as the first of the two does, and destroys the other.
coroutine first_of(coroutine one, coroutine other);

/// Destroys `work` and ends with `timed_out()` once `limit` has passed, unless that is zero.
coroutine with_timeout(boost::asio::io_context& io, std::chrono::milliseconds limit,
                       coroutine work);

}  // namespace millrace::detail
