#include "api/handler_registry.hpp"

#include <boost/asio/system_executor.hpp>
#include <thread>

#include "api/core.hpp"
#include "api/executor_link.hpp"
#include "base/log.hpp"

namespace millrace::detail {

namespace asio = boost::asio;

namespace {

/// Ready handlers that run before the `io_context`'s other work gets a turn.
constexpr int handlers_per_drain = 64;

/// Changes whenever a registry goes, since another execution context may get the same address.
std::atomic<std::uint64_t> registry_epoch{1};

void post_or_drop(handler_base& done) noexcept {
    try {
        done.post(done);
    } catch (const std::exception& failure) {
        log(log_level::error,
            "a handler was destroyed uncalled, as its executor refused it: ", failure.what());
    }
}

void deliver_to_handler(operation& completed) noexcept {
    auto& done = static_cast<handler_base&>(completed);
    if (done.registry != nullptr) {
        done.registry->deliver(done);
    } else {
        const asio::any_io_executor context_work = std::move(done.context_work);
        post_or_drop(done);
    }
}

}  // namespace

/// What an `io_context` queues. Destroyed unrun, it destroys the ready handlers uncalled.
class handler_registry::drain {
public:
    explicit drain(handler_registry& of) noexcept : of_(&of) {}
    void operator()() { of_.release()->run_ready(); }

private:
    struct discard {
        void operator()(handler_registry* of) const noexcept { of->discard_ready(); }
    };

    std::unique_ptr<handler_registry, discard> of_;
};

handler_registry::~handler_registry() {
    ++registry_epoch;
}

handler_registry& handler_registry::of(asio::execution_context& where) {
    [[gnu::tls_model("initial-exec")]] thread_local struct {
        const asio::execution_context* where;
        handler_registry* registry;
        std::uint64_t epoch;
    } last{};
    if (const std::uint64_t epoch = registry_epoch; last.where != &where || last.epoch != epoch) {
        last = {&where, &asio::use_service<handler_registry>(where), epoch};
    }
    return *last.registry;
}

void handler_registry::add(const std::shared_ptr<core>& user) {
    const std::scoped_lock lock(lock_);
    std::erase_if(cores_, [](const auto& each) { return each.expired(); });
    cores_.push_back(user);
}

void handler_registry::add(handler_base& owed) noexcept {
    const std::scoped_lock lock(lock_);
    owed.registry = this;
    owed.older = std::exchange(newest_, &owed);
    if (owed.older != nullptr) {
        owed.older->newer = &owed;
    }
    if (owed.post == nullptr && awaited_++ == 0) {
        io().get_executor().on_work_started();
    }
}

void handler_registry::deliver(handler_base& done) noexcept {
    std::optional<asio::any_io_executor> context_work;
    if (done.context_work) {
        context_work = std::move(done.context_work);
    }
    const bool posts_itself = done.post != nullptr;
    std::unique_lock lock(lock_);
    (done.newer != nullptr ? done.newer->older : newest_) = done.older;
    if (done.older != nullptr) {
        done.older->newer = done.newer;
    }
    const bool needs_drain = !posts_itself && push_ready(done);
    const bool was_last = !posts_itself && --awaited_ == 0;
    if (!posts_itself && !needs_drain && !was_last && !context_work) {
        return;
    }
    ++posts_begun_;
    lock.unlock();
    if (posts_itself) {
        post_or_drop(done);
    } else if (needs_drain) {
        queue_drain();
    }
    if (was_last) {
        io().get_executor().on_work_finished();
    }
    context_work.reset();  // After the next line its execution context may be gone.
    ++posts_ended_;
}

void handler_registry::make_ready(handler_base& done) noexcept {
    std::unique_lock lock(lock_);
    if (push_ready(done)) {
        lock.unlock();
        queue_drain();
    }
}

/// Returns whether the caller must queue a drain.
bool handler_registry::push_ready(handler_base& done) noexcept {
    done.next = nullptr;
    *std::exchange(last_ready_, &done.next) = &done;
    return !std::exchange(drain_queued_, true);
}

void handler_registry::queue_drain() noexcept {
    try {
        queue_on(io().get_executor(), drain(*this), asio::execution::relationship.fork);
    } catch (const std::bad_alloc&) {
        log(log_level::error, "handlers were destroyed uncalled, for want of memory to queue them");
    }
}

handler_base* handler_registry::pop_ready() noexcept {
    operation* const first = first_ready_;
    first_ready_ = first != nullptr ? first->next : nullptr;
    if (first_ready_ == nullptr) {
        last_ready_ = &first_ready_;
    }
    return static_cast<handler_base*>(first);
}

// Another drain is queued before each handler runs, if any is left. So the others do not wait for
// one that blocks, throws or runs the `io_context` itself, and its other threads take part.
void handler_registry::run_ready() {
    for (int count = 0; count < handlers_per_drain && (count == 0 || !io().stopped()); ++count) {
        std::unique_lock lock(lock_);
        drain_queued_ = drain_queued_ && count != 0;
        handler_base* const due = pop_ready();
        const bool needs_drain = first_ready_ != nullptr && !std::exchange(drain_queued_, true);
        lock.unlock();
        if (due == nullptr) {
            return;
        }
        if (needs_drain) {
            queue_drain();
        }
        due->conclude(*due, true);
    }
}

void handler_registry::discard_ready() noexcept {
    for (;;) {
        std::unique_lock lock(lock_);
        handler_base* const unrun = pop_ready();
        drain_queued_ = unrun != nullptr;
        lock.unlock();
        if (unrun == nullptr) {
            return;
        }
        unrun->conclude(*unrun, false);
    }
}

// The scheduler is shut down after this, and destroys the handlers that this has it queue.
void handler_registry::shutdown() {
    for (const std::weak_ptr<core>& each : std::exchange(cores_, {})) {
        if (const auto user = each.lock(); user && !user->inherited()) {
            user->shut_down();
            user->executor->unlink();
        }
    }
    while (abandon_some()) {
        std::this_thread::yield();
    }
}

/// Ends the operations of one context. False once no handler is owed.
bool handler_registry::abandon_some() noexcept {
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

void enlist(handler_base& owed, asio::execution_context* where) {
    owed.deliver = deliver_to_handler;
    if (where != nullptr) {
        handler_registry::of(*where).add(owed);
    }
}

handler_registry* batch_of(const asio::any_io_executor& where) {
    const auto* plain = plain_executor(where);
    return plain != nullptr ? &handler_registry::of(plain->context()) : nullptr;
}

void enlist(handler_base& owed, handler_registry& batch) {
    if (!owed.owner || !owed.owner->executor->runs_on(batch.context())) {
        owed.context_work =
            asio::prefer(executor_of(owed.owner.get()), asio::execution::outstanding_work.tracked);
    }
    owed.deliver = deliver_to_handler;
    batch.add(owed);
}

void make_ready(handler_registry& batch, handler_base& done) noexcept {
    batch.make_ready(done);
}

}  // namespace millrace::detail
