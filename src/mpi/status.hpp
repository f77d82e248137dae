#pragma once

#include <millrace/mpi/mpi.h>

#include <cstring>

// The private part of an `MPI_Status` holds the size in bytes, and then whether it was cancelled.

namespace millrace::detail::mpi {

inline constexpr int cancelled_word = 2;

inline void set_size(MPI_Status& of, std::size_t size) noexcept {
    std::memcpy(of.MPI_internal, &size, sizeof size);
}

/// Leaves `MPI_ERROR` alone, as the standard asks. `to` may be `MPI_STATUS_IGNORE`.
inline void set_status(MPI_Status* to, int source, int tag, std::size_t size,
                       bool cancelled = false) noexcept {
    if (to != nullptr) {
        to->MPI_SOURCE = source;
        to->MPI_TAG = tag;
        set_size(*to, size);
        to->MPI_internal[cancelled_word] = cancelled ? 1 : 0;
    }
}

inline void set_empty_status(MPI_Status* to) noexcept {
    set_status(to, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    if (to != nullptr) {
        to->MPI_ERROR = MPI_SUCCESS;
    }
}

}  // namespace millrace::detail::mpi
