#include "protocol/completion_queue.hpp"

namespace millrace::detail {

void completion_queue::expire(time_point now) noexcept {
    while (next_deadline() <= now) {
        auto due = deadlines_.extract(deadlines_.begin());
        operation& late = *due.value().second;
        timers_changed_ = true;
        late.deadline = never;
        if (late.abort_at <= now) {
            late.aborting ? late.work->abandon() : abort(late, timed_out(), now);
            continue;
        }
        if (late.abort_at != never) {
            due.value().first = late.deadline = late.abort_at;
            deadlines_.insert(std::move(due));
        }
        late.work->cancel(timed_out());
    }
}

void completion_queue::abort(operation& of, const error_code& why, time_point now) noexcept {
    if (of.work != nullptr && !std::exchange(of.aborting, true)) {
        abort_until(of, why, now + abort_grace);
    }
}

void completion_queue::abort(operation& of, const error_code& why) noexcept {
    if (of.work != nullptr && !of.aborting) {
        abort_until(of, why, time_point());  // It falls due at once, and is then aborted again.
    }
}

void completion_queue::abort_until(operation& of, const error_code& why, time_point next) noexcept {
    if (of.deadline != never) {
        erase_deadline(of);
    }
    try {
        of.abort_at = next;
        add_deadline(of, of.abort_at);
    } catch (const std::bad_alloc&) {
        of.work->abandon();
        return;
    }
    of.work->abort(why);
}

void completion_queue::keep_inner(operation& done) noexcept {
    done.next = nullptr;
    *std::exchange(last_inner_, &done.next) = &done;
    chores_.note();
}

void completion_queue::finish_inner() noexcept {
    last_inner_ = &first_inner_;
    for (operation* next = std::exchange(first_inner_, nullptr); next != nullptr;) {
        static_cast<inner_operation*>(std::exchange(next, next->next))->on_done();
    }
}

}  // namespace millrace::detail
