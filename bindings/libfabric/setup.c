#include "setup.h"

#include "av.h"
#include "chores.h"
#include "connection.h"
#include "eq.h"
#include "peers.h"
#include "worker.h"

static const uint64_t role_flags[SNF_ROLE_COUNT] = {
    [SNF_TX_QUEUE] = FI_TRANSMIT,
    [SNF_RX_QUEUE] = FI_RECV,
    [SNF_SEND_COUNTER] = FI_SEND,
    [SNF_RECV_COUNTER] = FI_RECV,
    [SNF_READ_COUNTER] = FI_READ,
    [SNF_WRITE_COUNTER] = FI_WRITE,
    [SNF_REMOTE_READ_COUNTER] = FI_REMOTE_READ,
    [SNF_REMOTE_WRITE_COUNTER] = FI_REMOTE_WRITE,
};

/* ---- Binding ---- */

/* Gives a queue or a counter those roles, from `first` to `last`, that the flags name. */
static int bind_waitable(struct snf_endpoint *endpoint, struct fid *fid, uint64_t flags,
                         enum snf_role first, enum snf_role last)
{
    struct snf_waitable *waitable = snf_waitable_of(fid);
    uint64_t known = 0;
    if (waitable->domain != endpoint->domain)
        return -FI_EDOMAIN;
    for (enum snf_role role = first; role <= last; role++) {
        known |= role_flags[role];
        if ((flags & role_flags[role]) && endpoint->waitables[role])
            return -FI_EINVAL;
    }
    if (flags & ~known)
        return -FI_EBADFLAGS;
    for (enum snf_role role = first; role <= last; role++) {
        if (flags & role_flags[role]) {
            endpoint->waitables[role] = waitable;
            waitable->users++;
        }
    }
    return 0;
}

static int bind_cq(struct snf_endpoint *endpoint, struct fid *cq, uint64_t flags)
{
    if (!(flags & (FI_TRANSMIT | FI_RECV)))
        return -FI_EBADFLAGS;
    int result =
        bind_waitable(endpoint, cq, flags & ~FI_SELECTIVE_COMPLETION, SNF_TX_QUEUE, SNF_RX_QUEUE);
    if (result == 0 && (flags & FI_SELECTIVE_COMPLETION)) {
        endpoint->tx.selective |= (flags & FI_TRANSMIT) != 0;
        endpoint->rx.selective |= (flags & FI_RECV) != 0;
    }
    return result;
}

static int bind_av(struct snf_endpoint *endpoint, struct snf_av *av)
{
    if (av->domain != endpoint->domain)
        return -FI_EDOMAIN;
    if (endpoint->av)
        return -FI_EINVAL;
    endpoint->av = av;
    av->users++;
    return 0;
}

static int bind_shared_tx(struct snf_endpoint *endpoint, struct snf_shared_tx *shared)
{
    if (shared->domain != endpoint->domain)
        return -FI_EDOMAIN;
    if (endpoint->shared_tx)
        return -FI_EINVAL;
    endpoint->shared_tx = shared;
    shared->users++;
    return 0;
}

int snf_endpoint_bind(struct snf_endpoint *endpoint, struct fid *other, uint64_t flags)
{
    switch (other ? other->fclass : FI_CLASS_UNSPEC) {
    case FI_CLASS_AV:
        return bind_av(endpoint, (struct snf_av *)other);
    case FI_CLASS_CQ:
        return bind_cq(endpoint, other, flags);
    case FI_CLASS_CNTR:
        if ((flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)) && !(endpoint->caps & FI_RMA_EVENT))
            return -FI_EBADFLAGS;
        if ((flags & FI_REMOTE_READ) && !endpoint->domain->counts_reads)
            return -FI_EDOMAIN;
        return bind_waitable(endpoint, other, flags, SNF_SEND_COUNTER, SNF_REMOTE_WRITE_COUNTER);
    case FI_CLASS_EQ:
        return snf_eq_bind(&endpoint->eq, other);
    case FI_CLASS_STX_CTX:
        return bind_shared_tx(endpoint, (struct snf_shared_tx *)other);
    default:
        return -FI_EINVAL;
    }
}

/* ---- What peers see ---- */

/* In the provider's own format, the worker's address serves unless a port was asked for. */
int snf_endpoint_set_place(struct snf_endpoint *endpoint, union snf_place place)
{
    struct snf_worker *worker = endpoint->worker;
    sennit_listener *listener;
    if (endpoint->type != FI_EP_RDM ||
        (endpoint->address_format == FI_FORMAT_UNSPEC && snf_place_port(&place) == 0))
        return 0;
    if (snf_place_port(&place) == 0)
        snf_choose_host(endpoint->domain, &place);
    int result = snf_worker_listen(worker, &place, SENNIT_LISTENER_GIVE_ADDRESS, &listener);
    if (result < 0)
        return result;
    snf_choose_host(endpoint->domain, &place);
    if (endpoint->listener)
        sennit_listener_release(endpoint->listener);
    endpoint->listener = listener;
    endpoint->place = place;
    worker->has_address = true;
    if (!worker->shared || worker->place.any.sa_family == AF_UNSPEC)
        worker->place = place;
    return 0;
}

