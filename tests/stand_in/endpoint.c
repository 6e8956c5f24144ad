/* Endpoints, and the checks on what a caller lends to each operation. */
#include "stand_in.h"

static atomic_uint open_endpoints;

/* Each operation fills its context with a pattern of its own, so sharing one shows. */
static struct fi_context2 pattern_of(struct operation *operation)
{
    struct fi_context2 pattern;
    for (size_t i = 0; i < sizeof pattern.internal / sizeof *pattern.internal; i++)
        pattern.internal[i] = (void *)~((uintptr_t)operation + i);
    return pattern;
}

void hand_back(struct operation *operation)
{
    if (profile->mode & FI_CONTEXT2) {
        struct fi_context2 pattern = pattern_of(operation);
        DEMAND(!memcmp(operation->context, &pattern, sizeof pattern),
               "an operation's fi_context2 changed while it was in flight");
    }
    /* opx reads the lists at any time until now. */
    if (operation->local_list)
        DEMAND(!memcmp(operation->local_list, &operation->local, sizeof operation->local) &&
                   !memcmp(operation->remote_list, &operation->remote, sizeof operation->remote),
               "an operation's lists changed while it was in flight, under FI_ASYNC_IOV");
    if (operation->region)
        operation->region->users--;
    operation->region = NULL;
    operation->is_unreported = false;
}

void free_if_done(struct operation *operation)
{
    if (operation->is_unreported || operation->is_in_transit)
        return;
    if (operation->region)
        operation->region->users--;
    *operation->link = operation->next;
    if (operation->next)
        operation->next->link = operation->link;
    free(operation->copy);
    free(operation);
}

static void discard(struct operation *operation)
{
    operation->is_unreported = operation->is_in_transit = false;
    free_if_done(operation);
}

static ssize_t post(struct fid_ep *fid, struct operation request, void *descriptor)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    enter(endpoint->domain);
    struct operation *operation = allocate(sizeof *operation);
    *operation = request;
    operation->is_in_transit = true;
    operation->is_unreported = request.flags & FI_COMPLETION;
    operation->link = &endpoint->operations;
    operation->next = endpoint->operations;
    if (operation->next)
        operation->next->link = &operation->next;
    endpoint->operations = operation;

    if (request.flags & FI_INJECT)
        DEMAND(request.local.iov_len <= profile->inject_size, "%zu bytes are too many to inject",
               request.local.iov_len);
    else
        operation->region =
            check_descriptor(endpoint->domain, descriptor, request.local, request.kind);
    if (operation->region)
        operation->region->users++;
    if (operation->is_unreported && profile->mode & FI_CONTEXT2) {
        DEMAND(request.context, "a post has no context, under FI_CONTEXT2");
        *(struct fi_context2 *)request.context = pattern_of(operation);
    }

    ssize_t status = request.kind == FI_RECV
                         ? fi_recv(endpoint->tcp, request.local.iov_base, request.local.iov_len,
                                   NULL, request.peer, operation)
                         : transmit(endpoint, operation);
    if (status)
        discard(operation);
    leave(endpoint->domain);
    return status;
}

static struct operation message(uint64_t kind, uint64_t flags, const void *start, size_t len,
                                fi_addr_t peer, void *context)
{
    return (struct operation){
        .kind = kind,
        .flags = flags,
        .local = {(void *)start, len},
        .peer = peer,
        .context = context,
    };
}

static ssize_t post_receive(struct fid_ep *fid, void *start, size_t len, void *descriptor,
                            fi_addr_t peer, void *context)
{
    return post(fid, message(FI_RECV, FI_COMPLETION, start, len, peer, context), descriptor);
}

static ssize_t post_send(struct fid_ep *fid, const void *start, size_t len, void *descriptor,
                         fi_addr_t peer, void *context)
{
    return post(fid, message(FI_SEND, FI_COMPLETION, start, len, peer, context), descriptor);
}

static ssize_t post_inject(struct fid_ep *fid, const void *start, size_t len, fi_addr_t peer)
{
    return post(fid, message(FI_SEND, FI_INJECT, start, len, peer, NULL), NULL);
}

