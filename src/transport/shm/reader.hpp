#pragma once

#include <list>
#include <optional>
#include <vector>

#include "transport/shm/chunks.hpp"

namespace millrace::detail::shm {

/// One end's queue of reads. It cuts them into chunks, copies some itself, and offers the next few
/// in its copy slots. It takes back whatever the peer has not claimed by the time it gets there.
class reader {
public:
    struct result {
        read_job* job = nullptr;
        int failure = 0;  ///< 0 or an `errno`.
    };

    reader(copy_slots& slots, peer_process& peer) noexcept : shared_(&slots), peer_(&peer) {}

    /// The ranges lie within `block`, if there is one. `base` is its address in the peer, or 0.
    void add(std::span<const read_range> ranges, std::shared_ptr<shared_block> block,
             std::uint64_t base, read_job& job);

    [[nodiscard]] bool idle() const noexcept { return reads_.empty() && ended_.empty(); }

    /// Whether there is anything to do but wait for the peer's claims.
    [[nodiscard]] bool has_work() const noexcept;

    /// Whether enough is on offer to repay waking the peer.
    [[nodiscard]] bool wants_help() const noexcept;

    /// Collects what the peer has finished, and fills the slots.
    void offer();

    /// Copies chunks, within the budget. Returns whether it copied any.
    bool copy();

    /// A read that nobody is copying any more.
    std::optional<result> take_result() noexcept;

    /// Whether the peer may be writing, so that `revoke` may have to wait.
    [[nodiscard]] bool shares_chunks() const noexcept { return lent_ != 0; }

    /// Forgets every read. On return the peer will not write to any of their buffers.
    void revoke() noexcept;

private:
    struct queued_read {
        std::vector<read_range> ranges;
        std::shared_ptr<shared_block> block;
        std::uint64_t base = 0;
        read_job* job = nullptr;
        chunk uncut;
        std::size_t unfinished = 0;  ///< Bytes.
        std::size_t most_chunk = 0;
        int failure = 0;
        bool past_cache = false;
    };

    using read_list = std::list<queued_read>;

    /// Our own record of a chunk, since the peer could alter the one in its slot.
    struct task {
        read_list::iterator read;
        chunk piece;
    };

    [[nodiscard]] bool shareable(const queued_read& read);
    [[nodiscard]] std::uint32_t claimed_by_peer() const noexcept;
    task cut_next() noexcept;
    std::optional<task> claim() noexcept;
    void collect() noexcept;
    void run(const task& work) noexcept;
    void finish(const task& work) noexcept;
    void wait_for_helper() const noexcept;

    copy_slots* shared_;
    peer_process* peer_;
    read_list reads_;
    read_list ended_;
    read_list::iterator cutting_ = reads_.end();  ///< The first read that is not wholly cut.
    std::size_t backlog_ = 0;                     ///< Unfinished bytes of all reads.

    std::optional<task> kept_;  ///< Our next chunk, which is never on offer.
    std::array<task, copy_slot_count> slots_{};
    std::uint32_t lent_ = 0;      ///< Slots on offer, or claimed by the peer.
    std::uint32_t returned_ = 0;  ///< Slots that the peer claimed and could not write.
    std::size_t next_offer_ = 0;
};

}  // namespace millrace::detail::shm
