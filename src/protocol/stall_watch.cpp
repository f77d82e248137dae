#include "protocol/stall_watch.hpp"

#include "base/log.hpp"
#include "protocol/engine.hpp"

namespace millrace::detail {

void stall_watch::begin(connection& sender) noexcept {
    if (!warned_ && &sender != overdue_ && !decltype(stalled_)::holds(sender)) {
        stalled_.push_back(sender);
        owner_.completions().note_timers_changed();
    }
}

void stall_watch::end(connection& sender) noexcept {
    if (!stalled_.empty() && &stalled_.front() == &sender) {
        due_ = never;
    }
    decltype(stalled_)::remove(sender);
    overdue_ = overdue_ == &sender ? nullptr : overdue_;
}

time_point stall_watch::advance(time_point now) noexcept {
    if (now >= due_) {
        due_ = never;
        overdue_ = &stalled_.pop_front();
        if (!overdue_->in().settled()) {
            warn(*overdue_);
        }
    }
    if (due_ == never && !stalled_.empty()) {
        due_ = now + patience();
    }
    return due_;
}

std::chrono::milliseconds stall_watch::patience() const noexcept {
    constexpr std::chrono::milliseconds longest = std::chrono::seconds(10);
    const std::chrono::milliseconds timeout = owner_.limits().peer_timeout;
    return timeout.count() != 0 ? std::min(timeout, longest) : longest;
}

void stall_watch::warn(connection& sender) noexcept {
    warned_ = true;
    overdue_ = nullptr;
    due_ = never;
    while (!stalled_.empty()) {
        stalled_.pop_front();
    }
    sender.guarded([&] {
        const std::string start = concat("sends from ", sender.remote_address(),
                                         " have been held up for ", format_duration(patience()));
        if (!sender.in().admitted()) {
            log(log_level::warning, start, ", because its connection has not been accepted");
            return;
        }
        const unmatched_messages& waiting = owner_.matching().unmatched();
        // Another sender's messages may be what has used up the budget.
        connection& culprit =
            sender.in().held() != 0 || waiting.size() == 0 ? sender : waiting.oldest()->from();
        std::string tags;
        for (const std::uint64_t tag : culprit.in().oldest_tags()) {
            tags += concat(tags.empty() ? "" : ", ", tag);
        }
        log(log_level::warning, start, " by messages that nothing receives: ", waiting.size(),
            " are waiting, and the oldest have the tags ", tags, "; receive or discard them");
    });
}

}  // namespace millrace::detail
