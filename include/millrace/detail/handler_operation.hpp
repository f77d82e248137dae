#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/associated_allocator.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/cancellation_type.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <memory>
#include <millrace/detail/handle.hpp>
#include <optional>
#include <type_traits>
#include <utility>

namespace millrace::detail {

class handler_registry;
class cancel_relay;

/// The operation behind an Asio handler, less the handler.
struct handler_base : operation {
    std::shared_ptr<core> owner;
    cancel_relay* relay = nullptr;

    /// Work on the context's own executor, when the handler may run on another.
    boost::asio::any_io_executor context_work;

    // Its place among the handlers that the same execution context is owed.
    handler_registry* registry = nullptr;
    handler_base* older = nullptr;
    handler_base* newer = nullptr;

    /// Queues the handler on its executor, unless that is an `io_context`'s own.
    void (*post)(handler_base&) = nullptr;

    /// Calls the handler, or destroys it uncalled. Either frees the operation.
    void (*conclude)(handler_base&, bool call) = nullptr;
};

/// The context's executor, or the system executor where there is no context or it has none.
MILLRACE_API const boost::asio::any_io_executor& executor_of(const core* owner) noexcept;

inline const boost::asio::any_io_executor& executor_of(const handle* state) noexcept {
    return executor_of(state != nullptr ? state->owner().get() : nullptr);
}

/// Prepares `owed` to be started. If `where` is destroyed first, it ends the operation.
MILLRACE_API void enlist(handler_base& owed, boost::asio::execution_context* where);

/// Where the handlers of `where` run in batches, if it holds an `io_context`'s own executor. The
/// registry then holds the work for them. Doing that through `any_io_executor` would take several
/// copies of it, and memory from Asio, which recycles only two blocks a thread.
MILLRACE_API handler_registry* batch_of(const boost::asio::any_io_executor& where);
MILLRACE_API void enlist(handler_base& owed, handler_registry& batch);

/// Has the handler run of an operation that ended without being enlisted.
MILLRACE_API void make_ready(handler_registry& batch, handler_base& done) noexcept;

/// Has the context's executor poll the engine for a while, now that a handler waits on it.
MILLRACE_API void poll_from_executor(const std::shared_ptr<core>& owner) noexcept;

/// What a cancellation slot holds. It and its operation unlink each other when either goes, so a
/// late signal finds nothing.
class cancel_relay {
public:
    explicit cancel_relay(handler_base& owed) noexcept : operation_(&owed) { owed.relay = this; }
    cancel_relay(const cancel_relay&) = delete;
    cancel_relay& operator=(const cancel_relay&) = delete;
    ~cancel_relay() { unlink(); }

    void operator()(boost::asio::cancellation_type type) const noexcept {
        if (operation_ != nullptr && operation_->owner &&
            type != boost::asio::cancellation_type::none) {
            cancel(*operation_->owner, *operation_);
        }
    }

    void unlink() noexcept {
        if (operation_ != nullptr) {
            std::exchange(operation_, nullptr)->relay = nullptr;
        }
    }

private:
    handler_base* operation_;
};

/// Holds a completion handler from initiation until it has run or been destroyed.
template <class Result, class Handler>
class handler_operation final : public handler_base {
    using executor = boost::asio::associated_executor_t<Handler, boost::asio::any_io_executor>;
    using allocator = boost::asio::associated_allocator_t<Handler>;
    using traits =
        typename std::allocator_traits<allocator>::template rebind_traits<handler_operation>;
    static constexpr bool pooled = std::is_same_v<allocator, std::allocator<void>> &&
                                   alignof(Handler) <= alignof(std::max_align_t);

    /// The executor of an `any_completion_handler` cannot promise not to run it on the spot.
    static constexpr bool can_queue =
        !boost::asio::execution::is_executor<executor>::value ||
        boost::asio::can_require<executor, boost::asio::execution::blocking_t::never_t>::value;

    /// Destroys an operation, and the endpoint or message that nobody will now be given.
    struct discard {
        void operator()(handler_operation* self) const noexcept {
            result_of<Result>::take(*self, self->owner);
            // The handler may own the memory that its allocator hands out, so it goes last.
            const Handler handler(std::move(self->handler_));
            release(self, boost::asio::get_associated_allocator(handler));
        }
    };

public:
    using pointer = std::unique_ptr<handler_operation, discard>;

