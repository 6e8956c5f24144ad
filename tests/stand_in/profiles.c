/* What each provider demands and grants, from its source and manual in libfabric 1.17 and 2.x.
 * Where releases differ, a profile has the harder case. */
#include "stand_in.h"

#define ATOMIC_ORDER \
    (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

#define CXI                                                                     \
    .provider = "cxi", .domain = "cxi0", .inject_size = 192,                    \
    .order = FI_ORDER_SAS | FI_ORDER_WAW | FI_ORDER_RMA_WAW | FI_ORDER_RMA_RAR, \
    .honours_delivery = true, .has_descriptor = true

static const struct profile PROFILES[] = {
    {
        .name = "efa",
        .provider = "efa",
        .domain = "efa_0-rdm",
        .mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
        .optional_mr_mode = FI_MR_LOCAL,
        .key_size = 4,
        .inject_size = 4096,
        .order = FI_ORDER_SAS | ATOMIC_ORDER,
        .honours_delivery = true,
        .needs_event_queue = true,
    },
    /* cxi's own keys have 8 bytes, and the application's have 4. */
    {
        .name = "cxi",
        CXI,
        .mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
        .key_size = 8,
    },
    {
        .name = "cxi-client-keys",
        CXI,
        .mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED,
        .key_size = 4,
    },
    {
        .name = "opx",
        .provider = "opx",
        .domain = "hfi1_0",
        .mode = FI_CONTEXT2 | FI_ASYNC_IOV,
        .key_size = 8,
        .inject_size = 16,
        .order = ATOMIC_ORDER,
        .ignores_order_hint = true,
        .honours_delivery = true,
        .contexts = 2,
    },
    {
        .name = "verbs",
        .provider = "verbs;ofi_rxm",
        .domain = "stand_in_0",
        .has_ip_address = true,
        .mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
        .key_size = 4,
        .inject_size = 16384,
        .order = FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RAW | FI_ORDER_RAR | FI_ORDER_RAS |
                 FI_ORDER_WAW | FI_ORDER_WAS,
        .has_descriptor = true,
        .registers_concurrently = true,
    },
};

const struct profile *find_profile(const char *name)
{
    for (size_t i = 0; i < sizeof PROFILES / sizeof *PROFILES; i++)
        if (!strcmp(PROFILES[i].name, name))
            return &PROFILES[i];
    return NULL;
}
