// Passes every call on to libpmix, and prints each put and fence of rank 1.
// With TRACE_VERSION, it claims to be that version.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

struct value {
    uint16_t kind;
    char *bytes;
    size_t len, unused;
};

struct info {
    char key[512];
    uint32_t flags;
    struct value value;
};

static int is_traced(void) { return !strcmp(getenv("PMIX_RANK"), "1"); }

const char *PMIx_Get_version(void) {
    const char *claimed = getenv("TRACE_VERSION");
    return claimed ? claimed : REAL(PMIx_Get_version)();
}

int PMIx_Put(uint8_t scope, const char *key, struct value *value) {
    if (is_traced()) dprintf(2, "put %s %zu\n", key, value->len);
    return REAL(PMIx_Put)(scope, key, value);
}

int PMIx_Fence(const void *ranks, size_t count, const struct info *directives, size_t given) {
    if (is_traced()) {
        dprintf(2, "fence");
        for (size_t at = 0; at < given; at++) dprintf(2, " %s", directives[at].key);
        dprintf(2, "\n");
    }
    return REAL(PMIx_Fence)(ranks, count, directives, given);
}
