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
    if (of.work == nullptr || std::exchange(of.aborting, true)) {
        return;
    }
    if (of.deadline != never) {
        erase_deadline(of);
    }
    try {
        of.abort_at = now + abort_grace;
        add_deadline(of, of.abort_at);
    } catch (const std::bad_alloc&) {
        of.work->abandon();
        return;
    }
    of.work->abort(why);
}

}  // namespace millrace::detail
