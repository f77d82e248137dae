#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "base/fallbacks.hpp"
#include "base/settings.hpp"
#include "protocol/connection.hpp"
#include "protocol/leftovers.hpp"
#include "protocol/matcher.hpp"
#include "protocol/staging.hpp"
#include "protocol/stall_watch.hpp"
#include "protocol/transfer.hpp"

namespace millrace::detail {

/// Sleeps on links' descriptors, and calls `connection::wake` when one turns ready.
class link_watcher {
public:
    virtual error_code watch(connection& armed) noexcept = 0;

    /// The link is about to close its descriptors.
    virtual void forget(connection& ending) noexcept = 0;

protected:
    ~link_watcher() = default;
};

/// Hears of what concerns a job's ranks. The engine is held and may be polling, so it may `fail` a
/// connection but not `abort` another's.
class connection_observer {
public:
    /// No more messages will come over it.
    virtual void on_ending(connection& which) noexcept = 0;

    /// A rank says that this one has died.
    virtual void on_death_notice(std::uint32_t rank) noexcept = 0;

    /// What a peer gave to `connection::post_notice`, unchecked.
    virtual void on_notice(frame_view bytes) noexcept = 0;

protected:
    ~connection_observer() = default;
};

/// All the protocol state of one context. It does no I/O of its own and reads no clock.
///
/// One thread at a time holds it. Before letting go, that thread calls `settle` and takes the
/// completions and registrations, which it deals with after letting go.
class engine {
public:
    engine(const settings& given, device* driver, registration_cache& registrations,
           fallback_log& notes, waker& to_wake, link_watcher& descriptors);
    engine(const engine&) = delete;
    engine& operator=(const engine&) = delete;
    ~engine();

    /// A connection with one handle and no link yet.
    connection& open();
    [[nodiscard]] connection* find(endpoint_id id) const noexcept;
    [[nodiscard]] greeting own_greeting() const noexcept;

    /// Advances everything that is awake, a bounded amount. Returns whether anything happened.
    bool poll() noexcept;

    void settle() noexcept {
        if (unsettled_) {
            settle_now();
        }
    }

    /// Whether there is nothing to settle and no registration to take.
    [[nodiscard]] bool settled() const noexcept { return !unsettled_; }

    /// A transfer whose `register_memory` is due, or null.
    transfer* take_registration() noexcept {
        transfer* first = registrations_.empty() ? nullptr : &registrations_.pop_front();
        unsettled_ = unsettled_ || !registrations_.empty();
        return first;
    }

    /// Acts on deadlines and silent peers. Poll first, so that what has arrived counts.
    void advance_clock(time_point now) noexcept;

    /// When `advance_clock` is next due, given that nothing is started meanwhile.
    time_point next_timer(time_point now) noexcept;

    /// Whether anything has to be polled, or a timer set again, before everyone may sleep.
    [[nodiscard]] bool restless() const noexcept {
        return !awake_.empty() || completions.deadlines_changed || gpu_awake();
    }
    [[nodiscard]] bool gpu_busy() const noexcept { return copier_ && copier_->busy(); }
    [[nodiscard]] bool has_sleepers() noexcept;

    /// Arms the connections that have been idle since the last call, so that polls stay short.
    void cool() noexcept;

    /// Arms everything. False means that there is work: poll instead of sleeping.
    bool rest() noexcept;

    /// The waker was called.
    void on_woken() noexcept;

    /// The process is ending: finds out whether every completed send has reached its peer.
    void confirm_delivery() noexcept;
    [[nodiscard]] bool confirming() const noexcept;

    /// Fails what has not matched and closes every connection gracefully. Each ends once its peer
    /// has answered, or has every completed send, or has been silent for too long. Nothing starts
    /// after this.
    void begin_shutdown() noexcept;

    /// Ends what is still open, at once.
    void abort_all() noexcept;

    /// Once it is `quiet` after `abort_all`: frees what a handle that outlives the context need not
    /// keep.
    void finish_shutdown() noexcept;

    [[nodiscard]] std::size_t open_connections() const noexcept { return open_connections_; }
    [[nodiscard]] bool quiet() const noexcept {
        return open_connections_ == 0 && transfers_.empty();
    }

    /// What an operation started now fails with: `error::closed` after `begin_shutdown`.
    [[nodiscard]] const error_code& refusal() const noexcept { return refusal_; }

    // For the engine's parts.

    copier& gpu_work();
    void keep_awake(connection& which) noexcept { awake_.push_back(which); }
    void needs_attention(connection& which) noexcept {
        if (!decltype(unflushed_)::holds(which)) {
            unflushed_.push_back(which);
        }
        unsettled_ = true;
    }
    void on_closed(connection& which) noexcept;
    void on_unwanted(connection& which) noexcept;
    void adopt(transfer& made) noexcept { transfers_.push_back(made); }
    void retire(transfer& ended) noexcept;
    void await_waking(transfer& ended) noexcept { awaiting_waker_.push_back(ended); }
    void queue_registration(transfer& asking) noexcept {
        registrations_.push_back(asking);
        unsettled_ = true;
    }

    const settings& limits;
    device* const gpu;
    registration_cache& cache;
    fallback_log& fallbacks;
    waker& wake;
    link_watcher& watcher;
    connection_observer* observer = nullptr;

    byte_pool receive_budget;
    leftovers left_behind;
    stall_watch stalls{*this};
    std::uint64_t messages_sent = 0;
    std::uint64_t messages_received = 0;
    std::atomic<bool> moves_device_memory{false};  ///< Ever. It may be read without the engine.

    completion_queue completions;
    block_source blocks;
    staging_pool staging;
    device_lender lender;

    // Lists that live only within one call, kept for their capacity.
    std::vector<copy_range> copy_scratch;
    std::vector<read_range> read_scratch;
    std::vector<wire::place> place_scratch;
    std::vector<segment> segment_scratch;

private:
    void settle_now() noexcept;
    void start_liveness(time_point now) noexcept;
    void advance_farewell(time_point now) noexcept;
    void dispose(connection& which) noexcept;
    [[nodiscard]] bool gpu_awake() const noexcept { return !gpu_armed_ && gpu_busy(); }

    std::unique_ptr<copier> copier_;
    bool gpu_armed_ = false;
    bool unsettled_ = false;
    error_code refusal_;
    time_point next_liveness_tick_ = never;
    time_point next_farewell_tick_ = never;
    std::optional<int> farewell_ticks_;  ///< How many have passed, while they are needed.

    std::size_t open_connections_ = 0;
    intrusive_list<connection, awake> awake_;
    intrusive_list<connection, unflushed> unflushed_;
    intrusive_list<connection, unwanted> unwanted_;
    intrusive_list<transfer, in_engine> transfers_;
    intrusive_list<transfer, in_engine> retired_;
    intrusive_list<transfer, to_pin> registrations_;
    intrusive_list<transfer, in_line> awaiting_waker_;

    std::map<endpoint_id, std::unique_ptr<connection>> connections_;

public:
    /// Last, so that it lets go of its messages while their connections still exist.
    matcher matching{*this};
};

}  // namespace millrace::detail
