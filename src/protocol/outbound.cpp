#include "protocol/outbound.hpp"

#include "protocol/engine.hpp"

namespace millrace::detail {
namespace {

/// An honest receiver has a few windows open, and asks again only for what it could not fetch.
constexpr std::size_t most_wanted_ranges = 1 << 16;

}  // namespace

outbound::outbound(send_operation& of) : transfer(of.peer.owner(), of), send_(of) {
    bind(of.peer);
}

outbound::~outbound() {
    if (payload_ != nullptr) {
        peer_->out.downloaded_bytes -= wire::cost_of(payload_size_);
        free_block(payload_, payload_size_);
    }
}

void outbound::download() {
    payload_size_ = send_.buffer.size();
    payload_ = static_cast<std::byte*>(allocate_block(payload_size_));
    peer_->out.downloaded_bytes += wire::cost_of(payload_size_);
    if (!gated()) {
        resume();
    }
}

bool outbound::needs_link() const noexcept {
    return send_.progress != send_operation::stage::queued;
}

void outbound::fail_alone(const error_code& ec) noexcept {
    peer_->out.withdraw(send_, ec);
}

void outbound::resume() {
    if (payload_ != nullptr && !needs_link()) {
        copy(download_, copy_direction::to_host, 0, payload_, payload_size_, host_side::batched);
    } else if (needs_link() && wanted_.empty() && pieces_.empty()) {
        // A registration is for a range that is still wanted, and so is in line. A stream is not.
        peer_->post({.kind = wire::type::ready, .id = send_.id});
    }
}

std::uint8_t outbound::offer_whole(wire::place& where) {
    const link_traits& link = peer_->traits();
    const supply way =
        choose_supply(link, shape_to_lend(), link.streams ? 0 : wire::reach::any, false);
    const extent all = send_.buffer.at(0, send_.buffer.size());
    if (way == supply::device) {
        return locate_on_device(all, where) == pinning::held ? wire::reach::device : 0;
    }
    if (way == supply::mapping && peer_->carrier().share(*all.block())) {
        where = {address_of(all.data) - address_of(all.block()->data()), all.size,
                 all.block()->id()};
        return wire::reach::mapping;
    }
    if (way != supply::read && way != supply::mapping) {
        return 0;
    }
    where = {address_of(all.data), all.size, 0};
    if (whole_place_) {
        where = *whole_place_;
    } else if (link.domain) {
        // Otherwise it is registered if it matches, so that waiting pins nothing.
        pin held = all.size <= grant::largest && may_expose(all.kind)
                       ? engine_.cache.find(*link.domain, all.range(), access::source, all.kind)
                       : pin{};
        if (!held || let_read(held, whole_grant_, where) != pinning::held) {
            return 0;
        }
        send_.done.result.path.tier = held.tier();
        whole_.add(std::move(held));
        whole_place_ = where;
    }
    return wire::reach::read;
}

void outbound::on_want(const wire::control& frame) {
    if (frame.size == 0 || !wire::within(frame.offset, frame.size, send_.buffer.size()) ||
        gated() || wanted_.size() == most_wanted_ranges) {
        peer_->violation("it asked for bytes that the message does not have");
        return;
    }
    wanted_.push_back(
        {frame.offset, frame.size, frame.reach, (frame.flags & wire::control::for_device) != 0});
    join_line();
}

void outbound::on_taken(const wire::control& frame) {
    const auto taken = std::find_if(pieces_.begin(), pieces_.end(), [&](const piece& each) {
        return each.progress == piece::stage::offered && each.start == frame.offset;
    });
    if (taken == pieces_.end()) {
        peer_->violation("it gave back a piece that was not offered");
    } else {
        release(taken);
    }
}

void outbound::on_stream_ended() noexcept {
    pieces_.remove_if([](const piece& each) { return each.progress == piece::stage::streaming; });
    --busy_;
    retire_if_idle();
}

void outbound::join_line() {
    if (!list_hook<in_line>::linked()) {
        peer_->out.line_up(*this, send_.buffer.size());
    }
}

void outbound::piece::on_finished() {
    progress = stage::filled;
}

outbound::outcome outbound::advance(std::size_t& budget) {
    bool blocked = false;
    while (!blocked && !wanted_.empty()) {
        blocked = !supply_next(wanted_.front(), budget);
        if (wanted_.front().size == 0) {
            wanted_.pop_front();
        }
    }
    bool waiting = false;
    for (auto each = pieces_.begin(); each != pieces_.end();) {
        while (each->progress == piece::stage::filled && each->rest.size != 0) {
            if (!supply_staged(*each, budget)) {
                return outcome::blocked;
            }
        }
        waiting = waiting || each->progress == piece::stage::filling;
        each = each->progress == piece::stage::filled ? pieces_.erase(each) : std::next(each);
    }
    if (blocked) {
        return outcome::blocked;
    }
    return waiting ? outcome::waiting : outcome::finished;
}

bool outbound::supply_next(range& wanted, std::size_t& budget) {
    switch (choose_supply(peer_->traits(), shape_to_lend(), wanted.reach, wanted.for_device)) {
        case supply::read:
            return offer_in_place(wanted, wire::reach::read);
        case supply::mapping:
            return offer_in_place(wanted, wire::reach::mapping);
        case supply::device:
            return offer_in_place(wanted, wire::reach::device);
        case supply::relay:
            return relay(wanted);
        case supply::staging:
            return stage(wanted, budget);
        case supply::frames:
            break;
    }
    return send_bytes(wanted, nullptr, budget);
}

/// Finds the place of `part`, which it may shorten unless it must be `in_one`.
transfer::pinning outbound::locate(extent& part, std::uint8_t reach, piece& in, bool in_one,
                                   wire::place& where) {
    pinning state = pinning::held;
    where = {address_of(part.data), part.size, 0};
    if (reach == wire::reach::device) {
        state = locate_on_device(part, where);
    } else if (reach == wire::reach::mapping) {
        const shared_block* block = part.block();
        if (block == nullptr || block->descriptor() < 0 || !peer_->carrier().share(*block)) {
            state = pinning::refused;
        } else {
            where = {where.address - address_of(block->data()), part.size, block->id()};
        }
    } else if (peer_->traits().domain) {
        if (!may_expose(part.kind)) {
            return pinning::refused;
        }
        part.size = std::min(part.size, grant::largest);
        const tier before = send_.done.result.path.tier;
        state = pin_next(in.pins, part, access::source, peer_->out.pinned_bytes);
        if (state == pinning::held && in_one && part.size != where.size) {
            return pinning::refused;
        }
        if (state == pinning::held) {
            where.size = part.size;
            state = let_read(*in.pins.covering(part.range()), in.grants, where);
        }
        if (state == pinning::refused) {
            send_.done.result.path.tier = before;
        }
    }
    return state;
}

bool outbound::offer_in_place(range& wanted, std::uint8_t reach) {
    // Ask for room first: a registration that was handed over must not be dropped for want of it.
    const std::size_t most =
        std::min({(peer_->traits().max_frame - sizeof(wire::control)) / sizeof(wire::place),
                  send_.buffer.count(), std::size_t{1024}});
    if (peer_->reserve(sizeof(wire::control) + most * sizeof(wire::place)) == nullptr) {
        return false;
    }
    piece& offered = pieces_.emplace_back(*this, range{wanted.offset, 0, 0, false});
    std::vector<wire::place>& places = engine_.place_scratch;
    places.clear();
    pinning state = pinning::held;
    extent part;
    std::size_t& size = offered.rest.size;
    while (size < wanted.size && places.size() < most && !offered.pins.full()) {
        part = send_.buffer.at(wanted.offset + size, wanted.size - size);
        wire::place where;
        state = locate(part, reach, offered, false, where);
        if (state != pinning::held ||
            (reach == wire::reach::mapping && size != 0 && where.key != places.back().key)) {
            break;
        }
        places.push_back(where);
        size += part.size;
    }
    if (size == 0) {
        pieces_.pop_back();
        if (state == pinning::later) {
            return false;
        }
        // This stretch goes a slower way, and the rest tries again.
        range slower = wanted;
        slower.size = std::min(wanted.size, std::max(part.size, 256 * kib));
        slower.reach &= static_cast<std::uint8_t>(~reach);
        if (slower.size != wanted.size) {
            wanted_.insert(std::next(wanted_.begin()),
                           {wanted.offset + slower.size, wanted.size - slower.size, wanted.reach,
                            wanted.for_device});
        }
        wanted = slower;
        return true;
    }
    const bool receipt = !offered.pins.empty() && size != send_.buffer.size();
    const bool sent = send_offer({.flags = receipt ? wire::control::receipt : std::uint8_t{0},
                                  .reach = reach,
                                  .offset = wanted.offset,
                                  .size = size},
                                 places);
    offered.progress = piece::stage::offered;
    if (sent) {
        wanted.offset += size;
        wanted.size -= size;
    }
    if (!sent || offered.pins.empty()) {
        release(std::prev(pieces_.end()));
    }
    return sent;
}

bool outbound::send_offer(wire::control header, std::span<const wire::place> places) {
    const std::size_t size = sizeof header + places.size_bytes();
    std::byte* frame = peer_->reserve(size);
    if (frame == nullptr) {
        return false;
    }
    header.kind = wire::type::offer;
    header.id = send_.id;
    std::memcpy(wire::put(frame, header), places.data(), places.size_bytes());
    peer_->commit(size);
    return true;
}

bool outbound::stage(range& wanted, std::size_t& budget) {
    if (peer_->out.chunks_held >= staging_depth || budget == 0) {
        return false;
    }
    range covers = wanted;
    covers.size = std::min(wanted.size, staging_piece(send_.buffer.size()));
    piece& staged = pieces_.emplace_back(*this, covers);
    if (const error_code ec = engine_.staging.take(staged.chunk, peer_->out.chunks_held)) {
        fail(ec);
        return false;
    }
    pin_for_gpu(staged.chunk.block());
    copy(staged, copy_direction::to_host, covers.offset, staged.chunk.data(), covers.size,
         host_side::pinned);
    if (staged.open_jobs == 0) {
        staged.progress = piece::stage::filled;
        budget -= std::min(budget, covers.size);
    }
    wanted.offset += covers.size;
    wanted.size -= covers.size;
    return true;
}

bool outbound::supply_staged(piece& staged, std::size_t& budget) {
    if (staged.relay) {
        return offer_relayed(staged);
    }
    range& rest = staged.rest;
    const link_traits& link = peer_->traits();
    const supply way =
        choose_supply(link, {.size = rest.size, .in_shared_block = true}, rest.reach, false);
    if (way == supply::frames) {
        rest.reach = 0;
        return send_bytes(rest, &staged, budget);
    }
    const std::uint8_t reach = way == supply::mapping ? wire::reach::mapping : wire::reach::read;
    extent part = staged.chunk.first(rest.size);
    wire::place where;
    if (peer_->reserve(sizeof(wire::control) + sizeof where) == nullptr) {
        return false;  // Asked first, so that nothing is granted in vain.
    }
    if (const pinning state = locate(part, reach, staged, true, where); state != pinning::held) {
        if (state != pinning::later) {
            rest.reach &= static_cast<std::uint8_t>(~reach);
        }
        return state != pinning::later;
    }
    if (!send_offer({.flags = wire::control::staged | wire::control::receipt,
                     .reach = reach,
                     .offset = rest.offset,
                     .size = rest.size},
                    {&where, 1})) {
        return false;
    }
    staged.progress = piece::stage::offered;
    return true;
}

bool outbound::send_bytes(range& wanted, piece* staged, std::size_t& budget) {
    const link_traits& link = peer_->traits();
    const std::size_t fits = std::min(link.max_frame - sizeof(wire::control), 32 * kib);
    const bool may_stream = link.streams && (staged != nullptr || worth_fetching(shape()));
    const bool streams = may_stream && wanted.size > fits;  // A short tail goes in a frame.
    const bool copied = staged != nullptr || (!may_stream && send_.buffer.size() > link.max_frame);
    const wire::control header{.kind = streams ? wire::type::stream : wire::type::data,
                               .flags = copied ? wire::control::staged : std::uint8_t{0},
                               .id = send_.id,
                               .offset = wanted.offset,
                               .size = std::min(wanted.size, streams ? stream_piece : fits)};
    std::byte* const chunk =
        staged != nullptr ? staged->chunk.data() + (wanted.offset - staged->start) : nullptr;
    if (streams) {
        std::vector<segment>& payload = engine_.segment_scratch;
        payload.clear();
        if (staged != nullptr) {
            payload.push_back({chunk, header.size});
        } else {
            send_.buffer.for_each(header.offset, header.size, [&](const extent& part, std::size_t) {
                payload.push_back(part.range());
            });
        }
        if (!peer_->out.stream(*this, header, payload)) {
            return false;
        }
        ++busy_;
        if (staged != nullptr) {
            static_assert(staging_chunk <= stream_piece);
            staged->progress = piece::stage::streaming;
        }
    } else {
        std::byte* frame = budget != 0 ? peer_->reserve(sizeof header + header.size) : nullptr;
        if (frame == nullptr) {
            return false;
        }
        frame = wire::put(frame, header);
        if (staged != nullptr) {
            std::memcpy(frame, chunk, header.size);
        } else {
            send_.buffer.read(header.offset, frame, header.size);
        }
        peer_->commit(sizeof header + header.size);
        budget -= std::min<std::size_t>(budget, header.size);
    }
    wanted.offset += header.size;
    wanted.size -= header.size;
    return true;
}

}  // namespace millrace::detail
