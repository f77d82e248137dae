#include "api/executor_link.hpp"

#include <boost/asio/defer.hpp>
#include <boost/asio/system_executor.hpp>

#include "api/core.hpp"
#include "api/handler_registry.hpp"

namespace millrace::detail {

namespace asio = boost::asio;

class executor_link::poller {
public:
    explicit poller(std::shared_ptr<core> owner) noexcept : owner_(std::move(owner)) {}

    void operator()() {
        executor_link& link = *owner_->executor;
        if (owner_->inherited()) {
            return;
        }
        if (busy(link) || patient(link)) {
            requeue();
        } else {
            owner_->drive.stand_down();
            link.poller_queued_ = false;
        }
    }

    /// As a continuation, which wakes none of the executor's other threads.
    void requeue() {
        // Each way copies the executor: once queued, the poller may run elsewhere and free the
        // core.
        if (const auto plain = owner_->executor->plain_) {
            queue_on(*plain, std::move(*this), asio::execution::relationship.continuation);
        } else {
            const asio::any_io_executor where = owner_->executor->executor_;
            asio::defer(where, std::move(*this));
        }
    }

private:
    static constexpr unsigned polls_per_turn = 16;

    bool busy(executor_link& link) noexcept {
        // Relaxed: a hint, which a tick makes good.
        bool active = link.started_.load(std::memory_order_relaxed);
        if (active) {
            link.started_.store(false, std::memory_order_relaxed);
            owner_->drive.note_driving();
        }
        const unsigned polls = active ? 1 : polls_per_turn;
        for (unsigned count = 0; count < polls; ++count) {
            if (owner_->drive.turn()) {
                active = true;
                if (idle_since_ != never && link.spinning_.limited()) {
                    link.spinning_.on_paid(time_point::clock::now() - idle_since_,
                                           owner_->drive.patience());
                }
                break;
            }
        }
        idle_since_ = active ? never : idle_since_;
        return active;
    }

    bool patient(executor_link& link) noexcept {
        const time_point now = time_point::clock::now();
        if (idle_since_ == never) {
            idle_since_ = now;
            allowed_ = link.spinning_.allowance(owner_->drive.patience());
        }
        if (now - idle_since_ < allowed_) {
            return true;
        }
        link.spinning_.on_wasted(allowed_, owner_->drive.patience());
        return false;
    }

    std::shared_ptr<core> owner_;
    time_point idle_since_ = never;
    std::chrono::nanoseconds allowed_{};
};

void executor_link::attach(const std::shared_ptr<core>& owner, asio::any_io_executor executor) {
    owner->executor = std::make_shared<executor_link>();
    executor_link& link = *owner->executor;
    link.unlink();
    if (executor && executor != link.executor_) {
        handler_registry::of(asio::query(executor, asio::execution::context)).add(owner);
        if (const auto* plain = plain_executor(executor)) {
            link.plain_ = *plain;
        }
        link.executor_ = std::move(executor);
        link.polls_ = true;
    }
}

void executor_link::unlink() noexcept {
    polls_ = false;
    plain_.reset();
    executor_ = asio::system_executor();
}

void executor_link::on_started(const std::shared_ptr<core>& owner) noexcept {
    if (!polls_) {
        owner->thread.hand_over();
        return;
    }
    // Relaxed: hints, which a tick makes good.
    started_.store(true, std::memory_order_relaxed);
    if (poller_queued_.load(std::memory_order_relaxed) || poller_queued_.exchange(true)) {
        return;
    }
    try {
        poller(owner).requeue();
    } catch (const std::exception&) {
        poller_queued_ = false;  // The progress thread does the work instead.
    }
}

const asio::any_io_executor& executor_of(const core* owner) noexcept {
    static const asio::any_io_executor system = asio::system_executor();
    return owner != nullptr ? owner->executor->executor() : system;
}

void poll_from_executor(const std::shared_ptr<core>& owner) noexcept {
    if (!owner->inherited()) {
        owner->executor->on_started(owner);
    }
}

}  // namespace millrace::detail
