/* Collectives between the first third of the ranks and the rest. */
#include <string.h>

#include "check.h"

enum { most_ranks = 40, largest = 20000, room = most_ranks * largest };
static int out[room], in[room], counts[most_ranks], displs[most_ranks];

static MPI_Comm bridge;
static int side, own, members, peers, first_peer, count;

/* `from` and `to` are ranks in the world. */
static int value(int from, int to, int index) {
    return (from * most_ranks + to) * largest + index;
}

static void put(int at, int length, int to) {
    for (int index = 0; index < length; ++index) {
        out[at + index] = value(rank, to, index);
    }
}

static void expect(int at, int length, int from, int to) {
    for (int index = 0; index < length; ++index) {
        CHECK(in[at + index] == value(from, to, index));
    }
}

/* The parts of the `v` forms are in reverse order. */
static void lay_out(int varied) {
    memset(in, -1, sizeof(int) * peers * count);
    for (int each = 0; each < peers; ++each) {
        counts[each] = count;
        displs[each] = (varied ? peers - 1 - each : each) * count;
        put(displs[each], count, first_peer + each);
    }
}

/* The root is the last rank of its side. */
static int root_on(int root_side) {
    if (side != root_side) {
        return peers - 1;
    }
    return own == members - 1 ? MPI_ROOT : MPI_PROC_NULL;
}

static void gather_and_scatter(int root, int varied) {
    /* Whatever has no meaning on this rank is null. */
    MPI_Datatype one = root >= 0 ? MPI_INT : MPI_DATATYPE_NULL;
    MPI_Datatype all = root == MPI_ROOT ? MPI_INT : MPI_DATATYPE_NULL;
    lay_out(varied);
    if (varied) {
        MPI_Scatterv(out, counts, displs, all, in, count, one, root, bridge);
    } else {
        MPI_Scatter(out, count, all, in, count, one, root, bridge);
    }
    expect(0, root >= 0 ? count : 0, first_peer + root, rank);
    put(0, count, 0);
    if (varied) {
        MPI_Gatherv(out, count, one, in, counts, displs, all, root, bridge);
    } else {
        MPI_Gather(out, count, one, in, count, all, root, bridge);
    }
    for (int each = 0; each < peers && root == MPI_ROOT; ++each) {
        expect(displs[each], count, first_peer + each, 0);
    }
    CHECK(root != MPI_PROC_NULL || in[0] == -1);
}

static void broadcast(int root) {
    lay_out(0);
    put(0, count, 0);
    MPI_Bcast(root == MPI_ROOT ? out : in, count, MPI_INT, root, bridge);
    expect(0, root >= 0 ? count : 0, first_peer + root, 0);
    CHECK(root >= 0 || in[0] == -1);
}

static void all_to_all(int varied) {
    lay_out(varied);
    if (varied) {
        MPI_Alltoallv(out, counts, displs, MPI_INT, in, counts, displs, MPI_INT, bridge);
    } else {
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, bridge);
    }
    for (int each = 0; each < peers; ++each) {
        expect(displs[each], count, first_peer + each, rank);
    }
    put(0, count, most_ranks - 1);
    if (varied) {
        MPI_Allgatherv(out, count, MPI_INT, in, counts, displs, MPI_INT, bridge);
    } else {
        MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, bridge);
    }
    for (int each = 0; each < peers; ++each) {
        expect(displs[each], count, first_peer + each, most_ranks - 1);
    }
}

static void data_crosses_to_the_other_side(void) {
    for (int way = 0; way < 8; ++way) {
        count = way % 2 ? largest : 3;
        broadcast(root_on(way / 4));
        gather_and_scatter(root_on(way / 4), way / 2 % 2);
        all_to_all(way / 2 % 2);
    }
}

static void join_runs(void* lower, void* higher, int* length, MPI_Datatype* type) {
    CHECK(*type == MPI_2INT);
    join_neighbours(lower, higher, *length, 2);
}

static void expect_runs(int first, int length) {
    for (int index = 0; index < length; ++index) {
        CHECK(in[2 * index] == (first + index) * 100 + first_peer);
        CHECK(in[2 * index + 1] == in[2 * index] + peers - 1);
    }
    CHECK(in[2 * length] == -1);
    memset(in, -1, sizeof(int) * 2 * length);
}

static void each_side_gets_the_reduction_of_the_other_in_rank_order(void) {
    MPI_Op op;
    MPI_Op_create(join_runs, 0, &op);
    memset(in, -1, sizeof in);
    for (int scale = 1; scale <= 1000; scale *= 1000) {
        const int share = scale * peers, whole = share * members;
        for (int index = 0; index < 2 * whole; ++index) {
            out[index] = index / 2 * 100 + rank;
        }
        MPI_Allreduce(out, in, whole, MPI_2INT, op, bridge);
        expect_runs(0, whole);
        for (int root_side = 0; root_side < 2; ++root_side) {
            MPI_Reduce(out, in, whole, MPI_2INT, op, root_on(root_side), bridge);
            expect_runs(0, root_on(root_side) == MPI_ROOT ? whole : 0);
        }
        MPI_Reduce_scatter_block(out, in, share, MPI_2INT, op, bridge);
        expect_runs(own * share, share);
        for (int each = 0; each < members; ++each) {
            counts[each] = each == members - 1 ? whole : 0;
        }
        MPI_Reduce_scatter(out, in, counts, MPI_2INT, op, bridge);
        expect_runs(0, counts[own]);
    }
    MPI_Op_free(&op);
}

static void what_has_no_meaning_between_two_sides_is_refused(void) {
    MPI_Comm_set_errhandler(bridge, MPI_ERRORS_RETURN);
    CHECK(MPI_Scan(out, in, 1, MPI_INT, MPI_SUM, bridge) == MPI_ERR_COMM);
    CHECK(MPI_Bcast(in, 1, MPI_INT, peers, bridge) == MPI_ERR_ROOT);
    CHECK(MPI_Allreduce(MPI_IN_PLACE, in, 1, MPI_INT, MPI_SUM, bridge) == MPI_ERR_BUFFER);
    CHECK(MPI_Alltoall(MPI_IN_PLACE, 1, MPI_INT, in, 1, MPI_INT, bridge) == MPI_ERR_BUFFER);
}

void test_intercommunicators(void) {
    MPI_Comm local;
    find_place();
    CHECK(size <= most_ranks);
    if (size == 1) {
        return;
    }
    const int divide = (size + 2) / 3;
    side = rank >= divide;
    first_peer = side ? 0 : divide;
    MPI_Comm_split(WORLD, side, 0, &local);
    MPI_Intercomm_create(local, 0, WORLD, first_peer, 0, &bridge);
    MPI_Comm_rank(bridge, &own);
    MPI_Comm_size(bridge, &members);
    MPI_Comm_remote_size(bridge, &peers);
    RUN(data_crosses_to_the_other_side);
    RUN(each_side_gets_the_reduction_of_the_other_in_rank_order);
    RUN(what_has_no_meaning_between_two_sides_is_refused);
    MPI_Comm_free(&bridge);
    MPI_Comm_free(&local);
}
