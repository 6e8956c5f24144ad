/* The work of probe.rs and of Farside's commands, done with MPI.
 *
 *   mpicc -O2 -pthread mpi.c -o mpi
 *   mpirun -n 2 ./mpi streams        a round trip, and windows of small and of large messages
 *   mpirun -n P ./mpi collectives    a barrier, and all-reduces of one and of many doubles
 *   mpirun -n 2 ./mpi threads        a round trip beside polling threads, and one on every thread
 *
 * Prints "name value unit" lines. A time is the median of BATCHES batches.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BATCHES = 21, BIG = 1 << 20, THREADS = 16, LONGEST_WINDOW = 4096, UNUSED_TAG = 999 };

static int rank;
static char *buffer, *result;

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* One more batch goes first, unmeasured, to make the connections. */
static double median_us(void (*step)(void), int steps) {
  double batch[BATCHES + 1];
  for (int b = 0; b <= BATCHES; b++) {
    double start = MPI_Wtime();
    for (int i = 0; i < steps; i++) step();
    batch[b] = (MPI_Wtime() - start) * 1e6 / steps;
  }
  qsort(batch + 1, BATCHES, sizeof *batch, by_value);
  return batch[1 + BATCHES / 2];
}

static void report(const char *name, double value, const char *unit) {
  if (rank == 0) printf("%s %.3f %s\n", name, value, unit);
}

/* Returns the word that rank 0 sent. */
static long trip_on(int tag, long word) {
  if (rank) MPI_Recv(&word, 1, MPI_LONG, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Send(&word, 1, MPI_LONG, !rank, tag, MPI_COMM_WORLD);
  if (!rank) MPI_Recv(&word, 1, MPI_LONG, 1, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return word;
}
static void trip(void) { trip_on(0, 0); }

static int window_bytes, window_count;

/* As in fabric-bw, it reuses one buffer and ends when the receiver has everything. */
static void window(void) {
  static MPI_Request requests[LONGEST_WINDOW];
  for (int i = 0; i < window_count; i++) {
    if (rank) MPI_Irecv(buffer, window_bytes, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &requests[i]);
    else MPI_Isend(buffer, window_bytes, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &requests[i]);
  }
  MPI_Waitall(window_count, requests, MPI_STATUSES_IGNORE);
  if (rank) MPI_Send(NULL, 0, MPI_BYTE, 0, 2, MPI_COMM_WORLD);
  else MPI_Recv(NULL, 0, MPI_BYTE, 1, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static double messages_per_us(int bytes, int count) {
  window_bytes = bytes, window_count = count;
  return count / median_us(window, bytes * count < BIG ? 1 + 1024 / count : 1);
}

static void run_streams(void) {
  report("roundtrip", median_us(trip, 1000), "us");
  /* Long queues of requests can slow matching, so MPI gets the better of two windows. */
  double narrow = messages_per_us(8, 64), wide = messages_per_us(8, LONGEST_WINDOW);
  report("rate", 1e6 * (narrow > wide ? narrow : wide), "/s");
  report("bandwidth_1MiB", BIG * messages_per_us(BIG, 25), "MB/s");
}

static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }
static MPI_Comm team;
static void team_barrier(void) { MPI_Barrier(team); }
static void sum(int count) {
  MPI_Allreduce(buffer, result, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}
static void sum_one(void) { sum(1); }
static void sum_many(void) { sum(BIG / sizeof(double)); }

static void run_collectives(void) {
  report("barrier", median_us(barrier, 100), "us");
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &team);
  report("team_barrier", median_us(team_barrier, 100), "us");
  report("all_reduce_8B", median_us(sum_one, 100), "us");
  report("all_reduce_1MiB", median_us(sum_many, 2), "us");
}

static atomic_int stop;
static atomic_long trips;

static void *keep_polling(void *unused) {
  for (int found; !stop;) MPI_Iprobe(!rank, UNUSED_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  return unused;
}

static void *keep_asking(void *tag) {
  while (!trip_on((int)(long)tag, stop)) trips++;
  return NULL;
}

static void beside(void *(*work)(void *), int count, void (*measure)(void)) {
  pthread_t threads[THREADS];
  stop = 0;
  for (long i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, (void *)i);
  measure();
  stop = 1;
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void time_trips(void) { report("beside_pollers", median_us(trip, 2), "us"); }

static void count_trips(void) {
  usleep(200000);
  double start = MPI_Wtime();
  long before = trips;
  sleep(1);
  report("rate", (trips - before) / (MPI_Wtime() - start), "/s");
}

static void run_threads(void) {
  beside(keep_polling, THREADS - 1, time_trips);
  beside(keep_asking, THREADS, count_trips);
}

int main(int argc, char **argv) {
  const char *work = argc == 2 ? argv[1] : "";
  void (*run)(void) = !strcmp(work, "streams")       ? run_streams
                      : !strcmp(work, "collectives") ? run_collectives
                      : !strcmp(work, "threads")     ? run_threads
                                                     : NULL;
  if (!run) return fputs("usage: mpi streams | collectives | threads\n", stderr), 2;
  /* Only the threaded work pays for MPI's locks. */
  int wanted = run == run_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, granted;
  MPI_Init_thread(&argc, &argv, wanted, &granted);
  if (granted < wanted) return fputs("this MPI lacks MPI_THREAD_MULTIPLE\n", stderr), 1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  buffer = memset(aligned_alloc(4096, BIG), 0, BIG);
  result = memset(aligned_alloc(4096, BIG), 0, BIG);
  run();
  return MPI_Finalize();
}
