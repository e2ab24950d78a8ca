/*
 * A process that ends with a worker open. On RDMA and UDP, bytes that have been sent are lost with
 * the process unless their peer has acknowledged them, and only the worker can wait for that.
 */
#include "protocol/loss.h"
#include "worker/contact.h"
#include "worker/shutdown.h"

#include <stdio.h>
#include <sys/stat.h>

static bool would_lose_bytes(struct sn_worker *worker)
{
    SN_LIST_EACH (node, &worker->contacts) {
        const struct sn_peer *peer = &SN_CONTAINER(node, struct sn_contact, member)->peer;
        const struct sn_link *link = peer->endpoint.link;
        if (link && !link->port->transport->waits_at_exit && sn_peer_unconfirmed(peer) > 0)
            return true;
    }
    return false;
}

static void linger(struct sn_worker *worker)
{
    /* A signal handler may have called exit in the middle of a progress. */
    if (sn_worker_host(worker)->progressing || !would_lose_bytes(worker))
        return;
    if (sn_worker_linger(worker) < 0)
        (void)fprintf(stderr, "sennit: The process ends with a worker open. %s\n", sn_cause());
}

static bool is_only_thread(void)
{
    struct stat tasks;
    return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == 3;
}

/* The wait has a limit, since the thread that is exiting may itself hold the lock. */
static void linger_shared(struct sn_gate *gate)
{
    struct timespec deadline = sn_timespec(sn_clock_read(CLOCK_REALTIME) + SN_SECOND / 4);
    gate->contenders++;
    bool locked = pthread_mutex_timedlock(&gate->lock, &deadline) == 0;
    gate->contenders--;
    if (!locked)
        return;
    if (gate->shared && gate->owner)
        linger(gate->owner);
    pthread_mutex_unlock(&gate->lock);
}

/* A single-owner worker has no lock, so one that another thread is using must be left alone. */
void sn_workers_linger_at_exit(void)
{
    uint32_t index = 0;
    for (uint64_t handle; (handle = sn_handle_next(SN_HANDLE_WORKER, &index)) != 0;) {
        struct sn_gate *gate = sn_handle_gate(handle);
        if (handle & SN_HANDLE_SHARED)
            linger_shared(gate);
        else if (pthread_equal(gate->latest_thread, pthread_self()) || is_only_thread())
            linger(gate->owner);
    }
}
