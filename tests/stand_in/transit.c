/* What happens between a post and TCP: reordering, early completion, and the injected faults. */
#include "stand_in.h"

#include <time.h>

/* Long enough for a message that overtook a write to wake its target, and be handled. */
#define LONG_HOLD_NS 2000000
#define SHORT_HOLD_NS 100000
#define LEAST_BACKOFF_NS 50000
#define MOST_BACKOFF_NS 5000000
#define TRANSMIT_DEPTH 1024

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static ssize_t give_to_tcp(struct endpoint *endpoint, struct operation *operation)
{
    struct iovec local = operation->local;
    if (operation->copy)
        local.iov_base = operation->copy;
    if (operation->kind == FI_SEND)
        return fi_send(endpoint->tcp, local.iov_base, local.iov_len, NULL, operation->peer,
                       operation);
    void *descriptor = NULL;
    struct fi_msg_rma rma = {
        .msg_iov = &local,
        .desc = &descriptor,
        .iov_count = 1,
        .addr = operation->peer,
        .rma_iov = &operation->remote,
        .rma_iov_count = 1,
        .context = operation,
    };
    if (operation->kind == FI_READ)
        return fi_readmsg(endpoint->tcp, &rma, FI_COMPLETION);
    uint64_t level = operation->completes_early ? 0 : FI_DELIVERY_COMPLETE;
    return fi_writemsg(endpoint->tcp, &rma, FI_COMPLETION | level);
}

/* On efa, an operation of the provider's own fails as well. */
static void report_failed_peer(struct endpoint *endpoint)
{
    if (!profile->needs_event_queue)
        return;
    DEMAND(endpoint->events, "a peer has failed, and no event queue is bound to take the error");
    endpoint->events->errors++;
}

/* The failure of an inject, or of a write that has completed already, goes unreported. */
static void finish(struct endpoint *endpoint, struct operation *operation, int error)
{
    if (operation->kind != FI_RECV)
        endpoint->peers[operation->peer].in_transit--;
    operation->is_in_transit = false;
    if (operation->is_unreported && !operation->completes_early)
        complete(endpoint->queue, operation, error);
    free_if_done(operation);
}

static uint64_t due_ns(struct endpoint *endpoint, struct operation *operation)
{
    uint64_t retry_ns = endpoint->peers[operation->peer].retry_ns;
    return operation->due_ns > retry_ns ? operation->due_ns : retry_ns;
}

uint64_t next_due_ns(struct endpoint *endpoint)
{
    uint64_t first = 0;
    for (struct operation *it = endpoint->held; it; it = it->next_held)
        if (!first || due_ns(endpoint, it) < first)
            first = due_ns(endpoint, it);
    return first;
}

static void release_due(struct endpoint *endpoint)
{
    if (!endpoint->held)
        return;
    uint64_t now = now_ns();
    for (struct operation **link = &endpoint->held, *operation; (operation = *link);) {
        struct peer *peer = &endpoint->peers[operation->peer];
        if (due_ns(endpoint, operation) > now) {
            link = &operation->next_held;
            continue;
        }
        ssize_t status = give_to_tcp(endpoint, operation);
        if (status == -FI_EAGAIN) {
            if (peer->backoff_ns < MOST_BACKOFF_NS)
                peer->backoff_ns = 2 * peer->backoff_ns + LEAST_BACKOFF_NS;
            peer->retry_ns = now + peer->backoff_ns;
            continue;
        }
        peer->backoff_ns = 0;
        *link = operation->next_held;
        if (status) {
            report_failed_peer(endpoint);
            finish(endpoint, operation, -status);
        }
    }
    wake_by(endpoint->queue, next_due_ns(endpoint));
}

static uint64_t choose_hold_ns(struct endpoint *endpoint, struct operation *operation)
{
    if (operation->completes_early)
        return LONG_HOLD_NS;
    if (endpoint->order & (operation->kind == FI_SEND ? FI_ORDER_SAS : FI_ORDER_SAW))
        return 0;
    int draw = rand_r(&endpoint->seed) % 64;
    if (operation->kind == FI_WRITE && draw < 2)
        return LONG_HOLD_NS;
    return draw < (operation->kind == FI_SEND ? 4 : 16) ? SHORT_HOLD_NS : 0;
}

static void hold(struct endpoint *endpoint, struct operation *operation)
{
    uint64_t now = now_ns();
    uint64_t follows_writes = operation->kind == FI_SEND   ? FI_ORDER_SAW
                              : operation->kind == FI_READ ? FI_ORDER_RAW
                                                           : 0;
    struct operation **link = &endpoint->held;
    for (; *link; link = &(*link)->next_held)
        if (endpoint->order & follows_writes && (*link)->peer == operation->peer)
            (*link)->due_ns = now;
    operation->due_ns = now + choose_hold_ns(endpoint, operation);
    *link = operation;
}

ssize_t transmit(struct endpoint *endpoint, struct operation *operation)
{
    DEMAND(operation->peer < MAX_PEERS, "only %d peers are implemented", MAX_PEERS);
    struct peer *peer = &endpoint->peers[operation->peer];
    bool is_send = operation->kind == FI_SEND, is_write = operation->kind == FI_WRITE;
    if (is_due(is_send ? &stand_in_refuse_packets : &stand_in_refuse_transfers))
        return -FI_ENOMEM;
    if (peer->in_transit >= TRANSMIT_DEPTH)
        return -FI_EAGAIN;
    if (is_send ? is_due(&stand_in_drop_packets) : is_write && is_due(&stand_in_lose_writes)) {
        if (is_write)
            report_failed_peer(endpoint);
        peer->in_transit++;
        finish(endpoint, operation, is_write ? FI_ECANCELED : 0);
        return 0;
    }

    bool awaits_delivery = profile->honours_delivery && operation->flags & FI_DELIVERY_COMPLETE;
    operation->completes_early = is_write && !awaits_delivery;
    if (operation->completes_early || operation->flags & FI_INJECT) {
        operation->copy = allocate(operation->local.iov_len + 1);
        memcpy(operation->copy, operation->local.iov_base, operation->local.iov_len);
    }
    if (peer->is_connected) {
        hold(endpoint, operation);
    } else {
        /* TCP refuses posts until it has connected, as rxm does. */
        ssize_t status = give_to_tcp(endpoint, operation);
        if (status)
            return status;
        peer->is_connected = true;
    }
    peer->in_transit++;
    if (operation->completes_early)
        complete(endpoint->queue, operation, 0);
    release_due(endpoint);
    return 0;
}

void progress(struct endpoint *endpoint)
{
    release_due(endpoint);
    struct fi_cq_msg_entry entries[64];
    ssize_t count = fi_cq_read(endpoint->queue->tcp, entries, sizeof entries / sizeof *entries);
    for (ssize_t i = 0; i < count; i++) {
        struct operation *operation = entries[i].op_context;
        if (operation->kind == FI_RECV)
            operation->local.iov_len = entries[i].len;
        finish(endpoint, operation, 0);
    }
    /* The entry has grown since the oldest headers. */
    struct fi_cq_err_entry failures[2] = {0};
    if (count == -FI_EAVAIL && fi_cq_readerr(endpoint->queue->tcp, failures, 0) > 0) {
        report_failed_peer(endpoint);
        if (failures->op_context)
            finish(endpoint, failures->op_context, abs(failures->err));
    }
}
