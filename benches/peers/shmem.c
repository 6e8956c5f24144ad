/* OpenSHMEM's side of `make bench`. It is built with Farside and with Open MPI, so it keeps to version 1.4.
 * PE 0 prints `name value unit` lines. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Counters on each PE; the keys in one block of the aggregated histogram; the bytes of a long put. */
enum { COUNTERS = 1000, BLOCK = 1024, LONG_PUT = 1 << 20, KEYS = 1 << 16 };
static const double SECONDS = 0.2;

static int me, pes;
static long *counters, *inbox, *outbox, *shared_word;
static char *buffer, *source;
static int owners[KEYS];
static long slots[KEYS];
static long updates, static_word;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* The seconds that one of `step`'s rounds takes. The count doubles until PE 0 finds a run long enough. */
static double seconds_per_round(void (*step)(long rounds)) {
    for (long rounds = 16;; rounds *= 2) {
        shmem_barrier_all();
        double began = now();
        step(rounds);
        shmem_barrier_all();
        double took = now() - began;
        for (int pe = 0; me == 0 && pe < pes; pe++) shmem_long_p(shared_word, took > SECONDS, pe);
        shmem_barrier_all();
        if (*shared_word) return took / rounds;
    }
}

static void histogram(long rounds) {
    for (long i = 0; i < rounds; i++) shmem_long_atomic_add(&counters[slots[i % KEYS]], 1, owners[i % KEYS]);
    updates += rounds;
}

/* Each round fills a block for every PE, swaps the blocks, and counts at home. A block starts with its length. */
static void aggregated(long rounds) {
    for (long round = 0, i = 0; round < rounds; round++) {
        for (int pe = 0; pe < pes; pe++) outbox[pe * (BLOCK + 1)] = 0;
        for (int key = 0; key < BLOCK; key++, i++) {
            long *block = &outbox[owners[i % KEYS] * (BLOCK + 1)];
            block[++block[0]] = slots[i % KEYS];
        }
        for (int pe = 0; pe < pes; pe++) {
            long *block = &outbox[pe * (BLOCK + 1)];
            shmem_long_put(&inbox[me * (BLOCK + 1)], block, block[0] + 1, pe);
        }
        shmem_barrier_all();
        for (long *block = inbox; block < inbox + pes * (BLOCK + 1); block += BLOCK + 1)
            for (long key = 1; key <= block[0]; key++) counters[block[key]]++;
        shmem_barrier_all();
    }
    updates += rounds * BLOCK;
}

/* PE 0 repeats `operation`, while the others wait in the barrier that follows. */
#define LONE(name, operation) \
    static void name(long rounds) { \
        for (long i = 0; me == 0 && i < rounds; i++) { operation; } \
    }

LONE(put, shmem_long_p((long *)buffer, i, 1); shmem_quiet())
LONE(get, shmem_long_g((long *)buffer, 1))
LONE(atomic, shmem_long_atomic_fetch_add((long *)buffer, 1, 1))
LONE(long_put, shmem_putmem(buffer, source, LONG_PUT, 1); shmem_quiet())
LONE(static_put, shmem_long_p(&static_word, i, 1); shmem_quiet())

static void report(const char *name, double value, const char *unit) {
    if (me == 0) printf("%s %g %s\n", name, value, unit);
}

static void check_counts(void) {
    long total = 0, found[COUNTERS];
    for (int pe = 0; pe < pes; pe++) {
        shmem_long_get(found, counters, COUNTERS, pe);
        for (int i = 0; i < COUNTERS; i++) total += found[i];
    }
    if (total != updates * pes) {
        fprintf(stderr, "the counters hold %ld of %ld updates\n", total, updates * pes);
        shmem_global_exit(1);
    }
}

int main(void) {
    shmem_init();
    me = shmem_my_pe(), pes = shmem_n_pes();
    counters = shmem_calloc(COUNTERS, sizeof(long));
    inbox = shmem_calloc(pes * (BLOCK + 1), sizeof(long));
    shared_word = shmem_calloc(1, sizeof(long));
    buffer = shmem_calloc(LONG_PUT, 1);
    outbox = calloc(pes * (BLOCK + 1), sizeof(long));
    source = memset(malloc(LONG_PUT), 1, LONG_PUT);
    srand(me + 1);
    for (int i = 0; i < KEYS; i++) owners[i] = rand() % pes, slots[i] = rand() % COUNTERS;

    report("histogram", 1 / seconds_per_round(histogram), "/s");
    report("aggregated", BLOCK / seconds_per_round(aggregated), "/s");
    check_counts();
    report("put", 1e6 * seconds_per_round(put), "us");
    report("get", 1e6 * seconds_per_round(get), "us");
    report("atomic", 1e6 * seconds_per_round(atomic), "us");
    report("long_put", 1e6 * seconds_per_round(long_put), "us");
    report("static_put", 1e6 * seconds_per_round(static_put), "us");
    shmem_finalize();
    return 0;
}
