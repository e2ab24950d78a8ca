#include "endpoint.h"

#include "atomic.h"
#include "connection.h"
#include "info.h"
#include "lock.h"
#include "message.h"
#include "options.h"
#include "peers.h"
#include "rma.h"
#include "setup.h"
#include "worker.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <stdlib.h>

enum {
    USUAL_MIN_MULTI_RECV = 64
};

/* Control calls may come from any thread, whatever the domain's threading. */
static struct snf_endpoint *enter(void *fid)
{
    struct snf_endpoint *endpoint = snf_endpoint_of(fid);
    pthread_mutex_lock(&endpoint->domain->lock);
    return endpoint;
}

static int leave(struct snf_endpoint *endpoint, int result)
{
    if (endpoint->worker)
        snf_keep_armed(endpoint->worker);
    pthread_mutex_unlock(&endpoint->domain->lock);
    return result;
}

/* ---- Names and connections ---- */

static int find_name(struct snf_endpoint *endpoint, union snf_name *name)
{
    if (!endpoint->worker)
        return -FI_EOPBADSTATE;
    if (endpoint->address_format != FI_FORMAT_UNSPEC) {
        *name = snf_name_of_place(&endpoint->place);
        return 0;
    }
    int32_t status =
        sennit_worker_address(endpoint->worker->handle, SENNIT_ADDRESS_COMPACT, name, sizeof *name);
    endpoint->worker->has_address |= status >= 0;
    return snf_result(status);
}

static int get_name(struct fid *fid, void *address, size_t *length)
{
    struct snf_endpoint *endpoint = enter(fid);
    union snf_name name;
    int result = leave(endpoint, find_name(endpoint, &name));
    if (result < 0)
        return result;
    return snf_name_write(&name, endpoint->address_format, address, length) ? 0 : -FI_ETOOSMALL;
}

static int set_name(struct fid *fid, void *address, size_t length)
{
    union snf_name name;
    if (!snf_name_read(&name, address, length) || name.kind != SNF_NAME_PLACE)
        return -FI_EINVAL;
    struct snf_endpoint *endpoint = enter(fid);
    if (endpoint->enabled || endpoint->connection.request)
        return leave(endpoint, -FI_EOPBADSTATE);
    if (endpoint->worker && endpoint->type == FI_EP_RDM)
        return leave(endpoint, snf_endpoint_set_place(endpoint, name.place));
    endpoint->place = name.place;
    return leave(endpoint, 0);
}

static int get_peer(struct fid_ep *ep, void *address, size_t *length)
{
    struct snf_endpoint *endpoint = enter(ep);
    const union snf_name name = snf_name_of_place(&endpoint->connection.peer_place);
    if (!endpoint->connection.peer.link)
        return leave(endpoint, -FI_ENOTCONN);
    return leave(endpoint, snf_name_write(&name, FI_SOCKADDR, address, length) ? 0 : -FI_ETOOSMALL);
}

static int connect_to(struct fid_ep *ep, const void *address, const void *data, size_t size)
{
    struct snf_endpoint *endpoint = enter(ep);
    int result = snf_endpoint_enable(endpoint);
    return leave(endpoint,
                 result < 0 ? result : snf_connection_connect(endpoint, address, data, size));
}

static int accept_request(struct fid_ep *ep, const void *data, size_t size)
{
    struct snf_endpoint *endpoint = enter(ep);
    int result = snf_endpoint_enable(endpoint);
    return leave(endpoint, result < 0 ? result : snf_connection_accept(endpoint, data, size));
}

static int shut_down(struct fid_ep *ep, uint64_t flags)
{
    struct snf_endpoint *endpoint = enter(ep);
    return leave(endpoint, flags != 0 ? -FI_EBADFLAGS : snf_connection_shut_down(endpoint));
}

/* ---- Binding, aliases and closing ---- */

/* The endpoint gives up its own worker, and so takes the context's address. */
static int share_worker(struct snf_endpoint *endpoint, struct snf_endpoint *shared)
{
    if (shared->domain != endpoint->domain)
        return -FI_EDOMAIN;
    if (endpoint->shared_rx || endpoint->type == FI_EP_UNSPEC)
        return -FI_EINVAL;
    if (endpoint->worker)
        snf_worker_destroy(endpoint->worker);
    enter(endpoint);
    shared->users++;
    endpoint->shared_rx = shared;
    endpoint->worker = shared->worker;
    endpoint->listener = NULL;
    if (!shared->worker->endpoints && endpoint->type == FI_EP_RDM)
        shared->worker->ops = &snf_peers_ops;
    return leave(endpoint, snf_endpoint_set_place(endpoint, endpoint->place));
}

static int endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct snf_endpoint *endpoint = snf_endpoint_of(fid);
    if (endpoint->enabled)
        return -FI_EOPBADSTATE;
    if (other && other->fclass == FI_CLASS_SRX_CTX)
        return share_worker(endpoint, snf_endpoint_of(other));
    return leave(endpoint, snf_endpoint_bind(enter(fid), other, flags));
}

