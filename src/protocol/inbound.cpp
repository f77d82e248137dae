#include "protocol/inbound.hpp"

#include "protocol/engine.hpp"

// The windows of a receive, from its match to its completion. fetch.cpp has what lands in them.

namespace millrace::detail {

inbound::inbound(receive_operation& of) : transfer(of.owner, of), receive_(of) {}

void inbound::start(arrival::pointer message) noexcept {
    message_ = std::move(message);
    bind(message_->from);
    size_ = std::min(message_->size, receive_.buffer.size());
    peer_->touch();
    try {
        if (needs_link()) {
            peer_->in.begin_fetch(*this);
        }
        resume();
    } catch (const std::bad_alloc&) {
        fail(error::out_of_resources);
    }
}

bool inbound::needs_link() const noexcept {
    return message_ && !message_->is_eager();
}

void inbound::fail_alone(const error_code& ec) noexcept {
    if (message_) {
        end(ec);
    } else {
        receive_.cancel(ec);
    }
}

void inbound::on_ready() {
    message_->flags &= ~wire::announcement::not_ready & 0xff;
    resume();
}

void inbound::resume() {
    if (!message_ || gated() || !message_->ready()) {
        return;
    }
    if (message_->is_eager()) {
        // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): this direction only reads it.
        auto* payload = const_cast<std::byte*>(message_->trailer().data());
        copy(upload_, copy_direction::to_device, 0, payload, size_, host_side::batched);
        opened_ = size_;
        finish_if_whole();
    } else if (!list_hook<in_line>::linked() && !advance()) {
        peer_->in.line_up(*this);
    }
}

bool inbound::advance() {
    while (opened_ < size_) {
        if (windows_.empty() || windows_.back().asked) {
            windows_.emplace_back(*this, opened_);
        }
        window& next = windows_.back();
        if (!prepare(next)) {
            return false;
        }
        opened_ += next.size;
        ask(next);
    }
    finish_if_whole();
    return true;
}

bool inbound::prepare(window& next) {
    if (next.chunk) {
        return stage_window(next);
    }
    buffer_shape room = shape();
    room.size = std::min(room.size, size_ * room.extents);  // A short message in a long buffer.
    switch (choose_landing(peer_->traits(), room)) {
        case landing::direct:
            next.size = size_ - next.offset;
            next.reach = direct_reach(peer_->traits(), room);
            if (may_borrow(room)) {
                next.reach |= wire::reach::device;
            }
            return true;
        case landing::pinned:
            if (const pinning state = pin_window(next); state != pinning::refused) {
                return state == pinning::held;
            }
            if (receive_.buffer.on_host()) {
                return true;  // With no reach, the bytes come in frames.
            }
            break;
        case landing::staging:
            break;
    }
    return stage_window(next);
}

transfer::pinning inbound::pin_window(window& next) {
    next.size = 0;
    const std::size_t left = size_ - next.offset;
    while (next.size < left && !next.pins.full()) {
        extent part = receive_.buffer.at(next.offset + next.size, left - next.size);
        const pinning state = pin_next(next.pins, part, access::sink, peer_->in.pinned_bytes);
        if (state == pinning::held) {
            next.size += part.size;
        } else if (next.size != 0) {
            break;
        } else {
            next.size = std::min(left, std::max(part.size, 256 * kib));
            return state;
        }
    }
    next.reach = wire::reach::read;
    return pinning::held;
}

bool inbound::stage_window(window& next) {
    if (!next.chunk) {
        if (peer_->in.chunks_held >= staging_depth) {
            return false;
        }
        if (const error_code ec = engine_.staging.take(next.chunk, peer_->in.chunks_held)) {
            fail(ec);
            return false;
        }
        pin_for_gpu(next.chunk.block());
        next.size = std::min(size_ - next.offset, staging_piece(size_));
        note(protocol::staged);
    }
    if (peer_->traits().domain && worth_fetching({.size = next.size})) {
        extent part = next.chunk.first(next.size);
        const pinning state = pin_next(next.pins, part, access::sink, peer_->in.pinned_bytes);
        if (state == pinning::later) {
            return false;
        }
        if (state == pinning::held) {
            next.size = part.size;
            next.reach = wire::reach::read;
        }
    }
    return true;
}

void inbound::ask(window& next) {
    next.asked = true;
    if ((message_->reach() & next.reach) == 0) {
        want(next, next.offset, next.size);
        return;
    }
    frame_view announced = message_->trailer();
    wire::place where;
    wire::take(announced, where);
    where = {where.address + next.offset, next.size, where.key};
    on_offer({.reach = message_->reach(), .offset = next.offset, .size = next.size},
             std::as_bytes(std::span(&where, 1)));
}

void inbound::want(const window& in, std::size_t offset, std::size_t size) {
    const bool for_device = !receive_.buffer.on_host() && !in.chunk;
    peer_->post({.kind = wire::type::want,
                 .flags = for_device ? wire::control::for_device : std::uint8_t{0},
                 .reach = in.reach,
                 .id = message_->id,
                 .offset = offset,
                 .size = size});
}

void inbound::on_landed(window& in, std::size_t size) {
    in.landed += size;
    if (in.landed != in.size) {
        return;
    }
    if (in.chunk) {
        copy(in, copy_direction::to_device, in.offset, in.chunk.data(), in.size, host_side::pinned);
    }
    if (in.open_jobs == 0) {
        close(in);
    }
}

void inbound::window::on_finished() {
    static_cast<inbound&>(owner).close(*this);
}

void inbound::upload_step::on_finished() {
    static_cast<inbound&>(owner).finish_if_whole();
}

void inbound::close(window& in) {
    windows_.erase(std::find_if(windows_.begin(), windows_.end(),
                                [&in](const window& each) { return &each == &in; }));
    finish_if_whole();
}

void inbound::finish_if_whole() {
    if (opened_ != size_ || !windows_.empty() || upload_.open_jobs != 0 || ended()) {
        return;
    }
    error_code ec;
    if (nic_wrote_device_) {
        ec = engine_.gpu->flush_nic_writes(receive_.buffer.ordinal());
    }
    if (!ec && size_ < message_->size) {
        ec = error::truncated;
    }
    if (needs_link()) {
        peer_->in.end_fetch(*this, receive_.done.result.path.protocol);
    }
    end(ec);
}

void inbound::note(protocol way) noexcept {
    protocol& noted = receive_.done.result.path.protocol;
    if (noted != protocol::staged) {
        noted = way;
    }
}

}  // namespace millrace::detail
