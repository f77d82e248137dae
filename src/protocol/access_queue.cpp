#include "protocol/access_queue.hpp"

#include "protocol/engine.hpp"

namespace millrace::detail {

known_grant::known_grant(connection& of, const wire::control& granted, remote_keys keys) noexcept
    : peer_(of),
      id_(granted.offset),
      size_(granted.size),
      rights_(granted.reach),
      keys_(std::move(keys)) {}

known_grant::~known_grant() {
    if (revoked_) {
        peer_.post({.kind = wire::type::revoke, .flags = wire::control::answer, .offset = id_});
    }
}

bool known_grant::allows(const access_order& order, std::size_t size) const noexcept {
    return (rights_ & static_cast<std::uint8_t>(order.way)) != 0 && order.theirs.fits(size, size_);
}

void known_grant::revoke() noexcept {
    revoked_ = true;
    for (pending_access& each : users_) {
        each.abort(error::access_denied);
    }
}

void access_queue::start(operation& done, access_order&& order, buffer_list&& ours,
                         const conditions& how) {
    completion_queue& completions = peer_.owner().completions();
    const auto found = known_.find(order.theirs.grant);
    std::shared_ptr<known_grant> direct = found != known_.end() ? found->second : nullptr;
    if (direct && !direct->allows(order, ours.size())) {
        completions.complete(done, error::access_denied);
        return;
    }
    ours.hold(peer_.owner().moving().cache());
    auto made = std::make_unique<pending_access>(done, peer_, std::move(order), std::move(ours));
    completions.begin(*made, never, std::min(how.deadline, how.abort_at));
    all_.push_back(*made);
    made.release()->start(how, std::move(direct));
}

void access_queue::line_up(pending_access& access) noexcept {
    peer_.touch();
    const bool first = queue_.empty();
    queue_.push_back(access);
    if (peer_.closed()) {
        access.abort(peer_.ending());
    } else if (first && peer_.bulk_lane().usable()) {
        peer_.guarded([this] { pump(); });
    }
}

bool access_queue::pump() {
    bool any = false;
    for (; !queue_.empty() && peer_.bulk_lane().usable(); any = true) {
        pending_access& next = queue_.front();
        if (peer_.ending()) {
            next.abort(peer_.unmatched_outcome());
            continue;
        }
        if (!next.asking()) {
            if (cost_ + next.cost() > wire::access_budget) {
                break;
            }
            while (!asked_.try_emplace(++next_id_, next.cost(), &next).second) {
            }
            if (!next.begin_request(next_id_)) {
                asked_.erase(next_id_);
                break;
            }
            cost_ += next.cost();
        }
        if (!next.end_request()) {
            break;
        }
    }
    return any;
}

void access_queue::on_frame(const wire::control& frame, frame_view rest) {
    if (frame.kind == wire::type::accessed) {
        on_accessed(frame);
    } else if (frame.kind == wire::type::granted) {
        on_granted(frame, rest);
    } else if (const auto ending = known_.extract(frame.offset)) {
        ending.mapped()->revoke();
    } else {
        peer_.violation("it revoked what it had not granted");
    }
}

void access_queue::on_accessed(const wire::control& frame) noexcept {
    const auto answered = asked_.extract(frame.id);
    if (!answered) {
        peer_.violation("it answered a request that was not made");
        return;
    }
    cost_ -= answered.mapped().cost;
    if (pending_access* const access = answered.mapped().access) {
        access->on_verdict(static_cast<wire::verdict>(frame.protocol));
    }
}

void access_queue::on_granted(const wire::control& frame, frame_view places) {
    remote_keys keys{{}, (frame.flags & wire::control::for_device) != 0};
    std::uint64_t total = 0;
    bool sound = peer_.bulk_lane().traits().domain && known_.size() < wire::most_granted &&
                 !known_.contains(frame.offset) && frame.size != 0;
    for (wire::place next; sound && wire::take(places, next); total += next.size) {
        keys.places.push_back(next);
        sound = next.size != 0 && next.address == keys.places.front().address + total &&
                wire::within(next.address, next.size, UINT64_MAX);
    }
    if (!sound || !places.empty() || total != frame.size) {
        peer_.violation("its grant is malformed");
        return;
    }
    known_.emplace(frame.offset, std::make_shared<known_grant>(peer_, frame, std::move(keys)));
}

void access_queue::abort_all(const error_code& why) noexcept {
    for (pending_access& each : all_) {
        each.abort(why);
    }
}

void access_queue::on_shut(const error_code& why) noexcept {
    for (pending_access& each : all_) {
        each.on_shut(why);
    }
    asked_.clear();
    known_.clear();
}

}  // namespace millrace::detail
