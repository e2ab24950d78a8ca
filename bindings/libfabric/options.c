#include "options.h"

#include "info.h"
#include "lock.h"
#include "peers.h"
#include "trigger.h"

#include <limits.h>

/* These came after libfabric 1.17, whose header ends with FI_OPT_XPU_TRIGGER. */
enum {
    OPT_CUDA_API_PERMITTED = FI_OPT_XPU_TRIGGER + 1,
    OPT_SHARED_MEMORY_PERMITTED,
    OPT_MAX_MSG_SIZE,
    OPT_MAX_TAGGED_SIZE,
    OPT_MAX_RMA_SIZE,
    OPT_MAX_ATOMIC_SIZE,
    OPT_INJECT_MSG_SIZE,
    OPT_INJECT_TAGGED_SIZE,
    OPT_INJECT_RMA_SIZE,
    OPT_INJECT_ATOMIC_SIZE
};

/* ---- Default flags ---- */

static uint64_t direction_of(const uint64_t *flags)
{
    const uint64_t which = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
    return which == FI_TRANSMIT || which == FI_RECV ? which : 0;
}

int snf_get_default_flags(const struct snf_face *face, uint64_t *flags)
{
    const uint64_t which = direction_of(flags);
    if (which == 0)
        return -FI_EINVAL;
    *flags = which == FI_TRANSMIT ? face->tx_flags : face->rx_flags;
    return 0;
}

int snf_set_default_flags(struct snf_face *face, const uint64_t *flags)
{
    const uint64_t which = direction_of(flags);
    if (which == 0)
        return -FI_EINVAL;
    if (*flags & ~(which | (which == FI_TRANSMIT ? SNF_TX_OP_FLAGS : SNF_RX_OP_FLAGS)))
        return -FI_EBADFLAGS;
    *(which == FI_TRANSMIT ? &face->tx_flags : &face->rx_flags) = *flags & ~which;
    return 0;
}

/* ---- Options ---- */

/* The value of an option that is a fixed limit, or 0. */
static size_t limit_for(int name)
{
    if (name == FI_OPT_CM_DATA_SIZE)
        return SNF_CM_DATA_SIZE;
    if (name >= OPT_MAX_MSG_SIZE && name <= OPT_MAX_ATOMIC_SIZE)
        return name == OPT_MAX_ATOMIC_SIZE ? SNF_MOST_ATOMIC_BYTES : SSIZE_MAX;
    return name >= OPT_INJECT_MSG_SIZE && name <= OPT_INJECT_ATOMIC_SIZE ? SNF_INJECT_SIZE : 0;
}

static bool is_endpoint(const struct fid *fid)
{
    return fid->fclass == FI_CLASS_EP || fid->fclass == FI_CLASS_SRX_CTX;
}

static bool is_min_multi_recv(const struct fid *fid, int name)
{
    return name == FI_OPT_MIN_MULTI_RECV && is_endpoint(fid);
}

static int get_option(struct fid *fid, int level, int name, void *value, size_t *size)
{
    if (level != FI_OPT_ENDPOINT || (!is_min_multi_recv(fid, name) && limit_for(name) == 0))
        return -FI_ENOPROTOOPT;
    size_t room = *size;
    *size = sizeof(size_t);
    if (room < sizeof(size_t))
        return -FI_ETOOSMALL;
    *(size_t *)value =
        is_min_multi_recv(fid, name) ? snf_endpoint_of(fid)->min_multi_recv : limit_for(name);
    return 0;
}

/* An application that lowers a limit only promises to keep below it. */
static int set_size(struct fid *fid, int name, const size_t *value, size_t size)
{
    if (!value || size != sizeof *value)
        return -FI_EINVAL;
    if (!is_min_multi_recv(fid, name))
        return *value <= limit_for(name) ? 0 : -FI_EINVAL;
    snf_endpoint_of(fid)->min_multi_recv = *value;
    return 0;
}

/* Sennit copies GPU memory by calls of the driver, and leaves shared memory to its settings. */
static int set_permission(const bool *value, size_t size)
{
    return !value || size != sizeof *value ? -FI_EINVAL : *value ? 0 : -FI_EOPNOTSUPP;
}

static int set_option(struct fid *fid, int level, int name, const void *value, size_t size)
{
    if (level != FI_OPT_ENDPOINT || name == FI_OPT_CM_DATA_SIZE)
        return -FI_ENOPROTOOPT;
    if (name == OPT_CUDA_API_PERMITTED || name == OPT_SHARED_MEMORY_PERMITTED)
        return set_permission(value, size);
    return is_min_multi_recv(fid, name) || limit_for(name) != 0 ? set_size(fid, name, value, size)
                                                                : -FI_ENOPROTOOPT;
}

/* ---- Cancelling ---- */

/* An operation's token is its context. One that has already ended is no error. */
static int cancel_entered(const struct snf_endpoint *endpoint, void *context)
{
    uint64_t operation;
    if (!endpoint->worker)
        return 0;
    int32_t status = sennit_worker_find(endpoint->worker->handle, (uintptr_t)context, &operation);
    if (status == 1)
        status = sennit_worker_cancel(endpoint->worker->handle, operation);
    else if (!snf_peers_withdraw(endpoint, context))
        snf_triggers_withdraw(endpoint, context);
    return snf_result(status);
}

static ssize_t cancel(struct fid *fid, void *context)
{
    if (!context || !is_endpoint(fid))
        return -FI_EINVAL;
    struct snf_endpoint *endpoint = snf_enter((struct fid_ep *)fid);
    return snf_leave(endpoint, cancel_entered(endpoint, context));
}

struct fi_ops_ep snf_endpoint_ops = {
    .size = sizeof snf_endpoint_ops,
    .cancel = cancel,
    .getopt = get_option,
    .setopt = set_option,
    SNF_UNSUPPORTED(fi_ops_ep, tx_ctx),
    SNF_UNSUPPORTED(fi_ops_ep, rx_ctx),
    SNF_UNSUPPORTED(fi_ops_ep, rx_size_left),
    SNF_UNSUPPORTED(fi_ops_ep, tx_size_left),
};
