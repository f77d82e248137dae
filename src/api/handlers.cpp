#include <boost/asio/defer.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/system_executor.hpp>
#include <millrace/detail/handler_operation.hpp>
#include <thread>
#include <vector>

#include "api/core.hpp"
#include "api/executor_link.hpp"
#include "base/blocks.hpp"
#include "base/log.hpp"

// What Asio handlers need besides their templates: delivery, polling from their executor, and an
// end when their execution context goes first.

namespace millrace::detail {

namespace asio = boost::asio;

namespace {

constexpr auto relaxed = std::memory_order_relaxed;  // For hints, which a tick makes good.

/// Changes whenever a registry goes, since another execution context may get the same address.
std::atomic<std::uint64_t> registry_epoch{1};

}  // namespace

/// The handlers that one execution context is still owed, and the contexts that use its executor.
class handler_registry final : public asio::execution_context::service {
public:
    using key_type = handler_registry;
    static inline asio::execution_context::id id;

    explicit handler_registry(asio::execution_context& owner) : service(owner) {}
    handler_registry(const handler_registry&) = delete;
    handler_registry& operator=(const handler_registry&) = delete;
    ~handler_registry() override { ++registry_epoch; }

    static handler_registry& of(asio::execution_context& where) {
        thread_local struct {
            const asio::execution_context* where;
            handler_registry* registry;
            std::uint64_t epoch;
        } last{};
        if (const std::uint64_t epoch = registry_epoch;
            last.where != &where || last.epoch != epoch) {
            last = {&where, &asio::use_service<handler_registry>(where), epoch};
        }
        return *last.registry;
    }

    void add(const std::shared_ptr<core>& user) {
        const std::scoped_lock lock(lock_);
        std::erase_if(cores_, [](const auto& each) { return each.expired(); });
        cores_.push_back(user);
    }

    void add(handler_base& operation) noexcept {
        const std::scoped_lock lock(lock_);
        operation.registry = this;
        operation.older = std::exchange(newest_, &operation);
        if (operation.older != nullptr) {
            operation.older->newer = &operation;
        }
    }

    void begin_posting(handler_base& operation) noexcept {
        const std::scoped_lock lock(lock_);
        (operation.newer != nullptr ? operation.newer->older : newest_) = operation.older;
        if (operation.older != nullptr) {
            operation.older->newer = operation.newer;
        }
        ++posts_begun_;
    }

    void end_posting() noexcept { ++posts_ended_; }

private:
    // The scheduler is shut down after this, and destroys the handlers that this has it queue.
    void shutdown() override {
        for (const std::weak_ptr<core>& each : std::exchange(cores_, {})) {
            if (const auto user = each.lock(); user && !user->inherited()) {
                user->shut_down();
                user->executor->polls = false;
                user->executor->executor = asio::system_executor();
            }
        }
        while (abandon_some()) {
            std::this_thread::yield();
        }
    }

    /// Ends the operations of one context. False once no handler is owed.
    bool abandon_some() noexcept {
        std::unique_lock lock(lock_);
        if (newest_ == nullptr) {
            return posts_ended_ != posts_begun_;
        }
        const std::shared_ptr<core> user = newest_->owner;
        lock.unlock();
        if (!user) {
            return true;
        }
        if (user->inherited()) {
            return false;
        }
        // Abandoning a transfer aborts its connection, which may still have earlier sends in it.
        user->start_delivery();
        user->await_delivery();
        {
            const driver::session held(user->drive);
            const std::scoped_lock again(lock_);
            for (const handler_base* each = newest_; each != nullptr; each = each->older) {
                if (each->owner == user && each->work != nullptr) {
                    each->work->abandon();
                }
            }
        }
        user->drive.turn();
        return true;
    }

    engine_lock lock_;
    handler_base* newest_ = nullptr;
    std::uint64_t posts_begun_ = 0;
    std::atomic<std::uint64_t> posts_ended_{0};
    std::vector<std::weak_ptr<core>> cores_;
};

namespace {

void deliver_to_handler(completion& done) noexcept {
    auto& operation = static_cast<handler_base&>(done);
    handler_registry* const registry = operation.registry;
    std::optional<asio::any_io_executor> context_work;
    if (operation.context_work) {
        context_work = std::move(operation.context_work);
    }
    if (registry != nullptr) {
        registry->begin_posting(operation);
    }
    try {
        operation.post(operation);
    } catch (const std::exception& failure) {
        log(log_level::error,
            "a handler was destroyed uncalled, as its executor refused it: ", failure.what());
    }
    context_work.reset();  // After the next line its execution context may be gone.
    if (registry != nullptr) {
        registry->end_posting();
    }
}

/// The `io_context` executor inside `where`, if that is what it holds.
const asio::io_context::executor_type* plain_executor(const asio::any_io_executor& where) {
    using plain = asio::io_context::executor_type;
    // In Boost 1.81, `target` does not check the type.
    return where.target_type() == typeid(plain) ? where.target<plain>() : nullptr;
}

/// Queues `work` in a block from the cache.
template <class Work, class Relationship>
void queue(const asio::io_context::executor_type& where, Work work, Relationship relationship) {
    asio::require(where, asio::execution::blocking.never, relationship,
                  asio::execution::allocator(block_allocator<void>()))
        .execute(std::move(work));
}

asio::io_context::executor_type executor_owed(const handler_base& operation) noexcept {
    return static_cast<asio::io_context&>(operation.registry->context()).get_executor();
}

/// What an `io_context` queues. Destroyed unrun, it destroys the handler uncalled.
struct queued_handler {
    static void conclude(handler_base& due, bool call) {
        executor_owed(due).on_work_finished();  // Being queued counts as work too.
        due.conclude(due, call);
    }