int snf_endpoint_serve(const struct snf_endpoint *endpoint)
{
    const uint32_t all = SENNIT_RIGHT_READ | SENNIT_RIGHT_WRITE | SENNIT_RIGHT_ATOMIC;
    sennit_serve_options options = {.size = sizeof options,
                                    .reads = endpoint->counters[SNF_REMOTE_READ_COUNTER],
                                    .writes = endpoint->counters[SNF_REMOTE_WRITE_COUNTER],
                                    .refused_rights = all & ~endpoint->served_rights};
    /* A region's own counter needs one here too. */
    if (!options.writes && (endpoint->caps & FI_RMA_EVENT))
        options.writes = endpoint->worker->spare_counter;
    return snf_result(sennit_worker_serve(endpoint->worker->handle, &options));
}

/* With no queue for them, the remote data of writes is dropped. */
static int route_remote_data(const struct snf_worker *worker, sennit_queue *queue)
{
    const sennit_binding_options options = {.size = sizeof options,
                                            .flags = queue ? 0 : SENNIT_OP_COUNTER_ONLY,
                                            .queue = queue,
                                            .counter = queue ? NULL : worker->spare_counter};
    int32_t status = SENNIT_OK;
    for (uint32_t id = 0; status >= 0 && id < SNF_DATA_ID_COUNT; id++)
        status = sennit_worker_bind(worker->handle, SENNIT_KIND_NOTIFICATION, id, &options);
    return snf_result(status);
}

/* ---- Enabling ---- */

static const char *conflict_between(const struct snf_endpoint *one,
                                    const struct snf_endpoint *other)
{
    struct snf_waitable *const *ours = one->waitables, *const *theirs = other->waitables;
    if (one->type != other->type || one->served_rights != other->served_rights ||
        ((one->caps ^ other->caps) & (FI_RMA_EVENT | FI_SOURCE_ERR)))
        return "type and remote capabilities";
    if (ours[SNF_REMOTE_READ_COUNTER] != theirs[SNF_REMOTE_READ_COUNTER] ||
        ours[SNF_REMOTE_WRITE_COUNTER] != theirs[SNF_REMOTE_WRITE_COUNTER])
        return "counters for remote accesses";
    if (one->type == FI_EP_RDM &&
        (one->av != other->av || ours[SNF_RX_QUEUE] != theirs[SNF_RX_QUEUE] ||
         ours[SNF_RECV_COUNTER] != theirs[SNF_RECV_COUNTER]))
        return "address vector, receive queue and receive counter";
    return NULL;
}

/* Some things are the worker's, so the endpoints that share one must agree on them. */
static int check_sharing(const struct snf_endpoint *endpoint)
{
    const struct snf_endpoint *other = endpoint->worker->endpoints;
    if (other && other == endpoint->shared_rx)
        other = other->next_of_worker;
    const char *conflict = other ? conflict_between(endpoint, other) : NULL;
    if (conflict)
        FI_WARN(&snf_provider, FI_LOG_EP_CTRL,
                "The endpoints of a shared receive context must have the same %s.\n", conflict);
    return conflict ? -FI_EINVAL : 0;
}

static int check_bindings(const struct snf_endpoint *endpoint)
{
    const struct snf_endpoint *shared = endpoint->shared_rx;
    if (!endpoint->worker)
        return -FI_EOPBADSTATE;
    if (endpoint->worker->shared && endpoint->rx.selective) {
        FI_WARN(&snf_provider, FI_LOG_EP_CTRL,
                "A shared receive context has no selective completion.\n");
        return -FI_EBADFLAGS;
    }
    if (endpoint->type == FI_EP_UNSPEC)
        return 0;
    if (endpoint->type == FI_EP_RDM && !endpoint->av)
        return -FI_ENOAV;
    const bool has_rx =
        endpoint->waitables[SNF_RX_QUEUE] || (shared && shared->waitables[SNF_RX_QUEUE]);
    if ((!endpoint->waitables[SNF_TX_QUEUE] && (endpoint->caps & (FI_SEND | FI_READ | FI_WRITE))) ||
        (!has_rx && (endpoint->caps & FI_RECV)))
        return -FI_ENOCQ;
    return shared ? check_sharing(endpoint) : 0;
}

static void detach(struct snf_endpoint *endpoint)
{
    if (endpoint->own_transfers)
        sennit_queue_release(endpoint->own_transfers);
    endpoint->own_transfers = NULL;
    for (enum snf_role role = 0; role < SNF_ROLE_COUNT; role++) {
        if (endpoint->bindings[role])
            snf_waitable_detach(endpoint->waitables[role], endpoint->worker);
        endpoint->bindings[role] = NULL;
        endpoint->counters[role] = NULL;
    }
}

