#pragma once

#include <millrace/detail/completion.hpp>
#include <set>
#include <utility>

#include "base/blocks.hpp"
#include "base/error.hpp"

namespace millrace::detail {

/// An operation that has started and not completed.
class pending {
public:
    explicit pending(completion& result) noexcept : done(result) {}
    pending(const pending&) = delete;
    pending& operator=(const pending&) = delete;
    virtual ~pending() = default;

    /// Withdraws it if it can still be withdrawn. It may complete, and be gone, before this
    /// returns.
    virtual void cancel(const error_code& why) noexcept = 0;

    /// Ends it soon whatever that costs, even its connection.
    virtual void abandon() noexcept { cancel(operation_aborted()); }

    completion& done;
};

/// The deadlines of pending operations, and the completions that wait to be delivered.
class completion_queue {
public:
    /// Makes `work` cancellable. Until it is linked anywhere else, `forget` undoes this.
    void begin(pending& work, time_point deadline) {
        if (deadline != never) {
            deadlines_.emplace(deadline, &work.done);
            deadlines_changed = true;
        }
        work.done.deadline = deadline;
        work.done.work = &work;
    }

    void forget(completion& done) noexcept {
        done.work = nullptr;
        forget_deadline(done);
    }

    void complete(completion& done) noexcept {
        forget(done);
        done.next = nullptr;
        *last_ = &done;
        last_ = &done.next;
    }

    void complete(completion& done, const error_code& ec) noexcept {
        done.error = ec;
        complete(done);
    }

    /// Hands over all that have completed, in order, chained by `next`.
    completion* take() noexcept {
        last_ = &first_;
        return std::exchange(first_, nullptr);
    }

    [[nodiscard]] time_point next_deadline() const noexcept {
        return deadlines_.empty() ? never : deadlines_.begin()->first;
    }

    void expire(time_point now) noexcept {
        while (next_deadline() <= now) {
            completion& late = *deadlines_.begin()->second;
            forget_deadline(late);
            late.work->cancel(timed_out());
        }
    }

    bool deadlines_changed = false;

private:
    using entry = std::pair<time_point, completion*>;

    void forget_deadline(completion& done) noexcept {
        if (done.deadline != never) [[unlikely]] {
            erase_deadline(done);
        }
    }

    [[gnu::noinline]] void erase_deadline(completion& done) noexcept {
        deadlines_.erase({std::exchange(done.deadline, never), &done});
        deadlines_changed = true;
    }

    std::set<entry, std::less<>, block_allocator<entry>> deadlines_;
    completion* first_ = nullptr;
    completion** last_ = &first_;
};

}  // namespace millrace::detail
