#include "base/coroutine.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/oneshot.hpp"

namespace millrace::detail {
namespace {

coroutine time_out(boost::asio::io_context& io, std::chrono::milliseconds limit) {
    const error_code ec = co_await sleep_for(io, limit);
    co_return ec ? ec : timed_out();
}

}  // namespace

coroutine& coroutine::operator=(coroutine&& other) noexcept {
    coroutine replaced(std::move(other));
    std::swap(frame_, replaced.frame_);
    return *this;
}

coroutine::~coroutine() {
    if (frame_) {
        frame_.destroy();
    }
}

void coroutine::then(on_end ended) {
    if (frame_.done()) {
        ended(await_resume());
    } else {
        frame_.promise().ended_ = std::move(ended);
    }
}

void coroutine::await_suspend(std::coroutine_handle<> waiter) {
    frame_.promise().ended_ = [waiter](error_code /*result*/) { waiter.resume(); };
}

error_code coroutine::await_resume() const noexcept {
    return frame_.promise().result_;
}

void coroutine::promise_type::report_end::await_suspend(
    std::coroutine_handle<promise_type> frame) noexcept {
    try {
        if (const on_end ended = std::exchange(frame.promise().ended_, {})) {
            ended(frame.promise().result_);
        }
    } catch (const std::exception& failure) {
        log(log_level::error, "while setting up a connection: ", failure.what());
    }
}

coroutine sleep_for(boost::asio::io_context& io, std::chrono::milliseconds delay) {
    const oneshot expired;
    boost::asio::steady_timer timer(io, delay);
    timer.async_wait(expired.handler());
    co_return co_await expired;
}

coroutine reschedule(boost::asio::io_context& io) {
    const oneshot turn;
    boost::asio::post(io, turn.handler());
    co_return co_await turn;
}

coroutine until_ready(boost::asio::io_context& io, int fd, bool or_writable) {
    using descriptor = boost::asio::posix::stream_descriptor;
    descriptor watched(io);
    const std::unique_ptr<descriptor, void (*)(descriptor*)> never_closed(
        &watched, [](descriptor* borrowed) { borrowed->release(); });
    if (error_code ec; watched.assign(fd, ec)) {
        co_return system_failure(error::out_of_resources, "cannot wait on a descriptor",
                                 ec.value());
    }
    const oneshot ready;
    watched.async_wait(descriptor::wait_read, ready.handler());
    if (or_writable) {
        watched.async_wait(descriptor::wait_write, ready.handler());
    }
    co_return co_await ready;
}

coroutine first_of(coroutine one, coroutine other) {
    const oneshot ended;
    // Locals go when this ends, whereas parameters last as long as its frame.
    std::pair both(std::move(one), std::move(other));
    both.first.then(ended.handler());
    both.second.then(ended.handler());
    co_return co_await ended;
}

coroutine with_timeout(boost::asio::io_context& io, std::chrono::milliseconds limit,
                       coroutine work) {
    return limit.count() > 0 ? first_of(std::move(work), time_out(io, limit)) : std::move(work);
}

}  // namespace millrace::detail
