#include "connect/lobby.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "connect/setbacks.hpp"

namespace millrace::detail {
namespace {

using namespace std::chrono_literals;
using state = handshake::listening_side::state;

// How long a handshake keeps its place when others are waiting for one. Proving the key takes two
// round trips, whereas choosing may include waiting for RDMA to time out.
constexpr auto grace_to_prove = 500ms;
constexpr auto grace_to_choose = 10s;

/// rdma_cm has no backlog in which a burst can wait, so it waits here, up to this many.
constexpr std::size_t overflow_capacity = 4 * lobby::capacity;

void turn_away(handshake_channel& from) {
    from.send(handshake::encode(handshake::refusal{handshake::refusal::kind::busy, {}}));
}

}  // namespace

lobby::lobby(connector_services& services, handshake::offer to_make, listener_terms terms)
    : services_(services), offer_(std::move(to_make)), terms_(std::move(terms)) {}

bool lobby::evict_stalled() {
    const auto now = std::chrono::steady_clock::now();
    const auto stalled = std::ranges::find_if(visitors_, [now](const visitor& one) {
        const bool proved = one.side.current() == state::awaiting_choice;
        return now - one.arrival > (proved ? grace_to_choose : grace_to_prove);
    });
    if (stalled == visitors_.end()) {
        return false;
    }
    log(log_level::debug, "turned ", stalled->address, " away to make room");
    turn_away(*stalled->first);
    visitors_.erase(stalled);
    return true;
}

void lobby::admit(std::unique_ptr<handshake_channel> first, transport over,
                  const ip_address& peer) {
    if (full() && !evict_stalled() && visitors_.size() >= overflow_capacity) {
        turn_away(*first);
        return;
    }
    const std::optional<greeting> own = terms_.greet();
    offer_.sender = own.value_or(greeting{});
    const auto who = visitors_.emplace(visitors_.end(), services_.io,
                                       handshake::listening_side(terms_.key, offer_));
    who->own = own;
    who->first = std::move(first);
    who->first_over = over;
    who->address = peer.text(over == transport::rdma ? over : transport::automatic);
    limit_time(who->deadline, [this, who] {
        log(log_level::info, "dropped ", who->address, ", whose handshake took too long");
        visitors_.erase(who);
    });
    receive(who);
}

void lobby::receive(place who) {
    who->first->receive(std::bind_front(&lobby::on_message, this, who));
}

void lobby::on_message(place who, const error_code& ec, const handshake::bytes& message) {
    // Not before it has spoken: until then an RDMA link cannot send.
    if (!ec && !who->own) {
        turn_away(*who->first);
        await_hang_up(who);
        return;
    }
    const handshake::step step = ec ? handshake::step{{}, ec} : who->side.on_message(message);
    for (const handshake::bytes& reply : step.replies) {
        who->first->send(reply);
    }
    if (step.failure) {
        on_failure(who, step);
    } else if (who->side.current() == state::deciding) {
        on_choice(who);
    } else {
        receive(who);
    }
}

void lobby::on_failure(place who, const handshake::step& last) {
    // A wrong key or version is worth one warning, but no stranger gets to fill the log.
    const bool mismatch =
        last.failure == error::wrong_key || last.failure == error::version_mismatch;
    log(mismatch && !std::exchange(warned_, true) ? log_level::warning : log_level::info,
        "refused ", who->address, ": ", last.failure.message());
    if (last.replies.empty()) {
        visitors_.erase(who);
    } else {
        await_hang_up(who);
    }
}

// Closing first could lose the reply that says why.
void lobby::await_hang_up(place who) {
    who->first->receive(
        [this, who](const error_code&, const handshake::bytes&) { visitors_.erase(who); });
}

void lobby::on_choice(place who) {
    const handshake::choice chosen = who->side.chosen();
    error_code ec;
    if (chosen.taken != who->first_over) {
        const auto second = std::move(chosen.taken == transport::shm ? who->shm : who->rdma);
        who->second_link = second ? second->into_link(ec) : nullptr;
        if (!who->second_link) {
            who->first->send(who->side.decline(ec ? ec.message() : "no such connection arrived"));
            receive(who);
            return;
        }
    }
    who->first->send(who->side.accept());
    who->first->when_sent([this, who] { on_accepted(who); });
}

void lobby::on_accepted(place who) {
    const handshake::choice chosen = who->side.chosen();
    error_code ec;
    established result{who->second_link ? std::move(who->second_link) : who->first->into_link(ec),
                       chosen.sender, who->address, who->own.value_or(greeting{})};
    unforked_fd spare = who->first->into_socket();
    visitors_.erase(who);
    if (ec) {
        return;
    }
    result.carrier->watch_host(services_.limits.peer_timeout, std::move(spare));
    note_setback(services_.fallbacks, transport::shm, chosen.without_shm);
    note_setback(services_.fallbacks, transport::rdma, chosen.without_rdma,
                 offer_.rdma.open ? "" : offer_.rdma.text);
    log(log_level::info, "accepted ", result.remote_address, " over ", title_of(chosen.taken));
    const connector::on_accepted outlives_this = terms_.accepted;
    outlives_this(std::move(result));
}

void lobby::admit_second(std::unique_ptr<handshake_channel> second, transport over) {
    // Each honest one belongs to a visitor, and presents its ticket at once.
    if (strangers_.size() >= capacity) {
        strangers_.pop_front();
    }
    const auto who = strangers_.emplace(strangers_.end(), services_.io);
    who->second = std::move(second);
    limit_time(who->deadline, [this, who] { strangers_.erase(who); });
    who->second->receive([this, who, over](const error_code& ec, const handshake::bytes& message) {
        std::unique_ptr<handshake_channel> known = std::move(who->second);
        strangers_.erase(who);
        if (!ec) {
            on_ticket(std::move(known), over, message);
        }
    });
}

void lobby::on_ticket(std::unique_ptr<handshake_channel> second, transport over,
                      const handshake::bytes& message) {
    error_code ignored;
    const auto received = handshake::decode(message, ignored);
    if (!received || !std::holds_alternative<handshake::ticket>(*received)) {
        return;
    }
    for (visitor& owner : visitors_) {
        std::unique_ptr<handshake_channel>& slot = over == transport::shm ? owner.shm : owner.rdma;
        const auto answer =
            slot ? std::nullopt
                 : owner.side.answer_ticket(over, std::get<handshake::ticket>(*received));
        if (answer) {
            slot = std::move(second);
            slot->send(*answer);
            if (over == transport::rdma) {
                // Nothing more is due, but a link sends only while it is polled.
                slot->receive(
                    [&slot](const error_code&, const handshake::bytes&) { slot.reset(); });
            }
            return;
        }
    }
}

void lobby::limit_time(wakeup& deadline, wakeup::action expire) const {
    if (services_.limits.connect_timeout > 0ms) {
        deadline.after(services_.limits.connect_timeout, std::move(expire));
    }
}

}  // namespace millrace::detail
