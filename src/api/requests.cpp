#include <algorithm>
#include <boost/system/system_error.hpp>
#include <millrace/detail/request_state.hpp>

#include "api/core.hpp"

namespace millrace::detail {

void cancel(core& owner, operation& done) noexcept {
    if (owner.inherited()) {
        return;
    }
    const driver::session held(owner.drive);
    if (done.work != nullptr) {
        done.work->cancel(operation_aborted());
    }
}

void abort(core& owner, operation& done) noexcept {
    if (!owner.inherited()) {
        const time_point now = time_point::clock::now();
        driver::session(owner.drive)->completions().abort(done, operation_aborted(), now);
    }
}

void detach(request_base& pending, void (*destroy)(operation&) noexcept) noexcept {
    if (!pending.done()) {
        const std::shared_ptr<core> owner =
            pending.owner;  // The request may be gone before the end.
        if (owner->inherited()) {
            return;
        }
        const driver::session held(owner->drive);
        if (!pending.done()) {
            pending.deliver = destroy;
            return;
        }
    }
    destroy(pending);
}

void reject_empty_handle(operation& done) noexcept {
    core::reject(done, explain(error::invalid_argument, "the handle is empty"));
}

void drive_once(core& owner) noexcept {
    if (!owner.inherited()) {
        owner.drive.turn();
    }
}

void flush_gathered(core& owner) noexcept {
    if (!owner.inherited()) {
        owner.drive.flush();
    }
}

void drive_until_any(std::span<request_base* const> requests,
                     std::optional<std::chrono::nanoseconds> limit) noexcept {
    const time_point deadline = limit ? core::deadline_after(*limit) : never;
    for (request_base* each : requests) {
        if (each->owner->inherited()) {
            core::reject(*each, core::inheritance());
            return;
        }
    }
    core& first = *requests.front()->owner;
    if (std::all_of(requests.begin() + 1, requests.end(),
                    [&](const request_base* each) { return each->owner.get() == &first; })) {
        first.drive.wait(requests, deadline);
        return;
    }
    // The other contexts cannot wake this one's sleeper, so it looks again every tick.
    for (time_point now = time_point::clock::now(); now < deadline;
         now = time_point::clock::now()) {
        for (const request_base* each : requests) {
            each->owner->drive.turn();
            if (each->done()) {
                return;
            }
        }
        first.drive.wait(requests, std::min(deadline, now + first.drive.tick_period()));
    }
}

void throw_error(const error_code& code) {
    throw boost::system::system_error(code);
}

}  // namespace millrace::detail
