#include "waitable.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

enum {
    SPIN_NS = 30000,
    MILLISECOND = 1000000,
    SECOND = 1000000000
};

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static struct timespec timespec_of(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / SECOND), .tv_nsec = (long)(ns % SECOND)};
}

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
                      struct fid_domain *fid, enum fi_wait_obj wait_obj)
{
    static pthread_mutex_t lock_of_event_queues = PTHREAD_MUTEX_INITIALIZER;
    struct snf_domain *domain = (struct snf_domain *)fid;
    if (wait_obj != FI_WAIT_NONE && wait_obj != FI_WAIT_UNSPEC && wait_obj != FI_WAIT_FD &&
        wait_obj != FI_WAIT_YIELD)
        return -FI_ENOSYS;
    *waitable =
        (struct snf_waitable){.ops = ops,
                              .domain = domain,
                              .wait_obj = wait_obj == FI_WAIT_UNSPEC ? FI_WAIT_FD : wait_obj,
                              .lock = domain ? &domain->lock : &lock_of_event_queues,
                              .leader_woke = PTHREAD_COND_INITIALIZER};
    int result = open_wait_fds(waitable);
    if (result == 0 && domain)
        domain->users++;
    return result;
}

int snf_waitable_close(struct snf_waitable *waitable)
{
    if (waitable->users > 0)
        return -FI_EBUSY;
    close_wait_fds(waitable, wait_fd_count(waitable));
    pthread_cond_destroy(&waitable->leader_woke);
    if (waitable->domain)
        waitable->domain->users--;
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

static void unwatch_worker(const struct snf_binding *binding)
{
    for (size_t i = 0; i < wait_fd_count(binding->waitable); i++)
        epoll_ctl(binding->waitable->wait_fds[i].epoll_fd, EPOLL_CTL_DEL,
                  binding->endpoint->descriptor, NULL);
}

int snf_waitable_attach(struct snf_binding *binding)
{
    struct snf_waitable *waitable = binding->waitable;
    for (size_t i = 0; i < wait_fd_count(waitable); i++) {
        int result = watch(&waitable->wait_fds[i], binding->endpoint->descriptor);
        if (result < 0) {
            unwatch_worker(binding);
            return result;
        }
    }
    binding->next = waitable->bindings;
    waitable->bindings = binding;
    /* A thread that is asleep has not armed the new worker, so it must start over. */
    snf_waitable_wake(waitable);
    return 0;
}

void snf_waitable_detach(struct snf_binding *binding)
{
    struct snf_waitable *waitable = binding->waitable;
    if (waitable->ops->detaching)
        waitable->ops->detaching(waitable, binding);
    struct snf_binding **at = &waitable->bindings;
    while (*at != binding)
        at = &(*at)->next;
    *at = binding->next;
    unwatch_worker(binding);
    snf_waitable_wake(waitable);
}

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
 * counters of the endpoint. So whoever sees it fail wakes the waiters of them all.
 */
static bool arm_worker(struct snf_endpoint *endpoint)
{
    bool quiet = sennit_worker_arm(endpoint->worker) == SENNIT_OK;
    endpoint->must_rearm = quiet && endpoint->domain->threaded && !endpoint->domain->automatic;
    for (size_t i = 0; !quiet && i < endpoint->binding_count; i++)
        snf_waitable_wake(endpoint->bindings[i]->waitable);
    return quiet;
}

static bool arm_workers(const struct snf_waitable *waitable)
{
    bool quiet = true;
    for (const struct snf_binding *binding = waitable->bindings; binding; binding = binding->next)
        quiet &= arm_worker(binding->endpoint);
    return quiet;
}

void snf_rearm(struct snf_endpoint *endpoint)
{
    bool has_sleeper = false;
    for (size_t i = 0; i < endpoint->binding_count; i++) {
        const struct snf_wait_fd *wait_fds = endpoint->bindings[i]->waitable->wait_fds;
        has_sleeper |= wait_fds[SNF_APPLICATION].armed || wait_fds[SNF_WAITS].armed;
    }
    endpoint->must_rearm = false;
    if (has_sleeper)
        arm_worker(endpoint);
}

void snf_waitable_unlock(struct snf_waitable *waitable)
{
    for (const struct snf_binding *binding = waitable->bindings; binding; binding = binding->next)
        snf_keep_armed(binding->endpoint);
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
        uint64_t now = now_ns();
        struct timespec left = timespec_of(deadline > now ? deadline - now : 0);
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

static bool sleep_once(struct snf_waitable *waitable, unsigned known_generation, uint64_t deadline)
{
    const struct timespec limit = timespec_of(deadline);
    bool undisturbed = true;
    pthread_mutex_lock(waitable->lock);
    if (waitable->generation == known_generation && waitable->has_leader)
        pthread_cond_clockwait(&waitable->leader_woke, waitable->lock, CLOCK_MONOTONIC, &limit);
    else if (waitable->generation == known_generation)
        undisturbed = sleep_as_leader(waitable, known_generation, deadline);
    pthread_mutex_unlock(waitable->lock);
    return undisturbed;
}

ssize_t snf_waitable_wait(struct snf_waitable *waitable, struct snf_wait *wait)
{
    if (waitable->wait_obj == FI_WAIT_NONE)
        return -FI_ENOSYS;
    uint64_t now = now_ns(), spin_until = now + SPIN_NS;
    uint64_t deadline = wait->timeout < 0 ? INT64_MAX : now + (uint64_t)wait->timeout * MILLISECOND;
    for (;;) {
        unsigned generation = waitable->generation;
        ssize_t result = wait->look(wait);
        if (result != -FI_EAGAIN)
            return result;
        if ((now = now_ns()) >= deadline)
            return -FI_ETIMEDOUT;
        if (now < spin_until)
            continue;
        if (!sleep_once(waitable, generation, deadline) && wait->ends_on_signal)
            return -FI_EINTR;
        spin_until = now_ns() + SPIN_NS;
    }
}
