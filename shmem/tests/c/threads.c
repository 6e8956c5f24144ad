/* Threads on the default context, on contexts of their own, and in collectives of different teams. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 30 };
static long total, cells[THREADS], sums[THREADS];
static shmem_team_t teams[THREADS];

static void *work(void *argument) {
    long thread = (long)argument;
    shmem_ctx_t context = SHMEM_CTX_DEFAULT;
    CHECK(thread % 2 || shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
    for (long round = 1; round <= ROUNDS; round++) {
        for (int i = 0; i < 10; i++) shmem_atomic_inc(context, &total, 0);
        shmem_p(context, &cells[thread], round, next);
        shmem_ctx_quiet(context);
        shmem_team_sync(teams[thread]);
        shmem_sum_reduce(teams[thread], &sums[thread], &cells[thread], 1);
        CHECK(sums[thread] == round * pes);
    }
    if (context != SHMEM_CTX_DEFAULT) shmem_ctx_destroy(context);
    return NULL;
}

void check_threads(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &teams[i]);
    for (long i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    shmem_barrier_all();
    CHECK(shmem_g(&total, 0) == 10L * ROUNDS * THREADS * pes);
}