    static pointer make(Handler&& handler) {
        typename traits::allocator_type memory(boost::asio::get_associated_allocator(handler));
        void* block = nullptr;
        if constexpr (pooled) {
            block = allocate_block(sizeof(handler_operation));
        } else {
            block = traits::allocate(memory, 1);
        }
        pointer self(new (block) handler_operation(std::move(handler)));
        auto slot = boost::asio::get_associated_cancellation_slot(self->handler_);
        if (slot.is_connected()) {
            slot.template emplace<cancel_relay>(*self);
        }
        return self;
    }

    [[nodiscard]] handler_registry* batch(const handle* state) const {
        if constexpr (pooled && std::is_same_v<executor, boost::asio::any_io_executor>) {
            return batch_of(boost::asio::get_associated_executor(handler_, executor_of(state)));
        } else {
            return nullptr;
        }
    }

    /// Prepares it to be started, given its `batch`.
    void enlist(const handle* state, handler_registry* batch) {
        if (state != nullptr) {
            owner = state->owner();
        }
        if (batch != nullptr) {
            detail::enlist(*this, *batch);
        } else {
            const boost::asio::any_io_executor& fallback = executor_of(state);
            enlist_on(boost::asio::get_associated_executor(handler_, fallback), fallback);
        }
    }

private:
    /// What the executor queues. Destroyed unrun, it destroys the handler uncalled.
    struct runner {
        // Not the handler's own, which need not be safe on the thread that delivers.
        using allocator_type = block_allocator<void>;

        pointer self;

        [[nodiscard]] allocator_type get_allocator() const noexcept { return {}; }
        void operator()() { self.release()->run(); }
    };

    explicit handler_operation(Handler&& handler) : handler_(std::move(handler)) {
        conclude = [](handler_base& base, bool call) {
            auto* const self = static_cast<handler_operation*>(&base);
            call ? self->run() : discard{}(self);
        };
    }

    void enlist_on(const executor& own, const boost::asio::any_io_executor& fallback) {
        work_.emplace(own);
        post = [](handler_base& base) {
            auto& self = static_cast<handler_operation&>(base);
            const executor where = self.work_->get_executor();
            if constexpr (can_queue) {
                boost::asio::post(where, runner{pointer(&self)});
            } else {
                const boost::asio::any_io_executor through = executor_of(self.owner.get());
                boost::asio::post(through, [where, next = runner{pointer(&self)}]() mutable {
                    where.execute(std::move(next));
                });
            }
        };
        if (!is_fallback(own, fallback)) {
            context_work =
                boost::asio::prefer(fallback, boost::asio::execution::outstanding_work.tracked);
        }
        detail::enlist(*this, context_of(own));
    }

    static bool is_fallback(const executor& own, const boost::asio::any_io_executor& fallback) {
        if constexpr (std::is_same_v<executor, boost::asio::any_io_executor>) {
            return own == fallback;
        } else {
            return false;
        }
    }

    static boost::asio::execution_context* context_of(const executor& where) {
        if constexpr (requires { where.context(); }) {
            return &where.context();
        } else if constexpr (boost::asio::can_query<const executor&,
                                                    boost::asio::execution::context_t>::value) {
            return &boost::asio::query(where, boost::asio::execution::context);
        } else {
            return nullptr;
        }
    }

    static void release(handler_operation* self, const allocator& from) noexcept {
        if (self->relay != nullptr) {
            self->relay->unlink();
        }
        typename traits::allocator_type memory(from);
        self->~handler_operation();
        if constexpr (pooled) {
            free_block(self, sizeof(handler_operation));
        } else {
            traits::deallocate(memory, self, 1);
        }
    }

    /// Frees the operation before the handler runs, which can then reuse the memory.
    void run() {
        if (relay != nullptr) {
            boost::asio::get_associated_cancellation_slot(handler_).clear();
        }
        Handler handler(std::move(handler_));
        const auto running = std::move(work_);
        if constexpr (std::is_void_v<Result>) {
            const error_code ec = error;
            release(this, boost::asio::get_associated_allocator(handler));
            std::move(handler)(ec);
        } else {
            Result value = result_of<Result>::take(*this, owner);
            const error_code ec = error;
            release(this, boost::asio::get_associated_allocator(handler));
            std::move(handler)(ec, std::move(value));
        }
    }

    Handler handler_;
    std::optional<boost::asio::executor_work_guard<executor>> work_;
};

}  // namespace millrace::detail
