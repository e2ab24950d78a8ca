#include "endpoint.h"

#include "atomic.h"
#include "av.h"
#include "info.h"
#include "lock.h"
#include "message.h"
#include "peers.h"
#include "rma.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <search.h>
#include <stdlib.h>

static const uint64_t role_flags[SNF_ROLE_COUNT] = {
    [SNF_TX_QUEUE] = FI_TRANSMIT, [SNF_RX_QUEUE] = FI_RECV,     [SNF_SEND_COUNTER] = FI_SEND,
    [SNF_RECV_COUNTER] = FI_RECV, [SNF_READ_COUNTER] = FI_READ, [SNF_WRITE_COUNTER] = FI_WRITE,
};

/* ---- Binding ---- */

static int32_t open_binding(struct snf_binding *binding, bool for_queue)
{
    if (!for_queue)
        return sennit_counter_create(binding->endpoint->worker, &binding->counter);
    int32_t status = sennit_queue_create(binding->endpoint->worker, &binding->queue);
    /* Unread entries in one queue must not keep the waiters of another awake. */
    return status < 0 ? status : sennit_queue_set_flags(binding->queue, SENNIT_QUEUE_EDGE);
}

static int find_binding(struct snf_endpoint *endpoint, struct fid *fid, struct snf_binding **result)
{
    struct snf_waitable *waitable = snf_waitable_of(fid);
    for (size_t i = 0; i < endpoint->binding_count; i++) {
        if ((*result = endpoint->bindings[i])->waitable == waitable)
            return 0;
    }
    struct snf_binding *binding = calloc(1, sizeof *binding);
    if (!binding)
        return -FI_ENOMEM;
    binding->waitable = waitable;
    binding->endpoint = endpoint;
    int32_t status = open_binding(binding, fid->fclass == FI_CLASS_CQ);
    if (status < 0) {
        free(binding);
        return snf_fail(status);
    }
    waitable->users++;
    *result = endpoint->bindings[endpoint->binding_count++] = binding;
    return 0;
}

/* Gives a queue or a counter those roles, from `first` to `last`, that the flags name. */
static int bind_waitable(struct snf_endpoint *endpoint, struct fid *fid, uint64_t flags,
                         enum snf_role first, enum snf_role last)
{
    uint64_t known = 0;
    for (enum snf_role role = first; role <= last; role++) {
        known |= role_flags[role];
        if ((flags & role_flags[role]) && endpoint->roles[role])
            return -FI_EINVAL;
    }
    if (flags == 0 || (flags & ~known))
        return -FI_EBADFLAGS;
    struct snf_binding *binding = NULL;
    int result = find_binding(endpoint, fid, &binding);
    for (enum snf_role role = first; result == 0 && role <= last; role++) {
        if (flags & role_flags[role]) {
            endpoint->roles[role] = binding;
            endpoint->counters[role] = binding->counter;
        }
    }
    return result;
}

static int bind_cq(struct snf_endpoint *endpoint, struct fid *cq, uint64_t flags)
{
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
    if (endpoint->av)
        return -FI_EINVAL;
    pthread_mutex_lock(&endpoint->domain->lock);
    endpoint->av = av;
    endpoint->next_of_av = av->endpoints;
    av->endpoints = endpoint;
    pthread_mutex_unlock(&endpoint->domain->lock);
    return 0;
}

static void unbind_av(struct snf_endpoint *endpoint)
{
    struct snf_endpoint **at = &endpoint->av->endpoints;
    while (*at != endpoint)
        at = &(*at)->next_of_av;
    *at = endpoint->next_of_av;
}

static int endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct snf_endpoint *endpoint = (struct snf_endpoint *)fid;
    if (endpoint->enabled)
        return -FI_EOPBADSTATE;
    switch (other ? other->fclass : FI_CLASS_UNSPEC) {
    case FI_CLASS_AV:
        if (((struct snf_av *)other)->domain != endpoint->domain)
            return -FI_EDOMAIN;
        return bind_av(endpoint, (struct snf_av *)other);
    case FI_CLASS_CQ:
        if (snf_waitable_of(other)->domain != endpoint->domain)
            return -FI_EDOMAIN;
        return bind_cq(endpoint, other, flags);
    case FI_CLASS_CNTR:
        if (snf_waitable_of(other)->domain != endpoint->domain)
            return -FI_EDOMAIN;
        return bind_waitable(endpoint, other, flags, SNF_SEND_COUNTER, SNF_WRITE_COUNTER);
    case FI_CLASS_EQ:
        return 0;
    default:
        return -FI_EINVAL;
    }
}

