#include "mpi/collectives.hpp"

#include <algorithm>

#include "group/bruck.hpp"

// The collectives that only move data. Whatever datatypes the two ends use, they agree on the
// number of bytes, so that is what chooses an algorithm. On an intercommunicator they run on the
// group of both sides, where the ranks of one side have nothing for each other.

namespace millrace::detail::mpi {
namespace {

using form = payload::form;

/// Above this, a rank's part goes straight to the root rather than up a tree.
constexpr std::size_t largest_relayed = 4096;

/// How many ranks one step talks to, which bounds the packed copies and the unmatched messages.
constexpr int peers_per_step = 32;

/// Messages that run at once.
class step {
public:
    explicit step(group& in) noexcept : in_(in) {}

    /// Both ends know when there is nothing to send, and then need no connection.
    void add(leg::way direction, int rank, const buffer& bytes) {
        if (bytes.size != 0) {
            legs_.push_back({direction, rank, {}});
            payloads_.emplace_back(bytes);
        }
    }

    void run() {
        for (std::size_t index = 0; index < legs_.size(); ++index) {
            legs_[index].bytes = payloads_[index].list();
            if (legs_[index].direction == leg::way::send) {
                payloads_[index].load();
            }
        }
        check(in_.exchange(legs_));
        for (std::size_t index = 0; index < legs_.size(); ++index) {
            if (legs_[index].direction == leg::way::receive) {
                payloads_[index].store();
            }
        }
    }

private:
    group& in_;
    std::vector<leg, block_allocator<leg>> legs_;
    std::vector<payload, block_allocator<payload>> payloads_;
};

/// Calls `add(step&, distance)` for each other rank's distance from this one, and runs the steps.
template <class Add>
void with_all_others(group& in, Add add) {
    for (int first = 1; first < in.size; first += peers_per_step) {
        step next(in);
        for (int distance = first; distance < std::min(first + peers_per_step, in.size);
             ++distance) {
            add(next, distance);
        }
        next.run();
    }
}

/// Nothing for `MPI_IN_PLACE`.
std::optional<buffer> unless_in_place(const communicator& on, const void* base, int count,
                                      MPI_Datatype type) {
    return in_place(on, base) ? std::nullopt : std::optional(buffer_of(base, count, type));
}

/// What this rank gives to a root or gets from it. On the root's side of an intercommunicator that
/// is nothing, whatever the arguments are.
std::optional<buffer> own_part(const communicator& on, int root, const void* base, int count,
                               MPI_Datatype type) {
    return on.inter() && root < 0 ? buffer_of(segment{}) : unless_in_place(on, base, count, type);
}

buffer part_at(const void* base, int count, MPI_Datatype type, MPI_Count displacement) {
    return buffer_of(base, count, type, times(displacement, type_of(type).span.extent()));
}

/// `part_for(rank)` for each rank that `on` addresses.
template <class PartFor>
parts for_peers(const communicator& on, PartFor part_for) {
    parts all(on.all->size, buffer_of(segment{}));
    for (int rank = 0; rank < on.peers; ++rank) {
        all[on.first_peer + rank] = part_for(rank);
    }
    return all;
}

parts same_parts(const communicator& on, const buffer& each) {
    return for_peers(on, [&](int /*rank*/) { return each; });
}

parts equal_parts(const communicator& on, const void* base, int count, MPI_Datatype type) {
    return for_peers(on,
                     [&](int rank) { return part_at(base, count, type, MPI_Count{count} * rank); });
}

parts varied_parts(const communicator& on, const void* base, const int* counts, const int* displs,
                   MPI_Datatype type) {
    return for_peers(on, [&](int rank) {
        return part_at(base, (&given(counts))[rank], type, (&given(displs))[rank]);
    });
}

parts typed_parts(const communicator& on, const void* base, const int* counts, const int* displs,
                  const MPI_Datatype* types) {
    return for_peers(on, [&](int rank) {
        const int count = (&given(counts))[rank];
        return buffer_of(base, count, count != 0 ? (&given(types))[rank] : MPI_BYTE,
                         (&given(displs))[rank]);
    });
}

/// Straight between the root's `all` and each rank's `own`; `at_root` says which way.
void fan(group& in, int root, leg::way at_root, std::span<const buffer> all,
         const std::optional<buffer>& own) {
    const bool gathers = at_root == leg::way::receive;
    if (in.rank != root) {
        if (!own) {
            fail(MPI_ERR_BUFFER, "only the root may give MPI_IN_PLACE");
        }
        step only(in);
        only.add(gathers ? leg::way::send : leg::way::receive, root, *own);
        only.run();
        return;
    }
    with_all_others(in, [&](step& next, int distance) {
        const int rank = (root + distance) % in.size;
        next.add(at_root, rank, all[rank]);
    });
    if (own) {
        copy(gathers ? *own : all[root], gathers ? all[root] : *own);
    }
}

/// Runs `gather(own, all)` on single ranges, with this rank's part already in its place.
template <class Gather>
void gather_in_place(const group& in, const std::optional<buffer>& own, void* base, int count,
                     MPI_Datatype type, Gather gather) {
    const buffer place = part_at(base, count, type, MPI_Count{count} * in.rank);
    const payload all(buffer_of(base, MPI_Count{count} * in.size, type), form::range);
    const segment packed{all.range().data + place.size * in.rank, place.size};
    if (const buffer from = own.value_or(place);
        !from.contiguous() || from.range().data != packed.data) {
        copy(from, buffer_of(packed));
    }
    check(gather(packed, all.range()));
    all.store();
}

void allgather(group& in, const std::optional<buffer>& own, const parts& all) {
    if (own) {
        copy(*own, all[in.rank]);
    }
    const std::vector<payload> places(all.begin(), all.end());
    places[in.rank].load();
    const auto run_of = [&](int first, int count) {
        std::vector<segment> list;
        for (int index = 0; index < count; ++index) {
            std::ranges::copy(places[(first + index) % in.size].list(), std::back_inserter(list));
        }
        return list;
    };
    check(bruck_allgather(in, run_of));
    std::ranges::for_each(places, [](const payload& each) { each.store(); });
}

/// `sent` is empty for `MPI_IN_PLACE`.
void alltoall(group& in, parts sent, const parts& received) {
    std::vector<payload> copies;
    if (sent.empty()) {
        for (const buffer& each : received) {
            copies.emplace_back(each, form::copy).load();
            sent.push_back(buffer_of(copies.back().range()));
        }
    } else {
        copy(sent[in.rank], received[in.rank]);
    }
    with_all_others(in, [&](step& next, int distance) {
        const int from = (in.rank - distance + in.size) % in.size;
        const int to = (in.rank + distance) % in.size;
        next.add(leg::way::receive, from, received[from]);
        next.add(leg::way::send, to, sent[to]);
    });
}

/// `lay_out()` gives the root's parts, and `own` is as for `own_part`.
template <class LayOut>
void with_root(const communicator& on, int root, leg::way at_root, LayOut lay_out, const void* own,
               int count, MPI_Datatype type) {
    const int place = root_of(on, root);
    fan(*on.all, place, at_root, on.all->rank == place ? lay_out() : parts{},
        own_part(on, root, own, count, type));
}

}  // namespace

int root_of(const communicator& on, int root) {
    if (on.inter() && (root == MPI_ROOT || root == MPI_PROC_NULL)) {
        return root == MPI_ROOT ? on.all->rank : MPI_PROC_NULL;
    }
    if (root < 0 || root >= on.peers) {
        fail(MPI_ERR_ROOT, "there is no rank ", root, " in a communicator of ", on.peers);
    }
    return on.first_peer + root;
}

bool in_place(const communicator& on, const void* base) {
    if (base == MPI_IN_PLACE && on.inter()) {
        fail(MPI_ERR_BUFFER, "MPI_IN_PLACE has no meaning on an intercommunicator");
    }
    return base == MPI_IN_PLACE;
}

void scatter(group& in, int root, const parts& all, const buffer& own) {
    fan(in, root, leg::way::send, all, own);
}

MPI_FUNCTION(MPI_Barrier)(MPI_Comm comm) {
    return guarded(comm, [&] { check(communicator_of(comm).all->barrier()); });
}

MPI_FUNCTION(MPI_Bcast)(void* buf, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    return collectively(comm, collective::broadcast, root, [&](const communicator& on) {
        if (on.inter()) {
            with_root(
                on, root, leg::way::send,
                [&] { return same_parts(on, buffer_of(buf, count, type)); }, buf, count, type);
            return;
        }
        const int place = root_of(on, root);
        const payload data(buffer_of(buf, count, type));
        if (on.rank == place) {
            data.load();
        }
        check(on.all->broadcast(place, data.list()));
        if (on.rank != place) {
            data.store();
        }
    });
}

MPI_FUNCTION(MPI_Gather)(const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
                         int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm) {
    return collectively(comm, collective::gather, root, [&](const communicator& on) {
        group& in = *on.all;
        const bool is_root = in.rank == root_of(on, root);
        if (on.inter() || (is_root ? buffer_of(recvbuf, recvcount, recvtype)
                                   : buffer_of(sendbuf, sendcount, sendtype))
                                  .size > largest_relayed) {
            with_root(
                on, root, leg::way::receive,
                [&] { return equal_parts(on, recvbuf, recvcount, recvtype); }, sendbuf, sendcount,
                sendtype);
        } else if (is_root) {
            gather_in_place(in, unless_in_place(on, sendbuf, sendcount, sendtype), recvbuf,
                            recvcount, recvtype,
                            [&](segment part, segment all) { return in.gather(root, part, all); });
        } else {
            const payload part(buffer_of(sendbuf, sendcount, sendtype), form::range);
            part.load();
            check(in.gather(root, part.range(), {}));
        }
    });
}

MPI_FUNCTION(MPI_Gatherv)(const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
                          const int recvcounts[], const int recvdispls[], MPI_Datatype recvtype,
                          int root, MPI_Comm comm) {
    return collectively(comm, collective::gather, root, [&](const communicator& on) {
        with_root(
            on, root, leg::way::receive,
            [&] { return varied_parts(on, recvbuf, recvcounts, recvdispls, recvtype); }, sendbuf,
            sendcount, sendtype);
    });
}

MPI_FUNCTION(MPI_Scatter)(const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
                          int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm) {
    return collectively(comm, collective::scatter, root, [&](const communicator& on) {
        with_root(
            on, root, leg::way::send, [&] { return equal_parts(on, sendbuf, sendcount, sendtype); },
            recvbuf, recvcount, recvtype);
    });
}

MPI_FUNCTION(MPI_Scatterv)(const void* sendbuf, const int sendcounts[], const int senddispls[],
                           MPI_Datatype sendtype, void* recvbuf, int recvcount,
                           MPI_Datatype recvtype, int root, MPI_Comm comm) {
    return collectively(comm, collective::scatter, root, [&](const communicator& on) {
        with_root(
            on, root, leg::way::send,
            [&] { return varied_parts(on, sendbuf, sendcounts, senddispls, sendtype); }, recvbuf,
            recvcount, recvtype);
    });
}

MPI_FUNCTION(MPI_Allgather)(const void* sendbuf, int sendcount, MPI_Datatype sendtype,
                            void* recvbuf, int recvcount, MPI_Datatype recvtype, MPI_Comm comm) {
    return collectively(comm, collective::allgather, 0, [&](const communicator& on) {
        group& in = *on.all;
        const auto own = unless_in_place(on, sendbuf, sendcount, sendtype);
        if (own && on.inter()) {
            alltoall(in, same_parts(on, *own), equal_parts(on, recvbuf, recvcount, recvtype));
        } else {
            gather_in_place(in, own, recvbuf, recvcount, recvtype,
                            [&](segment part, segment all) { return in.allgather(part, all); });
        }
    });
}

MPI_FUNCTION(MPI_Allgatherv)(const void* sendbuf, int sendcount, MPI_Datatype sendtype,
                             void* recvbuf, const int recvcounts[], const int recvdispls[],
                             MPI_Datatype recvtype, MPI_Comm comm) {
    return collectively(comm, collective::allgather, 0, [&](const communicator& on) {
        const auto own = unless_in_place(on, sendbuf, sendcount, sendtype);
        const parts all = varied_parts(on, recvbuf, recvcounts, recvdispls, recvtype);
        if (own && on.inter()) {
            alltoall(*on.all, same_parts(on, *own), all);
        } else {
            allgather(*on.all, own, all);
        }
    });
}

MPI_FUNCTION(MPI_Alltoall)(const void* sendbuf, int sendcount, MPI_Datatype sendtype, void* recvbuf,
                           int recvcount, MPI_Datatype recvtype, MPI_Comm comm) {
    return collectively(comm, collective::alltoall, 0, [&](const communicator& on) {
        alltoall(*on.all,
                 in_place(on, sendbuf) ? parts{} : equal_parts(on, sendbuf, sendcount, sendtype),
                 equal_parts(on, recvbuf, recvcount, recvtype));
    });
}

MPI_FUNCTION(MPI_Alltoallv)(const void* sendbuf, const int sendcounts[], const int senddispls[],
                            MPI_Datatype sendtype, void* recvbuf, const int recvcounts[],
                            const int recvdispls[], MPI_Datatype recvtype, MPI_Comm comm) {
    return collectively(comm, collective::alltoall, 0, [&](const communicator& on) {
        alltoall(*on.all,
                 in_place(on, sendbuf)
                     ? parts{}
                     : varied_parts(on, sendbuf, sendcounts, senddispls, sendtype),
                 varied_parts(on, recvbuf, recvcounts, recvdispls, recvtype));
    });
}

MPI_FUNCTION(MPI_Alltoallw)(const void* sendbuf, const int sendcounts[], const int senddispls[],
                            const MPI_Datatype sendtypes[], void* recvbuf, const int recvcounts[],
                            const int recvdispls[], const MPI_Datatype recvtypes[], MPI_Comm comm) {
    return collectively(comm, collective::alltoall, 0, [&](const communicator& on) {
        alltoall(*on.all,
                 in_place(on, sendbuf)
                     ? parts{}
                     : typed_parts(on, sendbuf, sendcounts, senddispls, sendtypes),
                 typed_parts(on, recvbuf, recvcounts, recvdispls, recvtypes));
    });
}

}  // namespace millrace::detail::mpi
