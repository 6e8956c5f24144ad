// C++ selects routines by overloading, also where the header is included as C.
extern "C" {
#include <mpp/shmem.h>
}
#include <shmemx.h>

#include <iostream>

static long count;
static long double half;

int main() {
    start_pes(0);
    shmem_atomic_add(&count, 2L, 0);
    shmem_p(SHMEM_CTX_DEFAULT, &half, 0.5L, 0);
    shmem_barrier_all();
    shmem_sync(SHMEM_TEAM_WORLD);
    if (_my_pe() == 0) {
        shmem_wait_until(&count, SHMEM_CMP_GT, 0L);
        std::cout << shmem_swap(&count, 0L, 0) << ' ' << shmem_g(&half, 0) << '\n';
    }
}
