#include "check.h"

static int rank_in(MPI_Comm comm) {
    int own;
    MPI_Comm_rank(comm, &own);
    return own;
}

static int sum_over(MPI_Comm comm, int value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
    return value;
}

static int likeness(MPI_Comm other) {
    int result;
    MPI_Comm_compare(WORLD, other, &result);
    MPI_Comm_free(&other);
    return result;
}

static void a_split_orders_by_key_and_leaves_out_the_undefined(void) {
    MPI_Comm made;
    MPI_Comm_split(WORLD, rank == 0 ? MPI_UNDEFINED : 5, -rank, &made);
    CHECK(rank == 0 ? made == MPI_COMM_NULL : rank_in(made) == size - 1 - rank);
    CHECK(rank == 0 || likeness(made) == MPI_UNEQUAL);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &made);
    CHECK(likeness(made) == (size > 1 ? MPI_SIMILAR : MPI_CONGRUENT));
}

static int deleted;

static int count_deletion(MPI_Comm comm, int key, void* value, void* extra) {
    CHECK(comm != MPI_COMM_NULL && key != MPI_KEYVAL_INVALID && value == &rank);
    ++*(int*)extra;
    return MPI_SUCCESS;
}

static void a_duplicate_has_the_attributes_and_none_of_the_messages(void) {
    MPI_Comm copy;
    int key, flag, *value, received;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_deletion, &key, &deleted);
    MPI_Comm_set_attr(WORLD, key, &rank);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_get_attr(copy, key, &value, &flag);
    CHECK(flag && value == &rank);
    MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
    MPI_Sendrecv(&size, 1, MPI_INT, next, 0, &received, 1, MPI_INT, previous, 0, copy,
                 MPI_STATUS_IGNORE);
    CHECK(received == size);
    MPI_Recv(&received, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_delete_attr(WORLD, key);
    MPI_Comm_free_keyval(&key);
    CHECK(likeness(copy) == MPI_CONGRUENT && deleted == 2);
}

static void a_group_makes_a_communicator_with_or_without_the_others(void) {
    MPI_Group all, evens, odds, both;
    MPI_Comm made;
    MPI_Request wildcard;
    int range[1][3] = {{0, size - 1, 2}}, own, result, matched;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_range_incl(all, 1, range, &evens);
    MPI_Group_difference(all, evens, &odds);
    MPI_Group_union(odds, evens, &both);
    MPI_Group_compare(all, both, &result);
    MPI_Group_translate_ranks(all, 1, &rank, odds, &own);
    CHECK(result == (size > 1 ? MPI_SIMILAR : MPI_IDENT) &&
          own == (rank % 2 ? rank / 2 : MPI_UNDEFINED));
    MPI_Comm_create(WORLD, rank % 2 ? odds : evens, &made);
    CHECK(rank_in(made) == rank / 2 && sum_over(made, 1) == (size + 1 - rank % 2) / 2);
    MPI_Comm_free(&made);
    MPI_Irecv(&own, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &wildcard);
    if (rank % 2 == 0) {
        MPI_Comm_create_group(WORLD, evens, 0, &made);
        CHECK(rank_in(made) == rank / 2 && sum_over(made, 1) == (size + 1) / 2);
        MPI_Comm_free(&made);
    }
    MPI_Test(&wildcard, &matched, MPI_STATUS_IGNORE);
    CHECK(!matched);
    MPI_Cancel(&wildcard);
    MPI_Wait(&wildcard, MPI_STATUS_IGNORE);
    MPI_Group_free(&all);
    MPI_Group_free(&evens);
    MPI_Group_free(&odds);
    MPI_Group_free(&both);
}

static void an_intercommunicator_addresses_the_other_side(void) {
    MPI_Comm side, bridge, reversed, merged;
    MPI_Status status;
    int others, received;
    MPI_Comm_split(WORLD, rank % 2, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, 1 - rank % 2, 0, &bridge);
    MPI_Comm_remote_size(bridge, &others);
    CHECK(others == (size + rank % 2) / 2);
    if ((rank ^ 1) < size) {
        MPI_Sendrecv(&rank, 1, MPI_INT, rank / 2, 0, &received, 1, MPI_INT, MPI_ANY_SOURCE, 0,
                     bridge, &status);
        CHECK(received == (rank ^ 1) && status.MPI_SOURCE == rank / 2);
    }
    MPI_Comm_split(bridge, 0, -rank, &reversed);
    MPI_Intercomm_merge(reversed, rank % 2 == 0, &merged);
    CHECK(rank_in(merged) == (rank % 2 ? size / 2 : size) - 1 - rank / 2);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&reversed);
    MPI_Comm_free(&bridge);
    MPI_Comm_free(&side);
}

static void dimensions_are_as_even_as_they_can_be(void) {
    int cube[] = {0, 0, 0}, plane[] = {0, 0}, fixed[] = {0, 3, 0};
    MPI_Dims_create(360, 3, cube);
    MPI_Dims_create(72, 2, plane);
    MPI_Dims_create(21, 3, fixed);
    CHECK(cube[0] == 10 && cube[1] == 6 && cube[2] == 6 && plane[0] == 9 && plane[1] == 8);
    CHECK(fixed[0] == 7 && fixed[1] == 3 && fixed[2] == 1);
}

static void of_equally_spread_dimensions_the_small_ones_are_largest(void) {
    int three[] = {0, 0, 0}, five[] = {0, 0, 0, 0, 0};
    MPI_Dims_create(5040, 3, three);               /* Not 20, 18, 14. */
    MPI_Dims_create(59 * 14 * 9 * 8 * 7, 5, five); /* Not 59, 12, 12, 7, 7. */
    CHECK(three[0] == 21 && three[1] == 16 && three[2] == 15);
    CHECK(five[0] == 59 && five[1] == 14 && five[2] == 9 && five[3] == 8 && five[4] == 7);
}

static void a_grid_wraps_only_where_it_is_periodic(void) {
    const int periods[] = {1, 0}, row_only[] = {0, 1};
    int dims[] = {0, 0}, place[2], source, dest;
    MPI_Comm grid, row;
    MPI_Dims_create(size, 2, dims);
    MPI_Cart_create(WORLD, 2, dims, periods, 1, &grid);
    MPI_Cart_coords(grid, rank, 2, place);
    CHECK(place[0] == rank / dims[1] && place[1] == rank % dims[1]);
    MPI_Cart_shift(grid, 0, 1, &source, &dest);
    CHECK(dest == (rank + dims[1]) % size && source == (rank + size - dims[1]) % size);
    MPI_Cart_shift(grid, 1, 1, &source, &dest);
    CHECK(source == (place[1] != 0 ? rank - 1 : MPI_PROC_NULL));
    MPI_Cart_sub(grid, row_only, &row);
    CHECK(rank_in(row) == place[1] && sum_over(row, place[0]) == place[0] * dims[1]);
    MPI_Comm_free(&row);
    MPI_Comm_free(&grid);
}

void test_communicators(void) {
    find_place();
    RUN(a_split_orders_by_key_and_leaves_out_the_undefined);
    RUN(a_duplicate_has_the_attributes_and_none_of_the_messages);
    RUN(a_group_makes_a_communicator_with_or_without_the_others);
    if (size > 1) {
        RUN(an_intercommunicator_addresses_the_other_side);
    }
    RUN(dimensions_are_as_even_as_they_can_be);
    RUN(of_equally_spread_dimensions_the_small_ones_are_largest);
    RUN(a_grid_wraps_only_where_it_is_periodic);
}
