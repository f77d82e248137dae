#include "protocol/leftovers.hpp"

#include "base/log.hpp"
#include "protocol/connection.hpp"

namespace millrace::detail {

void leftovers::keep(connection& closed) noexcept {
    if (decltype(kept_)::holds(closed)) {
        return;
    }
    kept_.push_back(closed);
    ++count_;
    closed.in().count_against(messages_);
    while (unwanted() && full() && !kept_.empty()) {
        connection& oldest = kept_.front();
        log(log_level::info, "dropping what ", oldest.remote_address(),
            " sent and its endpoint never received");
        forget(oldest);
        oldest.in().drop_unmatched();
        ++dropped_;
    }
}

void leftovers::forget(connection& closed) noexcept {
    if (decltype(kept_)::holds(closed)) {
        decltype(kept_)::remove(closed);
        --count_;
    }
}

bool leftovers::full() const noexcept {
    return messages_.used + count_ * sizeof(connection) > room;
}

void leftovers::on_first_context_receive() noexcept {
    context_receives_ = true;
    if (dropped_ != 0) {
        log(log_level::warning, "this is the first receive on the context itself, and what ",
            dropped_,
            " closed endpoints had left unreceived is gone; call try_peek on the context at the "
            "start to have it kept");
    }
}

}  // namespace millrace::detail
