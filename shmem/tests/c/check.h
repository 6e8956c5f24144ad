/* What the behaviours share. Each runs on every PE, for any number of them. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "PE %d: %s:%d: %s is false\n", shmem_my_pe(), __FILE__, __LINE__, #condition); \
            shmem_global_exit(9); \
        } \
    } while (0)

extern int me, pes, next, previous;

void check_atomics(void);
void check_collectives(void);
void check_heap(void);
void check_teams(void);
void check_threads(void);
void check_transfers(void);
void check_waits(void);
