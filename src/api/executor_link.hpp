#pragma once

#include <atomic>
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/io_context.hpp>
#include <memory>
#include <optional>

#include "base/blocks.hpp"
#include "progress/spin_policy.hpp"

namespace millrace::detail {

class core;

/// A context's executor, and the poller that runs on it for a short while after each operation, one
/// brief turn at a time, so that a reply needs no other thread and no handler is starved.
class executor_link {
public:
    /// Gives `owner` its executor, or with an empty one the system's. If the executor's execution
    /// context is destroyed first, that shuts `owner` down.
    static void attach(const std::shared_ptr<core>& owner, boost::asio::any_io_executor executor);

    /// The execution context is going.
    void unlink() noexcept;

    [[nodiscard]] const boost::asio::any_io_executor& executor() const noexcept {
        return executor_;
    }
    [[nodiscard]] bool runs_on(const boost::asio::execution_context& io) const noexcept {
        return plain_ && &plain_->context() == &io;
    }

    void on_started(const std::shared_ptr<core>& owner) noexcept;

private:
    class poller;

    boost::asio::any_io_executor executor_;
    std::optional<boost::asio::io_context::executor_type> plain_;  ///< The same, if it is one.
    bool polls_ = false;  ///< It is the application's, not the system's.
    std::atomic<bool> poller_queued_{false};
    std::atomic<bool> started_{false};  ///< An operation was, since the poller last looked.
    spin_policy spinning_;
};

/// The `io_context` executor inside `where`, if that is what it holds.
inline const boost::asio::io_context::executor_type* plain_executor(
    const boost::asio::any_io_executor& where) {
    using plain = boost::asio::io_context::executor_type;
    // In Boost 1.81, `target` does not check the type.
    return where.target_type() == typeid(plain) ? where.target<plain>() : nullptr;
}

/// Queues `work` in a block from the cache: Asio itself recycles only two blocks a thread.
template <class Work, class Relationship>
void queue_on(const boost::asio::io_context::executor_type& where, Work work,
              Relationship relationship) {
    namespace execution = boost::asio::execution;
    boost::asio::require(where, execution::blocking.never, relationship,
                         execution::allocator(block_allocator<void>()))
        .execute(std::move(work));
}

}  // namespace millrace::detail
