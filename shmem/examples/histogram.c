/* Counts random keys in a table that is spread over all PEs, with one atomic operation for each.
 *
 *     fabric-oshcc -O2 histogram.c -o histogram && FARSIDE_RANKS=4 ./histogram
 */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { BINS_PER_PE = 1000, KEYS_PER_PE = 100000 };

/* Global and static variables are symmetric, as the heap is. */
static long total;

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    long *bins = shmem_calloc(BINS_PER_PE, sizeof(long));

    srand(me + 1);
    for (int i = 0; i < KEYS_PER_PE; i++) {
        int key = rand() % (BINS_PER_PE * pes);
        shmem_atomic_inc(&bins[key / pes], key % pes);
    }
    shmem_barrier_all();

    for (int bin = 0; bin < BINS_PER_PE; bin++) total += bins[bin];
    shmem_sum_reduce(SHMEM_TEAM_WORLD, &total, &total, 1);
    if (me == 0) printf("%d PEs counted %ld keys\n", pes, total);

    shmem_free(bins);
    shmem_finalize();
    return 0;
}
