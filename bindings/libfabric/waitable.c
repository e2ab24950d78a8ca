#include "waitable.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

enum {
    SPIN_NS = 30000
};

struct snf_waitable *snf_waitable_of(struct fid *fid)
{
    switch (fid->fclass) {
    case FI_CLASS_CQ:
    case FI_CLASS_CNTR:
    case FI_CLASS_EQ:
        return (struct snf_waitable *)fid;
    default:
        return NULL;
    }
}

static int watch(const struct snf_wait_fd *wait_fd, int fd)
{
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(wait_fd->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0;
}

static size_t wait_fd_count(const struct snf_waitable *waitable)
{
    return waitable->wait_obj == FI_WAIT_NONE ? 0 : SNF_WAIT_FD_COUNT;
}

static void close_wait_fds(const struct snf_waitable *waitable, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (waitable->wait_fds[i].epoll_fd >= 0)
            close(waitable->wait_fds[i].epoll_fd);
        if (waitable->wait_fds[i].event_fd >= 0)
            close(waitable->wait_fds[i].event_fd);
    }
}

static int open_wait_fd(struct snf_wait_fd *wait_fd)
{
    wait_fd->event_fd = -1;
    bool opened = (wait_fd->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
                  (wait_fd->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0;
    return opened ? watch(wait_fd, wait_fd->event_fd) : -errno;
}

static int open_wait_fds(struct snf_waitable *waitable)
{
    int result = 0;
    for (size_t i = 0; i < wait_fd_count(waitable) && result == 0; i++) {
        if ((result = open_wait_fd(&waitable->wait_fds[i])) < 0)
            close_wait_fds(waitable, i + 1);
    }
    return result;
}

int snf_waitable_open(struct snf_waitable *waitable, const struct snf_waitable_ops *ops,
                      struct snf_domain *domain, enum fi_wait_obj wait_obj)
{
    if (wait_obj != FI_WAIT_NONE && wait_obj != FI_WAIT_UNSPEC && wait_obj != FI_WAIT_FD &&
        wait_obj != FI_WAIT_YIELD)
        return -FI_ENOSYS;
    *waitable =
        (struct snf_waitable){.ops = ops,
                              .domain = domain,
                              .wait_obj = wait_obj == FI_WAIT_UNSPEC ? FI_WAIT_FD : wait_obj,
                              .lock = domain ? &domain->lock : &waitable->own_lock,
                              .own_lock = PTHREAD_MUTEX_INITIALIZER,
                              .leader_woke = PTHREAD_COND_INITIALIZER};
    return open_wait_fds(waitable);
}

int snf_waitable_close(struct snf_waitable *waitable)
{
    if (waitable->users > 0)
        return -FI_EBUSY;
    close_wait_fds(waitable, wait_fd_count(waitable));
    pthread_cond_destroy(&waitable->leader_woke);
    return 0;
}

int snf_waitable_control(struct fid *fid, int command, void *argument)
{
    const struct snf_waitable *waitable = snf_waitable_of(fid);
    if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
        return -FI_ENOSYS;
    if (!argument)
        return -FI_EINVAL;
    if (command == FI_GETWAITOBJ)
        *(enum fi_wait_obj *)argument = waitable->wait_obj;
    else if (waitable->wait_obj == FI_WAIT_FD)
        *(int *)argument = waitable->wait_fds[SNF_APPLICATION].epoll_fd;
    else
        return -FI_ENODATA;
    return 0;
}

/* ---- Bindings ---- */

static void free_binding(struct snf_binding *binding)
{
    for (size_t i = 0; i < wait_fd_count(binding->waitable); i++)
        epoll_ctl(binding->waitable->wait_fds[i].epoll_fd, EPOLL_CTL_DEL,
                  binding->worker->descriptor, NULL);
    if (binding->queue)
        sennit_queue_release(binding->queue);
    if (binding->counter)
        sennit_counter_release(binding->counter);
    free(binding);
}

static int open_binding(struct snf_binding *binding)
{
    const struct snf_waitable *waitable = binding->waitable;
    int32_t status = SENNIT_OK;
    if (waitable->fid.cq.fid.fclass == FI_CLASS_CNTR)
        status = sennit_counter_create(binding->worker->handle, &binding->counter);
    if (waitable->fid.cq.fid.fclass == FI_CLASS_CQ)
        status = sennit_queue_create(binding->worker->handle, &binding->queue);
    /* Unread entries in one queue must not keep the waiters of another awake. */
    if (binding->queue)
        status = sennit_queue_set_flags(binding->queue, SENNIT_QUEUE_EDGE);
    int result = snf_result(status);
    for (size_t i = 0; result == 0 && i < wait_fd_count(waitable); i++)
        result = watch(&waitable->wait_fds[i], binding->worker->descriptor);
    return result;
}

static struct snf_binding *find_binding(const struct snf_waitable *waitable,
                                        const struct snf_worker *worker)
{
    struct snf_binding *binding = worker->bindings;
    while (binding && binding->waitable != waitable)
        binding = binding->next_of_worker;
    return binding;
}

int snf_waitable_attach(struct snf_waitable *waitable, struct snf_worker *worker,
                        struct snf_binding **result)
{
    struct snf_binding *binding = find_binding(waitable, worker);
    if (!binding) {
        if (!(binding = malloc(sizeof *binding)))
            return -FI_ENOMEM;
        *binding = (struct snf_binding){.waitable = waitable,
                                        .worker = worker,
                                        .next = waitable->bindings,
                                        .next_of_worker = worker->bindings};
        int error = open_binding(binding);
        if (error < 0) {
            free_binding(binding);
            return error;
        }
        waitable->bindings = worker->bindings = binding;
        /* A thread that is asleep has not armed the new worker, so it must start over. */
        snf_waitable_wake(waitable);
    }
    binding->users++;
    if (result)
        *result = binding;
    return 0;
}

void snf_waitable_detach(struct snf_waitable *waitable, struct snf_worker *worker)
{
    struct snf_binding *binding = find_binding(waitable, worker);
    if (--binding->users > 0)
        return;
    if (waitable->ops->detaching)
        waitable->ops->detaching(waitable, binding);
    SNF_UNLINK(&waitable->bindings, binding, next);
    SNF_UNLINK(&worker->bindings, binding, next_of_worker);
    free_binding(binding);
    snf_waitable_wake(waitable);
}

static void detach_up_to(struct snf_waitable *waitable, const struct snf_worker *end)
{
    for (struct snf_worker *each = waitable->domain->workers; each != end;
         each = each->next_of_domain) {
        snf_waitable_detach(waitable, each);
        snf_keep_armed(each);
    }
}

int snf_waitable_watch_domain(struct snf_waitable *waitable)
{
    struct snf_domain *domain = waitable->domain;
    if (waitable->watches++ > 0)
        return 0;
    for (struct snf_worker *each = domain->workers; each; each = each->next_of_domain) {
        int result = snf_waitable_attach(waitable, each, NULL);
        snf_keep_armed(each);
        if (result < 0) {
            detach_up_to(waitable, each);
            waitable->watches = 0;
            return result;
        }
    }
    waitable->next_watcher = domain->watchers;
    domain->watchers = waitable;
    return 0;
}

void snf_waitable_unwatch_domain(struct snf_waitable *waitable)
{
    if (--waitable->watches > 0)
        return;
    detach_up_to(waitable, NULL);
    SNF_UNLINK(&waitable->domain->watchers, waitable, next_watcher);
}

/* ---- Sleeping ---- */

void snf_waitable_wake(struct snf_waitable *waitable)
{
    waitable->generation++;
    for (size_t i = 0; i < SNF_WAIT_FD_COUNT; i++) {
        if (atomic_exchange(&waitable->wait_fds[i].armed, false))
            eventfd_write(waitable->wait_fds[i].event_fd, 1);
    }
}

static void arm_wait_fd(struct snf_wait_fd *wait_fd)
{
    eventfd_t wakes;
    eventfd_read(wait_fd->event_fd, &wakes);
    wait_fd->armed = true;
}

/*
 * Arming fails only once for each piece of new work, and that work may be for any of the queues and
 * counters of the worker. So whoever sees it fail wakes the waiters of them all.
 */
static bool arm_worker(struct snf_worker *worker)
{
    bool quiet = sennit_worker_arm(worker->handle) == SENNIT_OK;
    worker->must_rearm =
        quiet && worker->domain->threaded && worker->domain->mode == SENNIT_MODE_SINGLE;
    for (const struct snf_binding *each = worker->bindings; !quiet && each;
         each = each->next_of_worker)
        snf_waitable_wake(each->waitable);
    return quiet;
}

static bool arm_workers(const struct snf_waitable *waitable)
{
    bool quiet = true;
    for (const struct snf_binding *binding = waitable->bindings; binding; binding = binding->next)
        quiet &= arm_worker(binding->worker);
    return quiet;
}

void snf_rearm(struct snf_worker *worker)
{
    bool has_sleeper = false;
    for (const struct snf_binding *each = worker->bindings; each; each = each->next_of_worker) {
        const struct snf_wait_fd *wait_fds = each->waitable->wait_fds;
        has_sleeper |= wait_fds[SNF_APPLICATION].armed || wait_fds[SNF_WAITS].armed;
    }
    worker->must_rearm = false;
    if (has_sleeper)
        arm_worker(worker);
}

void snf_waitable_keep_armed(const struct snf_waitable *waitable)
{
    for (const struct snf_binding *binding = waitable->bindings; binding; binding = binding->next)
        snf_keep_armed(binding->worker);
}

void snf_waitable_unlock(struct snf_waitable *waitable)
{
    snf_waitable_keep_armed(waitable);
    pthread_mutex_unlock(waitable->lock);
}

int snf_waitable_trywait(struct snf_waitable *waitable)
{
    /* Arming often fails at first, for a completion that the application has already read. */
    enum {
        TRIES = 3
    };
    bool has_unreported = false, quiet = false;
    if (waitable->wait_obj != FI_WAIT_FD)
        return -FI_EINVAL;
    pthread_mutex_lock(waitable->lock);
    for (int i = 0; i < TRIES && !has_unreported && !quiet; i++) {
        arm_wait_fd(&waitable->wait_fds[SNF_APPLICATION]);
        has_unreported = waitable->ops->take_unreported(waitable);
        quiet = !has_unreported && arm_workers(waitable);
    }
    if (quiet)
        pthread_mutex_unlock(waitable->lock);
    else
        snf_waitable_unlock(waitable);
    return quiet ? 0 : -FI_EAGAIN;
}

/* Returns false if a signal handler ran. */
static bool sleep_as_leader(struct snf_waitable *waitable, unsigned known_generation,
                            uint64_t deadline)
{
    bool interrupted = false;
    struct snf_wait_fd *wait_fd = &waitable->wait_fds[SNF_WAITS];
    arm_wait_fd(wait_fd);
    if (waitable->generation == known_generation && arm_workers(waitable)) {
        struct pollfd ready = {.fd = wait_fd->epoll_fd, .events = POLLIN};
        uint64_t now = snf_now();
        struct timespec left = snf_timespec(deadline > now ? deadline - now : 0);
        waitable->has_leader = true;
        pthread_mutex_unlock(waitable->lock);
        interrupted = ppoll(&ready, 1, &left, NULL) < 0 && errno == EINTR;
        pthread_mutex_lock(waitable->lock);
        waitable->has_leader = false;
        pthread_cond_broadcast(&waitable->leader_woke);
    }
    wait_fd->armed = false;
    return !interrupted;
}

bool snf_waitable_sleep(struct snf_waitable *waitable, unsigned known_generation, uint64_t deadline)
{
    const struct timespec limit = snf_timespec(deadline);
    if (waitable->generation != known_generation)
        return true;
    if (!waitable->has_leader)
        return sleep_as_leader(waitable, known_generation, deadline);
    pthread_cond_clockwait(&waitable->leader_woke, waitable->lock, CLOCK_MONOTONIC, &limit);
    return true;
}

ssize_t snf_waitable_wait(struct snf_waitable *waitable, struct snf_wait *wait)
{
    uint64_t now = snf_now(), spin_until = now + SPIN_NS;
    uint64_t deadline =
        wait->timeout < 0 ? INT64_MAX : now + (uint64_t)wait->timeout * SNF_MILLISECOND;
    for (;;) {
        unsigned generation = waitable->generation;
        ssize_t result = wait->look(wait);
        if (result != -FI_EAGAIN)
            return result;
        if ((now = snf_now()) >= deadline)
            return -FI_ETIMEDOUT;
        if (now < spin_until)
            continue;
        if (waitable->wait_obj == FI_WAIT_NONE) {
            sched_yield();
            continue;
        }
        pthread_mutex_lock(waitable->lock);
        bool undisturbed = snf_waitable_sleep(waitable, generation, deadline);
        pthread_mutex_unlock(waitable->lock);
        if (!undisturbed && wait->ends_on_signal)
            return -FI_EINTR;
        spin_until = snf_now() + SPIN_NS;
    }
}
