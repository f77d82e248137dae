#pragma once

#include "mpi/datatype.hpp"

namespace millrace::detail::mpi {

/// An `MPI_Op` on one datatype, applied to packed elements in host memory.
class reducer {
public:
    /// Fails if the operation is not defined on the type.
    reducer(MPI_Op op, const datatype& type);

    /// Sets each element of `higher` to `lower op higher`.
    void operator()(const std::byte* lower, segment higher) const;

    [[nodiscard]] reduction erased() noexcept {
        return {[](void* self, const std::byte* lower, std::byte* higher, std::size_t size) {
                    (*static_cast<reducer*>(self))(lower, {higher, size});
                },
                this};
    }

private:
    void call_program(const std::byte* lower, segment higher) const;

    const datatype& type_;
    void (*kernel_)(const std::byte* lower, segment higher) = nullptr;
    MPI_User_function* function_ = nullptr;
};

}  // namespace millrace::detail::mpi
