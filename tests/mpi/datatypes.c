#include <stddef.h>
#include <string.h>

#include "check.h"

enum { most = 4096, arena = 1 << 16, origin = arena / 2 };

/* A datatype of ints, beside the plain list of their places that the standard defines it by. */
struct model {
    MPI_Datatype type;
    int count;
    int places[most];
};

static unsigned state;

static int pick(int below) {
    state = state * 1664525U + 1013904223U;
    return (int)(state >> 16U) % below;
}

static int extent_of(MPI_Datatype type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    return (int)(extent / (MPI_Aint)sizeof(int));
}

static void add_block(struct model* to, const struct model* child, int at, int length) {
    for (int index = 0; index < length * child->count; ++index) {
        to->places[to->count++] = at + index / child->count * extent_of(child->type) +
                                  child->places[index % child->count];
    }
}

/* Blocks may overlap, lie backwards or be empty, so such a type is only ever sent. */
static void wrap_at_random(struct model* inner) {
    static struct model outer;
    const int blocks = 1 + pick(3), extent = extent_of(inner->type), stride = pick(7) - 2;
    const int lengths[] = {1 + pick(2), pick(3), pick(3)};
    const int displs[] = {pick(6) - 2, pick(6), pick(6)};
    const MPI_Aint bytes[] = {4L * displs[0], 4L * displs[1], 4L * displs[2]};
    const MPI_Datatype types[] = {inner->type, inner->type, inner->type};
    const int kind = pick(7);
    outer.count = 0;
    for (int block = 0; block < (kind < 6 ? blocks : 1); ++block) {
        const int at[] = {block * extent,
                          block * stride * extent,
                          block * stride,
                          displs[block] * extent,
                          displs[block] * extent,
                          displs[block],
                          0};
        const int length[] = {1,          lengths[0],     lengths[0], lengths[block],
                              lengths[0], lengths[block], 1};
        add_block(&outer, inner, at[kind], length[kind]);
    }
    switch (kind) {
        case 0:
            MPI_Type_contiguous(blocks, inner->type, &outer.type);
            break;
        case 1:
            MPI_Type_vector(blocks, lengths[0], stride, inner->type, &outer.type);
            break;
        case 2:
            MPI_Type_create_hvector(blocks, lengths[0], 4L * stride, inner->type, &outer.type);
            break;
        case 3:
            MPI_Type_indexed(blocks, lengths, displs, inner->type, &outer.type);
            break;
        case 4:
            MPI_Type_create_indexed_block(blocks, lengths[0], displs, inner->type, &outer.type);
            break;
        case 5:
            MPI_Type_create_struct(blocks, lengths, bytes, types, &outer.type);
            break;
        default:
            MPI_Type_create_resized(inner->type, bytes[0], 4L * stride, &outer.type);
    }
    MPI_Type_free(&inner->type);
    *inner = outer;
}

static void nested_types_send_the_places_that_the_standard_defines(void) {
    static int memory[arena], received[3 * most];
    static struct model made;
    for (int index = 0; index < arena; ++index) {
        memory[index] = index - origin;
    }
    for (unsigned seed = 0; seed < 300; ++seed) {
        state = seed;
        MPI_Type_dup(MPI_INT, &made.type);
        made.count = 1;
        made.places[0] = 0;
        for (int depth = 1 + pick(3); depth != 0; --depth) {
            wrap_at_random(&made);
        }
        MPI_Type_commit(&made.type);
        const int count = 1 + pick(3);
        MPI_Status status;
        int elements;
        MPI_Sendrecv(memory + origin, count, made.type, 0, 0, received, 3 * most, MPI_INT, 0, 0,
                     MPI_COMM_SELF, &status);
        MPI_Get_elements(&status, made.type, &elements);
        CHECK(elements == count * made.count);
        for (int index = 0; index < elements; ++index) {
            CHECK(received[index] ==
                  index / made.count * extent_of(made.type) + made.places[index % made.count]);
        }
        MPI_Type_free(&made.type);
    }
}

