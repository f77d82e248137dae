#include "protocol/connection.hpp"

#include "protocol/engine.hpp"

// A connection's frames and polling. lifetime.cpp has how it ends.

namespace millrace::detail {
namespace {

/// An honest peer is owed at most an answer or two for each message that either side has open.
constexpr std::size_t most_waiting_controls = 4 * std::size_t{inbox::most_announcements};

}  // namespace

connection::connection(engine& owner, endpoint_id id) noexcept
    : out(*this), in(*this, owner), owner_(owner), id_(id) {}

void connection::attach(std::unique_ptr<link> carrier, const greeting& peer,
                        std::string address) noexcept {
    if (closed_ || failure_) {
        return;
    }
    link_ = std::move(carrier);
    traits_ = link_->traits();
    peer_rank_ = peer.rank;
    address_ = std::move(address);
    sound_ = true;
    out.open(peer.receive_window, peer.max_announcements);
    touch();
}

void connection::refuse_send(completion& done) noexcept {
    owner_.completions.complete(done, ending_ ? ending_ : error::closed);
}

void connection::commit(std::size_t size) {
    link_->commit(size);
    note_unflushed();
}

void connection::note_unflushed() noexcept {
    ++frames_sent_;
    if (!std::exchange(needs_flush_, true)) {
        owner_.needs_attention(*this);
    }
}

void connection::post(const wire::control& frame, std::string_view notice) noexcept {
    if (!sound_ || said_goodbye_) {
        return;
    }
    touch();
    guarded([&] {
        if ((!controls_ || send_controls()) && write_control(frame, notice)) {
            return;
        }
        if (!controls_) {
            controls_ = std::make_unique<waiting_controls>();
        }
        if (frame.kind == wire::type::notice) {
            controls_->notices.emplace_back(notice);
        }
        controls_->frames.push_back(frame);
        controls_->dones += frame.kind == wire::type::done ? 1 : 0;
        if (controls_->frames.size() > most_waiting_controls) {
            violation("it keeps asking and reads no answers");
        }
    });
}

bool connection::write_control(const wire::control& frame, std::string_view notice) {
    const std::size_t size = sizeof frame + notice.size();
    std::byte* room = link_->reserve(size);
    if (room == nullptr) {
        return false;
    }
    std::ranges::copy(std::as_bytes(std::span(notice)), wire::put(room, frame));
    // Without its `done`, a message that was received would fail at its sender.
    frame.kind == wire::type::done ? commit_owed(size) : commit(size);
    return true;
}

bool connection::send_controls() {
    auto& [frames, notices, dones] = *controls_;
    for (; !frames.empty(); frames.pop_front()) {
        const bool is_notice = frames.front().kind == wire::type::notice;
        if (!write_control(frames.front(), is_notice ? notices.front() : std::string_view())) {
            return false;
        }
        if (is_notice) {
            notices.pop_front();
        }
        dones -= frames.front().kind == wire::type::done ? 1 : 0;
    }
    controls_.reset();
    return true;
}

bool connection::send_stream(const wire::control& header, segments payload) {
    if (controls_ && !send_controls()) {
        return false;
    }
    link_->send_stream(std::as_bytes(std::span(&header, 1)), payload);
    note_unflushed();
    return true;
}

void connection::read(std::span<const read_range> ranges,
                      const std::shared_ptr<shared_block>& block, read_job& job) {
    link_->read(ranges, block, job);
    traits_.reads = link_->traits().reads;  // A link that keeps being refused gives up.
    note_unflushed();
}

void connection::flush() {
    needs_flush_ = false;
    link_->flush();
}

void connection::flush_unless_gathering() noexcept {
    if (failure_) {
        tear_down(failure_);
    } else if (sound_ && needs_flush_ && !gathering_) {
        guarded([this] { flush(); });
        gathering_ = traits_.gathers;
    }
}

void connection::wake(bool signalled) noexcept {
    recently_busy_ = true;
    if (closed_ || list_hook<awake>::linked()) {
        return;
    }
    owner_.keep_awake(*this);
    if (std::exchange(armed_, false)) {
        guarded([&] { link_->disarm(signalled); });
    }
}

bool connection::poll() noexcept {
    bool progress = false;
    const std::uint64_t sent_before = frames_sent_;
    guarded([&] {
        if (!sound_) {
            return;
        }
        if (needs_flush_) {
            flush();
        }
        progress = link_->poll(*this);
        if (progress && traits_.streams) {
            trickling_ = trickling_ || in.streaming();
            heartbeat_.on_activity();
        }
        if (sound_ && controls_) {
            send_controls();
        }
        if (sound_ && in.has_backlog()) {
            progress = in.pump() || progress;
        }
        if (sound_ && out.has_backlog()) {
            progress = out.pump() || progress;
        }
    });
    if (closer_ != closer::nobody || handles_ == 0 || failure_) [[unlikely]] {
        progress = advance_close() || progress;
    }
    if (sound_ && needs_flush_) {
        guarded([this] { flush(); });
    }
    gathering_ = false;
    progress = progress || frames_sent_ != sent_before;
    recently_busy_ = recently_busy_ || progress;
    return progress;
}

bool connection::arm() noexcept {
    if (sound_ && out.rest()) {
        return false;
    }
    if (sound_) {
        guarded([this] { armed_ = !needs_flush_ && link_->arm(); });
        if (!armed_) {
            return false;
        }
        if (const error_code ec = owner_.watcher.watch(*this)) {
            armed_ = false;
            fail(ec);
        }
    }
    if (failure_) {
        return false;
    }
    list_hook<awake>::unlink();
    return true;
}

bool connection::on_frame(frame_view frame) {
    heard_ = ever_heard_ = true;
    delivery_.on_heard();
    const auto kind = frame.empty() ? wire::type{} : static_cast<wire::type>(frame[0]);
    if (!sound_) {
        return false;
    }
    if (kind != wire::type::eager && kind != wire::type::announce) {
        on_control(frame);
    } else if (heard_closing_) {
        violation("it sent a message after closing");
    } else if (kind == wire::type::eager) {
        in.on_eager(frame);
    } else {
        in.on_announce(frame);
    }
    return sound_;
}

void connection::on_control(frame_view frame) {
    wire::control header;
    if (!wire::take(frame, header) || header.kind < wire::type::ready ||
        header.kind > wire::type::recall ||
        (!frame.empty() && header.kind != wire::type::data && header.kind != wire::type::offer &&
         header.kind != wire::type::lend && header.kind != wire::type::notice)) {
        violation("it sent a frame of an unknown type or the wrong length");
    } else if (header.kind <= wire::type::starved) {
        in.on_control(header, frame);
    } else if (header.kind <= wire::type::credit) {
        out.on_control(header);
    } else if (header.kind == wire::type::ping) {
        post({.kind = wire::type::pong, .id = header.id});
    } else if (header.kind == wire::type::pong) {
        heartbeat_.on_pong();
        delivery_.on_pong(header.id);
    } else if (header.kind == wire::type::notice && peer_rank_ >= 0 && owner_.observer != nullptr) {
        owner_.observer->on_notice(frame.first(std::min(frame.size(), wire::longest_notice)));
    } else if (header.kind == wire::type::death && peer_rank_ >= 0 && owner_.observer != nullptr) {
        owner_.observer->on_death_notice(header.id);
    } else if (header.kind == wire::type::closing) {
        on_peer_closing();
    } else if (header.kind == wire::type::goodbye) {
        heard_goodbye_ = true;
    } else if (header.kind >= wire::type::lend) {
        loans.on_frame(header, frame);
    }
}

void connection::on_stream_sent() {
    heard_ = true;
    out.on_stream_sent();
}

void connection::on_stream_received() {
    heard_ = true;
    if (sound_) {
        in.on_stream_received();
    }
}

}  // namespace millrace::detail