/* ---- Enabling and closing ---- */

static void detach_bindings(const struct snf_endpoint *endpoint, size_t count)
{
    for (size_t i = 0; i < count; i++)
        snf_waitable_detach(endpoint->bindings[i]);
}

static int attach_bindings(const struct snf_endpoint *endpoint)
{
    for (size_t i = 0; i < endpoint->binding_count; i++) {
        int result = snf_waitable_attach(endpoint->bindings[i]);
        if (result < 0) {
            detach_bindings(endpoint, i);
            return result;
        }
    }
    return 0;
}

/* With no queue for them, the remote data of writes is dropped. */
static int route_remote_data(const struct snf_endpoint *endpoint)
{
    const struct snf_binding *rx = endpoint->roles[SNF_RX_QUEUE];
    const sennit_binding_options options = {.size = sizeof options,
                                            .flags = rx ? 0 : SENNIT_OP_COUNTER_ONLY,
                                            .queue = rx ? rx->queue : NULL,
                                            .counter = rx ? NULL : endpoint->spare_counter};
    return snf_result(sennit_worker_bind(endpoint->worker, SENNIT_KIND_NOTIFICATION,
                                         SNF_REMOTE_DATA_ID, &options));
}

static int enable(struct snf_endpoint *endpoint)
{
    const struct snf_binding *tx = endpoint->roles[SNF_TX_QUEUE],
                             *rx = endpoint->roles[SNF_RX_QUEUE];
    if (endpoint->enabled)
        return 0;
    if (!endpoint->av)
        return -FI_ENOAV;
    if ((!tx && (endpoint->caps & (FI_SEND | FI_READ | FI_WRITE))) ||
        (!rx && (endpoint->caps & FI_RECV)))
        return -FI_ENOCQ;
    int result = route_remote_data(endpoint);
    if (result < 0 || (result = attach_bindings(endpoint)) < 0)
        return result;
    endpoint->tx.queue = tx ? tx->queue : NULL;
    endpoint->rx.queue = rx ? rx->queue : NULL;
    endpoint->enabled = true;
    return 0;
}

static void release_claim(void *message)
{
    sennit_message_release(message);
}

/* Logs what a close gave up on. That is no failure if the peer has died. */
static int report_loss(int32_t status, const char *text)
{
    FI_WARN(&snf_provider, FI_LOG_EP_CTRL, "%s\n", text);
    return status == SENNIT_ERR_PEER_LOST ? 0 : -snf_errno(status);
}

/* Lets the operations under way finish, for as long as they make headway. */
static int finish_operations(const struct snf_endpoint *endpoint)
{
    char text[SNF_ERROR_TEXT_SIZE];
    sennit_completion end = {0};
    int32_t status = sennit_worker_close(endpoint->worker, 0, NULL, 0);
    while (status >= 0 && end.kind != SENNIT_KIND_CLOSE) {
        status = sennit_queue_wait(endpoint->events, &end, sizeof end, 1, SENNIT_FOREVER);
        if (status == SENNIT_ERR_INTERRUPTED)
            status = SENNIT_OK;
    }
    if (status < 0 || end.status == SENNIT_OK)
        return snf_result(status);
    sennit_worker_explain(endpoint->worker, end.status, end.detail, text, sizeof text);
    return report_loss(end.status, text);
}

/*
 * Destroying a worker waits for the sends that have completed, and discards the other operations,
 * as libfabric asks. An inject that is still queued must not be one of those, since the application
 * was told that it was sent.
 */
static int close_worker(const struct snf_endpoint *endpoint)
{
    char text[SNF_ERROR_TEXT_SIZE];
    int result = endpoint->has_queued_inject ? finish_operations(endpoint) : 0;
    int32_t status = sennit_worker_destroy(endpoint->worker);
    if (status == SENNIT_OK)
        return result;
    sennit_last_error(text, sizeof text);
    int error = report_loss(status, text);
    return result < 0 ? result : error;
}

