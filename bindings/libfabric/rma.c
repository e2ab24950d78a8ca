#include "rma.h"

#include "access.h"
#include "transfer.h"

/* What a call says besides its buffer and its remote pieces. */
struct call {
    enum sennit_kind kind;
    fi_addr_t peer;
    uint64_t data;
    void *context;
    uint64_t flags;
};

static ssize_t post(struct fid_ep *ep, struct snf_buffer buffer, const struct fi_rma_iov *remote,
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
    struct snf_endpoint *endpoint = snf_enter(ep);
    return snf_leave(endpoint, snf_access_post(endpoint, &transfer));
}

static ssize_t post_one(struct fid_ep *ep, struct snf_buffer buffer, uint64_t offset, uint64_t key,
                        struct call call)
{
    return post(ep, buffer, &(struct fi_rma_iov){offset, SIZE_MAX, key}, 1, call);
}

static ssize_t post_msg(struct fid_ep *ep, enum sennit_kind kind, const struct fi_msg_rma *msg,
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
