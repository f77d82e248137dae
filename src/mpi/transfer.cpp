#include "mpi/transfer.hpp"

#include <array>

namespace millrace::detail::mpi {

std::uint64_t private_tag() noexcept {
    static std::atomic<std::uint64_t> next{0};
    return next++;
}

void transfer::probe(const envelope& from, bool claim) {
    if (!address(from, role::probe)) {
        return;
    }
    if (claim) {
        from.on.all->probe(begin(), from.peer, from.tags, {});
    } else {
        from.on.all->await_message(begin(), from.peer, from.tags);
    }
}

void transfer::cancel_in(const communicator& on) {
    const bool to_itself = !done() && sends() && peer_ == on.all->rank;
    cancel();  // From here on a thread that waits for it may destroy it.
    if (!to_itself) {
        return;
    }
    // Frames keep their order, so once a later message has had its answer, so has the withdrawal.
    // The limit is for a process so full of its own unmatched messages that it can send no more.
    transfer in;
    transfer out;
    const std::uint64_t tag = private_tag();
    live.alone->receive(in.begin(), 0, tag, detail::segments(), by_default);
    live.alone->send(out.begin(), 0, tag, detail::segments(), synchronously);
    drive_until_any(std::array<request_base*, 1>{&out}, std::chrono::seconds(5));
}

bool transfer::cancelled() const noexcept {
    return error == boost::system::errc::operation_canceled;
}

// Here rather than in a wait, since the program may free the request and never wait.
void transfer::unpack_and_deliver(operation& received) noexcept {
    auto& self = static_cast<transfer&>(received);
    if (!self.error || self.error == error::truncated) {
        self.bytes_.store(self.result.size);
    }
    self.finished = true;
}

int transfer::report_in_full(MPI_Status* status) const noexcept {
    if (role_ == role::from_nobody) {
        set_status(status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    } else if ((role_ == role::probe && !error) || error == error::truncated) {
        set_status(status, result.rank - first_peer_, static_cast<int>(result.tag),
                   error ? bytes_.size() : result.size);
    } else {
        set_status(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0, cancelled());
    }
    if (!error || cancelled()) {
        return MPI_SUCCESS;
    }
    // Every other argument was checked before the engine saw it.
    return error == error::invalid_argument ? MPI_ERR_BUFFER : class_of(error);
}

std::string transfer::cause() const {
    if (error == error::truncated) {
        return concat("rank ", result.rank - first_peer_, " sent ", result.size, " bytes with tag ",
                      result.tag, ", and the buffer holds ", bytes_.size());
    }
    return concat(role_ == role::send ? "sending to " : "receiving from ",
                  peer_ == any_rank ? "any rank" : concat("rank ", peer_ - first_peer_), ": ",
                  error.message());
}

}  // namespace millrace::detail::mpi
