/* Every rank runs the same cases, in the same order. The first failed check ends the job. */
#pragma once

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                              \
    do {                                                                              \
        if (!(condition)) {                                                           \
            fprintf(stderr, "FAILED at %s:%d: %s\n", __FILE__, __LINE__, #condition); \
            _Exit(1);                                                                 \
        }                                                                             \
    } while (0)

#define RUN(sentence)                \
    do {                             \
        sentence();                  \
        MPI_Barrier(MPI_COMM_WORLD); \
        if (rank == 0) {             \
            puts("ok: " #sentence);  \
        }                            \
    } while (0)

#define WORLD MPI_COMM_WORLD

/* This rank, how many there are, and its neighbours in a ring. */
static int rank, size, next, previous;

static inline void find_place(void) { /* NOLINT(modernize-redundant-void-arg): C needs it. */
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
}

/* A reduction that shows its order. An element is a run of numbers, as `ints` ints with its ends
 * first and last. Only neighbours in order can be joined. */
static inline void join_neighbours(const int* lower, int* higher, int length, int ints) {
    for (int at = 0; at < ints * length; at += ints) {
        CHECK(lower[at + ints - 1] + 1 == higher[at]);
        higher[at] = lower[at];
    }
}
