#include "worker/shutdown.h"

#include "connect/connect.h"
#include "protocol/close/close.h"
#include "protocol/message/message.h"
#include "protocol/paths/paths.h"
#include "protocol/rma/rma.h"
#include "transport/tls/openssl.h"
#include "worker/progress.h"

#include <poll.h>
#include <stdio.h>

static struct sn_endpoint *endpoint_at(struct sn_list *node)
{
    return SN_CONTAINER(node, struct sn_endpoint, member);
}

int32_t sn_worker_close(struct sn_worker *worker, int64_t timeout, struct sn_op *op)
{
    enum sn_close_goal goal =
        op->level == SENNIT_LEVEL_REUSABLE ? SN_CLOSE_FINISHED : SN_CLOSE_ACKNOWLEDGED;
    int32_t status = sn_close_all_begin(worker, op);
    if (status < 0)
        return status;
    SN_LIST_EACH (node, &worker->endpoints.all)
        sn_close_as_part(endpoint_at(node), timeout, goal);
    sn_close_all_end_if_done(worker);
    return SENNIT_OK;
}

static void abort_close(struct sn_worker *worker)
{
    if (worker->close.all)
        worker->close.all->ops->abort(worker->close.all, SENNIT_ERR_ABORTED);
}

void sn_worker_abort(struct sn_worker *worker)
{
    abort_close(worker);
    SN_LIST_EACH (node, &worker->endpoints.all)
        sn_endpoint_abort(endpoint_at(node));
    sn_loss_forget(worker);
}

/* ---- Waiting for what has been sent ---- */

static bool has_assured(struct sn_worker *worker)
{
    SN_LIST_EACH (node, &worker->endpoints.all) {
        if (sn_endpoint_has_assured(endpoint_at(node)))
            return true;
    }
    return false;
}

/* A peer that is ending too must not wait for them to be received, or for their credit. */
static void drop_waiting_messages(struct sn_worker *worker)
{
    for (uint64_t space = 0; space <= SN_SPACE_BIT; space++) {
        while (sn_tag_probe(worker, &(struct sn_pattern){.source = space}, SENNIT_OP_DISCARD,
                            &(sennit_completion){0})) {
        }
    }
}

/* These need the peer's credit and acks, so unlike the rest of the wait, this part hears it. */
static void finish_assured(struct sn_worker *worker)
{
    struct pollfd events = {.fd = worker->host.reactor.epoll_fd, .events = POLLIN};
    if (!has_assured(worker))
        return;
    /* The program may have given up its buffers and regions, so nothing new may start on them. */
    sn_requests_cancel(worker, NULL);
    sn_serve_set(worker, SN_ALL_RIGHTS, NULL, NULL);
    SN_LIST_EACH (node, &worker->endpoints.all)
        sn_close_as_part(endpoint_at(node), 0, SN_CLOSE_CONFIRMED);
    while (has_assured(worker)) {
        drop_waiting_messages(worker);
        if (!sn_worker_progress_operations(worker))
            poll(&events, 1, 1);
    }
}

/* After the assured operations the links drop what arrives, and touch no program memory. */
int32_t sn_worker_linger(struct sn_worker *worker)
{
    struct pollfd events = {.fd = worker->host.reactor.epoll_fd, .events = POLLIN};
    /* Its completion would never be seen, so it must not be the one to tell of a loss. */
    abort_close(worker);
    finish_assured(worker);
    worker->connect.is_ending = true;
    sn_inbound_drop_all(worker, NULL);
    SN_LIST_EACH (node, &worker->endpoints.all) {
        struct sn_endpoint *ep = endpoint_at(node);
        if (sn_endpoint_unconfirmed(ep) == 0) {
            sn_endpoint_abort(ep);
            continue;
        }
        sn_endpoint_discard_arrivals(ep);
        sn_close_as_part(ep, 0, SN_CLOSE_CONFIRMED);
    }
    while (worker->close.parts > 0) {
        sn_worker_progress_links(worker);
        /* Not every transport tells of a confirmation, so this only naps. */
        if (worker->close.parts > 0)
            poll(&events, 1, 1);
    }
    return sn_loss_tell(worker);
}

/* ---- A process that ends with a worker open ---- */

/*
 * On RDMA and UDP, bytes that the peer has not acknowledged are lost with the process, and so on
 * any transport are those that SENNIT_OP_MORE or SENNIT_OP_ASSURED has left in the worker. Only the
 * worker can see to these, or send again what a path that was cut still holds.
 */
static bool would_lose_bytes(struct sn_worker *worker)
{
    SN_LIST_EACH (node, &worker->endpoints.all) {
        const struct sn_endpoint *ep = endpoint_at(node);
        const struct sn_link *link = ep->link;
        if (link && sn_paths_can_fail_over(ep))
            return true;
        if (link && (!link->port->transport->waits_at_exit || link->handed_over < ep->promised) &&
            sn_endpoint_unconfirmed(ep) > 0)
            return true;
    }
    return has_assured(worker);
}

static void linger(struct sn_worker *worker)
{
    /* A signal handler may have called exit in the middle of a progress. */
    if (worker->host.progressing || !would_lose_bytes(worker))
        return;
    if (sn_worker_linger(worker) < 0)
        (void)fprintf(stderr, "sennit: The process ends with a worker open. %s\n", sn_cause());
}

static bool is_another_living_thread(clockid_t thread)
{
    struct timespec time;
    return thread != sn_thread_id() && clock_gettime(thread, &time) == 0;
}

/* The wait has a limit, since the thread that is exiting may itself hold the lock. */
static bool lock_soon(pthread_mutex_t *lock)
{
    struct timespec deadline = sn_timespec(sn_clock_read(CLOCK_REALTIME) + SN_SECOND / 4);
    return pthread_mutex_timedlock(lock, &deadline) == 0;
}

static void linger_guarded(struct sn_gate *gate, pthread_mutex_t *lock)
{
    if (!lock_soon(lock))
        return;
    if (gate->owners_lock == lock && gate->owner)
        linger(gate->owner);
    pthread_mutex_unlock(lock);
}

static void linger_shared(struct sn_gate *gate)
{
    gate->contenders++;
    bool locked = lock_soon(&gate->lock);
    gate->contenders--;
    if (!locked)
        return;
    if (gate->shared && gate->owner)
        linger(gate->owner);
    pthread_mutex_unlock(&gate->lock);
}

/* A single-owner worker with no lock must be left alone if another thread is using it. */
__attribute__((destructor)) static void linger_at_exit(void)
{
    uint32_t index = 0;
    for (uint64_t handle; (handle = sn_handle_next(SN_HANDLE_WORKER, &index)) != 0;) {
        struct sn_gate *gate = sn_handle_gate(handle);
        pthread_mutex_t *owners_lock = gate->owners_lock;
        if (handle & SN_HANDLE_SHARED)
            linger_shared(gate);
        else if (owners_lock)
            linger_guarded(gate, owners_lock);
        else if (!is_another_living_thread(gate->latest_thread))
            linger(gate->owner);
    }
}

void sn_workers_linger_before_tls_ends(void)
{
    sn_openssl_before_teardown(linger_at_exit);
}