static ssize_t post_transfer(struct fid_ep *fid, uint64_t kind, const struct fi_msg_rma *rma,
                             uint64_t flags)
{
    DEMAND(rma->iov_count == 1 && rma->rma_iov_count == 1, "only lists of one are implemented");
    /* The queue is not bound with FI_SELECTIVE_COMPLETION. */
    struct operation request = message(kind, flags | FI_COMPLETION, rma->msg_iov->iov_base,
                                       rma->msg_iov->iov_len, rma->addr, rma->context);
    request.remote = *rma->rma_iov;
    if (profile->mode & FI_ASYNC_IOV) {
        request.local_list = rma->msg_iov;
        request.remote_list = rma->rma_iov;
    }
    ssize_t status = post(fid, request, rma->desc ? *rma->desc : NULL);
    if (!status)
        ++*(kind == FI_WRITE ? &stand_in_writes : &stand_in_reads);
    return status;
}

static ssize_t post_write(struct fid_ep *fid, const struct fi_msg_rma *rma, uint64_t flags)
{
    return post_transfer(fid, FI_WRITE, rma, flags);
}

static ssize_t post_read(struct fid_ep *fid, const struct fi_msg_rma *rma, uint64_t flags)
{
    DEMAND(!(flags & FI_INJECT), "a read cannot be injected");
    return post_transfer(fid, FI_READ, rma, flags);
}

static int get_name(struct fid *fid, void *address, size_t *len)
{
    return fi_getname(&((struct endpoint *)fid)->tcp->fid, address, len);
}

static int bind_endpoint(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    switch (other->fclass) {
    case FI_CLASS_EQ:
        endpoint->events = (struct event_queue *)other;
        return 0;
    case FI_CLASS_CQ:
        DEMAND(flags == (FI_TRANSMIT | FI_RECV), "only one queue for both ways is implemented");
        endpoint->queue = (struct completion_queue *)other;
        endpoint->queue->endpoint = endpoint;
        return fi_ep_bind(endpoint->tcp, &endpoint->queue->tcp->fid, flags);
    default:
        return fi_ep_bind(endpoint->tcp, other, flags);
    }
}

static int control_endpoint(struct fid *fid, int command, void *argument)
{
    return fi_control(&((struct endpoint *)fid)->tcp->fid, command, argument);
}

static int close_endpoint(struct fid *fid)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    struct domain *domain = endpoint->domain;
    enter(domain);
    for (struct region *region = domain->regions; region; region = region->next)
        DEMAND(region->endpoint != endpoint, "an endpoint was closed before a region bound to it");
    int status = fi_close(&endpoint->tcp->fid);
    DEMAND(!status, "TCP cannot close its endpoint");
    while (endpoint->operations)
        discard(endpoint->operations);
    if (endpoint->queue)
        endpoint->queue->endpoint = NULL;
    leave(domain);
    free(endpoint);
    open_endpoints--;
    return 0;
}

int open_endpoint(struct fid_domain *fid, struct fi_info *info, struct fid_ep **out,
                  UNUSED void *context)
{
    static struct fi_ops fid_ops = {
        .size = sizeof fid_ops,
        .close = close_endpoint,
        .bind = bind_endpoint,
        .control = control_endpoint,
    };
    static struct fi_ops_cm cm = {.size = sizeof cm, .getname = get_name};
    static struct fi_ops_msg msg = {
        .size = sizeof msg,
        .recv = post_receive,
        .send = post_send,
        .inject = post_inject,
    };
    static struct fi_ops_rma rma = {
        .size = sizeof rma,
        .readmsg = post_read,
        .writemsg = post_write,
    };

    unsigned long contexts = number_setting("STAND_IN_CONTEXTS", profile->contexts);
    if (contexts && open_endpoints >= contexts)
        return -FI_EBUSY;
    struct domain *domain = (struct domain *)fid;
    struct fid_ep *tcp;
    int status = fi_endpoint(domain->tcp, tcp_info, &tcp, NULL);
    if (status)
        return status;
    struct endpoint *endpoint = allocate(sizeof *endpoint);
    endpoint->fid = (struct fid_ep){
        .fid = {.fclass = FI_CLASS_EP, .ops = &fid_ops},
        .cm = &cm,
        .msg = &msg,
        .rma = &rma,
    };
    endpoint->tcp = tcp;
    endpoint->domain = domain;
    endpoint->order = info->tx_attr->msg_order & info->rx_attr->msg_order;
    endpoint->seed = number_setting("STAND_IN_SEED", 1) * 1000003 +
                     number_setting("PMI_RANK", 0) * 101 + open_endpoints++;
    *out = &endpoint->fid;
    return 0;
}
