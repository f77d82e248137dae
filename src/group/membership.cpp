#include "group/membership.hpp"

#include <algorithm>

#include "group/spaces.hpp"

namespace millrace::detail {

membership::membership(std::shared_ptr<job> in, std::vector<peer_entry> all, int rank)
    : of(std::move(in)), members(std::move(all)), space(members[rank].space) {
    const driver::session held(of->owner->drive);
    ledger_ = &of->ranks->collectives.open(
        space, {static_cast<std::uint32_t>(members[0].world_rank), members[0].space});
    of->ranks->communicators.push_back(*this);
    for (const int dead : of->ranks->dead()) {
        on_death(*held, dead, roster::death_of(dead));
    }
}

membership::~membership() {
    if (of->owner->inherited()) {
        return;
    }
    const driver::session held(of->owner->drive);
    unlink();
    // The world can be asked for again, for as long as the job lasts.
    if (space != of->world[of->rank].space) {
        retire(*held);
    }
}

void membership::retire(engine& held) noexcept {
    close_spaces(held, space);
    of->ranks->collectives.close(space);
    held.matching().withdraw_unbound(space, true, operation_aborted());
    for (const peer_entry& member : members) {
        if (connection* peer = of->ranks->known(member.world_rank)) {
            peer->in().drop_discards(space);
        }
    }
}

void membership::on_death(engine& held, int world_rank, const error_code& why) noexcept {
    if (loss_ || std::ranges::find(members, world_rank, &peer_entry::world_rank) == members.end()) {
        return;
    }
    loss_ = why;
    held.matching().withdraw_unbound(space, false, why);
    ledger_->break_from({0, why});
}

}  // namespace millrace::detail