static int attach(struct snf_endpoint *endpoint)
{
    for (enum snf_role role = 0; role < SNF_ROLE_COUNT; role++) {
        if (!endpoint->waitables[role])
            continue;
        int result = snf_waitable_attach(endpoint->waitables[role], endpoint->worker,
                                         &endpoint->bindings[role]);
        if (result < 0)
            return result;
        /* A shared receive is counted when it is known whose it is. */
        if (role != SNF_RECV_COUNTER || !endpoint->worker->shared)
            endpoint->counters[role] = endpoint->bindings[role]->counter;
    }
    if (endpoint->type != FI_EP_RDM || !endpoint->shared_rx || !endpoint->bindings[SNF_TX_QUEUE])
        return 0;
    int32_t status = sennit_queue_create(endpoint->worker->handle, &endpoint->own_transfers);
    return snf_result(
        status < 0 ? status : sennit_queue_set_flags(endpoint->own_transfers, SENNIT_QUEUE_EDGE));
}

static sennit_queue *queue_for(const struct snf_endpoint *endpoint, enum snf_role role)
{
    if (role == SNF_RX_QUEUE && endpoint->worker->shared)
        return endpoint->worker->shared;
    if (role == SNF_TX_QUEUE && endpoint->own_transfers)
        return endpoint->own_transfers;
    return endpoint->bindings[role] ? endpoint->bindings[role]->queue : NULL;
}

static int configure_worker(struct snf_endpoint *endpoint)
{
    struct snf_worker *worker = endpoint->worker;
    int result = snf_endpoint_serve(endpoint);
    if (result < 0 || (result = route_remote_data(worker, queue_for(endpoint, SNF_RX_QUEUE))) < 0)
        return result;
    worker->ops = endpoint->type == FI_EP_MSG ? &snf_connection_ops : &snf_peers_ops;
    worker->reports_strangers = endpoint->type == FI_EP_RDM && (endpoint->caps & FI_SOURCE_ERR);
    if (endpoint->type == FI_EP_RDM && !worker->av)
        snf_peers_join(worker, endpoint->av);
    return 0;
}

int snf_endpoint_enable(struct snf_endpoint *endpoint)
{
    if (endpoint->enabled)
        return 0;
    int result = check_bindings(endpoint);
    if (result < 0 ||
        (endpoint->shared_rx && (result = snf_endpoint_enable(endpoint->shared_rx)) < 0))
        return result;
    if ((result = attach(endpoint)) < 0 ||
        (endpoint->type != FI_EP_UNSPEC && (result = configure_worker(endpoint)) < 0)) {
        detach(endpoint);
        return result;
    }
    endpoint->tx.queue = queue_for(endpoint, SNF_TX_QUEUE);
    endpoint->rx.queue = queue_for(endpoint, SNF_RX_QUEUE);
    endpoint->next_of_worker = endpoint->worker->endpoints;
    endpoint->worker->endpoints = endpoint;
    endpoint->enabled = true;
    return 0;
}

/* ---- Closing ---- */

int snf_endpoint_stop_transfers(struct snf_endpoint *endpoint)
{
    const uint64_t deadline = snf_now() + (uint64_t)SNF_CLOSE_TIMEOUT_S * SNF_SECOND;
    sennit_queue *own = endpoint->own_transfers;
    if (!own)
        return 0;
    /* Nothing more may be posted or reported, even while the lock is let go. */
    snf_triggers_withdraw(endpoint, NULL);
    snf_peers_withdraw(endpoint, NULL);
    endpoint->own_transfers = NULL;
    bool busy;
    while ((busy = sennit_queue_cancel(own) > 0 || endpoint->watched > 0) && snf_now() < deadline)
        snf_worker_pause(endpoint->worker);
    endpoint->own_transfers = own;
    if (busy)
        FI_WARN(&snf_provider, FI_LOG_EP_CTRL,
                "The endpoint stays open: a peer that does not progress has one of its buffers.\n");
    return busy ? -FI_EBUSY : 0;
}

static bool uses_av(const struct snf_worker *worker)
{
    const struct snf_endpoint *each = worker->endpoints;
    while (each && each->type != FI_EP_RDM)
        each = each->next_of_worker;
    return each;
}

static void disable(struct snf_endpoint *endpoint)
{
    struct snf_worker *worker = endpoint->worker;
    snf_read_events(worker);
    snf_peers_withdraw(endpoint, NULL);
    SNF_UNLINK(&worker->endpoints, endpoint, next_of_worker);
    if (worker->av && !uses_av(worker))
        snf_peers_leave(worker);
    detach(endpoint);
}

void snf_endpoint_unbind(struct snf_endpoint *endpoint)
{
    snf_triggers_withdraw(endpoint, NULL);
    if (endpoint->type == FI_EP_MSG)
        snf_connection_close(endpoint);
    if (endpoint->listener)
        sennit_listener_release(endpoint->listener);
    if (endpoint->enabled)
        disable(endpoint);
    for (enum snf_role role = 0; role < SNF_ROLE_COUNT; role++) {
        if (endpoint->waitables[role])
            endpoint->waitables[role]->users--;
    }
    if (endpoint->av)
        endpoint->av->users--;
    if (endpoint->shared_tx)
        endpoint->shared_tx->users--;
    snf_eq_unbind(endpoint->eq);
}
