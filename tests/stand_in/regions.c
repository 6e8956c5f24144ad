/* Memory regions, their keys and their descriptors. TCP checks a peer's key and address. */
#include "stand_in.h"

#include <unistd.h>

static void enter_to_register(struct domain *domain)
{
    if (profile->registers_concurrently)
        pthread_mutex_lock(&domain->lock);
    else
        enter(domain);
}

static void leave_after_registering(struct domain *domain)
{
    if (profile->registers_concurrently)
        pthread_mutex_unlock(&domain->lock);
    else
        leave(domain);
}

struct region *check_descriptor(struct domain *domain, void *descriptor, struct iovec buffer,
                                uint64_t access)
{
    if (!descriptor) {
        DEMAND(!(domain->mr_mode & FI_MR_LOCAL), "a post has no descriptor, under FI_MR_LOCAL");
        return NULL;
    }
    struct region *region = domain->regions;
    while (region && region != descriptor)
        region = region->next;
    DEMAND(region, "a descriptor is of no open region of this domain");
    DEMAND(region->tcp, "a region was used before fi_mr_enable");
    const char *start = buffer.iov_base;
    DEMAND(start >= region->start && start + buffer.iov_len <= region->start + region->len,
           "a buffer lies outside the region of its descriptor");
    DEMAND(region->access & access, "a region was not registered for this kind of operation");
    /* A bound region has to close before its endpoint, and so with receives still posted. */
    return region->endpoint ? NULL : region;
}

static int enable(struct region *region)
{
    int status = fi_mr_reg(region->domain->tcp, region->start, region->len, region->access, 0,
                           region->key, 0, &region->tcp, NULL);
    if (!status)
        region->fid.key = region->key;
    return status;
}

static int bind_region(struct fid *fid, struct fid *endpoint, UNUSED uint64_t flags)
{
    struct region *region = (struct region *)fid;
    DEMAND(region->domain->mr_mode & FI_MR_ENDPOINT, "fi_mr_bind without FI_MR_ENDPOINT");
    DEMAND(!region->endpoint, "a region was bound twice");
    region->endpoint = (struct endpoint *)endpoint;
    DEMAND(endpoint->fclass == FI_CLASS_EP && region->endpoint->domain == region->domain,
           "a region was bound to something other than its domain's endpoint");
    return 0;
}

static int control_region(struct fid *fid, int command, UNUSED void *argument)
{
    struct region *region = (struct region *)fid;
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    DEMAND(region->endpoint, "fi_mr_enable came before fi_mr_bind");
    enter(region->domain);
    int status = region->tcp ? 0 : enable(region);
    leave(region->domain);
    return status;
}

static int close_region(struct fid *fid)
{
    struct region *region = (struct region *)fid;
    struct domain *domain = region->domain;
    enter_to_register(domain);
    DEMAND(!region->users, "a region was closed under %u operations; close the endpoint first",
           region->users);
    if (region->tcp)
        fi_close(&region->tcp->fid);
    struct region **link = &domain->regions;
    while (*link != region)
        link = &(*link)->next;
    *link = region->next;
    leave_after_registering(domain);
    free(region);
    return 0;
}

/* The provider's keys use all their bits, and differ between ranks. */
static int choose_key(struct region *region, uint64_t requested)
{
    struct domain *domain = region->domain;
    uint64_t mask = UINT64_MAX >> (64 - 8 * profile->key_size);
    if (domain->mr_mode & FI_MR_PROV_KEY) {
        uint64_t serial = ((uint64_t)getpid() << 16) + ++domain->keys_made;
        region->key = serial * 0x9e3779b97f4a7c15 & mask;
        return 0;
    }
    DEMAND(requested <= mask, "a key is longer than %zu bytes", profile->key_size);
    for (struct region *other = domain->regions; other; other = other->next)
        if (other->key == requested)
            return -FI_ENOKEY;
    region->key = requested;
    return 0;
}

static int register_region(struct fid *fid, const void *start, size_t len, uint64_t access,
                           UNUSED uint64_t offset, uint64_t requested_key, UNUSED uint64_t flags,
                           struct fid_mr **out, UNUSED void *context)
{
    static struct fi_ops ops = {
        .size = sizeof ops,
        .close = close_region,
        .bind = bind_region,
        .control = control_region,
    };
    stand_in_registrations++;
    if (is_due(&stand_in_refuse_registrations))
        return -FI_ENOMEM;
    struct domain *domain = (struct domain *)fid;
    struct region *region = allocate(sizeof *region);
    *region = (struct region){
        .fid = {{.fclass = FI_CLASS_MR, .ops = &ops}, .mem_desc = region, .key = FI_KEY_NOTAVAIL},
        .domain = domain,
        .start = start,
        .len = len,
        .access = access,
    };
    enter_to_register(domain);
    int status = choose_key(region, requested_key);
    if (!status && !(domain->mr_mode & FI_MR_ENDPOINT))
        status = enable(region);
    if (status) {
        free(region);
    } else {
        region->next = domain->regions;
        domain->regions = region;
        *out = &region->fid;
    }
    leave_after_registering(domain);
    return status;
}

struct fi_ops_mr registration_ops = {.size = sizeof registration_ops, .reg = register_region};
