#pragma once

#include <deque>
#include <memory>
#include <string>

#include "protocol/delivery.hpp"
#include "protocol/device_loans.hpp"
#include "protocol/greeting.hpp"
#include "protocol/heartbeat.hpp"
#include "protocol/inbox.hpp"
#include "protocol/outbox.hpp"
#include "transport/link.hpp"

namespace millrace::detail {

struct awake;
struct left_over;
struct stalled;
struct unflushed;
struct unwanted;

/// One endpoint, as the engine sees it: a link, the frames on it, and its life from open to closed.
///
/// It is awake, and polled, while it is busy; otherwise its link is armed. `touch` comes before
/// any use of the link.
class connection final : public list_hook<awake>,
                         public list_hook<left_over>,
                         public list_hook<stalled>,
                         public list_hook<unflushed>,
                         public list_hook<unwanted>,
                         private link_handler {
public:
    /// Without a link yet: sends wait until `attach`.
    connection(engine& owner, endpoint_id id) noexcept;
    connection(const connection&) = delete;
    connection& operator=(const connection&) = delete;
    virtual ~connection();

    void attach(std::unique_ptr<link> carrier, const greeting& peer, std::string address) noexcept;

    [[nodiscard]] engine& owner() const noexcept { return owner_; }
    [[nodiscard]] endpoint_id id() const noexcept { return id_; }
    [[nodiscard]] int peer_rank() const noexcept { return peer_rank_; }
    [[nodiscard]] const std::string& remote_address() const noexcept { return address_; }
    [[nodiscard]] const link_traits& traits() const noexcept { return traits_; }
    [[nodiscard]] link& carrier() const noexcept { return *link_; }

    [[nodiscard]] status describe(const wire::envelope& to, std::size_t size,
                                  protocol way) const noexcept {
        return {to.tag, size, id_, to.rank(), {traits_.transport, way, tier::none}};
    }

    // What the application does with it.

    /// `rank` is the sender's own in `space`. Throws only before it has taken `done`.
    void send(completion& done, std::uint32_t space, int rank, std::uint64_t tag,
              buffer_list&& data, const conditions& how) {
        done.result = {tag, data.size(), id_, rank, {}};
        if (closer_ != closer::nobody || closed_) [[unlikely]] {
            refuse_send(done);
            return;
        }
        touch();
        out.send(done, space, std::move(data), how);
    }

    /// The same with no operation, for host memory, if the message can go eagerly now.
    outbox::attempt try_send(std::uint32_t space, int rank, std::uint64_t tag,
                             segment data) noexcept {
        if (closer_ != closer::nobody || !sound_) [[unlikely]] {
            return outbox::attempt::refused;
        }
        touch();
        return out.try_send(wire::envelope::of(wire::type::eager, space, rank, tag), data);
    }

    void close() noexcept;
    void wait_closed(completion& done, time_point deadline, bool closes);
    void abort() noexcept;

    // When the context or the process is ending.

    /// Starts to find out whether every completed operation has reached the peer.
    void confirm_delivery() noexcept;
    [[nodiscard]] bool confirming() const noexcept { return sound_ && delivery_.awaits_receipt(); }

    /// Stops waiting for a peer that does not answer, if that loses nothing. With `leaving` it also
    /// ends the connection, and with `hurry` its rendezvous too.
    void on_farewell_tick(bool leaving, bool hurry) noexcept;

    /// Why no more messages will come, or no error while they may.
    [[nodiscard]] const error_code& ending() const noexcept { return ending_; }
    [[nodiscard]] bool closed() const noexcept { return closed_; }

    // Who keeps it. It closes once no handle or pending operation does, and is destroyed once it is
    // closed and nothing refers to it.

    void add_handle() noexcept { ++handles_; }
    void drop_handle() noexcept;
    [[nodiscard]] bool held() const noexcept;
    void retain() noexcept { ++references_; }
    void release() noexcept;
    [[nodiscard]] bool referenced() const noexcept { return references_ != 0 || handles_ != 0; }

    // Frames.

    /// Whether the link may be used: it is attached, and has not failed.
    [[nodiscard]] bool sound() const noexcept { return sound_; }

    /// Room for a frame, behind every control frame that is waiting.
    std::byte* reserve(std::size_t size) {
        return !controls_ || send_controls() ? link_->reserve(size) : nullptr;
    }
    void commit(std::size_t size);

    /// For a frame that stands for a completed operation.
    void commit_owed(std::size_t size) {
        commit(size);
        delivery_.owe(*link_);
    }

    /// Sends a control frame, or keeps it until there is room. Once the link is over, drops it.
    void post(const wire::control& frame) noexcept { post(frame, {}); }

    /// Likewise, a `notice` for the peer's observer.
    void post_notice(std::string_view bytes) noexcept {
        post({.kind = wire::type::notice}, bytes.substr(0, wire::longest_notice));
    }
    bool send_stream(const wire::control& header, segments payload);
    void read(std::span<const read_range> ranges, const std::shared_ptr<shared_block>& block,
              read_job& job);
    [[nodiscard]] std::uint64_t frames_sent() const noexcept { return frames_sent_; }

    /// For a caller's own message: commits it, and flushes unless the link is gathering. Where a
    /// flush is costly, the first frame after a poll goes at once and later ones wait for the next
    /// poll. Returns whether this one waits.
    bool commit_and_push(std::size_t size) noexcept {
        const bool waits = needs_flush_ = gathering_;
        ++frames_sent_;
        guarded([&] {
            link_->commit(size);
            delivery_.owe(*link_);
            if (!waits) {
                link_->flush();
                gathering_ = traits_.gathers;
            }
        });
        return waits;
    }

    /// The same rule, for what was committed otherwise. It also ends a connection that has failed.
    void flush_unless_gathering() noexcept;

    // Failure. These only mark it, so they are safe anywhere; the next `poll` or `settle` ends it.

    void fail(const error_code& why) noexcept;
    void violation(std::string_view what) noexcept;

    template <class Work>
    void guarded(Work work) noexcept {
        try {
            work();
        } catch (const std::bad_alloc&) {
            fail(error::out_of_resources);
        }
    }

    /// What becomes of a send that the close of either side overtook.
    [[nodiscard]] error_code unmatched_outcome() const noexcept;

    // Progress.

    void touch() noexcept {
        recently_busy_ = true;
        if (!list_hook<awake>::linked()) {
            wake(false);
        }
    }
    void wake(bool signalled) noexcept;
    bool poll() noexcept;

    /// Goes to sleep, unless the link has work. Call it only after a `poll` that found none.
    bool arm() noexcept;

    /// Whether it was touched or did anything since this was last asked.
    bool was_busy() noexcept { return std::exchange(recently_busy_, false); }

    /// Whether something here would wait for ever on a dead peer.
    [[nodiscard]] bool awaits_peer() const noexcept;
    [[nodiscard]] bool ever_heard() const noexcept { return ever_heard_; }
    void on_heard() noexcept { heard_ = true; }
    void on_liveness_tick() noexcept;

    /// Comes often while it is awake.
    void on_clock(time_point now) noexcept {
        if (traits_.streams && heartbeat_.due(now, frames_sent_)) {
            post({.kind = wire::type::pong});
        }
    }

    /// How many liveness ticks make a peer timeout.
    static constexpr int ticks_per_timeout = 6;

    outbox out;
    inbox in;
    device_loans loans{*this};

    /// Its peer is pinged even while nothing waits on it.
    bool watched = false;

    /// For whoever watches the link's descriptors.
    std::array<std::uint32_t, link_descriptors().size()> watch_state{};

private:
    class close_waiter;

    /// Control frames that wait for room, and the bytes of the notices among them.
    struct waiting_controls {
        std::deque<wire::control> frames;
        std::deque<std::string> notices;
        std::size_t dones = 0;
    };

    bool on_frame(frame_view frame) override;
    void on_stream_sent() override;
    void on_revoked() override { out.on_revoked(); }
    void on_stream_received() override;
    void on_link_down(const error_code& ec) override;

    void refuse_send(completion& done) noexcept;
    void on_control(frame_view frame);
    void on_peer_closing() noexcept;
    void post(const wire::control& frame, std::string_view notice) noexcept;
    bool write_control(const wire::control& frame, std::string_view notice);
    bool send_controls();
    [[nodiscard]] bool holds_done() const noexcept { return controls_ && controls_->dones != 0; }
    void note_unflushed() noexcept;
    void flush();
    bool advance_close() noexcept;
    void stop_receiving(const error_code& why, const error_code& pending_outcome) noexcept;
    void tear_down(const error_code& why) noexcept;

    engine& owner_;
    endpoint_id id_;
    std::unique_ptr<link> link_;
    link_traits traits_;
    std::unique_ptr<waiting_controls> controls_;  ///< Null unless some are waiting.
    std::uint64_t frames_sent_ = 0;
    std::size_t handles_ = 0;
    std::size_t references_ = 0;

    bool sound_ = false;
    bool armed_ = false;
    bool recently_busy_ = false;
    bool needs_flush_ = false;
    bool gathering_ = false;
    bool heard_ = false;
    bool trickling_ = false;  ///< Part of a stream came, and no frame can until it has ended.
    bool ever_heard_ = false;
    int silent_ticks_ = 0;
    bool kept_waiting_ = false;  ///< Its peer has been slow to answer at the end.
    heartbeat heartbeat_;
    delivery delivery_;

    // A graceful close: each side says `closing` after its last message, and `goodbye` once it
    // has heard the other's and no rendezvous is left.
    enum class closer : std::uint8_t { nobody, this_side, peer };
    closer closer_ = closer::nobody;
    bool said_closing_ = false;
    bool heard_closing_ = false;
    bool said_goodbye_ = false;
    bool heard_goodbye_ = false;
    bool closed_ = false;

    error_code failure_;  ///< No error after a graceful close.
    error_code ending_;
    intrusive_list<close_waiter> waiters_;
    int peer_rank_ = -1;
    std::string address_;
};

}  // namespace millrace::detail