/* The endpoint is freed even if this fails. */
static int endpoint_close(struct fid *fid)
{
    struct snf_endpoint *endpoint = (struct snf_endpoint *)fid;
    pthread_mutex_lock(&endpoint->domain->lock);
    if (endpoint->enabled) {
        snf_peers_read_events(endpoint);
        detach_bindings(endpoint, endpoint->binding_count);
    }
    if (endpoint->av)
        unbind_av(endpoint);
    pthread_mutex_unlock(&endpoint->domain->lock);
    if (endpoint->enabled)
        snf_peers_release(endpoint);
    int result = endpoint->worker ? close_worker(endpoint) : 0;
    tdestroy(endpoint->claims, release_claim);
    for (size_t i = 0; i < endpoint->binding_count; i++) {
        endpoint->bindings[i]->waitable->users--;
        free(endpoint->bindings[i]);
    }
    endpoint->domain->users--;
    free(endpoint);
    return result;
}

/* ---- Options ---- */

/* `flags` names one direction, besides any defaults to set. */
static int access_default_flags(struct snf_endpoint *endpoint, uint64_t *flags, bool set)
{
    uint64_t which = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
    if (which != FI_TRANSMIT && which != FI_RECV)
        return -FI_EINVAL;
    struct snf_direction *direction = which == FI_TRANSMIT ? &endpoint->tx : &endpoint->rx;
    if (!set)
        *flags = direction->default_flags;
    else if (*flags & ~(which | (which == FI_TRANSMIT ? SNF_TX_OP_FLAGS : SNF_RX_OP_FLAGS)))
        return -FI_EBADFLAGS;
    else
        direction->default_flags = *flags & ~which;
    return 0;
}

static int endpoint_control(struct fid *fid, int command, void *argument)
{
    struct snf_endpoint *endpoint = (struct snf_endpoint *)fid;
    if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
        return access_default_flags(endpoint, argument, command == FI_SETOPSFLAG);
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    return (int)snf_leave(&endpoint->fid, enable(snf_enter(&endpoint->fid)));
}

static int get_option(struct fid *fid, int level, int name, void *value, size_t *size)
{
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    size_t room = *size;
    *size = sizeof(size_t);
    if (room < sizeof(size_t))
        return -FI_ETOOSMALL;
    *(size_t *)value = ((struct snf_endpoint *)fid)->min_multi_recv;
    return 0;
}

static int set_option(struct fid *fid, int level, int name, const void *value, size_t size)
{
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (!value || size != sizeof(size_t))
        return -FI_EINVAL;
    ((struct snf_endpoint *)fid)->min_multi_recv = *(const size_t *)value;
    return 0;
}

static int get_name(struct fid *fid, void *address, size_t *length)
{
    uint8_t whole[SNF_ADDRESS_SIZE];
    sennit_worker *worker = snf_enter((struct fid_ep *)fid)->worker;
    int32_t status = sennit_worker_address(worker, SENNIT_ADDRESS_COMPACT, whole, sizeof whole);
    snf_leave((struct fid_ep *)fid, 0);
    if (status < 0)
        return snf_fail(status);
    return snf_copy_address(address, length, whole) ? 0 : -FI_ETOOSMALL;
}

/* An operation's token is its context. One that has already ended is no error. */
static ssize_t cancel(struct fid *fid, void *context)
{
    uint64_t operation;
    if (!context)
        return -FI_EINVAL;
    sennit_worker *worker = snf_enter((struct fid_ep *)fid)->worker;
    int32_t status = sennit_worker_find(worker, (uintptr_t)context, &operation);
    if (status == 1)
        status = sennit_worker_cancel(worker, operation);
    return snf_leave((struct fid_ep *)fid, snf_result(status));
}

/* ---- Opening ---- */

static struct fi_ops fid_ops = {SNF_FID_OPS, .close = endpoint_close, .bind = endpoint_bind,
                                .control = endpoint_control};