static void a_short_message_fills_only_the_first_blocks_small_or_large(void) {
    static int sent[arena], room[arena];
    for (int length = 3; length < 5000; length *= 1000) {
        MPI_Datatype type;
        MPI_Request request;
        MPI_Status status;
        const int count = 2 * length + 1;
        int whole;
        for (int index = 0; index < arena; ++index) {
            sent[index] = index;
            room[index] = -1;
        }
        MPI_Type_vector(4, length, 2 * length, MPI_INT, &type);
        MPI_Type_commit(&type);
        MPI_Irecv(room, 1, type, previous, 0, WORLD, &request);
        MPI_Type_free(&type);
        MPI_Send(sent, count, MPI_INT, next, 0, WORLD);
        MPI_Wait(&request, &status);
        for (int index = 0; index < 8 * length; ++index) {
            const int packed = index / (2 * length) * length + index % length;
            CHECK(room[index] == (index / length % 2 == 0 && packed < count ? packed : -1));
        }
        MPI_Get_count(&status, MPI_DOUBLE, &whole);
        CHECK(whole == MPI_UNDEFINED);
    }
}

static void a_struct_is_padded_as_in_c_and_works_from_bottom(void) {
    struct record {
        double value;
        char letter;
    } out[2] = {{1.5, 'a'}, {rank, 'b'}}, in[2] = {{0, 0}, {0, 0}};
    const MPI_Datatype types[] = {MPI_DOUBLE, MPI_CHAR};
    const int lengths[] = {1, 1};
    MPI_Aint places[] = {0, offsetof(struct record, letter)};
    MPI_Datatype relative, absolute;
    MPI_Type_create_struct(2, lengths, places, types, &relative);
    MPI_Get_address(&out[0].value, &places[0]);
    MPI_Get_address(&out[0].letter, &places[1]);
    MPI_Type_create_struct(2, lengths, places, types, &absolute);
    MPI_Type_commit(&relative);
    MPI_Type_commit(&absolute);
    MPI_Sendrecv(MPI_BOTTOM, 2, absolute, next, 0, in, 2, relative, previous, 0, WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(in[0].value == 1.5 && in[0].letter == 'a' && in[1].value == previous &&
          in[1].letter == 'b');
    MPI_Type_free(&relative);
    MPI_Type_free(&absolute);
}

static void a_subarray_packs_and_unpacks_in_either_order(void) {
    const int sizes[2][3] = {{3, 4, 5}, {5, 4, 3}}, subsizes[] = {2, 1, 2}, starts[] = {1, 2, 1};
    int cube[60], packed[5];
    for (int fortran = 0; fortran < 2; ++fortran) {
        MPI_Datatype type;
        int position = 4, integers, addresses, types, combiner;
        for (int index = 0; index < 60; ++index) {
            cube[index] = index;
        }
        MPI_Type_create_subarray(3, sizes[fortran], subsizes, starts,
                                 fortran ? MPI_ORDER_FORTRAN : MPI_ORDER_C, MPI_INT, &type);
        MPI_Type_commit(&type);
        MPI_Pack(cube, 1, type, packed, sizeof packed, &position, WORLD);
        CHECK(position == 20 && extent_of(type) == 60);
        CHECK(packed[1] == 31 && packed[2] == 32 && packed[3] == 51 && packed[4] == 52);
        memset(cube, 0, sizeof cube);
        position = 4;
        MPI_Unpack(packed, sizeof packed, &position, cube, 1, type, WORLD);
        CHECK(cube[31] == 31 && cube[33] == 0 && cube[52] == 52);
        MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
        CHECK(integers == 11 && addresses == 0 && types == 1 && combiner == MPI_COMBINER_SUBARRAY);
        MPI_Type_free(&type);
    }
}

void test_datatypes(void) {
    find_place();
    RUN(nested_types_send_the_places_that_the_standard_defines);
    RUN(a_short_message_fills_only_the_first_blocks_small_or_large);
    RUN(a_struct_is_padded_as_in_c_and_works_from_bottom);
    RUN(a_subarray_packs_and_unpacks_in_either_order);
}
