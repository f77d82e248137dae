#include "protocol/grant_table.hpp"

#include "protocol/engine.hpp"

namespace millrace::detail {

void grant_table::add(std::uint64_t id, buffer_list&& pool, permission rights,
                      std::vector<pin> pins) {
    if (grants_.size() >= wire::most_granted) {
        pins.clear();
    }
    const bool direct = !pins.empty();
    pool.hold(peer_.owner().moving().cache());
    open_grant& made =
        grants_.try_emplace(id, peer_, id, std::move(pool), rights, std::move(pins)).first->second;
    if (direct) {
        unpublished_.push_back(made);
        peer_.touch();
        peer_.guarded([this] { pump(); });
    }
}

void grant_table::pump() {
    while (!unpublished_.empty() && peer_.is_open() && unpublished_.front().publish()) {
        unpublished_.pop_front();
    }
}

void grant_table::revoke(operation& done, std::uint64_t id, time_point deadline, time_point now) {
    if (const auto found = grants_.find(id); found != grants_.end()) {
        found->second.revoke(done, deadline, now);
    } else {
        peer_.owner().completions().complete(done);
    }
}

// Any of these but the first may have crossed with a verdict, or with the end of a grace.
void grant_table::on_frame(const wire::control& frame, frame_view rest) {
    if (frame.kind == wire::type::access) {
        on_access(frame, rest);
    } else if (frame.kind == wire::type::revoke) {
        if (const auto found = grants_.find(frame.offset); found != grants_.end()) {
            found->second.on_answered();
        }
    } else if (const auto found = services_.find(frame.id); found != services_.end()) {
        if (frame.kind == wire::type::recall) {
            found->second.stop();
        } else if (!found->second.on_indices(rest)) {
            peer_.violation("its request has too many blocks");
        }
    }
}

void grant_table::on_access(const wire::control& frame, frame_view rest) {
    const auto way = static_cast<permission>(frame.reach);
    wire::access_terms terms;
    const bool whole = wire::take(rest, terms) && rest.empty();
    const std::size_t blocks = terms.block_size != 0 ? frame.size / terms.block_size : 0;
    if (!whole || (way != permission::read && way != permission::write) ||
        (terms.block_size != 0 && frame.size % terms.block_size != 0) ||
        blocks > block_layout::most_blocks || services_.contains(frame.id) ||
        cost_ + wire::cost_of_access(blocks) > wire::access_budget) {
        peer_.violation("its request to read or write is malformed, or one too many");
        return;
    }
    const auto found = grants_.find(terms.grant);
    if (found == grants_.end() || !found->second.allows(way)) {
        answer(frame.id, wire::verdict::denied);
        return;
    }
    service& made = services_.try_emplace(frame.id, peer_, found->second, frame, terms.block_size)
                        .first->second;
    cost_ += wire::cost_of_access(blocks);
    writes_ += made.writes() ? 1 : 0;
    made.on_indices({});
}

void grant_table::answer(std::uint32_t id, wire::verdict outcome) noexcept {
    peer_.post(
        {.kind = wire::type::accessed, .protocol = static_cast<std::uint8_t>(outcome), .id = id});
}

void grant_table::conclude(std::uint32_t id, wire::verdict outcome) noexcept {
    const auto found = services_.find(id);
    cost_ -= wire::cost_of_access(found->second.blocks());
    writes_ -= found->second.writes() ? 1 : 0;
    answer(id, outcome);
    services_.erase(found);
    peer_.on_service_ended();
}

void grant_table::on_shut() noexcept {
    for (auto next = grants_.begin(); next != grants_.end();) {
        next++->second.on_shut();
    }
}

}  // namespace millrace::detail
