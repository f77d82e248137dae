#include "mpi/collectives.hpp"
#include "mpi/operation.hpp"

// Reductions run on the CPU, on packed elements, and always in rank order. On an intercommunicator,
// one rank of a side reduces the values of the other side.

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

/// Reduces the other side's values into `total`. That side's first rank may be doing the same, so
/// anything for it, `own`, must go in the step that receives from it.
void reduce_other_side(const communicator& on, const reducer& combine, segment total,
                       const segment* own) {
    const std::array<leg, 2> first{
        {{leg::way::receive, on.first_peer, {&total, 1}},
         {leg::way::send, on.first_peer, {own, own != nullptr ? 1U : 0U}}}};
    check(on.all->exchange({first.data(), own != nullptr ? 2U : 1U}));
    const scratch higher(on.peers > 1 ? total.size : 0);
    for (int rank = 1; rank < on.peers; ++rank) {
        const leg next{leg::way::receive, on.first_peer + rank, {&higher.bytes(), 1}};
        check(on.all->exchange({&next, 1}));
        combine(total.data, higher.bytes());
        copy(buffer_of(higher.bytes()), buffer_of(total));
    }
}

void contribute(const communicator& on, int to, const buffer& values) {
    const payload packed = operand(values);
    const leg only{leg::way::send, to, packed.list()};
    check(on.all->exchange({&only, 1}));
}

/// Leaves the reduction of all peers' `values` with the first member, which sends each member
/// `share(total, member)` to put in `room`.
template <class Share>
void reduce_and_share(const communicator& on, reducer& combine, const buffer& values, Share share,
                      const buffer& room) {
    group& in = *on.all;
    if (on.rank != 0) {
        if (on.inter()) {
            contribute(on, on.first_peer, values);
        } else {
            check(in.reduce(0, operand(values).range(), combine.erased()));
        }
        scatter(in, on.first_member, {}, room);
        return;
    }
    const scratch total(values.size);
    if (on.inter()) {
        const payload own = operand(values);
        reduce_other_side(on, combine, total.bytes(), own.list().data());
    } else {
        copy(values, buffer_of(total.bytes()));
        check(in.reduce(0, total.bytes(), combine.erased()));
    }
    parts all(in.size, buffer_of(segment{}));
    for (int member = 0; member < on.size; ++member) {
        all[on.first_member + member] = buffer_of(share(total.bytes(), member));
    }
    scatter(in, on.first_member, all, room);
}

void reduce_scatter(const communicator& on, const void* sendbuf, void* recvbuf,
                    std::span<const int> counts, MPI_Datatype type, MPI_Op op) {
    reducer combine(op, type_of(type));
    std::vector<MPI_Count> starts{0};
    for (const int count : counts) {
        if (count < 0) {
            fail(MPI_ERR_COUNT, "a count is ", count);
        }
        starts.push_back(starts.back() + count);
    }
    const auto each = static_cast<std::size_t>(type_of(type).size);
    reduce_and_share(
        on, combine, buffer_of(in_place(on, sendbuf) ? recvbuf : sendbuf, starts.back(), type),
        [&](segment total, int member) {
            return segment{total.data + starts[member] * each, counts[member] * each};
        },
        buffer_of(recvbuf, counts[on.rank], type));
}

void reduce_across(const communicator& on, const void* sendbuf, void* recvbuf, int count,
                   MPI_Datatype type, MPI_Op op, int root) {
    const int place = root_of(on, root);
    if (place == on.all->rank) {
        const payload total(buffer_of(recvbuf, count, type), form::host_range);
        reduce_other_side(on, reducer(op, type_of(type)), total.range(), nullptr);
        total.store();
    } else if (place != MPI_PROC_NULL) {
        const reducer checked(op, type_of(type));
        contribute(on, place, buffer_of(sendbuf, count, type));
    }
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
    return collectively(comm, collective::reduce, root, [&](const communicator& on) {
        if (on.inter()) {
            reduce_across(on, sendbuf, recvbuf, count, type, op, root);
            return;
        }
        group& in = *on.all;
        reducer combine(op, type_of(type));
        const payload values = in.rank == root_of(on, root)
                                   ? accumulator(sendbuf, recvbuf, count, type)
                                   : operand(buffer_of(sendbuf, count, type));
        check(in.reduce(root, values.range(), combine.erased()));
        if (in.rank == root) {
            values.store();
        }
    });
}

MPI_FUNCTION(MPI_Allreduce)(const void* sendbuf, void* recvbuf, int count, MPI_Datatype type,
                            MPI_Op op, MPI_Comm comm) {
    return collectively(comm, collective::allreduce, 0, [&](const communicator& on) {
        reducer combine(op, type_of(type));
        if (on.inter()) {
            reduce_and_share(
                on, combine, buffer_of(sendbuf, count, type),
                [](segment total, int /*member*/) { return total; },
                buffer_of(recvbuf, count, type));
            return;
        }
        const payload total = accumulator(sendbuf, recvbuf, count, type);
        check(on.all->allreduce(total.range(), combine.erased()));
        total.store();
    });
}

MPI_FUNCTION(MPI_Reduce_scatter)(const void* sendbuf, void* recvbuf, const int counts[],
                                 MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    return collectively(comm, collective::reduce_scatter, 0, [&](const communicator& on) {
        reduce_scatter(on, sendbuf, recvbuf, given(counts, on.size), type, op);
    });
}

MPI_FUNCTION(MPI_Reduce_scatter_block)(const void* sendbuf, void* recvbuf, int count,
                                       MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    return collectively(comm, collective::reduce_scatter, 0, [&](const communicator& on) {
        reduce_scatter(on, sendbuf, recvbuf, std::vector(on.size, count), type, op);
    });
}

MPI_FUNCTION(MPI_Scan)(const void* sendbuf, void* recvbuf, int count, MPI_Datatype type, MPI_Op op,
                       MPI_Comm comm) {
    return collectively(comm, collective::scan, 0, [&](const communicator& /*on*/) {
        group& in = *intracommunicator_of(comm).all;
        const reducer combine(op, type_of(type));
        const payload total = accumulator(sendbuf, recvbuf, count, type);
        scan(in, total.range(), combine, [](segment /*lower*/, bool /*first*/) {});
        total.store();
    });
}

MPI_FUNCTION(MPI_Exscan)(const void* sendbuf, void* recvbuf, int count, MPI_Datatype type,
                         MPI_Op op, MPI_Comm comm) {
    return collectively(comm, collective::scan, 0, [&](const communicator& /*on*/) {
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
