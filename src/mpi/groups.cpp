#include <algorithm>

#include "mpi/communicator.hpp"

// An `MPI_Group` is a list of ranks in the world.

namespace millrace::detail::mpi {
namespace {

using rank_list = std::vector<int>;

void hand_out(rank_list members, MPI_Group* made) {
    MPI_Group& result = given(made);
    result = members.empty() ? MPI_GROUP_EMPTY
                             : reinterpret_cast<MPI_Group>(new rank_list(std::move(members)));
}

int member_at(const rank_list& members, long rank) {
    if (rank < 0 || rank >= std::ssize(members)) {
        fail(MPI_ERR_RANK, "there is no rank ", rank, " in a group of ", members.size());
    }
    return members[rank];
}

rank_list included(const rank_list& members, std::span<const int> ranks) {
    rank_list chosen;
    std::vector<bool> seen(members.size());
    for (const int rank : ranks) {
        chosen.push_back(member_at(members, rank));
        if (seen[rank]) {
            fail(MPI_ERR_RANK, "rank ", rank, " is named twice");
        }
        seen[rank] = true;
    }
    return chosen;
}

rank_list included(const rank_list& members, std::span<int[3]> ranges) {
    rank_list ranks;
    for (const auto& [first, last, stride] : ranges) {
        if (stride == 0) {
            fail(MPI_ERR_ARG, "the stride of a range is 0");
        }
        for (long rank = first; stride > 0 ? rank <= last : rank >= last; rank += stride) {
            member_at(members, rank);
            ranks.push_back(static_cast<int>(rank));
        }
    }
    return included(members, ranks);
}

/// Those of `members` that are, or are not, among `others`.
rank_list filtered(rank_list members, rank_list others, bool among) {
    std::ranges::sort(others);
    std::erase_if(members,
                  [&](int each) { return std::ranges::binary_search(others, each) != among; });
    return members;
}

}  // namespace

const rank_list& members_of(MPI_Group handle) {
    static const rank_list none;
    if (is_predefined(handle) && handle != MPI_GROUP_EMPTY) {
        fail(MPI_ERR_GROUP, "the group is null");
    }
    return handle == MPI_GROUP_EMPTY ? none : *reinterpret_cast<const rank_list*>(handle);
}

int compare(rank_list first, rank_list second) {
    if (first == second) {
        return MPI_IDENT;
    }
    std::ranges::sort(first);
    std::ranges::sort(second);
    return first == second ? MPI_SIMILAR : MPI_UNEQUAL;
}

int position_of(int world_rank, const rank_list& members) noexcept {
    const auto found = std::ranges::find(members, world_rank);
    return found != members.end() ? static_cast<int>(found - members.begin()) : MPI_UNDEFINED;
}

MPI_FUNCTION(MPI_Comm_group)(MPI_Comm comm, MPI_Group* made) {
    return guarded(comm, [&] { hand_out(communicator_of(comm).member_ranks(), made); });
}

MPI_FUNCTION(MPI_Comm_remote_group)(MPI_Comm comm, MPI_Group* made) {
    return guarded(comm, [&] { hand_out(intercommunicator_of(comm).peer_ranks(), made); });
}

MPI_FUNCTION(MPI_Group_size)(MPI_Group group, int* size) {
    return guarded(MPI_COMM_SELF,
                   [&] { given(size) = static_cast<int>(members_of(group).size()); });
}

MPI_FUNCTION(MPI_Group_rank)(MPI_Group group, int* rank) {
    return guarded(MPI_COMM_SELF, [&] { given(rank) = position_of(live.rank, members_of(group)); });
}

MPI_FUNCTION(MPI_Group_translate_ranks)(MPI_Group from, int count, const int ranks[], MPI_Group to,
                                        int translated[]) {
    return guarded(MPI_COMM_SELF, [&] {
        std::ranges::transform(
            given(ranks, count), given(translated, count).begin(), [&](int rank) {
                return rank == MPI_PROC_NULL
                           ? rank
                           : position_of(member_at(members_of(from), rank), members_of(to));
            });
    });
}

MPI_FUNCTION(MPI_Group_compare)(MPI_Group first, MPI_Group second, int* result) {
    return guarded(MPI_COMM_SELF,
                   [&] { given(result) = compare(members_of(first), members_of(second)); });
}

MPI_FUNCTION(MPI_Group_incl)(MPI_Group group, int count, const int ranks[], MPI_Group* made) {
    return guarded(MPI_COMM_SELF,
                   [&] { hand_out(included(members_of(group), given(ranks, count)), made); });
}

MPI_FUNCTION(MPI_Group_excl)(MPI_Group group, int count, const int ranks[], MPI_Group* made) {
    return guarded(MPI_COMM_SELF, [&] {
        const rank_list& members = members_of(group);
        hand_out(filtered(members, included(members, given(ranks, count)), false), made);
    });
}

MPI_FUNCTION(MPI_Group_range_incl)(MPI_Group group, int count, int ranges[][3], MPI_Group* made) {
    return guarded(MPI_COMM_SELF,
                   [&] { hand_out(included(members_of(group), given(ranges, count)), made); });
}

MPI_FUNCTION(MPI_Group_range_excl)(MPI_Group group, int count, int ranges[][3], MPI_Group* made) {
    return guarded(MPI_COMM_SELF, [&] {
        const rank_list& members = members_of(group);
        hand_out(filtered(members, included(members, given(ranges, count)), false), made);
    });
}

MPI_FUNCTION(MPI_Group_union)(MPI_Group first, MPI_Group second, MPI_Group* made) {
    return guarded(MPI_COMM_SELF, [&] {
        rank_list members = members_of(first);
        std::ranges::copy(filtered(members_of(second), members, false),
                          std::back_inserter(members));
        hand_out(std::move(members), made);
    });
}

MPI_FUNCTION(MPI_Group_intersection)(MPI_Group first, MPI_Group second, MPI_Group* made) {
    return guarded(MPI_COMM_SELF,
                   [&] { hand_out(filtered(members_of(first), members_of(second), true), made); });
}

MPI_FUNCTION(MPI_Group_difference)(MPI_Group first, MPI_Group second, MPI_Group* made) {
    return guarded(MPI_COMM_SELF,
                   [&] { hand_out(filtered(members_of(first), members_of(second), false), made); });
}

MPI_FUNCTION(MPI_Group_free)(MPI_Group* group) {
    return guarded(MPI_COMM_SELF, [&] {
        if (given(group) != MPI_GROUP_EMPTY) {
            delete &members_of(*group);
        }
        *group = MPI_GROUP_NULL;
    });
}

}  // namespace millrace::detail::mpi
