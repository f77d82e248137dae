#include "mpi/communicator.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "group/embedding.hpp"
#include "mpi/info.hpp"
#include "mpi/transfer.hpp"

namespace millrace::detail::mpi {
namespace {

/// The communicators that the program has made.
struct registry {
    static registry& get() {
        static auto* const only = new registry;  // Exit handlers may call MPI.
        return *only;
    }

    std::mutex mutex;
    std::set<communicator*> all;
};

template <class T>
segment bytes_of(T* first, std::size_t count = 1) noexcept {
    return {reinterpret_cast<std::byte*>(first), count * sizeof(T)};
}

template <class T>
std::vector<T> gather_all(group& in, T own) {
    std::vector<T> all(in.size);
    check(in.allgather(bytes_of(&own), bytes_of(all.data(), all.size())));
    return all;
}

std::vector<int> world_ranks(const group& in, int first, int count) {
    std::vector<int> ranks(count);
    for (int index = 0; index < count; ++index) {
        ranks[index] = in.world_rank(first + index);
    }
    return ranks;
}

MPI_Comm hand_out(const communicator& parent, std::shared_ptr<group> whole, int divide = 0) {
    if (!whole) {
        return MPI_COMM_NULL;
    }
    auto* made = new communicator;
    made->retain();
    made->adopt(std::move(whole), divide);
    made->handler = parent.handler.load();
    return made->handle;
}

std::shared_ptr<group> split_whole(const communicator& parent, int color, int key) {
    error_code ec;
    std::shared_ptr<group> made = parent.all->split(color, key, ec);
    check(ec);
    return made;
}

/// How many ranks of an intercommunicator's group are on its first side.
int divide_of(const communicator& of) noexcept {
    return std::max(of.first_member, of.first_peer);
}

/// A colour gives an intercommunicator only if both sides have it.
MPI_Comm split_sides(const communicator& parent, int color, int key) {
    const auto choices = gather_all(*parent.all, std::array{color, key});
    const auto order = [&](int rank) {
        return std::tuple(rank >= divide_of(parent), choices[rank][1], rank);
    };
    std::array<int, 2> on_side{};
    int before = 0;
    for (int rank = 0; rank < parent.all->size; ++rank) {
        if (choices[rank][0] == color) {
            ++on_side[rank >= divide_of(parent) ? 1 : 0];
            before += order(rank) < order(parent.all->rank) ? 1 : 0;
        }
    }
    const bool both = on_side[0] != 0 && on_side[1] != 0;
    return hand_out(parent, split_whole(parent, both ? color : -1, before), on_side[0]);
}

/// Messages between some ranks of a communicator, under a tag that no receive of the program's can
/// match.
class side_channel {
public:
    side_channel(const communicator& on, int tag) : on_(on), tag_(internal_tag | tag_of(tag)) {}

    void send(int to, segment bytes) const {
        transfer out;
        on_.all->send(out.begin(), peer_of(on_, to), tag_, {&bytes, 1}, {});
        out.wait();
        check(out.error);
    }

    void receive(int from, segment room) const {
        transfer in;
        on_.all->receive(in.begin(), peer_of(on_, from), tag_, {&room, 1}, {});
        in.wait();
        check(in.error);
    }

