/* An endless all-to-all. It says so once every rank has sent, and how many ranks there are. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int bytes = atoi(argv[1]);
    char *sent = calloc(size, bytes), *received = calloc(size, bytes);
    for (long round = 0;; round++) {
        MPI_Alltoall(sent, bytes, MPI_BYTE, received, bytes, MPI_BYTE, MPI_COMM_WORLD);
        if (round == 1 && rank == 0) {
            printf("%d ranks are sending\n", size);
            fflush(stdout);
        }
    }
}
