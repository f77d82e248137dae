#include "protocol/engine.hpp"
#include "protocol/inbound.hpp"

// The pieces of a receive: bytes in frames, streams, and offers to fetch from.

namespace millrace::detail {
namespace {

/// Whether `places` is a list that adds up to the offer's size and, in a block, stays inside it.
bool well_formed(const wire::control& offer, frame_view places, const shared_block* block) {
    std::uint64_t total = 0;
    for (wire::place where; wire::take(places, where); total += where.size) {
        const std::uint64_t bound = block != nullptr ? block->size() : ~std::uint64_t{0};
        if (where.size == 0 || !wire::within(total, where.size, offer.size) ||
            !wire::within(where.address, where.size, bound)) {
            return false;
        }
    }
    return places.empty() && total == offer.size;
}

}  // namespace

inbound::window* inbound::claim(const wire::control& piece) {
    for (window& each : windows_) {
        if (each.asked && piece.size != 0 &&
            wire::within(piece.offset - each.offset, piece.size, each.size) &&
            piece.size <= each.size - each.promised) {
            each.promised += piece.size;
            if ((piece.flags & wire::control::staged) != 0) {
                note(protocol::staged);
            }
            return &each;
        }
    }
    peer_->violation("it sent bytes that were not asked for");
    return nullptr;
}

void inbound::on_data(const wire::control& frame, frame_view bytes) {
    window* in = claim(frame);
    if (in == nullptr) {
        return;
    }
    if (in->chunk) {
        std::memcpy(in->chunk.data() + (frame.offset - in->offset), bytes.data(), bytes.size());
    } else {
        // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): this direction only reads it.
        copy(upload_, copy_direction::to_device, frame.offset, const_cast<std::byte*>(bytes.data()),
             bytes.size(), host_side::batched);
    }
    on_landed(*in, bytes.size());
}

void inbound::on_stream(const wire::control& frame) {
    streaming_ = claim(frame);
    if (streaming_ == nullptr) {
        return;
    }
    streaming_size_ = frame.size;
    std::vector<segment>& room = engine_.segment_scratch;
    room.clear();
    // On a link that streams, a window without a chunk is in host memory.
    if (streaming_->chunk) {
        room.push_back(
            {streaming_->chunk.data() + (frame.offset - streaming_->offset), frame.size});
    } else {
        receive_.buffer.for_each(frame.offset, frame.size, [&](const extent& part, std::size_t) {
            room.push_back(part.range());
        });
    }
    peer_->carrier().receive_stream(room);
}

void inbound::on_stream_received() {
    on_landed(*std::exchange(streaming_, nullptr), streaming_size_);
}

void inbound::on_offer(const wire::control& frame, frame_view places) {
    window* in = claim(frame);
    if (in == nullptr) {
        return;
    }
    fetch& job = fetches_.emplace_back(*this, *in, frame);
    job.self = std::prev(fetches_.end());
    const bool mapped = frame.reach == wire::reach::mapping;
    if (wire::place first; mapped) {
        frame_view list = places;
        wire::take(list, first);
        job.block = peer_->carrier().mapped(first.key);
    }
    const bool lent = frame.reach == wire::reach::device;
    if ((!mapped && !lent && frame.reach != wire::reach::read) ||
        !well_formed(frame, places, job.block.get())) {
        peer_->violation("its offer is malformed");
        return;
    }
    // An offer may have crossed with this side giving that way up.
    bool started = (frame.reach & in->reach) != 0 && (!mapped || job.block);
    if (started && lent) {
        started = start_borrowed_copy(job, places);
    } else if (started) {
        started = mapped && !receive_.buffer.on_host() ? start_device_copy(job, places)
                                                       : start_read(job, places);
    }
    if (!started) {
        on_fetched(job, false);
    }
}

bool inbound::start_read(fetch& job, frame_view places) {
    window& in = job.into;
    std::vector<read_range>& ranges = engine_.read_scratch;
    ranges.clear();
    std::size_t offset = job.offer.offset;
    bool safe = true;
    for (wire::place where; wire::take(places, where); offset += where.size) {
        const auto add = [&](const extent& part, std::size_t done) {
            const pin* held = in.pins.covering(part.range());
            ranges.push_back({part.data, where.address + done, part.size,
                              held != nullptr ? held->keys().local : 0,
                              static_cast<std::uint32_t>(where.key)});
            if (!on_host(part.kind)) {
                nic_wrote_device_ = true;
                safe = safe && part.size > largest_cpu_delivered_read;
            }
        };
        if (in.chunk) {
            add({.data = in.chunk.data() + (offset - in.offset), .size = where.size}, 0);
        } else {
            receive_.buffer.for_each(offset, where.size, add);
        }
    }
    if (safe) {
        peer_->read(ranges, job.block, job);
    }
    return safe;
}

bool inbound::start_device_copy(fetch& job, frame_view places) {
    pin_for_gpu(*job.block);
    std::size_t offset = job.offer.offset;
    for (wire::place where; wire::take(places, where); offset += where.size) {
        copy(job, copy_direction::to_device, offset, job.block->data() + where.address, where.size,
             host_side::pinned);
    }
    if (job.open_jobs == 0) {
        job.on_finished();
    }
    return true;
}

void inbound::fetch::on_finished() {
    auto& of = static_cast<inbound&>(owner);
    // A sender that gave up may have overwritten the bytes while the GPU was reading them.
    if (of.peer_->carrier().peer_gave_up()) {
        of.peer_->fail(error::peer_lost);
    } else {
        of.on_fetched(*this, true);
    }
}

void inbound::fetch::on_read_done(bool arrived) {
    auto& of = static_cast<inbound&>(owner);
    of.peer_->on_heard();
    if (of.peer_->sound()) {
        of.on_fetched(*this, arrived);
    }
}

void inbound::on_fetched(fetch& job, bool arrived) {
    window& in = job.into;
    const wire::control offer = job.offer;
    fetches_.erase(job.self);
    if ((offer.flags & wire::control::receipt) != 0) {
        peer_->post({.kind = wire::type::taken, .id = message_->id, .offset = offer.offset});
    }
    if (!arrived) {
        in.promised -= offer.size;
        in.reach &= static_cast<std::uint8_t>(~offer.reach);
        want(in, offer.offset, offer.size);
        return;
    }
    if (offer.reach == wire::reach::mapping) {
        note(protocol::mapped);
    } else if (offer.reach == wire::reach::device) {
        note(protocol::device_copy);
    }
    on_landed(in, offer.size);
}

}  // namespace millrace::detail
