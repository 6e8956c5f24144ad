/* Atomic operations and locks. */
#include "check.h"

#define CHECK_STANDARD(T) \
    do { \
        static T word; \
        T fetched[2]; \
        shmem_atomic_set(&word, 5, next); \
        shmem_fence(); \
        shmem_atomic_inc(&word, next); \
        shmem_atomic_add(SHMEM_CTX_DEFAULT, &word, 4, next); \
        shmem_fence(); \
        CHECK(shmem_atomic_fetch_inc(&word, next) == 10 && shmem_fadd(&word, 9, next) == 11); \
        CHECK(shmem_atomic_compare_swap(&word, 1, 2, next) == 20 && shmem_cswap(&word, 20, 3, next) == 20); \
        shmem_atomic_swap_nbi(&fetched[0], &word, (T)-1, next); \
        shmem_fence(); \
        shmem_atomic_fetch_nbi(&fetched[1], &word, next); \
        shmem_quiet(); \
        CHECK(fetched[0] == 3 && fetched[1] == (T)-1); \
    } while (0)

#define CHECK_BITWISE(T) \
    do { \
        static T word; \
        shmem_atomic_or(&word, 14, next); \
        shmem_fence(); \
        shmem_atomic_and(&word, 7, next); \
        shmem_fence(); \
        shmem_atomic_xor(&word, 3, next); \
        shmem_fence(); \
        CHECK(shmem_atomic_fetch_or(&word, 8, next) == 5 && shmem_atomic_fetch_and(&word, 12, next) == 13); \
        CHECK(shmem_atomic_fetch_xor(&word, 5, next) == 12 && shmem_atomic_fetch(&word, next) == 9); \
    } while (0)

static void every_operation_gives_the_earlier_value(void) {
    static float single;
    static double twice;
    CHECK_STANDARD(int); CHECK_STANDARD(unsigned); CHECK_STANDARD(long); CHECK_STANDARD(unsigned long long);
    CHECK_BITWISE(int32_t); CHECK_BITWISE(uint32_t); CHECK_BITWISE(int64_t); CHECK_BITWISE(unsigned long long);
    CHECK(shmem_atomic_swap(&single, 1.5f, next) == 0 && shmem_float_fetch(&single, next) == 1.5f);
    CHECK(shmem_double_swap(&twice, -2.5, next) == 0 && shmem_atomic_fetch(&twice, next) == -2.5);
}

static void a_histogram_loses_no_update(long *counts) {
    enum { BINS = 10, ROUNDS = 500 };
    for (int i = 0; i < ROUNDS * BINS * pes; i++) shmem_long_atomic_inc(&counts[i / pes % BINS], i % pes);
    shmem_barrier_all();
    for (int bin = 0; bin < BINS; bin++) CHECK(counts[bin] == ROUNDS * pes);
}

static void a_lock_keeps_others_out(long *lock) {
    enum { ROUNDS = 40 };
    static int total;
    total = 0;
    shmem_barrier_all();
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 4) shmem_set_lock(lock);
        else while (shmem_test_lock(lock)) continue;
        shmem_int_p(&total, shmem_int_g(&total, 0) + 1, 0);
        shmem_clear_lock(lock);
    }
    shmem_barrier_all();
    CHECK(shmem_int_g(&total, 0) == ROUNDS * pes && *lock == 0);
    shmem_barrier_all();
}

void check_atomics(void) {
    static long static_counts[10], static_lock;
    long *counts = shmem_calloc(11, sizeof(long));
    every_operation_gives_the_earlier_value();
    a_histogram_loses_no_update(counts);
    a_histogram_loses_no_update(static_counts);
    a_lock_keeps_others_out(&counts[10]);
    a_lock_keeps_others_out(&static_lock);
    shmem_free(counts);
}
