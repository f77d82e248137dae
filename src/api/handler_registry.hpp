#pragma once

#include <atomic>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/io_context.hpp>
#include <memory>
#include <millrace/detail/handler_operation.hpp>
#include <vector>

#include "base/spin_lock.hpp"

namespace millrace::detail {

/// The handlers that one execution context is still owed, and the contexts that use its executor.
/// It ends them if the execution context goes first.
///
/// For an `io_context` it also holds the handlers that are ready, so that a run of them takes one
/// trip through Asio's queue.
class handler_registry final : public boost::asio::execution_context::service {
public:
    using key_type = handler_registry;
    static inline boost::asio::execution_context::id id;

    explicit handler_registry(boost::asio::execution_context& owner) : service(owner) {}
    handler_registry(const handler_registry&) = delete;
    handler_registry& operator=(const handler_registry&) = delete;
    ~handler_registry() override;

    static handler_registry& of(boost::asio::execution_context& where);

    void add(const std::shared_ptr<core>& user);
    void add(handler_base& owed) noexcept;

    /// For an `io_context`: has the handler run of an operation that was never `add`ed.
    void make_ready(handler_base& done) noexcept;

    /// Has the handler of a completed operation run.
    void deliver(handler_base& done) noexcept;

private:
    class drain;

    void shutdown() override;
    bool abandon_some() noexcept;
    void queue_drain() noexcept;
    void run_ready();
    void discard_ready() noexcept;
    bool push_ready(handler_base& done) noexcept;
    handler_base* pop_ready() noexcept;
    boost::asio::io_context& io() noexcept {
        return static_cast<boost::asio::io_context&>(context());
    }

    spin_lock lock_;
    handler_base* newest_ = nullptr;
    std::size_t awaited_ = 0;  ///< Those without a `post`, which hold one count of work together.
    operation* first_ready_ = nullptr;
    operation** last_ready_ = &first_ready_;
    bool drain_queued_ = false;  ///< Always, while any is ready.
    std::uint64_t posts_begun_ = 0;
    std::atomic<std::uint64_t> posts_ended_{0};
    std::vector<std::weak_ptr<core>> cores_;
};

}  // namespace millrace::detail
