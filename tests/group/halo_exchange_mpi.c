/* docs/examples/halo_exchange.cpp in MPI, for `figures` to time under each library. */

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { side = 96, steps = 50, row = side + 2, area = row * row };

typedef double plane[area];

static void relax(plane* from, plane* to, int z) {
    for (size_t y = 1; y <= side; ++y) {
        for (size_t at = (y * row) + 1; at <= (y * row) + side; ++at) {
            const double* own = from[z];
            to[z][at] = (own[at - 1] + own[at + 1] + own[at - row] + own[at + row] +
                         from[z - 1][at] + from[z + 1][at]) /
                        6;
        }
    }
}

static void step(plane* now, plane* next, int depth, int below, int above) {
    MPI_Request halo[4];
    MPI_Irecv(now[0], area, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &halo[0]);
    MPI_Irecv(now[depth + 1], area, MPI_DOUBLE, above, 1, MPI_COMM_WORLD, &halo[1]);
    MPI_Isend(now[depth], area, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &halo[2]);
    MPI_Isend(now[1], area, MPI_DOUBLE, below, 1, MPI_COMM_WORLD, &halo[3]);
    for (int z = 2; z < depth; ++z) {
        relax(now, next, z);
    }
    MPI_Waitall(4, halo, MPI_STATUSES_IGNORE);
    relax(now, next, 1);
    relax(now, next, depth);
}

int main(void) {
    int rank = 0;
    int size = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int first = side * rank / size;
    const int depth = (side * (rank + 1) / size) - first;

    plane* slabs[2] = {calloc(depth + 2, sizeof(plane)), calloc(depth + 2, sizeof(plane))};
    for (int z = 1; z <= depth; ++z) {
        for (int y = 1; y <= side; ++y) {
            for (int x = 1; x <= side; ++x) {
                slabs[0][z][(y * row) + x] = (x + 3 * y) * (first + z) % 101;
            }
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int done = 0; done < steps; ++done) {
        step(slabs[done % 2], slabs[1 - (done % 2)], depth, (rank + size - 1) % size,
             (rank + 1) % size);
    }

    uint64_t own = 0;
    uint64_t sum = 0;
    for (int z = 1; z <= depth; ++z) {
        for (int at = 0; at < area; ++at) {
            uint64_t bits = 0;
            memcpy(&bits, &slabs[steps % 2][z][at], sizeof bits);
            own += bits * (first + z);
        }
    }
    MPI_Reduce(&own, &sum, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("ranks %d, checksum %" PRIx64 ", steps %.0f ms\n", size, sum,
               (MPI_Wtime() - start) * 1e3);
    }
    free(slabs[0]);
    free(slabs[1]);
    return MPI_Finalize();
}
