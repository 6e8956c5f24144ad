/* What needs the type `long double`, which Rust lacks. */
#include <shmem.h>
#include <string.h>

#pragma GCC visibility push(hidden)

_Static_assert(sizeof(long double) == 16, "Rust holds one in 16 bytes");

void farside_shmem_ctx_longdouble_p(shmem_ctx_t ctx, long double *dest, long double value, int pe) {
    shmem_ctx_longdouble_put(ctx, dest, &value, 1, pe);
}

void farside_shmem_longdouble_p(long double *dest, long double value, int pe) {
    shmem_longdouble_put(dest, &value, 1, pe);
}

long double farside_shmem_ctx_longdouble_g(shmem_ctx_t ctx, const long double *source, int pe) {
    long double value;
    shmem_ctx_longdouble_get(ctx, &value, source, 1, pe);
    return value;
}

long double farside_shmem_longdouble_g(const long double *source, int pe) {
    long double value;
    shmem_longdouble_get(&value, source, 1, pe);
    return value;
}

/* Replaces `left` with the result. Neither need be aligned. */
#define COMBINE(name, result) \
    void farside_long_double_##name(void *left, const void *right) { \
        long double a, b; \
        memcpy(&a, left, sizeof a); \
        memcpy(&b, right, sizeof b); \
        a = (result); \
        memcpy(left, &a, sizeof a); \
    }

COMBINE(sum, a + b)
COMBINE(product, a * b)
/* A number beats a NaN, as for the other floats. */
COMBINE(min, b < a || a != a ? b : a)
COMBINE(max, b > a || a != a ? b : a)
