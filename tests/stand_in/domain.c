/* Fabrics, domains and event queues. Address vectors are TCP's own. */
#include "stand_in.h"

void enter(struct domain *domain)
{
    DEMAND(!atomic_exchange(&domain->is_in_use, true),
           "two threads use one domain at once, under FI_THREAD_DOMAIN");
    pthread_mutex_lock(&domain->lock);
}

void leave(struct domain *domain)
{
    pthread_mutex_unlock(&domain->lock);
    domain->is_in_use = false;
}

static int close_domain(struct fid *fid)
{
    struct domain *domain = (struct domain *)fid;
    DEMAND(!domain->regions, "a domain was closed before its regions");
    int status = fi_close(&domain->tcp->fid);
    DEMAND(!status, "a domain was closed before its other objects");
    free(domain);
    return 0;
}

static int open_addresses(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **out,
                          void *context)
{
    DEMAND(attr->type == FI_AV_TABLE, "only FI_AV_TABLE is implemented");
    return fi_av_open(((struct domain *)fid)->tcp, attr, out, context);
}

static int open_domain(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **out,
                       UNUSED void *context)
{
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_domain};
    static struct fi_ops_domain ops = {
        .size = sizeof ops,
        .av_open = open_addresses,
        .cq_open = open_completion_queue,
        .endpoint = open_endpoint,
    };
    if (has_fault("no-service"))
        return -FI_ENOSYS;
    struct fabric *fabric = (struct fabric *)fid;
    struct fid_domain *tcp;
    int status = fi_domain(fabric->tcp, tcp_info, &tcp, NULL);
    if (status)
        return status;
    struct domain *domain = allocate(sizeof *domain);
    domain->fid.fid = (struct fid){.fclass = FI_CLASS_DOMAIN, .ops = &fid_ops};
    domain->fid.ops = &ops;
    domain->fid.mr = &registration_ops;
    domain->tcp = tcp;
    domain->fabric = fabric;
    domain->mr_mode = info->domain_attr->mr_mode;
    pthread_mutex_init(&domain->lock, NULL);
    *out = &domain->fid;
    return 0;
}

static ssize_t read_event(struct fid_eq *fid, UNUSED uint32_t *event, UNUSED void *entry,
                          UNUSED size_t len, UNUSED uint64_t flags)
{
    return ((struct event_queue *)fid)->errors ? -FI_EAVAIL : -FI_EAGAIN;
}

static ssize_t read_event_error(struct fid_eq *fid, struct fi_eq_err_entry *entry,
                                UNUSED uint64_t flags)
{
    struct event_queue *queue = (struct event_queue *)fid;
    if (!queue->errors)
        return -FI_EAGAIN;
    queue->errors--;
    stand_in_events++;
    *entry = (struct fi_eq_err_entry){.err = FI_EHOSTUNREACH};
    return sizeof *entry;
}

static int close_event_queue(struct fid *fid)
{
    free(fid);
    return 0;
}

static int open_event_queue(UNUSED struct fid_fabric *fabric, UNUSED struct fi_eq_attr *attr,
                            struct fid_eq **out, UNUSED void *context)
{
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_event_queue};
    static struct fi_ops_eq ops = {
        .size = sizeof ops,
        .read = read_event,
        .readerr = read_event_error,
    };
    struct event_queue *queue = allocate(sizeof *queue);
    queue->fid = (struct fid_eq){.fid = {.fclass = FI_CLASS_EQ, .ops = &fid_ops}, .ops = &ops};
    *out = &queue->fid;
    return 0;
}

static int close_fabric(struct fid *fid)
{
    struct fabric *fabric = (struct fabric *)fid;
    int status = fi_close(&fabric->tcp->fid);
    DEMAND(!status, "a fabric was closed before its domain");
    free(fabric);
    return 0;
}

int open_fabric(struct fid_fabric *tcp, struct fid_fabric **out)
{
    static struct fi_ops fid_ops = {.size = sizeof fid_ops, .close = close_fabric};
    static struct fi_ops_fabric ops = {
        .size = sizeof ops,
        .domain = open_domain,
        .eq_open = open_event_queue,
        .trywait = try_wait,
    };
    struct fabric *fabric = allocate(sizeof *fabric);
    fabric->fid.fid = (struct fid){.fclass = FI_CLASS_FABRIC, .ops = &fid_ops};
    fabric->fid.ops = &ops;
    fabric->tcp = tcp;
    *out = &fabric->fid;
    return 0;
}
