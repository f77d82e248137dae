#include "protocol/inbox.hpp"

#include "protocol/engine.hpp"
#include "protocol/inbound.hpp"

namespace millrace::detail {
namespace {

/// Only a job's ranks reach a communicator, and they reach nothing else.
bool addressed_well(const wire::envelope& to, const connection& from) {
    return (to.space == 0) == (to.rank() < 0) && (to.space == 0) == (from.peer_rank() < 0);
}

}  // namespace

inbox::inbox(connection& of, engine& in) noexcept
    : peer_(of), engine_(in), window_(in.limits.receive_window, in.receive_budget) {}

void inbox::admit() {
    admitted_ = true;
    try {
        while (!early_.empty()) {
            deliver(take_early());
        }
    } catch (...) {
        // From now on a waiting message is taken to be the matcher's.
        while (!early_.empty()) {
            take_early();
        }
        throw;
    }
}

arrival::pointer inbox::take_early() noexcept {
    arrival::pointer message(&early_.pop_front());
    forget(*message);
    return message;
}

void inbox::deliver(arrival::pointer message) {
    if (admitted_) {
        engine_.matching.on_arrival(std::move(message));
    } else {
        track(*message);
        early_.push_back(*message.release());
    }
}

void inbox::on_eager(frame_view frame) {
    wire::envelope to;
    if (!wire::take(frame, to) || !addressed_well(to, peer_)) {
        peer_.violation("its message has a malformed envelope");
    } else if (!window_.spend(wire::cost_of(frame.size()))) {
        peer_.violation("it sent more than its credit");
    } else if (admitted_) {
        engine_.matching.on_eager(peer_, to, frame);
    } else {
        deliver(arrival::eager(peer_, to, frame));
    }
}

void inbox::on_announce(frame_view frame) {
    wire::announcement header;
    const bool whole = wire::take(frame, header);
    const std::uint32_t reach = header.flags & ~std::uint32_t{wire::announcement::not_ready};
    if (!whole || !addressed_well(header.to, peer_) || reach > wire::reach::any ||
        frame.size() != (reach != 0 ? sizeof(wire::place) : 0)) {
        peer_.violation("its announcement is malformed");
        return;
    }
    // Ids are dense, so one frame can grow the table by only one.
    if (header.id == announced_.size() && header.id < most_announcements) {
        announced_.push_back(nullptr);
    }
    if (header.id >= announced_.size() || announced_[header.id] != nullptr) {
        peer_.violation("its announcement has an id that is in use or out of range");
        return;
    }
    deliver(arrival::announced(peer_, header, frame));
    engine_.stalls.on_announced(peer_);
}

void inbox::track(arrival& message) noexcept {
    if (!message.is_eager()) {
        announced_[message.id] = &message;
        ++open_;
    }
}

void inbox::forget(const arrival& message) noexcept {
    if (!message.is_eager()) {
        announced_[message.id] = nullptr;
        if (--open_ == 0 && held() == 0) {
            engine_.stalls.end(peer_);
        }
    }
}

void inbox::on_control(const wire::control& frame, frame_view rest) {
    if (frame.kind == wire::type::starved) {
        on_starved(frame.size);
        return;
    }
    if (frame.kind == wire::type::rested) {
        if (!window_.on_rested(frame.size)) {
            peer_.violation("it gave up more than its credit");
        }
        return;
    }
    if (frame.kind != wire::type::ready && frame.kind != wire::type::withdraw) {
        on_piece(frame, rest);
        return;
    }
    // These two may have crossed with `done`, and a message that has matched is not withdrawn.
    arrival* message = frame.id < announced_.size() ? announced_[frame.id] : nullptr;
    if (message == nullptr) {
        return;
    }
    if (frame.kind == wire::type::withdraw) {
        if (message->waiting()) {
            refuse(*message);
        }
    } else if (const auto fetch = fetches_.find(frame.id); fetch == fetches_.end()) {
        message->flags &= ~wire::announcement::not_ready & 0xff;
    } else if (!message->ready()) {
        fetch->second->on_ready();
    }
}

void inbox::on_piece(const wire::control& frame, frame_view rest) {
    const auto fetch = fetches_.find(frame.id);
    if (fetch == fetches_.end()) {
        peer_.violation("it sent part of a message that nothing is receiving");
    } else if (frame.kind == wire::type::offer) {
        fetch->second->on_offer(frame, rest);
    } else if (frame.kind == wire::type::data && rest.size() == frame.size) {
        fetch->second->on_data(frame, rest);
    } else if (frame.kind == wire::type::stream && peer_.traits().streams) {
        streaming_ = fetch->second;
        streaming_->on_stream(frame);
    } else {
        peer_.violation("part of its message is malformed");
    }
}

void inbox::on_stream_received() {
    std::exchange(streaming_, nullptr)->on_stream_received();
}

void inbox::on_starved(std::size_t cost) noexcept {
    if (!engine_.left_behind.hold_senders_off()) {
        window_.grow(cost);
    }
    const std::size_t returned = window_.take_credit();
    const bool enough = window_.credit() >= cost;
    peer_.post({.kind = wire::type::credit,
                .flags = static_cast<std::uint8_t>(wire::control::answer |
                                                   (enough ? 0 : wire::control::congested)),
                .offset = window_.assured(),
                .size = returned});
    enough ? engine_.stalls.end(peer_) : engine_.stalls.begin(peer_);
}

void inbox::return_credit() noexcept {
    peer_.post({.kind = wire::type::credit, .size = window_.take_credit()});
    engine_.stalls.end(peer_);
}

void inbox::close() noexcept {
    window_.close();
    engine_.stalls.end(peer_);
    while (!discards.empty()) {
        discards.front().cancel(operation_aborted());
    }
}

void inbox::discard(arrival::pointer message) noexcept {
    if (!message->is_eager() && (message->flags & arrival::lost) == 0) {
        forget(*message);
        peer_.post({.kind = wire::type::done,
                    .protocol = static_cast<std::uint8_t>(protocol::rendezvous),
                    .id = message->id});
    }
}

void inbox::refuse(arrival& message) noexcept {
    forget(message);
    peer_.post({.kind = wire::type::withdrawn, .id = message.id});
    if (!message.waiting()) {
        message.flags |= arrival::lost;
        return;
    }
    if (admitted_) {
        engine_.matching.unmatched().remove(message);
    }
    const arrival::pointer gone(&message);
}

void inbox::refuse_announcements(bool claimed_too) noexcept {
    for (arrival* message : announced_) {
        if (message != nullptr &&
            (message->waiting() || (claimed_too && !fetches_.contains(message->id)))) {
            refuse(*message);
        }
    }
}

void inbox::fail_receives(const error_code& why) noexcept {
    while (!receives.empty()) {
        receives.front().cancel(why);
    }
}

void inbox::fail_fetches(const error_code& why) noexcept {
    for (const auto& [id, fetcher] : fetches_) {
        forget(fetcher->message());
        fetcher->end(why);
    }
    fetches_.clear();
    refuse_announcements(true);
    announced_ = decltype(announced_)();  // Frees it, as assigning {} would not.
}

void inbox::drop_unmatched() noexcept {
    while (!early_.empty()) {
        const arrival::pointer gone(&early_.pop_front());
    }
    if (held() != 0) {
        engine_.matching.unmatched().drop(&peer_);
    }
}

void inbox::begin_fetch(inbound& fetcher) {
    try {
        fetches_.emplace(std::uint32_t{fetcher.message().id}, &fetcher);
    } catch (const std::bad_alloc&) {
        forget(fetcher.message());
        fetcher.end(error::out_of_resources);
        throw;
    }
}

void inbox::end_fetch(inbound& fetcher, protocol way) noexcept {
    const arrival& message = fetcher.message();
    fetches_.erase(message.id);
    forget(message);
    peer_.post(
        {.kind = wire::type::done, .protocol = static_cast<std::uint8_t>(way), .id = message.id});
}

void inbox::line_up(transfer& fetcher) noexcept {
    line_.push_back(fetcher);
}

bool inbox::pump() {
    const std::uint64_t before = peer_.frames_sent();
    // One that waits for its registration may hold the chunk that the first in line needs.
    std::size_t patience = staging_depth + 1;
    for (transfer& each : line_) {
        if (static_cast<inbound&>(each).advance()) {
            intrusive_list<transfer, in_line>::remove(each);
        } else if (--patience == 0) {
            break;
        }
        if (!peer_.sound()) {
            return true;
        }
    }
    return peer_.frames_sent() != before;
}

}  // namespace millrace::detail
