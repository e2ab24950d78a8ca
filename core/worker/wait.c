/* Waiting: a spin that progresses the worker, and then a sleep until there is more to do. */
#include "worker/wait.h"

#include "endpoint/queue.h"

#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* ---- Sleeping. Each returns false if a signal handler ran. ---- */

static struct timespec *time_until(uint64_t deadline, struct timespec *storage)
{
    if (deadline == SN_NEVER)
        return NULL;
    *storage = sn_timespec(sn_excess(deadline, sn_now()));
    return storage;
}

/* Not in epoll_wait, which also fails when the process is stopped and continued. */
static bool sleep_as_leader(struct sn_worker *worker, uint64_t deadline, bool is_own_thread)
{
    struct sn_sleepers *sleepers = &worker->sleepers;
    struct sn_reactor *reactor = &worker->host.reactor;
    struct pollfd ready = {.fd = reactor->epoll_fd, .events = POLLIN};
    struct timespec storage;
    sn_worker_share_news(worker);
    sleepers->leader = true;
    sleepers->leader_is_own_thread = is_own_thread;
    sn_worker_step_out_settled(worker);
    bool interrupted = ppoll(&ready, 1, time_until(deadline, &storage), NULL) < 0 && errno == EINTR;
    sn_worker_step_in(worker);
    sleepers->leader = false;
    /* Other threads may have polled since the worker settled, but then its guess is spent. */
    if (sn_worker_is_shared(worker) && !reactor->guess.watch)
        sn_reactor_hurry(reactor);
    return !interrupted;
}

static bool sleep_as_follower(struct sn_worker *worker, uint64_t deadline, uint32_t known_wakes)
{
    struct sn_sleepers *sleepers = &worker->sleepers;
    /* With a timeout, a signal ends a futex wait even if its handler asks for restarts. */
    struct timespec limit = sn_timespec(sn_min(sn_excess(deadline, sn_now()), 86400 * SN_SECOND));
    sn_worker_share_news(worker);
    /* A wake takes no lock, so one may have come just now and been shared with the others only. */
    if (worker->gate->wakes != known_wakes)
        return true;
    uint32_t turn = sleepers->turn;
    sleepers->followers++;
    sn_worker_step_out(worker);
    bool interrupted =
        syscall(SYS_futex, &sleepers->turn, FUTEX_WAIT_PRIVATE, turn, &limit, NULL, 0) < 0 &&
        errno == EINTR;
    sn_worker_step_in(worker);
    sleepers->followers--;
    return !interrupted;
}

/* A mutex is not fair: a thread that polls would take it back before a contender had woken. */
static void yield_lock(struct sn_worker *worker)
{
    enum {
        MOST_YIELDS = 100
    };
    const struct sn_gate *gate = worker->gate;
    sn_worker_step_out(worker);
    for (int yields = 0; gate->contenders > 0 && yields < MOST_YIELDS; yields++)
        sched_yield();
    sn_worker_step_in(worker);
}

/* Between two polls of a spin: lets other threads have the lock and, if that is due, the CPU. */
static void give_way(struct sn_worker *worker, struct sn_lull *lull, uint64_t now, bool worked)
{
    if (worked || !sn_lull_should_yield(lull, now)) {
        yield_lock(worker);
        return;
    }
    sn_worker_step_out(worker);
    sched_yield();
    sn_worker_step_in(worker);
    sn_lull_note_yield(lull, &worker->spin, now);
    /* What the others have sent meanwhile may be in a socket. */
    if (worker->spin.shares_cpu && worker->host.reactor.data_sockets > 0)
        sn_reactor_hurry(&worker->host.reactor);
}

static struct sn_lull begin_lull(struct sn_worker *worker, uint64_t now)
{
    return sn_lull_begin(&worker->spin, now, sn_worker_setting(worker, SN_SETTING_SPIN_TIME));
}

/* ---- Waiting ---- */

static bool take_wake(struct sn_worker *worker, uint32_t known_wakes)
{
    uint32_t wakes = worker->gate->wakes;
    if (wakes == known_wakes)
        return false;
    worker->sleepers.wakes_reported = wakes;
    return true;
}

int32_t sn_worker_has_news(struct sn_worker *worker, void *argument)
{
    uint64_t *known_news = argument;
    sn_queue_settle(worker->queues.own);
    if (worker->queues.entries_made == worker->queues.entries_taken &&
        worker->queues.news == *known_news)
        return 0;
    worker->sleepers.news_reported = worker->queues.news;
    return 1;
}

bool sn_worker_take_news(struct sn_worker *worker, struct sn_known known)
{
    return sn_worker_has_news(worker, &known.news) || take_wake(worker, known.wakes);
}

struct wait {
    sn_wait_condition *condition;
    void *argument;
    int64_t timeout;
    uint32_t known_wakes;
    bool spinning;
    /* It has polled in vain since it last slept. */
    bool spun_idly;
    /* It is 0, and the lull is not set, until the clock is first read. */
    uint64_t deadline;
    struct sn_lull lull;
};

/* This and pause_wait return 0 to go on waiting, or else what the wait is to return. */

static inline int32_t look(struct sn_worker *worker, const struct wait *wait)
{
    if (worker->threads.dying)
        return SN_FAIL(SENNIT_ERR_BAD_HANDLE, "The worker was destroyed during the wait.");
    int32_t result = wait->condition(worker, wait->argument);
    return result == 0 && take_wake(worker, wait->known_wakes) ? sn_fail_status(SENNIT_ERR_WOKEN)
                                                               : result;
}

