#include "rma.h"

#include "access.h"
#include "keys.h"
#include "transfer.h"

/* What a call says besides its buffer and its remote pieces. */
struct call {
    enum sennit_kind kind;
    fi_addr_t peer;
    uint64_t data;
    void *context;
    uint64_t flags;
};

__attribute__((noinline)) static ssize_t post_generally(struct snf_endpoint *endpoint,
                                                        struct snf_buffer buffer,
                                                        const struct fi_rma_iov *remote,
                                                        size_t remote_count, struct call call)
{
    const struct snf_transfer transfer = {.post = snf_access_post,
                                          .kind = call.kind,
                                          .role = call.kind == SENNIT_KIND_GET ? SNF_READ_COUNTER
                                                                               : SNF_WRITE_COUNTER,
                                          .flags = call.flags,
                                          .peer = call.peer,
                                          .context = call.context,
                                          .data = call.data,
                                          .buffer = buffer,
                                          .size = snf_buffer_bytes(&buffer),
                                          .remote = remote,
                                          .remote_count = remote_count,
                                          .inputs = 1};
    return snf_access_post(endpoint, &transfer);
}

/* For the usual write: of one piece, with no order, and to a known region. Otherwise false. */
SNF_INLINE bool write_at_once(struct snf_endpoint *endpoint, struct snf_buffer buffer,
                              const struct fi_rma_iov *remote, struct call call)
{
    const uint64_t orders = SNF_ORDERS_AMONG_ACCESSES | FI_ORDER_RAS | FI_ORDER_WAS;
    struct snf_worker *worker = endpoint->worker;
    sennit_op_options options;
    if (buffer.flags != 0 || buffer.size > remote->len ||
        (call.flags & (FI_TRIGGER | FI_FENCE | FI_REMOTE_CQ_DATA)) || (endpoint->order & orders) ||
        snf_options(endpoint, SNF_WRITE_COUNTER, call.flags, &options) < 0 ||
        call.peer >= worker->peer_capacity)
        return false;
    struct snf_peer *peer = &worker->peers[call.peer];
    const struct snf_key *key = snf_key_cached(worker, peer->link, remote->key);
    options.flags |= snf_outgoing_flags(call.flags);
    if (!peer->link || !key ||
        sennit_put(key->named, remote->addr, buffer.data, buffer.size, &options,
                   (uintptr_t)call.context) < 0)
        return false;
    peer->loose |= buffer.size > SNF_INJECT_SIZE;
    return peer->accessed = true;
}

SNF_INLINE ssize_t post(struct fid_ep *ep, struct snf_buffer buffer,
                        const struct fi_rma_iov *remote, size_t remote_count, struct call call)
{
    struct snf_endpoint *endpoint = snf_enter(ep);
    if (call.kind == SENNIT_KIND_PUT && remote_count == 1 && remote &&
        write_at_once(endpoint, buffer, remote, call))
        return snf_leave(endpoint, 0);
    return snf_leave(endpoint, post_generally(endpoint, buffer, remote, remote_count, call));
}

SNF_INLINE ssize_t post_one(struct fid_ep *ep, struct snf_buffer buffer, uint64_t offset,
                            uint64_t key, struct call call)
{
    return post(ep, buffer, &(struct fi_rma_iov){offset, SIZE_MAX, key}, 1, call);
}

SNF_INLINE ssize_t post_msg(struct fid_ep *ep, enum sennit_kind kind, const struct fi_msg_rma *msg,
                            uint64_t flags)
{
    return post(ep, snf_vector(msg->msg_iov, msg->iov_count, msg->desc), msg->rma_iov,
                msg->rma_iov_count, (struct call){kind, msg->addr, msg->data, msg->context, flags});
}

static ssize_t rma_read(struct fid_ep *ep, void *buffer, size_t size, void *desc, fi_addr_t from,
                        uint64_t offset, uint64_t key, void *context)
{
    return post_one(ep, snf_flat(buffer, size, desc), offset, key,
                    (struct call){SENNIT_KIND_GET, from, 0, context, snf_tx_defaults(ep)});
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t from, uint64_t offset, uint64_t key, void *context)
{
    return post_one(ep, snf_vector(iov, count, desc), offset, key,
                    (struct call){SENNIT_KIND_GET, from, 0, context, snf_tx_defaults(ep)});
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    return post_msg(ep, SENNIT_KIND_GET, msg, flags);
}

static ssize_t rma_write(struct fid_ep *ep, const void *data, size_t size, void *desc, fi_addr_t to,
                         uint64_t offset, uint64_t key, void *context)
{
    return post_one(ep, snf_flat(data, size, desc), offset, key,
                    (struct call){SENNIT_KIND_PUT, to, 0, context, snf_tx_defaults(ep)});
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                          fi_addr_t to, uint64_t offset, uint64_t key, void *context)
{
    return post_one(ep, snf_vector(iov, count, desc), offset, key,
                    (struct call){SENNIT_KIND_PUT, to, 0, context, snf_tx_defaults(ep)});
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    return post_msg(ep, SENNIT_KIND_PUT, msg, flags);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *data, size_t size, void *desc,
                             uint64_t remote_data, fi_addr_t to, uint64_t offset, uint64_t key,
                             void *context)
{
    return post_one(ep, snf_flat(data, size, desc), offset, key,
                    (struct call){SENNIT_KIND_PUT, to, remote_data, context,
                                  snf_tx_defaults(ep) | FI_REMOTE_CQ_DATA});
}

/* An injected write is a copy, since its counter must step only when it has landed. */
static ssize_t rma_inject(struct fid_ep *ep, const void *data, size_t size, fi_addr_t to,
                          uint64_t offset, uint64_t key)
{
    return post_one(ep, snf_flat(data, size, NULL), offset, key,
                    (struct call){SENNIT_KIND_PUT, to, 0, NULL, FI_INJECT | SNF_SILENT});
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *data, size_t size,
                              uint64_t remote_data, fi_addr_t to, uint64_t offset, uint64_t key)
{
    return post_one(ep, snf_flat(data, size, NULL), offset, key,
                    (struct call){SENNIT_KIND_PUT, to, remote_data, NULL,
                                  FI_INJECT | SNF_SILENT | FI_REMOTE_CQ_DATA});
}

struct fi_ops_rma snf_rma_ops = {
    .size = sizeof snf_rma_ops,
    .read = rma_read,
    .readv = rma_readv,
    .readmsg = rma_readmsg,
    .write = rma_write,
    .writev = rma_writev,
    .writemsg = rma_writemsg,
    .inject = rma_inject,
    .writedata = rma_writedata,
    .injectdata = rma_injectdata,
};
