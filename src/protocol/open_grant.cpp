#include "protocol/open_grant.hpp"

#include "protocol/engine.hpp"
#include "protocol/grant_table.hpp"

namespace millrace::detail {

class open_grant::waiter final : public pending, public list_hook<> {
public:
    waiter(operation& of, completion_queue& in) noexcept : pending(of), completions_(in) {}

    void cancel(const error_code& why) noexcept override { completions_.conclude(*this, why); }

private:
    completion_queue& completions_;
};

open_grant::open_grant(connection& to, std::uint64_t id, buffer_list&& pool, permission rights,
                       std::vector<pin> pins) noexcept
    : pending(grace_),
      peer_(to),
      id_(id),
      pool_(std::move(pool)),
      rights_(rights),
      direct_(*this, std::move(pins)) {}

open_grant::~open_grant() {
    peer_.owner().completions().forget(grace_);
    while (!waiters_.empty()) {
        waiters_.front().cancel({});
    }
}

bool open_grant::allows(permission way) const noexcept {
    return stage_ == stage::live && (rights_ == permission::read_write || rights_ == way);
}

bool open_grant::publish() {
    return direct_.publish(peer_.bulk_lane(), id_, pool_, rights_);
}

void open_grant::revoke(operation& done, time_point deadline, time_point now) {
    completion_queue& completions = peer_.owner().completions();
    if (stage_ == stage::live && direct_.published()) {
        completions.forget(grace_);  // An earlier call may have got this far.
        completions.begin(*this, now + completion_queue::abort_grace);
    }
    auto waiting = place_in<waiter>(done, completions);
    completions.begin(*waiting, deadline);
    waiters_.push_back(*waiting.release());
    if (stage_ != stage::live) {
        return;
    }
    stage_ = stage::recalled;
    unlink();
    for (service& each : services_) {
        each.on_revoked(now);
    }
    if (direct_.published()) {
        peer_.post({.kind = wire::type::revoke, .offset = id_});
    } else {
        unbind();
    }
}

void open_grant::on_answered() noexcept {
    if (stage_ == stage::recalled) {
        unbind();
    }
}

// The peer is stopped, or worse. If it uses a window that is gone, that ends the connection then.
void open_grant::cancel(const error_code& /*why*/) noexcept {
    if (stage_ == stage::recalled) {
        direct_.has_only_windows() ? unbind() : peer_.abort();
    }
}

void open_grant::unbind() noexcept {
    peer_.owner().completions().forget(grace_);
    stage_ = direct_.unbind(peer_.bulk_lane()) ? stage::unbinding : stage::revoked;
    end_if_unused();
}

void open_grant::on_revoked(window_set& /*windows*/) noexcept {
    stage_ = stage::revoked;
    end_if_unused();
}

void open_grant::on_shut() noexcept {
    stage_ = stage::revoked;
    unlink();
    for (service& each : services_) {
        each.stop();
    }
    end_if_unused();
}

void open_grant::end_if_unused() noexcept {
    if (stage_ == stage::revoked && services_.empty()) {
        peer_.grants().erase(*this);
    }
}

}  // namespace millrace::detail
