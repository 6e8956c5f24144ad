/* Ends in the way that its argument names. The last PE is the one at fault. */
#include <pthread.h>
#include <shmem.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static long word, lock, array[8];
static const long constant = 1;

static void *block_to_free;

static void free_and_finalize(void) {
    shmem_free(block_to_free);
    shmem_finalize();
}

__attribute__((destructor)) static void destructor(void) {
    if (getenv("FREE_IN_DESTRUCTOR")) shmem_free(block_to_free);
}

static void *fetch_for_ever(void *unused) {
    for (;;) shmem_long_atomic_fetch_inc(&word, 0);
    return unused;
}

static int awaits_own_signal(void) {
    sigset_t set;
    int found;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1);
    usleep(50000);
    return sigwait(&set, &found);
}

static int runs_out_of_teams(void) {
    shmem_team_t team;
    int made = 0;
    while (!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 1, NULL, 0, &team)) made++;
    return made != 16381 || team != SHMEM_TEAM_INVALID;
}

int main(int count, char **arguments) {
#define ON(name) if (count > 1 && !strcmp(arguments[1], name))
    ON("early") shmem_barrier_all();
    ON("handler") atexit(free_and_finalize);
    shmem_init();
    long on_stack = 0, *block = shmem_malloc(sizeof(long));
    int last = shmem_my_pe() == shmem_n_pes() - 1;
    shmem_ctx_t context;
    pthread_t thread;
    int ends[2];
    block_to_free = block;
    printf("output of %d;", shmem_my_pe());
    shmem_barrier_all();

    ON("full") return shmem_malloc((size_t)1 << 40) || shmem_realloc(block, -1) || shmem_calloc(-1, 2);
    ON("signal") return awaits_own_signal();
    ON("teams") return runs_out_of_teams();
    ON("thread") pthread_create(&thread, NULL, fetch_for_ever, NULL), usleep(10000);
    ON("exit") if (last) atexit(free_and_finalize), usleep(50000);
    ON("exit") if (shmem_my_pe() == 0 && !pipe(ends)) fgetc(fdopen(ends[0], "r"));
    ON("lines") if (last) usleep(20000), shmem_global_exit(0);
    ON("lines") for (FILE *file = shmem_my_pe() ? tmpfile() : fopen(arguments[2], "w");;) fputs("a whole line\n", file);
    ON("stuck") if (last) usleep(50000), shmem_global_exit(7);
    ON("stuck") flockfile(stdout), pause();
    ON("sizes") shmem_malloc(100 + last);
    ON("counts") shmem_long_sum_reduce(SHMEM_TEAM_WORLD, array, array, 1 + last);
    ON("late") shmem_finalize();
    ON("stall") if (!last) shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1);
    ON("stall") if (last) sleep(1), shmem_long_p(&word, 1, 0);
    if (last) {
        ON("stack") shmem_long_put(&on_stack, &word, 1, 0);
        ON("malloc") shmem_long_g(malloc(8), 0);
        ON("constant") shmem_long_p((long *)&constant, 2, 0);
        ON("past") shmem_putmem(block, array, (size_t)1 << 40, 0);
        ON("null") shmem_long_get(NULL, block, 1, 0);
        ON("unaligned") shmem_int_atomic_inc((int *)((char *)block + 1), 0);
        ON("pe") shmem_long_atomic_add(&word, 1, -1);
        ON("root") shmem_long_broadcast(SHMEM_TEAM_WORLD, array, array, 1, 7);
        ON("set") shmem_barrier(0, 0, 1, array);
        ON("stride") shmem_long_iput(array, array, 0, 1, 2, 0);
        ON("compare") shmem_long_test(&word, 0, 0);
        ON("context") shmem_ctx_create(0, &context), shmem_ctx_destroy(context), shmem_ctx_quiet(context);
        ON("team") shmem_team_sync(SHMEM_TEAM_INVALID);
        ON("free") shmem_free(block + 1);
        ON("relock") shmem_set_lock(&lock), shmem_set_lock(&lock);
        ON("unlock") shmem_clear_lock(&lock);
        ON("late") shmem_long_p(&word, 1, 0);
        ON("skip") return 0;
        ON("status") return 5;
        ON("exit") shmem_global_exit(atoi(arguments[2]));
        ON("freeze") raise(SIGSTOP);
        ON("fork") {
            fflush(stdout);
            if (fork() == 0) exit(0);
            wait(NULL);
            if (fork() == 0) shmem_long_g(&word, 0);
            wait(NULL);
        }
    }
    ON("late") return 0;
    ON("exit") while (shmem_my_pe() == 1) continue;
    shmem_barrier_all();
    /* It is finalized as it exits. */
    return 0;
}