static struct fi_ops_ep ops = {
    .size = sizeof ops,
    .cancel = cancel,
    .getopt = get_option,
    .setopt = set_option,
    SNF_UNSUPPORTED(fi_ops_ep, tx_ctx),
    SNF_UNSUPPORTED(fi_ops_ep, rx_ctx),
    SNF_UNSUPPORTED(fi_ops_ep, rx_size_left),
    SNF_UNSUPPORTED(fi_ops_ep, tx_size_left),
};

static struct fi_ops_cm cm_ops = {
    .size = sizeof cm_ops,
    .getname = get_name,
    SNF_UNSUPPORTED(fi_ops_cm, setname),
    SNF_UNSUPPORTED(fi_ops_cm, getpeer),
    SNF_UNSUPPORTED(fi_ops_cm, connect),
    SNF_UNSUPPORTED(fi_ops_cm, listen),
    SNF_UNSUPPORTED(fi_ops_cm, accept),
    SNF_UNSUPPORTED(fi_ops_cm, reject),
    SNF_UNSUPPORTED(fi_ops_cm, shutdown),
    SNF_UNSUPPORTED(fi_ops_cm, join),
};

static struct fi_ops_collective collective_ops = {
    .size = sizeof collective_ops,
    SNF_UNSUPPORTED(fi_ops_collective, barrier),
    SNF_UNSUPPORTED(fi_ops_collective, broadcast),
    SNF_UNSUPPORTED(fi_ops_collective, alltoall),
    SNF_UNSUPPORTED(fi_ops_collective, allreduce),
    SNF_UNSUPPORTED(fi_ops_collective, allgather),
    SNF_UNSUPPORTED(fi_ops_collective, reduce_scatter),
    SNF_UNSUPPORTED(fi_ops_collective, reduce),
    SNF_UNSUPPORTED(fi_ops_collective, scatter),
    SNF_UNSUPPORTED(fi_ops_collective, gather),
    SNF_UNSUPPORTED(fi_ops_collective, msg),
    SNF_UNSUPPORTED(fi_ops_collective, barrier2),
};

static int32_t create_worker(struct snf_endpoint *endpoint)
{
    const sennit_worker_options options = {
        .size = sizeof options,
        .flags = SENNIT_WORKER_REPORT_INBOUND,
        .mode = endpoint->domain->automatic ? SENNIT_MODE_THREADED : SENNIT_MODE_SINGLE};
    sennit_worker_info info = {.size = sizeof info};
    int32_t status = sennit_worker_create(endpoint->domain->context, &options, &endpoint->worker);
    if (status < 0 || (status = sennit_worker_query(endpoint->worker, &info)) < 0 ||
        (status = sennit_queue_set_flags(info.queue, SENNIT_QUEUE_EDGE)) < 0)
        return status;
    endpoint->events = info.queue;
    endpoint->descriptor = info.descriptor;
    return sennit_counter_create(endpoint->worker, &endpoint->spare_counter);
}

int snf_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
                      void *context)
{
    enum {
        USUAL_MIN_MULTI_RECV = 64
    };
    if (!info || !result || !snf_info_can_be_met(info))
        return -FI_EINVAL;
    struct snf_endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        return -FI_ENOMEM;
    *endpoint = (struct snf_endpoint){
        .fid = {.fid = {FI_CLASS_EP, context, &fid_ops},
                .ops = &ops,
                .cm = &cm_ops,
                .msg = &snf_msg_ops,
                .rma = &snf_rma_ops,
                .tagged = &snf_tagged_ops,
                .atomic = &snf_atomic_ops,
                .collective = &collective_ops},
        .domain = (struct snf_domain *)domain,
        .tx.default_flags = info->tx_attr ? info->tx_attr->op_flags : 0,
        .rx.default_flags = info->rx_attr ? info->rx_attr->op_flags : 0,
        .caps = snf_info_complete_caps(info->caps),
        .min_multi_recv = USUAL_MIN_MULTI_RECV,
    };
    endpoint->domain->users++;
    int error = snf_result(create_worker(endpoint));
    if (error < 0)
        endpoint_close(&endpoint->fid.fid);
    else
        *result = &endpoint->fid;
    return error;
}