    void trade(int with, segment bytes, segment room) const {
        transfer in;
        on_.all->receive(in.begin(), peer_of(on_, with), tag_, {&room, 1}, {});
        send(with, bytes);
        in.wait();
        check(in.error);
    }

private:
    const communicator& on_;
    std::uint64_t tag_;
};

/// Where each of `members` is in `parent`.
std::vector<int> ranks_within(const communicator& parent, const std::vector<int>& members) {
    std::vector<int> in_parent(live.world->size, MPI_UNDEFINED);
    for (int rank = 0; rank < parent.size; ++rank) {
        in_parent[parent.all->world_rank(parent.first_member + rank)] = rank;
    }
    std::vector<int> ranks;
    for (const int member : members) {
        if (ranks.emplace_back(in_parent[member]) == MPI_UNDEFINED) {
            fail(MPI_ERR_GROUP, "rank ", member, " of the world is not in the communicator");
        }
    }
    return ranks;
}

/// Only `members` take part. The first collects their seats and hands them round.
MPI_Comm create_among(const communicator& parent, const std::vector<int>& members, int tag) {
    const side_channel channel(parent, tag);
    const std::vector<int> ranks = ranks_within(parent, members);
    const int own = position_of(live.rank, members);
    if (own == MPI_UNDEFINED) {
        return MPI_COMM_NULL;
    }
    std::vector<seat> seats(members.size());
    seats[own] = take_seat(*parent.all);
    const segment all = bytes_of(seats.data(), seats.size());
    if (own != 0) {
        channel.send(ranks[0], bytes_of(&seats[own]));
        channel.receive(ranks[0], all);
    } else {
        for (std::size_t index = 1; index < ranks.size(); ++index) {
            channel.receive(ranks[index], bytes_of(&seats[index]));
        }
        for (std::size_t index = 1; index < ranks.size(); ++index) {
            channel.send(ranks[index], all);
        }
    }
    return hand_out(parent, form_group(*parent.all, seats, own));
}

MPI_Comm join(const communicator& local, int leader, MPI_Comm bridge, int remote_leader, int tag) {
    group& side = *local.all;
    peer_of(local, leader);
    std::vector<seat> own = gather_all(side, take_seat(side));
    // No side is larger than the world, and a seat that stays empty has no space.
    std::vector<seat> other(live.world->size);
    const segment room = bytes_of(other.data(), other.size());
    if (local.rank == leader) {
        side_channel(communicator_of(bridge), tag)
            .trade(remote_leader, bytes_of(own.data(), own.size()), room);
    }
    check(side.broadcast(leader, {&room, 1}));
    std::erase_if(other, [](seat each) { return each.space == 0; });
    if (other.empty() || std::ranges::count(other, live.rank, &seat::world_rank) != 0) {
        fail(MPI_ERR_COMM, "the two sides of an intercommunicator must be disjoint");
    }
    const bool leads = own[0].world_rank < other[0].world_rank;
    const auto divide = static_cast<int>((leads ? own : other).size());
    own.insert(leads ? own.end() : own.begin(), other.begin(), other.end());
    return hand_out(local, form_group(side, own, leads ? local.rank : divide + local.rank), divide);
}

bool wants_shared_memory(int kind, MPI_Info info) {
    if (kind == MPI_COMM_TYPE_HW_GUIDED || kind == MPI_COMM_TYPE_RESOURCE_GUIDED) {
        return hint(info, "mpi_hw_resource_type") == "mpi_shared_memory";
    }
    if (kind != MPI_COMM_TYPE_SHARED && kind != MPI_COMM_TYPE_HW_UNGUIDED &&
        kind != MPI_UNDEFINED) {
        fail(MPI_ERR_ARG, kind, " is not a kind of split");
    }
    return kind == MPI_COMM_TYPE_SHARED;
}

}  // namespace

communicator::communicator() {
    const std::scoped_lock lock(registry::get().mutex);
    registry::get().all.insert(this);
}

communicator::communicator(MPI_Comm predefined, const char* its_name)
    : handle(predefined), name(its_name) {
    make_permanent();
}

communicator::~communicator() {
    const std::scoped_lock lock(registry::get().mutex);
    registry::get().all.erase(this);
}

void communicator::adopt(std::shared_ptr<group> whole, int divide) noexcept {
    all = std::move(whole);
    const bool first_side = all->rank < divide;
    first_member = first_side ? 0 : divide;
    first_peer = first_side ? divide : 0;
    size = first_side ? divide : all->size - divide;
    peers = divide != 0 ? all->size - size : size;
    rank = all->rank - first_member;
}

std::vector<int> communicator::member_ranks() const {
    return world_ranks(*all, first_member, size);
}

std::vector<int> communicator::peer_ranks() const {
    return world_ranks(*all, first_peer, peers);
}

void disband_communicators() {
    const std::scoped_lock lock(registry::get().mutex);
    for (communicator* each : registry::get().all) {
        each->all.reset();
    }
}

void fail_for_communicator() {
    require_running();
    fail(MPI_ERR_COMM, "the communicator is null");
}

communicator& intracommunicator_of(MPI_Comm handle) {
    communicator& found = communicator_of(handle);
    if (found.inter()) {
        fail(MPI_ERR_COMM, "this call takes no intercommunicator; see MPI_Intercomm_merge");
    }
    return found;
}

communicator& intercommunicator_of(MPI_Comm handle) {
    communicator& found = communicator_of(handle);
    if (!found.inter()) {
        fail(MPI_ERR_COMM, "it is not an intercommunicator");
    }
    return found;
}

MPI_Comm split(const communicator& parent, int color, int key) {
    return parent.inter() ? split_sides(parent, color, key)
                          : hand_out(parent, split_whole(parent, color, key));
}

MPI_FUNCTION(MPI_Comm_rank)(MPI_Comm comm, int* rank) {
    return guarded(comm, [&] { given(rank) = communicator_of(comm).rank; });
}

MPI_FUNCTION(MPI_Comm_size)(MPI_Comm comm, int* size) {
    return guarded(comm, [&] { given(size) = communicator_of(comm).size; });
}

MPI_FUNCTION(MPI_Comm_test_inter)(MPI_Comm comm, int* flag) {
    return guarded(comm, [&] { given(flag) = communicator_of(comm).inter(); });
}

MPI_FUNCTION(MPI_Comm_remote_size)(MPI_Comm comm, int* size) {
    return guarded(comm, [&] { given(size) = intercommunicator_of(comm).peers; });
}

MPI_FUNCTION(MPI_Comm_compare)(MPI_Comm first, MPI_Comm second, int* result) {
    return guarded(first, [&] {
        const communicator& left = communicator_of(first);
        const communicator& right = communicator_of(second);
        const int groups = std::max(compare(left.member_ranks(), right.member_ranks()),
                                    compare(left.peer_ranks(), right.peer_ranks()));
        given(result) = first == second ? MPI_IDENT : std::max(groups, MPI_CONGRUENT);
    });
}

MPI_FUNCTION(MPI_Comm_dup)(MPI_Comm comm, MPI_Comm* made) {
    return guarded(comm, [&] {
        const communicator& parent = communicator_of(comm);
        given(made) = hand_out(parent, split_whole(parent, 0, 0), divide_of(parent));
        const ref copy(communicator_of(*made));
        copy->grid = parent.grid;
        try {
            copy_attributes(parent, *copy);
        } catch (...) {
            copy->release();
            *made = MPI_COMM_NULL;
            throw;
        }
    });
}

MPI_FUNCTION(MPI_Comm_split)(MPI_Comm comm, int color, int key, MPI_Comm* made) {
    return guarded(comm, [&] {
        if (color < 0 && color != MPI_UNDEFINED) {
            fail(MPI_ERR_ARG, "the color is ", color);
        }
        given(made) = split(communicator_of(comm), color, key);
    });
}

MPI_FUNCTION(MPI_Comm_split_type)(MPI_Comm comm, int kind, int key, MPI_Info info, MPI_Comm* made) {
    return guarded(comm, [&] {
        const communicator& parent = communicator_of(comm);
        given(made) = split(parent, wants_shared_memory(kind, info) ? parent.all->host() : -1, key);
    });
}

MPI_FUNCTION(MPI_Comm_create)(MPI_Comm comm, MPI_Group group, MPI_Comm* made) {
    return guarded(comm, [&] {
        const communicator& parent = communicator_of(comm);
        const std::vector<int>& members = members_of(group);
        const std::vector<int> ranks = ranks_within(parent, members);
        const int own = position_of(live.rank, members);
        // The ranks of an intracommunicator may name several groups, which are then disjoint.
        const int color = own == MPI_UNDEFINED ? -1 : (parent.inter() ? 0 : ranks[0]);
        given(made) = split(parent, color, own);
    });
}

MPI_FUNCTION(MPI_Comm_create_group)(MPI_Comm comm, MPI_Group group, int tag, MPI_Comm* made) {
    return guarded(comm, [&] {
        given(made) = create_among(intracommunicator_of(comm), members_of(group), tag);
    });
}

MPI_FUNCTION(MPI_Intercomm_create)(MPI_Comm local, int local_leader, MPI_Comm bridge,
                                   int remote_leader, int tag, MPI_Comm* made) {
    return guarded(local, [&] {
        given(made) = join(intracommunicator_of(local), local_leader, bridge, remote_leader, tag);
    });
}

MPI_FUNCTION(MPI_Intercomm_merge)(MPI_Comm comm, int high, MPI_Comm* made) {
    return guarded(comm, [&] {
        const communicator& parent = intercommunicator_of(comm);
        given(made) = hand_out(parent, split_whole(parent, 0, high != 0 ? 1 : 0));
    });
}

MPI_FUNCTION(MPI_Comm_free)(MPI_Comm* comm) {
    return guarded(comm != nullptr ? *comm : MPI_COMM_SELF, [&] {
        communicator& found = communicator_of(given(comm));
        if (is_predefined(*comm)) {
            fail(MPI_ERR_COMM, "a predefined communicator cannot be freed");
        }
        delete_attributes(found);
        found.release();
        *comm = MPI_COMM_NULL;
    });
}

MPI_FUNCTION(MPI_Comm_get_name)(MPI_Comm comm, char* name, int* length) {
    return guarded(comm, [&] {
        given(length) =
            copy_text(comm != MPI_COMM_NULL ? communicator_of(comm).name : "MPI_COMM_NULL", name,
                      MPI_MAX_OBJECT_NAME);
    });
}

MPI_FUNCTION(MPI_Comm_set_name)(MPI_Comm comm, const char* name) {
    return guarded(comm, [&] { communicator_of(comm).name = &given(name); });
}

}  // namespace millrace::detail::mpi
