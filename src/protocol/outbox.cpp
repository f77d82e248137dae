#include "protocol/outbox.hpp"

#include "base/log.hpp"
#include "protocol/engine.hpp"
#include "protocol/outbound.hpp"

namespace millrace::detail {
namespace {

using stage = send_operation::stage;

/// What one turn may copy before other connections and callers get the engine.
constexpr std::size_t bytes_per_turn = 256 * kib;

/// Device payloads that may wait on the host for their turn; later ones are announced.
constexpr std::size_t most_downloaded = 4 * mib;

constexpr std::size_t largest_urgent = 64 * kib;

}  // namespace

void outbox::open(std::size_t credit, std::size_t most_announcements) noexcept {
    const std::optional<std::size_t> setting = peer_.owner().limits.eager_limit;
    eager_limit_ = eager_limit(peer_.traits(), setting, memory_kind::pageable);
    device_eager_limit_ = eager_limit(peer_.traits(), setting, memory_kind::device);
    credit_ = resting_credit_ = credit;
    most_open_ = std::clamp<std::size_t>(most_announcements, 1, inbox::most_announcements);
}

inline std::byte* outbox::begin_eager(wire::envelope to, std::size_t size) {
    std::byte* frame = credit_ >= wire::cost_of(size) ? peer_.reserve(sizeof to + size) : nullptr;
    if (frame == nullptr) {
        return nullptr;
    }
    credit_ -= wire::cost_of(size);
    ++peer_.owner().messages_sent;
    return wire::put(frame, to);
}

inline bool outbox::write_eager(completion& done, std::uint32_t space, const buffer_list& data,
                                const std::byte* downloaded) {
    const std::size_t size = data.size();
    std::byte* frame = begin_eager(
        wire::envelope::of(wire::type::eager, space, done.result.rank, done.result.tag), size);
    if (frame == nullptr) {
        return false;
    }
    done.result.path = {peer_.traits().transport, protocol::eager, tier::none};
    if (downloaded != nullptr) {
        std::memcpy(frame, downloaded, size);
    } else {
        data.read(0, frame, size);
    }
    return true;
}

void outbox::send(completion& done, std::uint32_t space, buffer_list&& data,
                  const conditions& how) {
    if (may_be_eager(data, how) && queue_.empty() && data.on_host() && peer_.sound() &&
        write_eager(done, space, data, nullptr)) {
        done.gathered = peer_.commit_and_push(sizeof(wire::envelope) + data.size());
        peer_.owner().completions.complete(done);
    } else {
        enqueue(done, space, std::move(data), how);
    }
}

outbox::attempt outbox::try_send(wire::envelope to, segment data) noexcept {
    std::byte* payload = nullptr;
    if (data.size <= eager_limit_ && queue_.empty()) {
        peer_.guarded([&] { payload = begin_eager(to, data.size); });
    }
    if (payload == nullptr) {
        return attempt::refused;
    }
    copy_bytes(payload, data.data, data.size);
    return peer_.commit_and_push(sizeof to + data.size) ? attempt::gathered : attempt::sent;
}

void outbox::enqueue(completion& done, std::uint32_t space, buffer_list&& data,
                     const conditions& how) {
    engine& owner = peer_.owner();
    data.hold(owner.cache);
    auto made = std::make_unique<send_operation>(done, std::move(data), peer_, space);
    owner.completions.begin(*made, how.deadline);
    send_operation& send = *made.release();
    queue_.push_back(send);
    send.must_announce = how.synchronous || how.stream;
    try {
        if (how.stream) {
            send.supplier().follow(how.stream);
        } else if (!send.buffer.on_host()) {
            send.must_announce = how.synchronous || send.buffer.size() > device_eager_limit_ ||
                                 downloaded_bytes >= most_downloaded;
            if (send.buffer.behind_copies()) {
                send.supplier().follow(std::nullopt);
            }
            if (!send.must_announce) {
                send.supplier().download();
            }
        }
    } catch (const std::bad_alloc&) {
        withdraw(send, error::out_of_resources);
    }
    // A backlog waits for a poll, which is what brings room and credit.
    if (peer_.sound() && !queue_.empty() && &queue_.front() == &queue_.back()) {
        peer_.guarded([this] { pump_queue(); });
    }
}

bool outbox::pump() {
    const bool sent = pump_queue();
    return pump_lines() || sent;
}

bool outbox::pump_queue() {
    std::size_t copied = 0;
    while (!queue_.empty() && copied < bytes_per_turn) {
        auto& send = static_cast<send_operation&>(queue_.front());
        const std::size_t cost = wire::cost_of(std::min(send.buffer.size(), eager_limit_));
        if (!send_first(send)) {
            break;
        }
        copied += cost;
    }
    return copied != 0;
}

bool outbox::send_first(send_operation& send) {
    const outbound* device_side = send.moving ? &send.supplier() : nullptr;
    if (device_side != nullptr && device_side->downloading()) {
        return false;
    }
    if (send.must_announce || send.buffer.size() > eager_limit_) {
        return announce(send);
    }
    const std::size_t cost = wire::cost_of(send.buffer.size());
    if (credit_ < cost) {
        if (congested_) {
            return announce(send);
        }
        if (!std::exchange(starved_, true)) {
            borrowing_ = true;
            peer_.post({.kind = wire::type::starved, .size = cost});
        }
        return false;
    }
    if (!write_eager(send.done, send.space, send.buffer,
                     device_side != nullptr ? device_side->downloaded() : nullptr)) {
        return false;
    }
    peer_.commit_owed(sizeof(wire::envelope) + send.buffer.size());
    conclude(send, {});
    return true;
}

bool outbox::announce(send_operation& send) {
    jammed_ = open_ >= most_open_;
    if (jammed_) {
        if (!std::exchange(warned_, true)) {
            log(log_level::warning, open_, " messages to ", peer_.remote_address(),
                " are unmatched; later sends wait until it receives some");
        }
        return false;
    }
    if (free_ids_.empty()) {
        announced_.push_back(nullptr);
        free_ids_.reserve(announced_.capacity());  // So that giving an id back cannot fail.
        free_ids_.push_back(static_cast<std::uint32_t>(announced_.size() - 1));
    }
    status& result = send.done.result;
    wire::announcement header{
        .to = wire::envelope::of(wire::type::announce, send.space, result.rank, result.tag),
        .size = result.size,
        .id = free_ids_.back()};
    wire::place where;
    if (send.moving && send.moving->gated()) {
        header.flags = wire::announcement::not_ready;
    }
    if (send.buffer.count() == 1 && worth_fetching({.size = result.size}) &&
        !peer_.traits().streams) {
        header.flags |= send.supplier().offer_whole(where);
    }
    const bool placed = (header.flags & wire::reach::any) != 0;
    const std::size_t size = sizeof header + (placed ? sizeof where : 0);
    std::byte* frame = peer_.reserve(size);
    if (frame == nullptr) {
        return false;
    }
    frame = wire::put(frame, header);
    if (placed) {
        wire::put(frame, where);
    }
    peer_.commit(size);
    free_ids_.pop_back();
    intrusive_list<operation>::remove(send);
    announced_[header.id] = &send;
    send.id = header.id;
    send.progress = stage::announced;
    result.path.transport = peer_.traits().transport;
    ++open_;
    return true;
}

void outbox::line_up(transfer& supplier, std::size_t size) noexcept {
    lines_[size <= largest_urgent ? 0 : 1].push_back(supplier);
}

bool outbox::pump_lines() {
    const std::uint64_t before = peer_.frames_sent();
    const std::size_t chunks_before = chunks_held;
    std::size_t budget = bytes_per_turn;
    for (auto& line : lines_) {
        // Those behind a blocked one still hand on what they have staged, or it could never go.
        std::size_t patience = staging_depth + 1;
        for (transfer& each : line) {
            const outbound::outcome turn = static_cast<outbound&>(each).advance(budget);
            if (turn == outbound::outcome::finished) {
                intrusive_list<transfer, in_line>::remove(each);
            } else if (turn == outbound::outcome::blocked && --patience == 0) {
                break;
            }
            if (!peer_.sound()) {
                return true;
            }
        }
    }
    return peer_.frames_sent() != before || chunks_held != chunks_before;
}

bool outbox::stream(outbound& supplier, const wire::control& header, segments payload) {
    if (streaming_ != nullptr || !peer_.send_stream(header, payload)) {
        return false;
    }
    streaming_ = &supplier;
    return true;
}

void outbox::on_stream_sent() noexcept {
    if (streaming_ != nullptr) {
        std::exchange(streaming_, nullptr)->on_stream_ended();
    }
}

void outbox::revoke(grant_set& grants) noexcept {
    lapsing_.push_back(grants);
    peer_.touch();
    peer_.carrier().revoke(grants.windows);
}

void outbox::on_revoked() noexcept {
    grant_set& oldest = lapsing_.front();
    oldest.unlink();
    oldest.owner.on_revoked(oldest);
}

void outbox::on_control(const wire::control& frame) {
    if (frame.kind == wire::type::credit) {
        on_credit(frame);
        return;
    }
    send_operation* send = frame.id < announced_.size() ? announced_[frame.id] : nullptr;
    if (send == nullptr) {
        peer_.violation("it named a message that was not announced");
    } else if (frame.kind == wire::type::want) {
        send->supplier().on_want(frame);
    } else if (frame.kind == wire::type::taken) {
        send->supplier().on_taken(frame);
    } else if (frame.kind == wire::type::done) {
        send->done.result.path.protocol = static_cast<protocol>(
            std::min(frame.protocol, static_cast<std::uint8_t>(protocol::device_copy)));
        ++peer_.owner().messages_sent;
        conclude(*send, {});
    } else if (send->progress == stage::announced) {
        conclude(*send, peer_.unmatched_outcome());
    } else {
        conclude(*send, send->progress == stage::timed_out ? timed_out() : operation_aborted());
    }
}

void outbox::on_credit(const wire::control& frame) noexcept {
    credit_ += std::min<std::uint64_t>(frame.size, ~credit_);
    congested_ = (frame.flags & wire::control::congested) != 0;
    if ((frame.flags & wire::control::answer) != 0) {
        starved_ = false;
        resting_credit_ = frame.offset;
    }
}

bool outbox::rest() noexcept {
    if ((!borrowing_ && credit_ <= resting_credit_) || !queue_.empty() || starved_) {
        return false;
    }
    const std::size_t spare = credit_ - std::min(credit_, resting_credit_);
    credit_ -= spare;
    borrowing_ = false;
    peer_.post({.kind = wire::type::rested, .size = spare});
    return true;
}

void outbox::withdraw(send_operation& send, const error_code& why) noexcept {
    peer_.touch();
    if (send.progress == stage::queued) {
        conclude(send, why);
    } else if (send.progress == stage::announced) {
        send.progress = why == timed_out() ? stage::timed_out : stage::cancelled;
        peer_.post({.kind = wire::type::withdraw, .id = send.id});
    }
}

void outbox::conclude(send_operation& send, const error_code& ec) noexcept {
    if (std::exchange(send.progress, stage::ended) != stage::queued) {
        announced_[send.id] = nullptr;
        free_ids_.push_back(send.id);
        // With nothing left waiting there, the peer may have found room meanwhile.
        congested_ = --open_ != 0 && congested_;
        jammed_ = false;
    }
    send.finish(peer_.owner(), ec);
}

void outbox::fail_queued(const error_code& why) noexcept {
    while (!queue_.empty()) {
        conclude(static_cast<send_operation&>(queue_.front()), why);
    }
}

void outbox::fail_all(const error_code& why) noexcept {
    on_stream_sent();
    while (!lapsing_.empty()) {
        on_revoked();
    }
    for (send_operation* send : announced_) {
        if (send != nullptr) {
            conclude(*send, why);
        }
    }
    fail_queued(why);
    announced_ = decltype(announced_)();  // Frees it, as assigning {} would not.
    free_ids_ = decltype(free_ids_)();
}

}  // namespace millrace::detail
