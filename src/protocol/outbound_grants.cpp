// What a sender lets its peer read, and for how long.

#include "protocol/engine.hpp"
#include "protocol/outbound.hpp"

namespace millrace::detail {

void outbound::release(piece_list::iterator done) noexcept {
    if (revoke(done->grants)) {
        done->progress = piece::stage::taken;
    } else {
        pieces_.erase(done);
    }
}

bool outbound::may_expose(memory_kind kind) {
    const bool may = peer_->traits().domain->may_expose(kind);
    if (!may) {
        note_unexposed();
    }
    return may;
}

void outbound::note_unexposed() {
    engine_.fallbacks.note(
        "copied instead of read: the NIC binds no memory window on it, and there is no "
        "MILLRACE_KEY to trust peers by");
}

/// Gives `where` its key.
transfer::pinning outbound::let_read(const pin& held, grant_set& grants, wire::place& where) {
    if (grants.windows.size() == grants.windows.capacity()) {
        grants.windows.reserve(2 * grants.windows.size() + 8);  // No window may go unlisted.
    }
    const grant made = peer_->carrier().let_read(
        held.keys(), {pointer_to(where.address), where.size}, &grants == &whole_grant_);
    if (made.result == grant::outcome::later) {
        return pinning::later;
    }
    if (made.result == grant::outcome::refused) {
        note_unexposed();
        return pinning::refused;
    }
    if (made.result == grant::outcome::revocable) {
        grants.windows.push_back(made.window);
    }
    where.key = made.key;
    return pinning::held;
}

/// Returns whether `on_revoked` will follow. A link that is shut has ended every grant.
bool outbound::revoke(grant_set& grants) noexcept {
    if (grants.windows.empty() || grants.linked() || peer_->closed()) {
        return false;
    }
    ++busy_;
    peer_->out.revoke(grants);
    return true;
}

void outbound::on_revoked(grant_set& grants) noexcept {
    pieces_.remove_if([&](const piece& each) { return &each.grants == &grants; });
    --busy_;
    retire_if_idle();
}

void outbound::on_ending() noexcept {
    revoke(whole_grant_);
    for (piece& each : pieces_) {
        revoke(each.grants);
    }
    end_local_loan();
}

}  // namespace millrace::detail