static int make_alias(const struct snf_face *face, const struct fi_alias *request)
{
    if (!request || !request->fid)
        return -FI_EINVAL;
    struct snf_face *alias = malloc(sizeof *alias);
    if (!alias)
        return -FI_ENOMEM;
    *alias = *face;
    int result = snf_set_default_flags(alias, &request->flags);
    if (result < 0) {
        free(alias);
        return result;
    }
    face->endpoint->users++;
    *request->fid = &alias->fid.fid;
    return 0;
}

static int endpoint_control(struct fid *fid, int command, void *argument)
{
    switch (command) {
    case FI_GETOPSFLAG:
        return snf_get_default_flags(snf_face_of(fid), argument);
    case FI_SETOPSFLAG:
        return snf_set_default_flags(snf_face_of(fid), argument);
    case FI_ALIAS:
        return make_alias(snf_face_of(fid), argument);
    case FI_ENABLE:
        return leave(snf_endpoint_of(fid), snf_endpoint_enable(enter(fid)));
    default:
        return -FI_ENOSYS;
    }
}

/* Unless it is in use, the endpoint is freed even if this fails. */
static int endpoint_close(struct fid *fid)
{
    struct snf_endpoint *endpoint = snf_endpoint_of(fid);
    int result = 0;
    if (snf_face_of(fid) != &endpoint->face) {
        endpoint->users--;
        free(fid);
        return 0;
    }
    if (endpoint->users > 0)
        return -FI_EBUSY;
    if (snf_endpoint_stop_transfers(enter(fid)) < 0)
        return leave(endpoint, -FI_EBUSY);
    snf_endpoint_unbind(endpoint);
    leave(endpoint, 0);
    if (endpoint->shared_rx)
        endpoint->shared_rx->users--;
    else if (endpoint->worker)
        result = snf_worker_destroy(endpoint->worker);
    endpoint->domain->users--;
    free(endpoint);
    return result;
}

/* ---- Opening ---- */

static struct fi_ops fid_ops = {SNF_FID_OPS, .close = endpoint_close, .bind = endpoint_bind,
                                .control = endpoint_control};

#define NAMING_OPS                                                                                 \
    .size = sizeof(struct fi_ops_cm), .getname = get_name, .setname = set_name,                    \
    SNF_UNSUPPORTED(fi_ops_cm, listen), SNF_UNSUPPORTED(fi_ops_cm, reject),                        \
    SNF_UNSUPPORTED(fi_ops_cm, join)

static struct fi_ops_cm connectionless_ops = {
    NAMING_OPS, SNF_UNSUPPORTED(fi_ops_cm, getpeer), SNF_UNSUPPORTED(fi_ops_cm, connect),
    SNF_UNSUPPORTED(fi_ops_cm, accept), SNF_UNSUPPORTED(fi_ops_cm, shutdown)};

static struct fi_ops_cm connected_ops = {NAMING_OPS, .getpeer = get_peer, .connect = connect_to,
                                         .accept = accept_request, .shutdown = shut_down};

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

static struct snf_endpoint *create(struct fid_domain *fid, enum fi_ep_type type, uint64_t caps,
                                   void *context)
{
    struct snf_domain *domain = (struct snf_domain *)fid;
    struct snf_endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        return NULL;
    *endpoint = (struct snf_endpoint){
        .face.fid = {.fid = {type == FI_EP_UNSPEC ? FI_CLASS_SRX_CTX : FI_CLASS_EP, context,
                             &fid_ops},
                     .ops = &snf_endpoint_ops,
                     .cm = type == FI_EP_MSG ? &connected_ops : &connectionless_ops,
                     .msg = &snf_msg_ops,
                     .rma = &snf_rma_ops,
                     .tagged = &snf_tagged_ops,
                     .atomic = &snf_atomic_ops,
                     .collective = &collective_ops},
        .face.endpoint = endpoint,
        .domain = domain,
        .type = type,
        .caps = caps,
        .memory_flags =
            (caps & FI_HMEM) && !(domain->mr_mode & FI_MR_HMEM) ? SENNIT_OP_DETECT_MEMORY : 0,
        .address_format = type == FI_EP_MSG ? FI_SOCKADDR : domain->address_format,
        .min_multi_recv = USUAL_MIN_MULTI_RECV,
    };
    /* These need the agent. In a domain that took no lock, no other call is under way now. */
    if (!domain->threaded && (type == FI_EP_MSG || (caps & FI_TRIGGER)))
        snf_start_locking(domain);
    domain->users++;
    return endpoint;
}

static int finish_opening(struct snf_endpoint *endpoint, int error, struct fid_ep **result)
{
    if (error < 0)
        endpoint_close(&endpoint->face.fid.fid);
    else
        *result = &endpoint->face.fid;
    return error;
}

