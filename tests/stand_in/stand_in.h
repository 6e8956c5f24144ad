/* A stand-in for libfabric on an RDMA adapter, for FARSIDE_LIBFABRIC.
 *
 * It lists the real TCP providers, and one more. That one runs on native TCP, has the attributes
 * of a profile, and ends the process with a line on standard error when a caller breaks one of its
 * demands. It has only the calls that Farside makes.
 *
 *   STAND_IN_PROFILE    a row of profiles.c
 *   STAND_IN_IFACE      the interface that carries its traffic; lo unless set
 *   STAND_IN_SEED       decides what is held back, and for how long
 *   STAND_IN_CONTEXTS   how many endpoints a process can have, in place of the profile's number
 *   STAND_IN_FAULT      "silent": no packet arrives. "no-service": fi_domain gives FI_ENOSYS
 *   STAND_IN_LIBFABRIC  the real library; libfabric.so.1 unless set
 */
#pragma once
#define _GNU_SOURCE

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Wait sets are deprecated in 2.x, and TCP needs one in 1.17. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#pragma GCC visibility push(hidden)
#define EXPORTED __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))
#define MAX_PEERS 256

/* profiles.c */

struct profile {
    const char *name, *provider, *domain;
    bool has_ip_address;
    uint64_t mode;
    /* The registration modes that it needs, and those that it takes if they are offered. */
    int mr_mode, optional_mr_mode;
    size_t key_size, inject_size;
    uint64_t order;
    bool ignores_order_hint;
    bool honours_delivery;
    bool has_descriptor;
    bool needs_event_queue;
    bool registers_concurrently;
    /* How many endpoints a process can have. 0 is no limit. */
    unsigned contexts;
};

const struct profile *find_profile(const char *name);

/* library.c */

extern const struct profile *profile;
/* The real entry that all objects are opened on. */
extern struct fi_info *tcp_info;
extern bool tcp_needs_wait_set;

_Noreturn void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define DEMAND(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
void *allocate(size_t size);
unsigned long number_setting(const char *name, unsigned long unless_set);
bool has_fault(const char *name);

/* Tests find these by name. They read the counts, and set how many calls each fault is to hit. */
typedef _Atomic uint64_t counter;
extern EXPORTED counter stand_in_registrations, stand_in_writes, stand_in_reads, stand_in_events;
extern EXPORTED counter stand_in_refuse_registrations, stand_in_refuse_transfers,
    stand_in_refuse_packets, stand_in_drop_packets, stand_in_lose_writes;
/* Takes one from a fault's count, unless that is 0. */
bool is_due(counter *fault);

/* domain.c */

struct fabric {
    struct fid_fabric fid;
    struct fid_fabric *tcp;
};

struct domain {
    struct fid_domain fid;
    struct fid_domain *tcp;
    struct fabric *fabric;
    int mr_mode;
    struct region *regions;
    uint64_t keys_made;
    atomic_bool is_in_use;
    pthread_mutex_t lock;
};

struct event_queue {
    struct fid_eq fid;
    atomic_int errors;
};

int open_fabric(struct fid_fabric *tcp, struct fid_fabric **out);
/* These bracket each call on a domain's objects, and check FI_THREAD_DOMAIN. */
void enter(struct domain *domain);
void leave(struct domain *domain);

/* regions.c */

struct region {
    struct fid_mr fid;
    /* Null until it is enabled. */
    struct fid_mr *tcp;
    struct domain *domain;
    struct endpoint *endpoint;
    struct region *next;
    const char *start;
    size_t len;
    uint64_t access, key;
    /* Operations in flight that have its descriptor. */
    unsigned users;
};

extern struct fi_ops_mr registration_ops;
/* Checks a post's descriptor. Returns the region, if any, that must stay open for the operation. */
struct region *check_descriptor(struct domain *domain, void *descriptor, struct iovec buffer,
                                uint64_t access);

/* endpoint.c */

struct operation {
    /* FI_SEND, FI_RECV, FI_WRITE or FI_READ. */
    uint64_t kind, flags;
    void *context;
    fi_addr_t peer;
    struct iovec local;
    struct fi_rma_iov remote;
    /* The caller's lists, under FI_ASYNC_IOV. */
    const struct iovec *local_list;
    const struct fi_rma_iov *remote_list;
    struct region *region;
    /* The data, if the caller may reuse its buffer before TCP has sent it. */
    void *copy;
    /* It is freed once the caller has read its completion, and TCP has finished it. */
    bool is_unreported, is_in_transit;
    bool completes_early;
    int error;
    uint64_t due_ns;
    struct operation *next_held, *next_completed, *next, **link;
};

struct peer {
    bool is_connected;
    unsigned in_transit;
    uint64_t retry_ns, backoff_ns;
};

struct endpoint {
    struct fid_ep fid;
    struct fid_ep *tcp;
    struct domain *domain;
    struct completion_queue *queue;
    struct event_queue *events;
    uint64_t order;
    unsigned seed;
    struct operation *operations, *held;
    struct peer peers[MAX_PEERS];
};

int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out, void *);
/* The caller is about to read the completion, and so gets back all that it lent. */
void hand_back(struct operation *operation);
void free_if_done(struct operation *operation);

/* transit.c */

/* Takes a send, a write or a read, or returns why not. */
ssize_t transmit(struct endpoint *endpoint, struct operation *operation);
/* Gives TCP what is due, and takes its completions. */
void progress(struct endpoint *endpoint);
/* When `progress` next has something to give TCP, or 0 for never. */
uint64_t next_due_ns(struct endpoint *endpoint);

/* completions.c */

struct completion_queue {
    struct fid_cq fid;
    struct fid_cq *tcp;
    struct fid_wait *tcp_wait_set;
    struct domain *domain;
    struct endpoint *endpoint;
    struct operation *first, **last;
    /* The descriptor watches TCP's, and a timer for what is held back. Both are -1 without one. */
    int descriptor, timer;
    uint64_t timer_ns;
};

int open_completion_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out,
                          void *);
int try_wait(struct fid_fabric *fabric, struct fid **queues, int count);
void complete(struct completion_queue *queue, struct operation *operation, int error);
/* Makes the descriptor readable by that time. */
void wake_by(struct completion_queue *queue, uint64_t time_ns);

#pragma GCC visibility pop
