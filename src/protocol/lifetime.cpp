#include "base/log.hpp"
#include "protocol/connection.hpp"
#include "protocol/engine.hpp"

// How a connection ends: gracefully, by failure, or by its peer's silence.

namespace millrace::detail {

class connection::close_waiter final : public pending, public list_hook<> {
public:
    close_waiter(completion& result, connection& of) noexcept : pending(result), of_(of) {}

    void cancel(const error_code& why) noexcept override {
        of_.touch();
        of_.owner().completions.complete(done, why);
        delete this;
    }

private:
    connection& of_;
};

connection::~connection() = default;

bool connection::held() const noexcept {
    return handles_ != 0 || !in.receives.empty() || in.fetching() || !out.idle() ||
           !waiters_.empty();
}

void connection::drop_handle() noexcept {
    if (--handles_ == 0) {
        touch();
        owner_.on_unwanted(*this);
    }
}

void connection::release() noexcept {
    if (--references_ == 0 && closed_) {
        owner_.on_unwanted(*this);
    }
}

void connection::close() noexcept {
    if (closer_ == closer::nobody && !closed_) {
        closer_ = closer::this_side;
        touch();
    }
}

void connection::wait_closed(completion& done, time_point deadline, bool closes) {
    if (closed_) {
        // Closing again is no error, even after an abort.
        owner_.completions.complete(
            done, closes && failure_ == operation_aborted() ? error_code{} : failure_);
        return;
    }
    auto waiter = std::make_unique<close_waiter>(done, *this);
    owner_.completions.begin(*waiter, deadline);
    waiters_.push_back(*waiter.release());
    touch();
    if (closes) {
        close();
    }
}

void connection::abort() noexcept {
    if (sound_) {
        touch();
        guarded([this] { flush(); });
    }
    tear_down(failure_ ? failure_ : operation_aborted());
}

void connection::confirm_delivery() noexcept {
    if (!sound_) {
        return;
    }
    heard_ = false;  // What was heard before now earns the peer no extra tick.
    delivery_.settled_on_the_way();
    if (delivery_.unvouched() || holds_done()) {
        post({.kind = wire::type::ping, .id = delivery_.ask_for_receipt()});
    }
}

void connection::on_farewell_tick(bool leaving, bool hurry) noexcept {
    if (!sound_ || !(leaving || confirming())) {
        return;
    }
    touch();
    kept_waiting_ = true;
    const bool arrived = delivery_.settled_on_the_way() || !confirming();
    if (!arrived || holds_done() || delivery_.missing(*link_) != 0) {
        return;
    }
    delivery_.stop_awaiting();
    if (!leaving) {
        return;
    }
    if (!out.idle() || !in.settled()) {
        if (hurry) {
            abort();
        }
    } else if (said_closing_ && !controls_) {
        loans.return_all();
        post({.kind = wire::type::goodbye});
        guarded([this] { flush(); });
        tear_down({});
    }
}

error_code connection::unmatched_outcome() const noexcept {
    return closer_ == closer::this_side ? operation_aborted() : error::peer_closed;
}

void connection::on_peer_closing() noexcept {
    if (std::exchange(heard_closing_, true)) {
        return;
    }
    if (closer_ == closer::nobody) {
        closer_ = closer::peer;
        out.fail_queued(error::peer_closed);
    }
    in.refuse_announcements(false);
    stop_receiving(closer_ == closer::peer ? error::peer_closed : error::closed,
                   unmatched_outcome());
}

void connection::stop_receiving(const error_code& why, const error_code& pending_outcome) noexcept {
    const bool first = !ending_;
    if (first) {
        ending_ = why;
    }
    in.fail_receives(pending_outcome);
    in.close();
    if (first && owner_.observer != nullptr) {
        owner_.observer->on_ending(*this);
    }
}

bool connection::advance_close() noexcept {
    if (closer_ == closer::nobody && !held()) {
        close();
    }
    if (failure_ || (closer_ != closer::nobody && !link_ && out.idle())) {
        tear_down(failure_);
        return true;
    }
    if (closer_ == closer::nobody || !link_) {
        return false;
    }
    if (out.jammed()) {
        out.fail_queued(unmatched_outcome());
    }
    if (!said_closing_ && out.queue_empty()) {
        post({.kind = wire::type::closing});
        said_closing_ = true;
    }
    if (said_closing_ && heard_closing_ && !said_goodbye_ && out.idle() && in.settled()) {
        loans.return_all();
        post({.kind = wire::type::goodbye});
        said_goodbye_ = true;
    }
    // Having said goodbye, the peer needs nothing more, so it takes a hang-up for ours.
    if (said_goodbye_ && (heard_goodbye_ || !sound_)) {
        if (sound_) {
            guarded([this] { flush(); });
        }
        tear_down({});
        return true;
    }
    return false;
}

void connection::on_link_down(const error_code& ec) {
    // A peer whose context has gone says goodbye without waiting for this side.
    const bool needs_nothing = heard_closing_ && (heard_goodbye_ || (out.idle() && in.settled()));
    if (ec == error::peer_lost &&
        (said_goodbye_ || (needs_nothing && (closer_ == closer::peer || heard_goodbye_)))) {
        said_closing_ = said_goodbye_ = true;
        sound_ = false;
    } else {
        fail(ec);
    }
}

void connection::fail(const error_code& why) noexcept {
    if (failure_ || closed_) {
        return;
    }
    failure_ = why;
    sound_ = false;
    touch();
    owner_.needs_attention(*this);
}

void connection::violation(std::string_view what) noexcept {
    error_code why = error::protocol_violation;
    guarded([&] {
        why = make_error(error::protocol_violation, "the peer at ", address_,
                         " broke the protocol: ", what);
    });
    fail(why);
}

void connection::tear_down(const error_code& why) noexcept {
    if (std::exchange(closed_, true)) {
        return;
    }
    failure_ = why;
    sound_ = false;
    list_hook<awake>::unlink();
    const bool local = !failure_ || failure_ == operation_aborted();
    if (link_) {
        if (const std::uint64_t lost = kept_waiting_ && !local ? delivery_.missing(*link_) : 0) {
            guarded([&] {
                log(log_level::warning, "the last ", format_bytes(lost), " of completed sends to ",
                    address_, " may be lost: ", failure_.message());
            });
        }
        owner_.watcher.forget(*this);
        link_->shut();
        link_.reset();
    }
    controls_.reset();
    if (!local && log_enabled(log_level::warning)) {
        guarded([this] {
            log(failure_ == error::peer_lost ? log_level::info : log_level::warning,
                "the connection to ", address_, " ended: ", failure_.message());
        });
    }
    const error_code outcome = failure_ ? failure_ : unmatched_outcome();
    out.fail_all(outcome);
    in.fail_fetches(outcome);
    loans.clear();
    stop_receiving(local ? error::closed : failure_, outcome);
    while (!waiters_.empty()) {
        waiters_.front().cancel(failure_);
    }
    owner_.on_closed(*this);
}

bool connection::awaits_peer() const noexcept {
    return sound_ && (watched || !in.receives.empty() || in.fetching() || !out.idle() ||
                      !waiters_.empty() || closer_ != closer::nobody || confirming() ||
                      loans.recalling() || (peer_rank_ >= 0 && owner_.matching.awaits_ranks()));
}

// Ticks are counted, not timed, so the time that this process spends suspended counts as one.
void connection::on_liveness_tick() noexcept {
    // The pings of a slow sender wait behind its own stream, so it lives on those of this side.
    if (std::exchange(trickling_, false)) {
        silent_ticks_ = 0;
    }
    if (std::exchange(heard_, false) || !awaits_peer()) {
        silent_ticks_ = 0;
        kept_waiting_ = kept_waiting_ && (owner_.refusal() || confirming());
    } else if (++silent_ticks_ < ticks_per_timeout) {
        kept_waiting_ = kept_waiting_ || silent_ticks_ > 1;
        post({.kind = wire::type::ping});
    } else {
        guarded([this] {
            fail(make_error(error::peer_lost, "the peer at ", address_, " was silent for ",
                            format_duration(owner_.limits.peer_timeout),
                            "; if it is only stopped, raise MILLRACE_PEER_TIMEOUT or set it to 0"));
        });
    }
}

}  // namespace millrace::detail
