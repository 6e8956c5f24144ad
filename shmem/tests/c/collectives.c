/* Collectives on teams and on active sets. */
#include <complex.h>

#include "check.h"

static long sync_array[SHMEM_SYNC_SIZE];

static void data_moves_in_the_order_of_the_pes(void) {
    int *source = shmem_calloc(4 * pes, sizeof(int)), *dest = shmem_calloc(pes * (pes + 6), sizeof(int));
    for (int i = 0; i < 4 * pes; i++) source[i] = 100 * me + i;
    CHECK(shmem_broadcast(SHMEM_TEAM_WORLD, dest, source, 2, pes - 1) == 0 && dest[1] == 100 * (pes - 1) + 1);
    dest[0] = -1;
    shmem_broadcast32(dest, source, 1, 0, 0, 0, pes, sync_array);
    CHECK(dest[0] == (me == 0 ? -1 : 0));
    shmem_fcollect(SHMEM_TEAM_WORLD, dest, source, 2);
    for (int i = 0; i < 2 * pes; i++) CHECK(dest[i] == 100 * (i / 2) + i % 2);
    shmem_collect(SHMEM_TEAM_WORLD, dest, source, me);
    for (int pe = 0, at = 0; pe < pes; pe++)
        for (int i = 0; i < pe; i++) CHECK(dest[at++] == 100 * pe + i);
    shmem_alltoall(SHMEM_TEAM_WORLD, dest, source, 2);
    for (int i = 0; i < 2 * pes; i++) CHECK(dest[i] == 100 * (i / 2) + 2 * me + i % 2);
    memset(dest, 0, 6 * pes * sizeof(int));
    shmem_alltoalls(SHMEM_TEAM_WORLD, dest, source, 3, 2, 2);
    for (int i = 0; i < 2 * pes; i++) CHECK(dest[3 * i] == 100 * (i / 2) + 4 * me + i % 2 * 2 && dest[3 * i + 1] == 0);
    shmem_collectmem(SHMEM_TEAM_WORLD, NULL, NULL, 0);
    shmem_free(dest);
    shmem_free(source);
}

#define CHECK_REDUCTION(T, operation, own, expected) \
    do { \
        static T value, result; \
        value = own; \
        CHECK(shmem_##operation##_reduce(SHMEM_TEAM_WORLD, &result, &value, 1) == 0 && result == (T)(expected)); \
    } while (0)

static void every_reduction_combines(void) {
    CHECK_REDUCTION(signed char, min, -me, 1 - pes);
    CHECK_REDUCTION(unsigned short, max, -me, -(pes > 1));
    CHECK_REDUCTION(long, sum, me, pes * (pes - 1) / 2);
    CHECK_REDUCTION(double, prod, 2, 1 << pes);
    CHECK_REDUCTION(uint8_t, and, me ? 6 : 3, pes > 1 ? 2 : 3);
    CHECK_REDUCTION(size_t, or, 1 << me, (1 << pes) - 1);
    CHECK_REDUCTION(int32_t, xor, 5, pes % 2 * 5);
    /* A double could not hold these. */
    CHECK_REDUCTION(long double, sum, me ? 1 : 0x1p62L + 1, 0x1p62L + pes);
    CHECK_REDUCTION(long double, max, 0x1p62L + me, 0x1p62L + pes - 1);
    CHECK_REDUCTION(long double, min, me - 0.5L, -0.5L);
    CHECK_REDUCTION(long double, prod, 2, 1 << pes);
    CHECK_REDUCTION(float complex, sum, 1 + 2 * I, pes + 2 * pes * I);
    CHECK_REDUCTION(double complex, prod, me < 2 ? 1 + I : 1, pes > 1 ? 2 * I : 1 + I);

    enum { MANY = 50000 };
    static float many[MANY];
    for (int i = 0; i < MANY; i++) many[i] = i;
    shmem_sum_reduce(SHMEM_TEAM_WORLD, many, many, MANY);
    for (int i = 0; i < MANY; i++) CHECK(many[i] == i * pes);
}

static void active_sets_run_side_by_side(void) {
    static int value, sum, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
    int start = me % 2, size = (pes + 1 - start) / 2;
    for (int round = 0; round < 20; round++) {
        shmem_int_p(&value, round, me + 2 < pes ? me + 2 : start);
        shmem_barrier(start, 1, size, sync_array);
        shmem_int_sum_to_all(&sum, &value, 1, start, 1, size, work, sync_array);
        CHECK(sum == round * size && sync_array[0] == SHMEM_SYNC_VALUE);
        shmem_sync(start, 1, size, sync_array);
    }
}

void check_collectives(void) {
    data_moves_in_the_order_of_the_pes();
    every_reduction_combines();
    active_sets_run_side_by_side();
}
