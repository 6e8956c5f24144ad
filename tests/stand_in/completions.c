/* Completion queues, and sleeping on them. */
#include "stand_in.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* A time that has passed. */
#define AT_ONCE 1

static void set_timer(struct completion_queue *queue, uint64_t time_ns)
{
    struct itimerspec setting = {.it_value = {time_ns / 1000000000, time_ns % 1000000000}};
    timerfd_settime(queue->timer, TFD_TIMER_ABSTIME, &setting, NULL);
    queue->timer_ns = time_ns;
}

void wake_by(struct completion_queue *queue, uint64_t time_ns)
{
    if (queue->timer >= 0 && time_ns && (!queue->timer_ns || time_ns < queue->timer_ns))
        set_timer(queue, time_ns);
}

void complete(struct completion_queue *queue, struct operation *operation, int error)
{
    operation->error = error;
    *queue->last = operation;
    queue->last = &operation->next_completed;
    wake_by(queue, AT_ONCE);
}

static void pop(struct completion_queue *queue)
{
    struct operation *operation = queue->first;
    queue->first = operation->next_completed;
    if (!queue->first)
        queue->last = &queue->first;
    hand_back(operation);
    free_if_done(operation);
}

static ssize_t read_completions(struct fid_cq *fid, void *buffer, size_t room)
{
    struct completion_queue *queue = (struct completion_queue *)fid;
    struct fi_cq_msg_entry *entries = buffer;
    enter(queue->domain);
    DEMAND(queue->endpoint, "a queue was read without its endpoint");
    progress(queue->endpoint);
    size_t count = 0;
    for (struct operation *it; count < room && (it = queue->first) && !it->error; pop(queue))
        entries[count++] = (struct fi_cq_msg_entry){
            .op_context = it->context,
            .flags = it->kind,
            .len = it->kind == FI_RECV ? it->local.iov_len : 0,
        };
    ssize_t status = count ? (ssize_t)count : queue->first ? -FI_EAVAIL : -FI_EAGAIN;
    leave(queue->domain);
    return status;
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *entry, UNUSED uint64_t flags)
{
    struct completion_queue *queue = (struct completion_queue *)fid;
    enter(queue->domain);
    struct operation *operation = queue->first;
    bool has_failed = operation && operation->error;
    if (has_failed) {
        entry->op_context = operation->context;
        entry->flags = operation->kind;
        entry->err = operation->error;
        pop(queue);
    }
    leave(queue->domain);
    return has_failed ? 1 : -FI_EAGAIN;
}

int try_wait(struct fid_fabric *fabric, struct fid **queues, int count)
{
    struct completion_queue *queue = (struct completion_queue *)*queues;
    DEMAND(count == 1 && queue->descriptor >= 0, "fi_trywait needs one queue with a descriptor");
    enter(queue->domain);
    int status = -FI_EAGAIN;
    if (!queue->first) {
        if (queue->timer_ns || queue->endpoint->held)
            set_timer(queue, next_due_ns(queue->endpoint));
        struct fid *tcp = &queue->tcp->fid;
        if (!queue->tcp_wait_set)
            status = fi_trywait(((struct fabric *)fabric)->tcp, &tcp, 1);
        else if (fi_wait(queue->tcp_wait_set, 0) == -FI_ETIMEDOUT)
            status = 0;
    }
    leave(queue->domain);
    return status;
}

static int control_queue(struct fid *fid, int command, void *argument)
{
    struct completion_queue *queue = (struct completion_queue *)fid;
    if (command != FI_GETWAIT || queue->descriptor < 0)
        return -FI_ENOSYS;
    *(int *)argument = queue->descriptor;
    return 0;
}

static int close_queue(struct fid *fid)
{
    struct completion_queue *queue = (struct completion_queue *)fid;
    DEMAND(!queue->endpoint, "a queue was closed before its endpoint");
    fi_close(&queue->tcp->fid);
    if (queue->tcp_wait_set)
        fi_close(&queue->tcp_wait_set->fid);
    if (queue->descriptor >= 0) {
        close(queue->descriptor);
        close(queue->timer);
    }
    free(queue);
    return 0;
}

static void open_descriptor(struct completion_queue *queue)
{
    int tcp = -1;
    struct fid *waited = queue->tcp_wait_set ? &queue->tcp_wait_set->fid : &queue->tcp->fid;
    fi_control(waited, FI_GETWAIT, &tcp);
    queue->descriptor = epoll_create1(EPOLL_CLOEXEC);
    queue->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    struct epoll_event readable = {.events = EPOLLIN};
    DEMAND(!epoll_ctl(queue->descriptor, EPOLL_CTL_ADD, tcp, &readable) &&
               !epoll_ctl(queue->descriptor, EPOLL_CTL_ADD, queue->timer, &readable),
           "cannot make a descriptor: %m");
}

int open_completion_queue(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **out,
                          UNUSED void *context)
{
    static struct fi_ops fid_ops = {
        .size = sizeof fid_ops,
        .close = close_queue,
        .control = control_queue,
    };
    static struct fi_ops_cq ops = {
        .size = sizeof ops,
        .read = read_completions,
        .readerr = read_error,
    };
    DEMAND(attr->format == FI_CQ_FORMAT_MSG, "only FI_CQ_FORMAT_MSG is implemented");
    bool has_descriptor = attr->wait_obj != FI_WAIT_NONE;
    if (has_descriptor && (attr->wait_obj != FI_WAIT_FD || !profile->has_descriptor))
        return -FI_ENOSYS;

    struct domain *domain = (struct domain *)fid;
    struct completion_queue *queue = allocate(sizeof *queue);
    *queue = (struct completion_queue){
        .fid = {.fid = {.fclass = FI_CLASS_CQ, .ops = &fid_ops}, .ops = &ops},
        .domain = domain,
        .last = &queue->first,
        .descriptor = -1,
        .timer = -1,
    };
    struct fi_cq_attr tcp_attr = *attr;
    if (has_descriptor && tcp_needs_wait_set) {
        struct fi_wait_attr wait_attr = {.wait_obj = FI_WAIT_FD};
        DEMAND(!fi_wait_open(domain->fabric->tcp, &wait_attr, &queue->tcp_wait_set),
               "TCP cannot open a wait set");
        tcp_attr.wait_obj = FI_WAIT_SET;
        tcp_attr.wait_set = queue->tcp_wait_set;
    }
    DEMAND(!fi_cq_open(domain->tcp, &tcp_attr, &queue->tcp, NULL), "TCP cannot open a queue");
    if (has_descriptor)
        open_descriptor(queue);
    *out = &queue->fid;
    return 0;
}
