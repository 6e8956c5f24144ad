/* The symmetric heap, static variables, and pointers into other PEs. */
#include "check.h"

static int initialised = -1, zeroed;
static const int constant = 41;

static void blocks_are_aligned_zeroed_and_kept(void) {
    CHECK(!shmem_malloc(0) && !shmem_calloc(0, 4) && !shmem_align(64, 0));
    shmem_free(NULL);
    for (size_t alignment = 8; alignment <= 4 << 20; alignment *= 8) {
        char *before = shmem_malloc(1), *block = shmem_align(alignment, 100);
        CHECK(block && (uintptr_t)block % alignment == 0);
        memset(block, 1, 100);
        shmem_free(before);
        shfree(block);
    }
    long *numbers = shmem_calloc(100, sizeof(long)), *behind = shmem_malloc_with_hints(8, SHMEM_MALLOC_ATOMICS_REMOTE);
    for (int i = 0; i < 100; i++) CHECK(numbers[i] == 0);
    shmem_barrier_all();
    shmem_long_p(&numbers[99], me, next);
    numbers = shmem_realloc(numbers, 100000 * sizeof(long));
    CHECK(numbers[99] == previous && shmem_long_g(&numbers[99], next) == me);
    CHECK(!shmem_realloc(numbers, 0));
    shmem_free(behind);
}

static void pointers_reach_the_heaps_of_the_shared_team(void) {
    int on_stack, *cell = shmem_malloc(sizeof(int));
    *cell = initialised = zeroed = me;
    shmem_barrier_all();
    for (int pe = 0; pe < pes; pe++) {
        int *theirs = shmem_ptr(cell, pe), shared = shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, SHMEM_TEAM_SHARED);
        CHECK(shared < 0 ? !theirs : *theirs == pe && shmem_team_ptr(SHMEM_TEAM_SHARED, cell, shared) == theirs);
        CHECK(shmem_ptr(&zeroed, pe) == (pe == me ? &zeroed : NULL));
        CHECK(shmem_g(&initialised, pe) == pe && shmem_g(&zeroed, pe) == pe && shmem_g(&constant, pe) == 41);
        CHECK(shmem_addr_accessible(cell, pe) && shmem_addr_accessible(&zeroed, pe));
        CHECK(!shmem_addr_accessible(&on_stack, pe) && !shmem_ptr(&on_stack, pe));
    }
    CHECK(!shmem_ptr(cell, pes) && !shmem_team_ptr(SHMEM_TEAM_INVALID, cell, 0));
    shmem_free(cell);
}

void check_heap(void) {
    blocks_are_aligned_zeroed_and_kept();
    pointers_reach_the_heaps_of_the_shared_team();
}
