#pragma once

#include <millrace/detail/request_state.hpp>

#include "mpi/buffer.hpp"
#include "mpi/communicator.hpp"
#include "mpi/status.hpp"

namespace millrace::detail::mpi {

/// Marks the tags of this layer's own messages in a communicator of the program's.
inline constexpr std::uint64_t internal_tag = std::uint64_t{1} << 32U;

inline constexpr transfer_options by_default;
inline constexpr transfer_options synchronously{.synchronous = true};

/// A tag in `live.alone` that nothing else uses.
std::uint64_t private_tag() noexcept;

inline std::uint64_t tag_of(int tag) {
    if (tag < 0) [[unlikely]] {
        fail(MPI_ERR_TAG, "the tag is ", tag);
    }
    return static_cast<std::uint64_t>(tag);
}

inline int peer_of(const communicator& on, int rank) {
    if (static_cast<unsigned>(rank) >= static_cast<unsigned>(on.peers)) [[unlikely]] {
        fail(MPI_ERR_RANK, "there is no rank ", rank, " in a communicator of ", on.peers);
    }
    return on.first_peer + rank;
}

/// Whom a message is to or from, checked, and in the terms of the communicator's `group`.
struct envelope {
    static envelope to(communicator& on, int rank, int tag) {
        return {on, rank == MPI_PROC_NULL ? rank : peer_of(on, rank), tag_of(tag)};
    }

    static envelope from(communicator& on, int rank, int tag) {
        static_assert(MPI_ANY_SOURCE == any_rank);
        return {on, rank == MPI_PROC_NULL || rank == MPI_ANY_SOURCE ? rank : peer_of(on, rank),
                tag == MPI_ANY_TAG ? match(0, internal_tag) : match(tag_of(tag))};
    }

    communicator& on;
    int peer;
    match tags;
};

/// One operation of the engine's, with what it needs until it completes. It takes no memory and no
/// share in anything: its owner keeps the communicator alive. It is used once.
///
/// What a small message passes through is inlined.
class transfer final : public request_base {
public:
    [[gnu::always_inline]] transfer() noexcept {
        owner = std::shared_ptr<core>(std::shared_ptr<void>(), live.engine);
        finished.store(true, std::memory_order_relaxed);  // No other thread sees it yet.
    }
    transfer(const transfer&) = delete;
    transfer& operator=(const transfer&) = delete;

    [[gnu::always_inline]] ~transfer() {
        if (!done()) [[unlikely]] {
            cancel();
            wait();
        }
    }

    /// To hand to the engine, which must then complete it.
    operation& begin() noexcept {
        finished.store(false, std::memory_order_relaxed);  // As above.
        return *this;
    }

    [[gnu::always_inline]] void send(const envelope& to, const buffer& data,
                                     const transfer_options& how,
                                     payload::form as = payload::form::any) {
        if (address(to, role::send)) {
            bytes_.bind(data, as);
            bytes_.load();
            to.on.all->send(begin(), to.peer, to.tags.tag, bytes_.list(), how);
        }
    }

    [[gnu::always_inline]] void receive(const envelope& from, const buffer& room) {
        receive(from, room, *from.on.all);
    }

    [[gnu::always_inline]] void receive(const envelope& from, const buffer& room, source& through) {
        if (address(from, role::receive)) {
            bytes_.bind(room);
            if (!room.contiguous()) [[unlikely]] {
                deliver = unpack_and_deliver;
            }
            through.receive(begin(), from.peer, from.tags, bytes_.list(), by_default);
        }
    }

    /// Waits for a message without receiving it. One that is claimed ends up in `object`.
    void probe(const envelope& from, bool claim);

    void cancel() noexcept {
        if (!done()) {
            detail::cancel(*owner, *this);
        }
    }

    /// `MPI_Cancel`. A send to this process itself has had its answer when this returns.
    void cancel_in(const communicator& on);

    void wait() noexcept {
        if (!done()) {
            request_base* const self = this;
            drive_until_any({&self, 1}, std::nullopt);
        }
    }

    [[nodiscard]] bool sends() const noexcept { return role_ == role::send; }
    [[nodiscard]] bool cancelled() const noexcept;

    /// Fills in the status once it has completed, and returns its error class.
    int report(MPI_Status* status) const noexcept {
        if (error || role_ != role::receive) {
            return status != nullptr || error ? report_in_full(status) : MPI_SUCCESS;
        }
        set_status(status, result.rank - first_peer_, static_cast<int>(result.tag), result.size);
        return MPI_SUCCESS;
    }

    /// What went wrong, and with whom.
    [[nodiscard]] std::string cause() const;

    /// The end of a blocking call.
    [[gnu::always_inline]] void finish(MPI_Status* status) {
        wait();
        if (const int code = report(status)) [[unlikely]] {
            throw failure(code, cause());
        }
    }

private:
    enum class role : std::uint8_t { none, send, receive, probe, from_nobody };

    /// False for `MPI_PROC_NULL`, which completes it.
    bool address(const envelope& other, role as) noexcept {
        first_peer_ = other.on.first_peer;
        peer_ = other.peer;
        role_ = peer_ != MPI_PROC_NULL || as == role::send ? as : role::from_nobody;
        return peer_ != MPI_PROC_NULL;
    }

    static void unpack_and_deliver(operation& received) noexcept;
    int report_in_full(MPI_Status* status) const noexcept;

    role role_ = role::none;
    int first_peer_ = 0;
    int peer_ = 0;
    payload bytes_;
};

}  // namespace millrace::detail::mpi
