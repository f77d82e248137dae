#pragma once

#include "mpi/buffer.hpp"
#include "mpi/communicator.hpp"

namespace millrace::detail::mpi {

/// The group of a collective that has a root.
group& rooted(MPI_Comm comm, int root);

/// Sends each rank its one of `parts`, which only the root has. Without `own` the root keeps its.
void scatter(group& in, int root, std::span<const buffer> parts, const std::optional<buffer>& own);

}  // namespace millrace::detail::mpi
