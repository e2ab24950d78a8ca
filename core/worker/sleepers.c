#include "worker/sleepers.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

/* ---- Descriptors ---- */

/* The eventfd must stay readable until a sleeping leader has woken, so nobody else drains it. */
static bool kicked(struct sn_watch *watch, uint32_t events)
{
    (void)events;
    if (!SN_CONTAINER(watch, struct sn_sleepers, kick)->leader)
        sn_fd_drain(watch->fd);
    return false;
}

static bool add_to_outer(const struct sn_sleepers *sleepers, int fd)
{
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(sleepers->outer_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

int32_t sn_sleepers_open(struct sn_worker *worker)
{
    struct sn_sleepers *sleepers = &worker->sleepers;
    struct sn_reactor *reactor = &worker->host.reactor;
    sleepers->kick.ready = kicked;
    if ((sleepers->kick.fd = SN_FD_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0)
        return sn_fail_errno("Cannot create an eventfd");
    worker->gate->kick_fd = sleepers->kick.fd;
    int32_t status = sn_reactor_watch(reactor, &sleepers->kick, EPOLLIN);
    if (status < 0 || !sn_worker_is_shared(worker))
        return status;
    if ((sleepers->notify_fd = SN_FD_OPEN(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0 ||
        (sleepers->outer_fd = SN_FD_OPEN(epoll_create1(EPOLL_CLOEXEC))) < 0 ||
        !add_to_outer(sleepers, sleepers->notify_fd) ||
        (worker->mode == SENNIT_MODE_SHARED && !add_to_outer(sleepers, reactor->epoll_fd)))
        return sn_fail_errno("Cannot create the wait descriptor");
    return SENNIT_OK;
}

void sn_sleepers_close(struct sn_worker *worker)
{
    sn_fd_close(&worker->sleepers.outer_fd);
    sn_fd_close(&worker->sleepers.notify_fd);
    sn_fd_close(&worker->sleepers.kick.fd);
}

int sn_worker_descriptor(struct sn_worker *worker)
{
    return sn_worker_is_shared(worker) ? worker->sleepers.outer_fd : worker->host.reactor.epoll_fd;
}

/* ---- Settling ---- */

void sn_worker_flush_ports(struct sn_worker *worker)
{
    struct sn_host *host = &worker->host;
    while (host->needs_flush) {
        host->needs_flush = false;
        for (struct sn_port *const *port = worker->polled; *port; port++) {
            if ((*port)->transport->flush)
                (*port)->transport->flush(*port);
        }
    }
}

bool sn_worker_settle(struct sn_worker *worker)
{
    struct sn_host *host = &worker->host;
    host->round++;
    sn_worker_flush_ports(worker);
    if (sn_worker_has_cleaning(worker) || sn_worker_has_sending(worker) ||
        (!sn_list_empty(&worker->messages.callbacks) && !worker->threads.in_callback))
        return false;
    /* Whatever ends the sleep is the reactor's to find. */
    sn_reactor_hurry(&host->reactor);
    for (struct sn_port *const *port = worker->polled; *port; port++) {
        if ((*port)->busy && (*port)->transport->arm && !(*port)->transport->arm(*port))
            return false;
    }
    return true;
}

/* ---- Alerting ---- */

/*
 * Whether anything that a sleeper may wait for has happened since the last call. Wakes take no
 * lock, so their count is read once.
 */
static bool take_activity(struct sn_worker *worker)
{
    uint64_t before = worker->sleepers.alerted_at;
    worker->sleepers.alerted_at = worker->queues.entries_made + worker->queues.news +
                                  worker->gate->wakes + worker->sleepers.releases;
    return worker->sleepers.alerted_at != before;
}

static void rouse_followers(struct sn_sleepers *sleepers)
{
    if (sleepers->followers == 0)
        return;
    sleepers->turn++;
    syscall(SYS_futex, &sleepers->turn, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Those who sleep on a descriptor: the user's event loop, and watchers. */
static void rouse_pollers(struct sn_sleepers *sleepers)
{
    while (!sn_list_empty(&sleepers->watchers))
        sn_fd_signal(SN_CONTAINER(sn_list_pop(&sleepers->watchers), struct sn_watcher, member)->fd);
    if (sleepers->user && sleepers->notify_fd >= 0)
        sn_fd_signal(sleepers->notify_fd);
    sleepers->user = false;
}

void sn_worker_alert(struct sn_worker *worker)
{
    struct sn_sleepers *sleepers = &worker->sleepers;
    bool poller_progresses =
        !worker->threads.has_own && (sleepers->user || !sn_list_empty(&sleepers->watchers));
    bool has_work = (sleepers->leader || poller_progresses) && !sn_worker_settle(worker);
    bool has_news = take_activity(worker);
    if (sleepers->leader && (has_work || (has_news && !sleepers->leader_is_own_thread)))
        sn_fd_signal(sleepers->kick.fd);
    if (has_news || (has_work && !sleepers->leader))
        rouse_pollers(sleepers);
    if (has_news || (!sleepers->leader && !worker->threads.has_own))
        rouse_followers(sleepers);
}

void sn_worker_step_out(struct sn_worker *worker)
{
    if (!sn_worker_is_shared(worker))
        return;
    worker->threads.absent_calls++;
    sn_worker_unlock(worker);
}

void sn_worker_step_out_settled(struct sn_worker *worker)
{
    if (!sn_worker_is_shared(worker))
        return;
    worker->threads.absent_calls++;
    pthread_mutex_unlock(&worker->gate->lock);
}

void sn_worker_step_in(struct sn_worker *worker)
{
    if (!sn_worker_is_shared(worker))
        return;
    sn_gate_lock(worker->gate);
    worker->threads.absent_calls--;
    pthread_cond_broadcast(&worker->threads.call_ended);
}

void sn_worker_share_news(struct sn_worker *worker)
{
    struct sn_sleepers *sleepers = &worker->sleepers;
    if (!take_activity(worker))
        return;
    if (sleepers->leader && !sleepers->leader_is_own_thread)
        sn_fd_signal(sleepers->kick.fd);
    rouse_pollers(sleepers);
    rouse_followers(sleepers);
}

void sn_worker_evict(struct sn_worker *worker)
{
    worker->threads.dying = true;
    while (worker->threads.absent_calls > 0) {
        sn_fd_signal(worker->sleepers.kick.fd);
        rouse_followers(&worker->sleepers);
        rouse_pollers(&worker->sleepers);
        pthread_cond_wait(&worker->threads.call_ended, &worker->gate->lock);
    }
    if (worker->threads.has_own)
        pthread_join(worker->threads.own, NULL);
    worker->threads.has_own = false;
}
