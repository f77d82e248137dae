#pragma once

#include <millrace/mpi/mpi.h>

#include <string>

namespace millrace::detail::mpi {

/// The value of a key, or nothing if it or the whole object is absent.
std::string hint(MPI_Info info, const char* key);

}  // namespace millrace::detail::mpi
