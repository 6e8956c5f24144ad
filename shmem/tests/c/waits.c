/* Waits and tests, on one word and on many. */
#include "check.h"

static void each_comparison_keeps_its_sign(void) {
    static short negative = -1;
    static unsigned large = -1;
    CHECK(shmem_test(&negative, SHMEM_CMP_LT, 0) && shmem_test(&large, SHMEM_CMP_GT, 0));
    CHECK(shmem_test(&negative, SHMEM_CMP_EQ, -1) && !shmem_test(&negative, SHMEM_CMP_NE, -1));
    CHECK(shmem_test(&negative, SHMEM_CMP_LE, -1) && shmem_test(&negative, SHMEM_CMP_GE, -1));
    CHECK(!shmem_test(&negative, SHMEM_CMP_LT, -1) && !shmem_test(&negative, SHMEM_CMP_GT, -1));
}

static void a_mask_leaves_words_out(void) {
    static long words[4] = {1, 0, 1, 1};
    int without_zero[4] = {0, 1, 0, 0}, only_zero[4] = {1, 0, 1, 1}, none[4] = {1, 1, 1, 1}, seen = 0;
    long wanted[4] = {0, 0, 1, 0};
    size_t found[4];
    CHECK(!shmem_test_all(words, 4, NULL, SHMEM_CMP_EQ, 1) && shmem_test_all(words, 4, without_zero, SHMEM_CMP_EQ, 1));
    CHECK(shmem_test_any(words, 4, only_zero, SHMEM_CMP_EQ, 1) == SIZE_MAX);
    CHECK(shmem_wait_until_any(words, 4, none, SHMEM_CMP_EQ, 7) == SIZE_MAX);
    CHECK(shmem_wait_until_some(words, 0, found, NULL, SHMEM_CMP_EQ, 7) == 0);
    CHECK(shmem_test_some_vector(words, 4, found, NULL, SHMEM_CMP_EQ, wanted) == 2 && found[0] + found[1] == 3);
    for (int i = 0; i < 50; i++) seen |= 1 << shmem_test_any(words, 4, NULL, SHMEM_CMP_EQ, 1);
    CHECK(seen == 13);
}

static void waits_end_when_every_pe_has_written(void) {
    int *flags = shmem_calloc(pes, sizeof(int)), *status = calloc(pes, sizeof(int));
    size_t *found = calloc(pes, sizeof(size_t));
    for (int pe = 0; pe < pes; pe++) shmem_atomic_set(&flags[me], 1, pe);
    status[shmem_wait_until_any(flags, pes, status, SHMEM_CMP_NE, 0)] = 1;
    for (size_t count; (count = shmem_wait_until_some(flags, pes, found, status, SHMEM_CMP_NE, 0));)
        while (count) CHECK(status[found[--count]]++ == 0);
    for (int pe = 0; pe < pes; pe++) CHECK(status[pe] == 1 && flags[pe] == 1);
    shmem_barrier_all();
    for (int pe = 0; pe < pes; pe++) shmem_int_p(&flags[me], 2, pe);
    shmem_int_wait(&flags[previous], 1);
    shmem_wait_until_all(flags, pes, NULL, SHMEM_CMP_EQ, 2);
    for (int pe = 0; pe < pes; pe++) CHECK(flags[pe] == 2);
    shmem_free(flags);
    free(status);
    free(found);
}

void check_waits(void) {
    each_comparison_keeps_its_sign();
    a_mask_leaves_words_out();
    waits_end_when_every_pe_has_written();
}
