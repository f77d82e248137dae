#include <cstring>
#include <numeric>

#include "mpi/collectives.hpp"
#include "mpi/operation.hpp"

// Reductions run on the CPU, on packed elements, and always in rank order.

namespace millrace::detail::mpi {
namespace {

using form = payload::form;

/// The values of a buffer, where an operation can read them.
payload operand(const buffer& values) {
    payload packed(values, form::host_range);
    packed.load();
    return packed;
}

/// Where a result is worked out, holding this rank's values to begin with.
payload accumulator(const void* sendbuf, void* recvbuf, int count, MPI_Datatype type) {
    payload total(buffer_of(recvbuf, count, type), form::host_range);
    if (sendbuf == MPI_IN_PLACE || sendbuf == recvbuf) {
        total.load();
    } else {
        copy(buffer_of(sendbuf, count, type), buffer_of(total.range()));
    }
    return total;
}

void reduce_scatter(group& in, const void* sendbuf, void* recvbuf, std::span<const int> counts,
                    MPI_Datatype type, MPI_Op op) {
    reducer combine(op, type_of(type));
    const buffer values =
        buffer_of(sendbuf != MPI_IN_PLACE ? sendbuf : recvbuf,
                  std::accumulate(counts.begin(), counts.end(), MPI_Count{0}), type);
    const payload total(values, in.rank == 0 ? form::copy : form::host_range);
    total.load();
    std::vector<buffer> parts;
    MPI_Aint offset = 0;
    for (const int count : counts) {
        parts.push_back(
            buffer_of(total.range().data, times(count, values.type->size), MPI_BYTE, offset));
        offset += parts.back().count;
    }
    check(in.reduce(0, total.range(), combine.erased()));
    scatter(in, 0, parts, buffer_of(recvbuf, counts[in.rank], type));
}

/// Each step doubles the run of lower ranks whose values `running` holds with this rank's own.
/// `on_lower` sees what each step adds.
template <class OnLower>
void scan(group& in, segment running, const reducer& combine, OnLower on_lower) {
    const scratch lower(running.size);
    for (int distance = 1; distance < in.size; distance *= 2) {
        const bool receives = in.rank >= distance;
        const bool sends = in.rank + distance < in.size;
        const std::array<leg, 2> legs{{{leg::way::receive, in.rank - distance, {&lower.bytes(), 1}},
                                       {leg::way::send, in.rank + distance, {&running, 1}}}};
        check(in.exchange({legs.begin() + (receives ? 0 : 1), legs.begin() + (sends ? 2 : 1)}));
        if (receives) {
            combine(lower.bytes().data, running);
            on_lower(lower.bytes(), distance == 1);
        }
    }
}

}  // namespace

MPI_FUNCTION(MPI_Reduce)(const void* sendbuf, void* recvbuf, int count, MPI_Datatype type,
                         MPI_Op op, int root, MPI_Comm comm) {
    return guarded(comm, [&] {
        group& in = rooted(comm, root);
        reducer combine(op, type_of(type));
        const payload values = in.rank == root ? accumulator(sendbuf, recvbuf, count, type)
                                               : operand(buffer_of(sendbuf, count, type));
        check(in.reduce(root, values.range(), combine.erased()));
        if (in.rank == root) {
            values.store();
        }
    });
}

MPI_FUNCTION(MPI_Allreduce)(const void* sendbuf, void* recvbuf, int count, MPI_Datatype type,
                            MPI_Op op, MPI_Comm comm) {
    return guarded(comm, [&] {
        group& in = *intracommunicator_of(comm).all;
        reducer combine(op, type_of(type));
        const payload total = accumulator(sendbuf, recvbuf, count, type);
        check(in.allreduce(total.range(), combine.erased()));
        total.store();
    });
}

MPI_FUNCTION(MPI_Reduce_scatter)(const void* sendbuf, void* recvbuf, const int counts[],
                                 MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    return guarded(comm, [&] {
        group& in = *intracommunicator_of(comm).all;
        reduce_scatter(in, sendbuf, recvbuf, given(counts, in.size), type, op);
    });
}

MPI_FUNCTION(MPI_Reduce_scatter_block)(const void* sendbuf, void* recvbuf, int count,
                                       MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    return guarded(comm, [&] {
        group& in = *intracommunicator_of(comm).all;
        reduce_scatter(in, sendbuf, recvbuf, std::vector(in.size, count), type, op);
    });
}

MPI_FUNCTION(MPI_Scan)(const void* sendbuf, void* recvbuf, int count, MPI_Datatype type, MPI_Op op,
                       MPI_Comm comm) {
    return guarded(comm, [&] {
        group& in = *intracommunicator_of(comm).all;
        const reducer combine(op, type_of(type));
        const payload total = accumulator(sendbuf, recvbuf, count, type);
        scan(in, total.range(), combine, [](segment /*lower*/, bool /*first*/) {});
        total.store();
    });
}

MPI_FUNCTION(MPI_Exscan)(const void* sendbuf, void* recvbuf, int count, MPI_Datatype type,
                         MPI_Op op, MPI_Comm comm) {
    return guarded(comm, [&] {
        group& in = *intracommunicator_of(comm).all;
        const reducer combine(op, type_of(type));
        const payload running(buffer_of(sendbuf != MPI_IN_PLACE ? sendbuf : recvbuf, count, type),
                              form::copy);
        running.load();
        // Rank 0 gets no result, and need not have room for one.
        const payload total(buffer_of(recvbuf, in.rank != 0 ? count : 0, type), form::host_range);
        scan(in, running.range(), combine, [&](segment lower, bool first) {
            if (first) {
                copy(buffer_of(lower), buffer_of(total.range()));
            } else {
                combine(lower.data, total.range());
            }
        });
        total.store();
    });
}

MPI_FUNCTION(MPI_Reduce_local)(const void* in, void* inout, int count, MPI_Datatype type,
                               MPI_Op op) {
    return guarded(MPI_COMM_SELF, [&] {
        const reducer combine(op, type_of(type));
        const payload lower = operand(buffer_of(in, count, type));
        const payload total = operand(buffer_of(inout, count, type));
        combine(lower.range().data, total.range());
        total.store();
    });
}

}  // namespace millrace::detail::mpi