/* The spin counts from the latest work, or a long transfer would sleep between its frames. */
static int32_t pause_wait(struct sn_worker *worker, struct wait *wait, bool worked)
{
    uint64_t now = sn_now();
    if (worked || wait->deadline == 0)
        wait->lull = begin_lull(worker, now);
    if (wait->deadline == 0)
        wait->deadline = wait->timeout < 0 ? SN_NEVER : now + (uint64_t)wait->timeout;
    if (now >= wait->deadline)
        return sn_fail_status(SENNIT_ERR_TIMED_OUT);
    wait->spinning = now < wait->lull.spin_until;

    bool quiet = true;
    int32_t result = 0;
    if (worker->sleepers.leader || worker->threads.has_own)
        quiet = sleep_as_follower(worker, wait->deadline, wait->known_wakes);
    else if (worked || wait->spinning)
        give_way(worker, &wait->lull, now, worked);
    else if (sn_worker_settle(worker) && (result = look(worker, wait)) == 0) {
        sn_spin_note_sleep(&worker->spin);
        wait->spun_idly = false;
        quiet = sleep_as_leader(worker, wait->deadline, false);
    }
    return quiet ? result : sn_fail_status(SENNIT_ERR_INTERRUPTED);
}

int32_t sn_worker_wait(struct sn_worker *worker, int64_t timeout, sn_wait_condition *condition,
                       void *argument)
{
    enum {
        POLLS_PER_CLOCK_READ = 16
    };
    const uint64_t spin_time = sn_worker_setting(worker, SN_SETTING_SPIN_TIME);
    struct sn_reactor *reactor = &worker->host.reactor;
    struct wait wait = {.condition = condition,
                        .argument = argument,
                        .timeout = timeout,
                        .known_wakes = worker->sleepers.wakes_reported,
                        .spinning = timeout != 0 && sn_worker_spin_time(worker) > 0};
    if (sn_worker_in_own_callback(worker))
        return SN_FAIL(SENNIT_ERR_INVALID, "A callback may not wait on its worker.");
    /* A wait that will not sleep must still see what the kernel has had for a while. */
    if (timeout >= 0 && (uint64_t)timeout <= spin_time && sn_reactor_due(reactor))
        sn_reactor_hurry(reactor);
    /* In a round this would count as work, and put the sleep off for another. */
    if (sn_worker_has_cleaning(worker) && !worker->threads.dying)
        sn_worker_collect(worker);
    for (uint32_t polls = 1;; polls++) {
        bool worked = !worker->threads.dying && sn_worker_progress(worker);
        if (worked && wait.spun_idly)
            sn_spin_note_paid(&worker->spin);
        wait.spun_idly = !worked && wait.spinning;
        int32_t result = look(worker, &wait);
        if (result == 0 && (!wait.spinning || worked || sn_worker_is_shared(worker) ||
                            worker->spin.shares_cpu || polls % POLLS_PER_CLOCK_READ == 0))
            result = pause_wait(worker, &wait, worked);
        if (result != 0)
            return result;
    }
}

bool sn_worker_arm(struct sn_worker *worker)
{
    enum {
        TRIES = 3
    };
    struct sn_sleepers *sleepers = &worker->sleepers;
    bool settled = worker->threads.has_own;
    if (sn_worker_is_shared(worker))
        sn_fd_drain(sleepers->notify_fd);
    /* The first progress also clears whatever had made the descriptor readable. */
    for (int i = 0; i < TRIES && !settled && !worker->threads.dying; i++) {
        if (i == 0)
            sn_reactor_hurry(&worker->host.reactor);
        sn_worker_progress(worker);
        settled = sn_worker_settle(worker);
    }
    sn_worker_share_news(worker);
    if (sn_worker_take_news(worker, sn_worker_known(worker)) || !settled)
        return false;
    sleepers->user = sn_worker_is_shared(worker);
    return true;
}

void sn_worker_add_watcher(struct sn_worker *worker, struct sn_watcher *watcher)
{
    sn_worker_share_news(worker);
    sn_list_append(&worker->sleepers.watchers, &watcher->member);
    worker->threads.absent_calls++;
}

void sn_worker_remove_watcher(struct sn_worker *worker, struct sn_watcher *watcher)
{
    sn_worker_step_in(worker);
    sn_list_remove(&watcher->member);
    sn_reactor_hurry(&worker->host.reactor);
    sn_worker_unlock(worker);
}

void *sn_worker_run(void *argument)
{
    struct sn_worker *worker = argument;
    struct sn_lull lull = {0};
    bool spun_idly = false;
    sn_worker_step_in(worker);
    while (!worker->threads.dying) {
        bool worked = sn_worker_progress(worker);
        uint64_t now = sn_now();
        if (worked && spun_idly)
            sn_spin_note_paid(&worker->spin);
        if (worked)
            lull = begin_lull(worker, now);
        bool spinning = now < lull.spin_until;
        spun_idly = spinning && !worked;
        if (!spinning && !worker->threads.dying && sn_worker_settle(worker)) {
            sn_spin_note_sleep(&worker->spin);
            sleep_as_leader(worker, SN_NEVER, true);
        } else {
            give_way(worker, &lull, now, worked || !spinning);
        }
    }
    pthread_mutex_unlock(&worker->gate->lock);
    return NULL;
}
