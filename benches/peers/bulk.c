/* The work of bulk.rs, done with MPI: large collectives, and one large message.
 *
 *   mpicc -O2 bulk.c -o mpi-bulk
 *   mpirun -n P ./mpi-bulk [BYTES...]
 *
 * BYTES is the length of a rank's whole buffer. Prints "name value unit" lines. A time is the median
 * of several batches, each of which ends with a barrier.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BATCHES = 9, BYTES_IN_A_BATCH = 4 << 20, MESSAGE = 100000000 };

static int rank, size, bytes, root;
static char *data, *result;

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* One more batch goes first, unmeasured, to make the connections. */
static double median_us(void (*step)(void)) {
  int steps = bytes > BYTES_IN_A_BATCH ? 1 : BYTES_IN_A_BATCH / bytes;
  int batches = bytes > BYTES_IN_A_BATCH ? 3 : MOST_BATCHES;
  double batch[MOST_BATCHES + 1];
  for (int b = 0; b <= batches; b++) {
    double start = MPI_Wtime();
    for (int i = 0; i < steps; i++) step();
    MPI_Barrier(MPI_COMM_WORLD);
    batch[b] = (MPI_Wtime() - start) * 1e6 / steps;
  }
  qsort(batch + 1, batches, sizeof *batch, by_value);
  return batch[1 + batches / 2];
}

/* The root moves on each time, so that one broadcast cannot overlap the next. */
static void broadcast(void) {
  root = (root + 1) % size;
  MPI_Bcast(rank == root ? data : result, bytes, MPI_BYTE, root, MPI_COMM_WORLD);
}
static void broadcast_in_place(void) {
  root = (root + 1) % size;
  MPI_Bcast(data, bytes, MPI_BYTE, root, MPI_COMM_WORLD);
}
static void all_reduce(void) {
  MPI_Allreduce(data, result, bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}
static void all_reduce_in_place(void) {
  MPI_Allreduce(MPI_IN_PLACE, data, bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}
static void all_gather(void) {
  MPI_Allgather(data, bytes / size, MPI_BYTE, result, bytes / size, MPI_BYTE, MPI_COMM_WORLD);
}
static void all_gather_in_place(void) {
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, data, bytes / size, MPI_BYTE, MPI_COMM_WORLD);
}
static void all_to_all(void) {
  MPI_Alltoall(data, bytes / size, MPI_BYTE, result, bytes / size, MPI_BYTE, MPI_COMM_WORLD);
}

static void (*into_result)(void);

static void with_fresh_result(void) {
  char *kept = result;
  result = malloc(bytes);
  into_result();
  free(result);
  result = kept;
}

static void report(const char *name, const char *form, double us) {
  if (rank == 0) printf("%s_%d_%s %.3f us\n", name, bytes, form, us);
}

/* With buffers that it keeps, MPI gets the quicker of its two forms. */
static void measure(const char *name, void (*apart)(void), void (*in_place)(void)) {
  double kept = median_us(apart), other = in_place ? median_us(in_place) : kept;
  report(name, "kept", kept < other ? kept : other);
  into_result = apart;
  report(name, "fresh", median_us(with_fresh_result));
}

static void message(void) {
  if (rank == 0) MPI_Send(data, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
  if (rank == 1) MPI_Recv(result, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Both start on a page, as some processors copy slowly between offsets that differ a little. */
static void with_buffers(int length) {
  free(data), free(result);
  bytes = length;
  data = memset(aligned_alloc(4096, bytes + 4096 - bytes % 4096), 1, bytes);
  result = memset(aligned_alloc(4096, bytes + 4096 - bytes % 4096), 1, bytes);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int i = 1; i < argc; i++) {
    with_buffers(atoi(argv[i]));
    measure("broadcast", broadcast, broadcast_in_place);
    measure("all_reduce", all_reduce, all_reduce_in_place);
    measure("all_gather", all_gather, all_gather_in_place);
    measure("all_to_all", all_to_all, NULL);
  }
  if (argc == 1) {
    with_buffers(MESSAGE);
    measure("message", message, NULL);
  }
  return MPI_Finalize();
}
