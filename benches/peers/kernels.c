/* The examples sample_sort.rs and conjugate_gradient.rs in plain MPI, at the sizes of kernels.rs.
 *
 *   mpicc -O3 kernels.c -o mpi-kernels
 *   mpirun -n P ./mpi-kernels
 *
 * Prints "name value unit" lines. A time is the median of five runs, after one that is not measured.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KEYS = 1 << 21, SAMPLES = 64, WIDTH = 512, ROWS = 64, BAND = WIDTH * ROWS, STEPS = 300, RUNS = 5 };

static int rank, size;

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_ms(void (*run)(void)) {
  double times[RUNS + 1];
  for (int i = 0; i <= RUNS; i++) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    run();
    MPI_Barrier(MPI_COMM_WORLD);
    times[i] = (MPI_Wtime() - start) * 1e3;
  }
  qsort(times + 1, RUNS, sizeof *times, by_value);
  return times[1 + RUNS / 2];
}

static void radix_sort(uint64_t *keys, size_t count) {
  static uint64_t spare[2 * KEYS];
  uint64_t *from = keys, *to = spare;
  for (int shift = 0; shift < 64; shift += 8) {
    size_t next[256] = {0}, start = 0;
    for (size_t i = 0; i < count; i++) next[from[i] >> shift & 255]++;
    for (int digit = 0; digit < 256; digit++) start += next[digit], next[digit] = start - next[digit];
    for (size_t i = 0; i < count; i++) to[next[from[i] >> shift & 255]++] = from[i];
    uint64_t *filled = to;
    to = from, from = filled;
  }
}

static uint64_t *keys, *sorted;
static int sorted_count;

static uint64_t scatter(uint64_t number) { return (number ^ number >> 29) * 0x9e3779b97f4a7c15; }

/* A binary search without branches, as Rust's is. */
static int owner(const uint64_t *splitters, uint64_t key) {
  int first = 0;
  for (int left = size - 1; left > 1; left -= left / 2) first += (splitters[first + left / 2] <= key) * (left / 2);
  return size > 1 ? first + (splitters[first] <= key) : 0;
}

static void sample_sort(void) {
  uint64_t mine[SAMPLES], samples[SAMPLES * size], splitters[size];
  int counts[size], starts[size], next[size], their_counts[size], their_starts[size];
  free(sorted);
  for (int i = 0; i < SAMPLES; i++) mine[i] = keys[i * (KEYS / SAMPLES)];
  MPI_Allgather(mine, SAMPLES, MPI_UINT64_T, samples, SAMPLES, MPI_UINT64_T, MPI_COMM_WORLD);
  radix_sort(samples, SAMPLES * size);
  for (int r = 1; r < size; r++) splitters[r - 1] = samples[r * SAMPLES];

  memset(counts, 0, sizeof counts);
  for (int i = 0; i < KEYS; i++) counts[owner(splitters, keys[i])]++;
  for (int r = 0, start = 0; r < size; start += counts[r++]) starts[r] = next[r] = start;
  uint64_t *by_owner = malloc(KEYS * sizeof *keys);
  for (int i = 0; i < KEYS; i++) by_owner[next[owner(splitters, keys[i])]++] = keys[i];

  MPI_Alltoall(counts, 1, MPI_INT, their_counts, 1, MPI_INT, MPI_COMM_WORLD);
  sorted_count = 0;
  for (int r = 0; r < size; sorted_count += their_counts[r++]) their_starts[r] = sorted_count;
  sorted = malloc(sorted_count * sizeof *keys);
  MPI_Alltoallv(by_owner, counts, starts, MPI_UINT64_T, sorted, their_counts, their_starts, MPI_UINT64_T,
                MPI_COMM_WORLD);
  free(by_owner);
  radix_sort(sorted, sorted_count);
}

static double dot(const double *left, const double *right, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++) sum += left[i] * right[i];
  return sum;
}

static double laplacian(double *restrict out, const double *above, const double *row, const double *below) {
  for (int at = 1; at < WIDTH - 1; at++) out[at] = 4 * row[at] - above[at] - below[at] - row[at - 1] - row[at + 1];
  out[0] = 4 * row[0] - above[0] - below[0] - row[1];
  out[WIDTH - 1] = 4 * row[WIDTH - 1] - above[WIDTH - 1] - below[WIDTH - 1] - row[WIDTH - 2];
  return dot(out, row, WIDTH);
}

static double sum(double part) {
  MPI_Allreduce(MPI_IN_PLACE, &part, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return part;
}

static double x[BAND], r[BAND], p[BAND], q[BAND], halos[2][WIDTH];

static void solve(void) {
  int neighbours[2] = {rank > 0 ? rank - 1 : MPI_PROC_NULL, rank + 1 < size ? rank + 1 : MPI_PROC_NULL};
  for (int i = 0; i < BAND; i++) x[i] = 0, r[i] = p[i] = 1;
  double residual = sum(dot(r, r, BAND)), *last = p + BAND - WIDTH;
  for (int step = 0; step < STEPS; step++) {
    MPI_Request requests[4];
    for (int side = 0; side < 2; side++) {
      MPI_Irecv(halos[side], WIDTH, MPI_DOUBLE, neighbours[side], 0, MPI_COMM_WORLD, &requests[side]);
      MPI_Isend(side ? last : p, WIDTH, MPI_DOUBLE, neighbours[side], 0, MPI_COMM_WORLD, &requests[2 + side]);
    }
    double inner = 0;
    for (int at = WIDTH; at < BAND - WIDTH; at += WIDTH) inner += laplacian(q + at, p + at - WIDTH, p + at, p + at + WIDTH);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    double edges = laplacian(q, halos[0], p, p + WIDTH) + laplacian(q + BAND - WIDTH, last - WIDTH, last, halos[1]);

    double alpha = residual / sum(inner + edges), earlier = residual;
    for (int i = 0; i < BAND; i++) x[i] += alpha * p[i];
    for (int i = 0; i < BAND; i++) r[i] -= alpha * q[i];
    residual = sum(dot(r, r, BAND));
    for (int i = 0; i < BAND; i++) p[i] = r[i] + residual / earlier * p[i];
  }
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  keys = malloc(KEYS * sizeof *keys);
  for (int i = 0; i < KEYS; i++) keys[i] = scatter(scatter((uint64_t)rank * KEYS + i));
  double sorting = median_ms(sample_sort), solving = median_ms(solve), total = 0;
  for (int i = 1; i < sorted_count; i++)
    if (sorted[i - 1] > sorted[i]) return fputs("the keys are not sorted\n", stderr), 1;
  for (int i = 0; i < BAND; i++) total += x[i];
  total = sum(total);
  if (rank == 0) printf("sort %.3f ms\nsolve %.3f ms\nsolution %.6e sum\n", sorting, solving, total);
  return MPI_Finalize();
}
