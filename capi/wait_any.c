/* One wait on several workers. It holds only one worker's lock at a time. */
#include "call.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

enum {
    MOST_WORKERS = 1024,
    NONE_READY = MOST_WORKERS,
    HAS_WORK
};

struct member {
    sennit_worker *handle;
    struct sn_known known;
    /* Set while the watcher is with it. */
    struct sn_worker *watched;
    struct sn_watcher watcher;
};

struct wait {
    struct member *members;
    /* One for each member, and then the eventfd by which shared workers rouse this wait. */
    struct pollfd *descriptors;
    uint32_t count, first;
    uint64_t spin_time;
};

/* Each of these steps gives a failure, 1 if the worker is ready, HAS_WORK, or else 0. */
typedef int32_t step_function(struct wait *wait, uint32_t index, struct sn_worker *worker);

static int32_t begin(struct wait *wait, uint32_t index, struct sn_worker *worker)
{
    if (sn_worker_in_own_callback(worker))
        return SN_FAIL(SENNIT_ERR_INVALID, "A callback may not wait on its worker.");
    wait->members[index].known = sn_worker_known(worker);
    wait->spin_time = sn_min(wait->spin_time, sn_worker_setting(worker, SN_SETTING_SPIN_TIME));
    return 0;
}

static int32_t look(struct wait *wait, uint32_t index, struct sn_worker *worker)
{
    sn_worker_progress(worker);
    return sn_worker_take_news(worker, wait->members[index].known);
}

static int32_t watch(struct wait *wait, uint32_t index, struct sn_worker *worker)
{
    struct member *member = &wait->members[index];
    int *eventfd_of_wait = &wait->descriptors[wait->count].fd;
    bool settled = worker->threads.has_own || sn_worker_settle(worker);
    if (sn_worker_take_news(worker, member->known))
        return 1;
    if (!settled)
        return HAS_WORK;
    int fd = worker->threads.has_own ? -1 : worker->host.reactor.epoll_fd;
    wait->descriptors[index] = (struct pollfd){.fd = fd, .events = POLLIN};
    if (worker->mode == SENNIT_MODE_SINGLE)
        return 0;
    if (*eventfd_of_wait < 0 &&
        (*eventfd_of_wait = SN_FD_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0)
        return sn_fail_errno("Cannot create an eventfd");
    member->watcher.fd = *eventfd_of_wait;
    member->watched = worker;
    sn_worker_add_watcher(worker, &member->watcher);
    /* A wake takes no lock, so one may have come since the last look. */
    return sn_worker_take_news(worker, member->known);
}

/* Gives a failure, the index of a ready worker, HAS_WORK or NONE_READY. */
static int32_t for_each(struct wait *wait, step_function *step)
{
    for (uint32_t done = 0; done < wait->count; done++) {
        uint32_t index = (wait->first + done) % wait->count;
        sennit_worker *handle = wait->members[index].handle;
        struct sn_worker *worker = sn_enter(handle, SN_HANDLE_WORKER);
        if (!worker)
            return SENNIT_ERR_BAD_HANDLE;
        int32_t result = sn_leave(handle, worker, step(wait, index, worker));
        if (result != 0)
            return result == 1 ? (int32_t)index : result;
    }
    return NONE_READY;
}

static int32_t sleep_once(struct wait *wait, const struct timespec *limit)
{
    int32_t result = for_each(wait, watch);
    if (result == NONE_READY && ppoll(wait->descriptors, wait->count + 1, limit, NULL) < 0)
        result =
            errno == EINTR ? sn_fail_status(SENNIT_ERR_INTERRUPTED) : sn_fail_errno("Cannot wait");
    for (struct member *member = wait->members; member < wait->members + wait->count; member++) {
        if (member->watched)
            sn_worker_remove_watcher(member->watched, &member->watcher);
        member->watched = NULL;
    }
    if (wait->descriptors[wait->count].fd >= 0)
        sn_fd_drain(wait->descriptors[wait->count].fd);
    return result == HAS_WORK ? NONE_READY : result;
}

static int32_t run(struct wait *wait, int64_t timeout_ns)
{
    uint64_t start = sn_now(), deadline = sn_deadline(timeout_ns);
    int32_t result = for_each(wait, begin);
    while (result == NONE_READY && (result = for_each(wait, look)) == NONE_READY) {
        uint64_t now = sn_now();
        if (now >= deadline)
            return sn_fail_status(SENNIT_ERR_TIMED_OUT);
        struct timespec left = sn_timespec(deadline - now);
        if (now - start >= wait->spin_time)
            result = sleep_once(wait, timeout_ns < 0 ? NULL : &left);
    }
    return result;
}

int32_t sennit_worker_wait_any(sennit_worker *const *workers, uint32_t count, int64_t timeout_ns)
{
    /* Starting from a different worker each time keeps a busy one from hiding the others. */
    static _Thread_local uint32_t calls;
    if (!workers || count == 0)
        return sn_result(SN_FAIL(SENNIT_ERR_INVALID, "There is no worker to wait on."));
    if (count > MOST_WORKERS)
        return sn_result(
            SN_FAIL(SENNIT_ERR_TOO_LARGE, "One wait takes at most %u workers.", MOST_WORKERS));
    struct member *members = malloc(count * sizeof *members + (count + 1) * sizeof(struct pollfd));
    if (!members)
        return sn_result(sn_fail_memory());
    struct wait wait = {members, (struct pollfd *)(members + count), count, calls++ % count,
                        SN_NEVER};
    for (uint32_t i = 0; i < count; i++)
        members[i] = (struct member){.handle = workers[i]};
    wait.descriptors[count] = (struct pollfd){.fd = -1, .events = POLLIN};
    int32_t result = run(&wait, timeout_ns);
    sn_fd_close(&wait.descriptors[count].fd);
    free(members);
    return sn_result(result);
}