    struct discard {
        void operator()(handler_base* unrun) const noexcept { conclude(*unrun, false); }
    };
    std::unique_ptr<handler_base, discard> operation;

    void operator()() { conclude(*operation.release(), true); }
};

void post_to_io_context(handler_base& operation) {
    queue(executor_owed(operation), queued_handler{{&operation, {}}},
          asio::execution::relationship.fork);
}

/// Polls the engine from the application's executor for a short while after each operation, one
/// brief turn at a time, so that a reply needs no other thread and no handler is starved.
class poller {
public:
    explicit poller(std::shared_ptr<core> owner) noexcept : owner_(std::move(owner)) {}

    void operator()() {
        executor_link& link = *owner_->executor;
        if (owner_->inherited()) {
            return;
        }
        if (!busy(link) && !patient()) {
            owner_->drive.stand_down();
            link.poller_queued = false;
            return;
        }
        requeue();
    }

    /// As a continuation, which wakes none of the executor's other threads.
    void requeue() {
        // Each way copies the executor: once queued, the poller may run elsewhere and free the
        // core.
        if (const auto* plain = plain_executor(owner_->executor->executor)) {
            queue(*plain, std::move(*this), asio::execution::relationship.continuation);
        } else {
            const asio::any_io_executor where = owner_->executor->executor;
            asio::defer(where, std::move(*this));
        }
    }

private:
    static constexpr unsigned most_skips = 64;
    static constexpr unsigned polls_per_turn = 16;

    bool busy(executor_link& link) noexcept {
        bool active = link.started.load(relaxed);
        if (active) {
            link.started.store(false, relaxed);
            owner_->drive.note_driving();
        }
        // Not polling lets a run of sends gather into one batch, and a run of receives catch up
        // with the messages that wait, so that later ones go straight from the link to their
        // buffers.
        if (owner_->in_a_run.load(relaxed) && ++skips_ < most_skips) {
            owner_->in_a_run.store(false, relaxed);
            idle_since_ = never;
            return true;
        }
        skips_ = 0;
        const unsigned polls = active ? 1 : polls_per_turn;
        for (unsigned count = 0; count < polls; ++count) {
            if (owner_->drive.turn()) {
                active = true;
                break;
            }
        }
        if (active) {
            idle_since_ = never;
        }
        return active;
    }

    bool patient() noexcept {
        const time_point now = time_point::clock::now();
        idle_since_ = std::min(idle_since_, now);
        return now - idle_since_ < driver::patience;
    }

    std::shared_ptr<core> owner_;
    time_point idle_since_ = never;
    unsigned skips_ = 0;
};

}  // namespace

void link_executor(const std::shared_ptr<core>& owner, asio::any_io_executor executor) {
    owner->executor = std::make_shared<executor_link>();
    executor_link& link = *owner->executor;
    link.polls = executor && executor != asio::any_io_executor(asio::system_executor());
    link.executor = link.polls ? std::move(executor) : asio::system_executor();
    if (link.polls) {
        handler_registry::of(asio::query(link.executor, asio::execution::context)).add(owner);
    }
}

const asio::any_io_executor& executor_of(const core* owner) noexcept {
    static const asio::any_io_executor system = asio::system_executor();
    return owner != nullptr ? owner->executor->executor : system;
}

void enlist(handler_base& operation, asio::execution_context* where) {
    operation.deliver = deliver_to_handler;
    if (where != nullptr) {
        handler_registry::of(*where).add(operation);
    }
}

bool enlist_on_io_context(handler_base& operation, const asio::any_io_executor& where) {
    const auto* plain = plain_executor(where);
    if (plain == nullptr) {
        return false;
    }
    const asio::any_io_executor& fallback = executor_of(operation.owner.get());
    if (const auto* same = plain_executor(fallback); same == nullptr || *same != *plain) {
        operation.context_work = asio::prefer(fallback, asio::execution::outstanding_work.tracked);
    }
    operation.post = post_to_io_context;
    enlist(operation, &plain->context());
    plain->on_work_started();
    return true;
}

void poll_from_executor(const std::shared_ptr<core>& owner) noexcept {
    executor_link& link = *owner->executor;
    if (owner->inherited()) {
        return;
    }
    if (!link.polls) {
        owner->thread.hand_over();
        return;
    }
    link.started.store(true, relaxed);
    if (link.poller_queued.load(relaxed) || link.poller_queued.exchange(true)) {
        return;
    }
    try {
        poller(owner).requeue();
    } catch (const std::exception&) {
        link.poller_queued = false;  // The progress thread does the work instead.
    }
}

}  // namespace millrace::detail
