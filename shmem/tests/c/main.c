/* Runs every behaviour. PE 0 then prints how many PEs there were, and how many share its memory. */
#include "check.h"

int me, pes, next, previous;

int main(void) {
    int level, major, minor;
    char name[SHMEM_MAX_NAME_LEN];
    CHECK(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level) == 0 && level == SHMEM_THREAD_MULTIPLE);
    me = shmem_my_pe(), pes = shmem_n_pes();
    next = (me + 1) % pes, previous = (me + pes - 1) % pes;
    shmem_info_get_version(&major, &minor);
    shmem_info_get_name(name);
    CHECK(major == SHMEM_MAJOR_VERSION && minor == SHMEM_MINOR_VERSION && !strcmp(name, SHMEM_VENDOR_STRING));
    CHECK(_my_pe() == me && shmem_pe_accessible(next) && !shmem_pe_accessible(pes) && !shmem_pe_accessible(-1));

    check_heap();
    check_transfers();
    check_atomics();
    check_waits();
    check_teams();
    check_collectives();
    check_threads();

    int sharing = shmem_team_n_pes(SHMEM_TEAM_SHARED);
    shmem_finalize();
    if (me == 0) printf("passed on %d PEs, %d sharing memory\n", pes, sharing);
    return 0;
}
