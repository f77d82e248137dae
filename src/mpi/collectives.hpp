#pragma once

#include "mpi/buffer.hpp"
#include "mpi/communicator.hpp"

namespace millrace::detail::mpi {

/// One for each rank of a communicator's `group`.
using parts = std::vector<buffer>;

/// The root's rank in the communicator's `group`. It is `MPI_PROC_NULL` for the root's neighbours
/// in an intercommunicator, who do not know it.
int root_of(const communicator& on, int root);

/// Whether `base` is `MPI_IN_PLACE`, which an intercommunicator refuses.
bool in_place(const communicator& on, const void* base);

/// Sends each rank its one of `all`, which only the root has.
void scatter(group& in, int root, const parts& all, const buffer& own);

/// Runs `body(communicator)` as one collective call. A bad argument that every rank refuses leaves
/// the communicator whole, as programs that test for errors expect.
template <class Body>
int collectively(MPI_Comm comm, collective kind, int root, Body body,
                 const char* function = __builtin_FUNCTION()) {
    const auto call = [&] {
        const communicator& on = communicator_of(comm);
        // The two sides of an intercommunicator name the root differently.
        const error_code broken = on.all->begin_call(kind, on.inter() ? 0 : root);
        try {
            check(broken);
            body(on);
        } catch (const std::exception& cause) {
            on.all->refuse_call(cause.what());
            throw;
        }
        on.all->end_call({});
    };
    return guarded(comm, call, function);
}

}  // namespace millrace::detail::mpi
