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

}  // namespace millrace::detail::mpi
