#include <mpi.h>
#include <stdio.h>

int main(int count, char** arguments) {
    static char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int rank, sum, length;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Reduce(&rank, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    MPI_Get_library_version(library, &length);
    if (rank == 0) {
        printf("%d on %s\n", sum, library);
    }
    return MPI_Finalize();
}
