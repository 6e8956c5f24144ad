/* The exported functions: the real library's, with the profile's entry added to its lists. */
#include "stand_in.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>

const struct profile *profile;
struct fi_info *tcp_info;
bool tcp_needs_wait_set;

counter stand_in_registrations, stand_in_writes, stand_in_reads, stand_in_events;
counter stand_in_refuse_registrations, stand_in_refuse_transfers, stand_in_refuse_packets,
    stand_in_drop_packets, stand_in_lose_writes;

static struct {
    __typeof__(fi_version) *version;
    __typeof__(fi_getinfo) *getinfo;
    __typeof__(fi_dupinfo) *dupinfo;
    __typeof__(fi_freeinfo) *freeinfo;
    __typeof__(fi_fabric) *fabric;
    __typeof__(fi_strerror) *strerror;
} real;

void violation(const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "stand-in for %s: %s\n", profile ? profile->name : "libfabric", text);
    /* Not SIGABRT, which the tests of failure accept from a rank. */
    __builtin_trap();
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    DEMAND(memory, "out of memory");
    return memory;
}

static const char *setting(const char *name, const char *unless_set)
{
    const char *value = getenv(name);
    return value ? value : unless_set;
}

unsigned long number_setting(const char *name, unsigned long unless_set)
{
    const char *value = getenv(name);
    return value ? strtoul(value, NULL, 10) : unless_set;
}

bool has_fault(const char *name)
{
    return !strcmp(setting("STAND_IN_FAULT", ""), name);
}

bool is_due(counter *fault)
{
    uint64_t left = *fault;
    while (left && !atomic_compare_exchange_weak(fault, &left, left - 1))
        ;
    return left;
}

__attribute__((constructor)) static void load(void)
{
    profile = find_profile(setting("STAND_IN_PROFILE", ""));
    DEMAND(profile, "STAND_IN_PROFILE names no profile");
    void *library = dlopen(setting("STAND_IN_LIBFABRIC", "libfabric.so.1"), RTLD_NOW);
    DEMAND(library, "%s", dlerror());
#define FIND(name) DEMAND(real.name = dlsym(library, "fi_" #name), "%s", dlerror())
    FIND(version);
    FIND(getinfo);
    FIND(dupinfo);
    FIND(freeinfo);
    FIND(fabric);
    FIND(strerror);
    tcp_needs_wait_set = real.version() < FI_VERSION(1, 19);
    if (has_fault("silent"))
        stand_in_drop_packets = UINT64_MAX;
}

static void find_tcp(void)
{
    const char *name = real.version() < FI_VERSION(1, 18) ? "net" : "tcp";
    const char *interface = setting("STAND_IN_IFACE", "lo");
    struct fi_info *hints = real.dupinfo(NULL), *list = NULL;
    hints->caps = FI_MSG | FI_RMA;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = FI_COMPLETION;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order =
        FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RAW;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->fabric_attr->prov_name = strdup(name);
    real.getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &list);
    for (struct fi_info *it = list; it && !tcp_info; it = it->next)
        if (!strcmp(it->fabric_attr->prov_name, name) && !strcmp(it->domain_attr->name, interface))
            tcp_info = real.dupinfo(it);
    DEMAND(tcp_info, "libfabric has no native TCP on %s", interface);
    tcp_info->domain_attr->mr_mode = profile->mr_mode & FI_MR_VIRT_ADDR;
    real.freeinfo(list);
    real.freeinfo(hints);
}

static void rename_to(char **name, const char *text)
{
    free(*name);
    *name = strdup(text);
}

/* The profile's entry, or null if it cannot meet the hints. */
static struct fi_info *offer(const struct fi_info *hints)
{
    const char *wanted = hints->fabric_attr->prov_name;
    uint64_t order = hints->tx_attr->msg_order | hints->rx_attr->msg_order;
    int mr_mode = hints->domain_attr->mr_mode;
    /* opx does not look for FI_ASYNC_IOV in the hints. */
    if ((wanted && strcmp(wanted, profile->provider)) || profile->mr_mode & ~mr_mode ||
        profile->mode & ~FI_ASYNC_IOV & ~hints->mode ||
        (order & ~profile->order && !profile->ignores_order_hint))
        return NULL;

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_tcp);
    struct fi_info *info = real.dupinfo(tcp_info);
    rename_to(&info->fabric_attr->prov_name, profile->provider);
    rename_to(&info->fabric_attr->name, profile->provider);
    rename_to(&info->domain_attr->name, profile->domain);
    if (!profile->has_ip_address)
        info->addr_format = FI_FORMAT_UNSPEC;
    info->mode = profile->mode;
    info->domain_attr->mr_mode = profile->mr_mode | (profile->optional_mr_mode & mr_mode);
    info->domain_attr->mr_key_size = profile->key_size;
    info->tx_attr->inject_size = profile->inject_size;
    info->tx_attr->op_flags = hints->tx_attr->op_flags;
    info->tx_attr->msg_order = info->rx_attr->msg_order =
        profile->ignores_order_hint ? profile->order : order;
    if (!(profile->order & FI_ORDER_RAW))
        info->ep_attr->max_order_raw_size = 0;
    return info;
}

EXPORTED int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                        const struct fi_info *hints, struct fi_info **list)
{
    DEMAND(hints, "fi_getinfo got no hints");
    if (real.getinfo(version, node, service, flags, hints, list))
        *list = NULL;
    /* Only TCP stays, so that no test runs on a real adapter by mistake. */
    for (struct fi_info **link = list; *link;) {
        struct fi_info *it = *link;
        const char *name = it->fabric_attr->prov_name;
        if (!strncmp(name, "tcp", 3) || !strncmp(name, "net", 3)) {
            link = &it->next;
            continue;
        }
        *link = it->next;
        it->next = NULL;
        real.freeinfo(it);
    }
    struct fi_info *ours = offer(hints);
    if (ours) {
        ours->next = *list;
        *list = ours;
    }
    return *list ? 0 : -FI_ENODATA;
}

EXPORTED int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context)
{
    if (strcmp(attr->prov_name, profile->provider))
        return real.fabric(attr, out, context);
    struct fid_fabric *tcp;
    int status = real.fabric(tcp_info->fabric_attr, &tcp, NULL);
    return status ? status : open_fabric(tcp, out);
}

EXPORTED uint32_t fi_version(void)
{
    return real.version();
}

EXPORTED struct fi_info *fi_dupinfo(const struct fi_info *info)
{
    return real.dupinfo(info);
}

EXPORTED void fi_freeinfo(struct fi_info *info)
{
    real.freeinfo(info);
}

EXPORTED const char *fi_strerror(int code)
{
    return real.strerror(code);
}
