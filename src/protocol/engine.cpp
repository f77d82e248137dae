#include "protocol/engine.hpp"

#include <atomic>

namespace millrace::detail {
namespace {

std::atomic<std::uint64_t> next_endpoint_id{1};

/// How long an ending context or process waits for the word of a peer whose host has everything.
constexpr auto farewell_tick = 4 * heartbeat::period;

/// How many of those the rendezvous in progress get. No send of theirs has succeeded yet, and they
/// may be waiting for the peer's application.
constexpr int ticks_for_rendezvous = 10;

}  // namespace

engine::engine(const settings& given, device* driver, registration_cache& registrations,
               fallback_log& notes, waker& to_wake, link_watcher& descriptors)
    : limits(given),
      gpu(driver),
      cache(registrations),
      fallbacks(notes),
      wake(to_wake),
      watcher(descriptors),
      receive_budget{given.receive_budget},
      blocks(registrations, wake),
      staging(blocks, registrations),
      lender(given, driver, notes, wake) {}

engine::~engine() {
    abort_all();
    for (const auto& [id, each] : connections_) {
        each->in.drop_unmatched();
    }
}

connection& engine::open() {
    const endpoint_id id{next_endpoint_id++};
    connection& made =
        *connections_.emplace(id, std::make_unique<connection>(*this, id)).first->second;
    made.add_handle();
    ++open_connections_;
    return made;
}

connection* engine::find(endpoint_id id) const noexcept {
    const auto found = connections_.find(id);
    return found == connections_.end() ? nullptr : found->second.get();
}

greeting engine::own_greeting() const noexcept {
    return {left_behind.hold_senders_off() ? 0 : limits.receive_window, inbox::most_announcements,
            -1};
}

copier& engine::gpu_work() {
    if (!copier_) {
        copier_ = gpu->make_copier(wake);
        moves_device_memory = true;
    }
    gpu_armed_ = false;
    unsettled_ = true;  // So that whoever lets go of the engine sees to it that someone polls.
    return *copier_;
}

bool engine::poll() noexcept {
    bool progress = false;
    const auto poll_gpu = [&] {
        if (gpu_busy()) {
            gpu_armed_ = false;
            progress = copier_->poll() || progress;
        }
    };
    // Before, so that what it finished goes out now; and after, to submit what has come in.
    poll_gpu();
    // A connection leaves the list only in its own turn, and others join at the end.
    for (connection& each : awake_) {
        progress = each.poll() || progress;
    }
    if (progress) {
        poll_gpu();
    }
    return progress;
}

void engine::settle_now() noexcept {
    while (std::exchange(unsettled_, false)) {
        while (!unflushed_.empty()) {
            unflushed_.pop_front().flush_unless_gathering();
        }
        while (!retired_.empty()) {
            retired_.pop_front().retire();
        }
        while (!unwanted_.empty()) {
            dispose(unwanted_.pop_front());
        }
    }
}

void engine::retire(transfer& ended) noexcept {
    decltype(retired_)::remove(ended);
    retired_.push_back(ended);
    unsettled_ = true;
}

void engine::on_closed(connection& which) noexcept {
    --open_connections_;
    completions.deadlines_changed = true;  // The pings may no longer be needed.
    on_unwanted(which);
}

void engine::on_unwanted(connection& which) noexcept {
    if (which.closed() && !which.held() && !decltype(unwanted_)::holds(which)) {
        unwanted_.push_back(which);
        unsettled_ = true;
    }
}

void engine::dispose(connection& which) noexcept {
    if (which.held()) {
        return;
    }
    if (!which.in.admitted()) {
        which.in.drop_unmatched();
    }
    if (which.referenced()) {
        left_behind.keep(which);
    } else {
        left_behind.forget(which);
        connections_.erase(which.id());
    }
}

void engine::advance_clock(time_point now) noexcept {
    cache.advance_clock(now);
    completions.expire(now);
    if (now >= next_liveness_tick_) {
        next_liveness_tick_ = never;
        for (const auto& [id, each] : connections_) {
            each->on_liveness_tick();
        }
    }
    start_liveness(now);
    advance_farewell(now);
    stalls.advance(now);
    for (connection& each : awake_) {
        each.on_clock(now);
    }
}

void engine::advance_farewell(time_point now) noexcept {
    if (!farewell_ticks_) {
        return;
    }
    if (now >= next_farewell_tick_) {
        next_farewell_tick_ = never;
        const bool hurry = ++*farewell_ticks_ >= ticks_for_rendezvous;
        for (const auto& [id, each] : connections_) {
            each->on_farewell_tick(refusal_.failed(), hurry);
        }
        if (refusal_ ? open_connections_ == 0 : !confirming()) {
            farewell_ticks_.reset();
            return;
        }
    }
    next_farewell_tick_ = std::min(next_farewell_tick_, now + farewell_tick);
}

void engine::start_liveness(time_point now) noexcept {
    if (next_liveness_tick_ == never && limits.peer_timeout.count() != 0) {
        next_liveness_tick_ =
            now + std::chrono::nanoseconds(limits.peer_timeout) / connection::ticks_per_timeout;
    }
}

time_point engine::next_timer(time_point now) noexcept {
    if (std::any_of(connections_.begin(), connections_.end(),
                    [](const auto& each) { return each.second->awaits_peer(); })) {
        start_liveness(now);
    } else {
        next_liveness_tick_ = never;
    }
    completions.deadlines_changed = false;
    return std::min({completions.next_deadline(), next_liveness_tick_, next_farewell_tick_,
                     stalls.advance(now), cache.advance_clock(now)});
}

bool engine::has_sleepers() noexcept {
    std::size_t polled = 0;
    for ([[maybe_unused]] const connection& each : awake_) {
        ++polled;
    }
    return polled < open_connections_;
}

void engine::cool() noexcept {
    for (connection& each : awake_) {
        if (!each.was_busy() && !each.poll()) {
            each.arm();
        }
    }
}

bool engine::rest() noexcept {
    settle();
    if (poll() || unsettled_ || !registrations_.empty()) {
        return false;
    }
    for (connection& each : awake_) {
        if (!each.arm()) {
            return false;
        }
    }
    gpu_armed_ = gpu_armed_ || !gpu_busy() || copier_->arm();
    return gpu_armed_;
}

void engine::on_woken() noexcept {
    gpu_armed_ = false;
    for (transfer& each : awaiting_waker_) {
        each.on_woken();
    }
    for (const std::uint64_t key : lender.take_dead()) {
        for (const auto& [id, each] : connections_) {
            each->loans.recall(key);
        }
    }
    for (const std::uint64_t block : blocks.take_dead()) {
        for (const auto& [id, each] : connections_) {
            if (each->sound() && each->traits().maps) {
                connection& peer = *each;
                peer.touch();
                peer.guarded([&] { peer.carrier().unshare(block); });
            }
        }
    }
}

void engine::confirm_delivery() noexcept {
    for (const auto& [id, each] : connections_) {
        each->confirm_delivery();
    }
    farewell_ticks_ = 0;
    next_farewell_tick_ = next_liveness_tick_ = never;
    completions.deadlines_changed = true;
}

bool engine::confirming() const noexcept {
    return std::ranges::any_of(connections_,
                               [](const auto& each) { return each.second->confirming(); });
}

void engine::begin_shutdown() noexcept {
    refusal_ = error::closed;
    matching.withdraw_unbound([](const receive_operation&) { return true; }, operation_aborted());
    for (const auto& [id, each] : connections_) {
        each->close();
        each->out.fail_queued(operation_aborted());
        each->in.fail_receives(operation_aborted());
        each->in.refuse_announcements(true);
    }
    confirm_delivery();
}

void engine::abort_all() noexcept {
    for (const auto& [id, each] : connections_) {
        each->abort();
    }
    for (transfer& each : transfers_) {
        each.abandon();
    }
}

void engine::finish_shutdown() noexcept {
    copier_.reset();
    staging.clear();
    lender.clear();
}

}  // namespace millrace::detail