/* An endpoint with only FI_RMA or only FI_ATOMIC serves only that. */
static uint32_t rights_of(uint64_t caps)
{
    uint32_t rights =
        (caps & FI_REMOTE_READ) && (caps & (FI_RMA | FI_ATOMIC)) ? SENNIT_RIGHT_READ : 0;
    if (caps & FI_REMOTE_WRITE)
        rights |=
            (caps & FI_RMA ? SENNIT_RIGHT_WRITE : 0) | (caps & FI_ATOMIC ? SENNIT_RIGHT_ATOMIC : 0);
    return rights;
}

static int set_up(struct snf_endpoint *endpoint, const struct fi_info *info)
{
    const struct fi_tx_attr tx = info->tx_attr ? *info->tx_attr : (struct fi_tx_attr){0};
    const struct fi_rx_attr rx = info->rx_attr ? *info->rx_attr : (struct fi_rx_attr){0};
    union snf_name destination;
    endpoint->face.tx_flags = tx.op_flags;
    endpoint->face.rx_flags = rx.op_flags;
    endpoint->order = tx.msg_order;
    endpoint->served_rights = rights_of(snf_info_narrow_caps(endpoint->caps, rx.caps));
    endpoint->place = snf_info_source(info);
    if (snf_name_read(&destination, info->dest_addr, info->dest_addrlen) &&
        destination.kind == SNF_NAME_PLACE)
        endpoint->connection.peer_place = destination.place;
    int result = endpoint->type == FI_EP_MSG && info->handle
                     ? snf_connection_inherit(endpoint, info->handle)
                     : 0;
    if (result < 0 || (info->ep_attr && info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT))
        return result;
    if ((result = snf_worker_create(endpoint->domain,
                                    endpoint->type == FI_EP_RDM ? &snf_peers_ops : NULL,
                                    &endpoint->worker)) < 0)
        return result;
    result = snf_endpoint_serve(enter(endpoint));
    return leave(endpoint, result < 0 ? result : snf_endpoint_set_place(endpoint, endpoint->place));
}

int snf_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
                      void *context)
{
    if (!info || !result || !snf_info_can_be_met(info))
        return -FI_EINVAL;
    const enum fi_ep_type type =
        info->ep_attr && info->ep_attr->type == FI_EP_MSG ? FI_EP_MSG : FI_EP_RDM;
    struct snf_endpoint *endpoint =
        create(domain, type, snf_info_complete_caps(info->caps), context);
    if (!endpoint)
        return -FI_ENOMEM;
    /* Open MPI 5 opens one domain for two components. Only the second agrees on addresses. */
    if (info->domain_attr && (info->domain_attr->mr_mode & FI_MR_VIRT_ADDR)) {
        enter(endpoint)->domain->mr_mode |= info->domain_attr->mr_mode & ~FI_MR_HMEM;
        leave(endpoint, 0);
    }
    return finish_opening(endpoint, set_up(endpoint, info), result);
}

/* ---- Shared contexts ---- */

/* Until an endpoint is bound, nothing can connect to it. */
static int set_up_shared_rx(struct snf_endpoint *shared)
{
    int result = snf_worker_create(shared->domain, NULL, &shared->worker);
    if (result < 0)
        return result;
    int32_t status = sennit_queue_create(enter(shared)->worker->handle, &shared->rx.queue);
    if (status >= 0)
        status =
            sennit_queue_set_flags(shared->worker->shared = shared->rx.queue, SENNIT_QUEUE_EDGE);
    return leave(shared, snf_result(status));
}

int snf_shared_rx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **result,
                       void *context)
{
    if (!result || !snf_info_can_be_met(&(struct fi_info){.rx_attr = attr}))
        return -FI_EINVAL;
    struct snf_endpoint *shared =
        create(domain, FI_EP_UNSPEC, snf_info_complete_caps(attr ? attr->caps : 0), context);
    if (!shared)
        return -FI_ENOMEM;
    shared->face.rx_flags = attr ? attr->op_flags : 0;
    return finish_opening(shared, set_up_shared_rx(shared), result);
}

static int shared_tx_close(struct fid *fid)
{
    struct snf_shared_tx *shared = (struct snf_shared_tx *)fid;
    if (shared->users > 0)
        return -FI_EBUSY;
    shared->domain->users--;
    free(shared);
    return 0;
}

int snf_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **result,
                       void *context)
{
    static struct fi_ops ops = {SNF_FID_OPS, .close = shared_tx_close,
                                SNF_UNSUPPORTED(fi_ops, bind), SNF_UNSUPPORTED(fi_ops, control)};
    if (!result || !snf_info_can_be_met(&(struct fi_info){.tx_attr = attr}))
        return -FI_EINVAL;
    struct snf_shared_tx *shared = malloc(sizeof *shared);
    if (!shared)
        return -FI_ENOMEM;
    *shared = (struct snf_shared_tx){
        {{FI_CLASS_STX_CTX, context, &ops}, &snf_endpoint_ops}, (struct snf_domain *)domain, 0};
    shared->domain->users++;
    *result = &shared->fid;
    return 0;
}
