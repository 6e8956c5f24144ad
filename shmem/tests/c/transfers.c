/* Puts, gets and signals, to the heap and to static variables. */
#include "check.h"

enum { LONGEST = 300000 };
static const size_t lengths[] = {0, 1, 8, 1000, 9000, 70000, LONGEST};
static unsigned char static_bytes[LONGEST + 2];
static uint64_t static_signal;

static unsigned char *pattern(int pe, size_t len) {
    static unsigned char bytes[LONGEST];
    for (size_t i = 0; i < len; i++) bytes[i] = (unsigned char)(i * 7 + i / 251 + pe + len);
    return bytes;
}

static void every_length_arrives_whole(unsigned char *target, uint64_t *signal) {
    unsigned char *got = malloc(LONGEST);
    for (size_t nth = 0; nth < sizeof lengths / sizeof *lengths; nth++) {
        size_t len = lengths[nth];
        target[0] = target[len + 1] = 0xee, *signal = 0;
        shmem_barrier_all();
        (nth % 2 ? shmem_putmem_nbi : shmem_putmem)(target + 1, pattern(me, len), len, next);
        shmem_quiet();
        (nth % 2 ? shmem_getmem : shmem_getmem_nbi)(got, target + 1, len, next);
        shmem_barrier_all();
        CHECK(!memcmp(got, pattern(me, len), len) && !memcmp(target + 1, pattern(previous, len), len));
        CHECK(target[0] == 0xee && target[len + 1] == 0xee);
        shmem_sync_all();

        shmem_putmem_signal(target, pattern(me + 9, len), len, signal, 5, nth % 2 ? SHMEM_SIGNAL_ADD : SHMEM_SIGNAL_SET, next);
        CHECK(shmem_signal_wait_until(signal, SHMEM_CMP_NE, 0) == 5 && shmem_signal_fetch(signal) == 5);
        CHECK(!memcmp(target, pattern(previous + 9, len), len));
    }
    shmem_barrier_all();
    free(got);
}

#define CHECK_TYPE(T) \
    do { \
        static T cells[9]; \
        T sent[4] = {1, 2, 3, (T)(me + 4)}, got[5] = {0}; \
        shmem_p(&cells[0], (T)me, next); \
        shmem_put(context, &cells[1], sent, 2, next); \
        shmem_iput(&cells[3], sent, 4, 3, 2, next); \
        shmem_ctx_quiet(context); \
        shmem_barrier_all(); \
        CHECK(cells[0] == (T)previous && cells[2] == 2 && cells[3] == 1 && cells[4] == 0 && cells[7] == (T)(previous + 4)); \
        shmem_iget(context, got, &cells[2], 3, 5, 2, next); \
        CHECK(got[0] == 2 && got[1] == 0 && got[3] == (T)(me + 4) && shmem_g(context, &cells[0], next) == (T)me); \
    } while (0)

static void every_type_moves(void) {
    shmem_ctx_t context;
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
    CHECK_TYPE(float); CHECK_TYPE(double); CHECK_TYPE(long double);
    CHECK_TYPE(char); CHECK_TYPE(signed char); CHECK_TYPE(unsigned char);
    CHECK_TYPE(short); CHECK_TYPE(unsigned short); CHECK_TYPE(int); CHECK_TYPE(unsigned);
    CHECK_TYPE(long); CHECK_TYPE(size_t); CHECK_TYPE(long long); CHECK_TYPE(unsigned long long);
    shmem_ctx_destroy(context);

    static char gathered[2 * 70000];
    memcpy(static_bytes, pattern(me, LONGEST), LONGEST);
    shmem_barrier_all();
    shmem_iget8(gathered, static_bytes, 2, 3, 70000, next);
    unsigned char *theirs = pattern(next, LONGEST);
    for (int i = 0; i < 70000; i++) CHECK((unsigned char)gathered[2 * i] == theirs[3 * i] && !gathered[2 * i + 1]);

    static long wide[6];
    shmem_iput128(wide, (long[]){1, 2, 3, 4}, 2, 1, 2, next);
    shmem_barrier_all();
    CHECK(!memcmp(wide, (long[]){1, 2, 0, 0, 3, 4}, sizeof wide));
}

/* Neither side calls the library between its puts and the other's. */
static void a_fenced_flag_arrives_while_both_sides_spin(long *data, long *flag) {
    *flag = 0;
    shmem_barrier_all();
    for (long round = 1; round <= 5; round++) {
        for (int i = 0; i < 100; i++) shmem_long_p(&data[i], round + i, next);
        shmem_fence();
        shmem_long_p(flag, round, next);
        while (__atomic_load_n(flag, __ATOMIC_ACQUIRE) != round) continue;
        for (int i = 0; i < 100; i++) CHECK(data[i] == round + i);
        shmem_sync_all();
    }
    shmem_barrier_all();
}

void check_transfers(void) {
    static long static_longs[101];
    unsigned char *bytes = shmem_malloc(LONGEST + 2);
    uint64_t *signal = shmem_malloc(sizeof *signal);
    every_length_arrives_whole(bytes, &static_signal);
    every_length_arrives_whole(static_bytes, signal);
    every_type_moves();
    a_fenced_flag_arrives_while_both_sides_spin((long *)bytes, static_longs);
    a_fenced_flag_arrives_while_both_sides_spin(static_longs, (long *)bytes);
    shmem_free(signal);
    shmem_free(bytes);
}
