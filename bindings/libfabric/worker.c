#include "worker.h"

#include "chores.h"
#include "peek.h"
#include "waitable.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Opening ---- */

static int32_t open_handle(struct snf_worker *worker)
{
    const sennit_worker_options options = {.size = sizeof options,
                                           .flags = SENNIT_WORKER_REPORT_INBOUND |
                                                    SENNIT_WORKER_KEEP_MATCHES,
                                           .mode = worker->domain->mode};
    sennit_worker_info info = {.size = sizeof info};
    int32_t status = sennit_worker_create(worker->domain->context, &options, &worker->handle);
    if (status < 0 || (status = sennit_worker_query(worker->handle, &info)) < 0 ||
        (status = sennit_queue_set_flags(info.queue, SENNIT_QUEUE_EDGE)) < 0)
        return status;
    worker->events = info.queue;
    worker->descriptor = info.descriptor;
    return sennit_counter_create(worker->handle, &worker->spare_counter);
}

static void detach_watchers(struct snf_worker *worker, const struct snf_waitable *end)
{
    for (struct snf_waitable *each = worker->domain->watchers; each != end;
         each = each->next_watcher)
        snf_waitable_detach(each, worker);
}

/* With the lock, the end of the process can finish the worker's injects from any thread. */
static void name_lock(const struct snf_worker *worker, pthread_mutex_t *lock)
{
    if (worker->domain->mode == SENNIT_MODE_SINGLE && worker->domain->threaded)
        sennit_worker_set_lock(worker->handle, lock);
}

void snf_start_locking(struct snf_domain *domain)
{
    domain->threaded = true;
    for (const struct snf_worker *each = domain->workers; each; each = each->next_of_domain)
        name_lock(each, &domain->lock);
}

static int join_domain(struct snf_worker *worker)
{
    struct snf_domain *domain = worker->domain;
    for (struct snf_waitable *each = domain->watchers; each; each = each->next_watcher) {
        int result = snf_waitable_attach(each, worker, NULL);
        if (result < 0) {
            detach_watchers(worker, each);
            return result;
        }
    }
    worker->next_of_domain = domain->workers;
    domain->workers = worker;
    name_lock(worker, &domain->lock);
    return 0;
}

int snf_worker_create(struct snf_domain *domain, const struct snf_worker_ops *ops,
                      struct snf_worker **result)
{
    struct snf_worker *worker = malloc(sizeof *worker);
    if (!worker)
        return -FI_ENOMEM;
    *worker = (struct snf_worker){.domain = domain, .ops = ops, .held_end = &worker->held};
    int error = snf_result(open_handle(worker));
    pthread_mutex_lock(&domain->lock);
    if (error == 0 && (error = join_domain(worker)) == 0)
        *result = worker;
    pthread_mutex_unlock(&domain->lock);
    if (error < 0 && worker->handle)
        sennit_worker_destroy(worker->handle);
    if (error < 0)
        free(worker);
    return error;
}

/* ---- Ports ---- */

int snf_worker_listen(struct snf_worker *worker, union snf_place *place, uint32_t flags,
                      sennit_listener **listener)
{
    const sennit_listener_options options = {.size = sizeof options, .flags = flags};
    sennit_listener_info info = {.size = sizeof info};
    char host[SNF_HOST_SIZE];
    snf_place_host(place, host);
    int32_t status =
        sennit_listener_create(worker->handle, host, snf_place_port(place), &options, listener);
    if (status < 0) {
        int error = snf_fail(status);
        return status == SENNIT_ERR_BAD_ADDRESS ? -FI_EADDRNOTAVAIL : error;
    }
    sennit_listener_query(*listener, &info);
    snf_place_set_port(place, (uint16_t)info.port);
    return 0;
}

static bool read_host(union snf_place *place, const char *text)
{
    bool v6 = place->any.sa_family == AF_INET6;
    return inet_pton(place->any.sa_family, text,
                     v6 ? (void *)&place->v6.sin6_addr : &place->v4.sin_addr) == 1;
}

/* Loopback serves if nothing else does. A link-local address would need its interface named. */
void snf_choose_host(const struct snf_domain *domain, union snf_place *place)
{
    const bool v6 = place->any.sa_family == AF_INET6;
    sennit_device_info device = {.size = sizeof device};
    if (!snf_place_is_wildcard(place))
        return;
    for (uint32_t i = 0; sennit_context_device(domain->context, i, &device) == SENNIT_OK; i++) {
        union snf_place found = *place;
        if (!(device.flags & SENNIT_DEVICE_IN_USE) || !read_host(&found, device.address))
            continue;
        if (v6 ? !IN6_IS_ADDR_LOOPBACK(&found.v6.sin6_addr) &&
                     !IN6_IS_ADDR_LINKLOCAL(&found.v6.sin6_addr)
               : ntohl(found.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET) {
            *place = found;
            return;
        }
    }
    read_host(place, v6 ? "::1" : "127.0.0.1");
}

/* ---- Closing ---- */

void snf_worker_pause(struct snf_worker *worker)
{
    enum {
        PAUSE_US = 100
    };
    snf_read_events(worker);
    snf_keep_armed(worker);
    pthread_mutex_unlock(&worker->domain->lock);
    usleep(PAUSE_US);
    pthread_mutex_lock(&worker->domain->lock);
}

static void log_statistics(const struct snf_worker *worker)
{
    sennit_stats stats = {.size = sizeof stats};
    sennit_worker_stats(worker->handle, &stats);
    FI_INFO(&snf_provider, FI_LOG_EP_CTRL,
            "Statistics: messages_sent=%" PRIu64 " messages_received=%" PRIu64
            " bytes_sent=%" PRIu64 " bytes_received=%" PRIu64 " rendezvous_sent=%" PRIu64
            " one_sided_operations=%" PRIu64 " one_sided_bytes=%" PRIu64 "\n",
            stats.messages_sent, stats.messages_received, stats.bytes_sent, stats.bytes_received,
            stats.rendezvous_sent, stats.one_sided_operations, stats.one_sided_bytes);
}

/*
 * Destroying a worker waits for injects and for the sends that have completed, and discards the
 * other operations, as libfabric asks. What a dead peer has missed is logged, but is no failure.
 */
static int close_handle(const struct snf_worker *worker)
{
    const int32_t status = sennit_worker_destroy(worker->handle);
    const int result = snf_result(status);
    return status == SENNIT_ERR_PEER_LOST ? 0 : result;
}

int snf_worker_destroy(struct snf_worker *worker)
{
    struct snf_domain *domain = worker->domain;
    pthread_mutex_lock(&domain->lock);
    detach_watchers(worker, NULL);
    SNF_UNLINK(&domain->workers, worker, next_of_domain);
    domain->chores -= worker->urgent_chores;
    name_lock(worker, NULL);
    pthread_mutex_unlock(&domain->lock);
    log_statistics(worker);
    int result = close_handle(worker);
    tdestroy(worker->claims, snf_claim_free);
    tdestroy(worker->own_operations, free);
    free(worker->keys);
    free(worker);
    return result;
}
