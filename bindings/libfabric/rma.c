#include "rma.h"

#include "transfer.h"

/* What a call says besides its buffer. */
struct target {
    fi_addr_t peer;
    uint64_t offset, key, data;
    void *context;
};

static ssize_t post_entered(struct snf_endpoint *endpoint, enum snf_role role,
                            struct snf_buffer buffer, struct target target, uint64_t flags)
{
    const uint64_t token = (uintptr_t)target.context;
    sennit_op_options options;
    sennit_key *key;
    int result = snf_options(endpoint, role, flags, &options);
    if (result < 0 || (result = snf_open_key(endpoint, target.peer, target.key, &key)) < 0)
        return result;
    options.flags |= buffer.flags;
    if (role == SNF_READ_COUNTER) {
        result =
            snf_posted(endpoint, target.peer,
                       sennit_get(key, target.offset, buffer.data, buffer.size, &options, token));
    } else {
        options.flags |=
            snf_outgoing_flags(flags) | (flags & FI_REMOTE_CQ_DATA ? SENNIT_OP_NOTIFY : 0);
        options.notify_id = SNF_REMOTE_DATA_ID;
        options.immediate = target.data;
        result =
            snf_posted(endpoint, target.peer,
                       sennit_put(key, target.offset, buffer.data, buffer.size, &options, token));
    }
    sennit_key_release(key);
    return result;
}

static ssize_t post(struct fid_ep *ep, enum snf_role role, struct snf_buffer buffer,
                    struct target target, uint64_t flags)
{
    return snf_leave(ep, post_entered(snf_enter(ep), role, buffer, target, flags));
}

static ssize_t post_msg(struct fid_ep *ep, enum snf_role role, const struct fi_msg_rma *msg,
                        uint64_t flags)
{
    size_t size = 0;
    for (size_t i = 0; msg->msg_iov && i < msg->iov_count; i++)
        size += msg->msg_iov[i].iov_len;
    if (msg->rma_iov_count != 1 || !msg->rma_iov || msg->rma_iov->len < size)
        return -FI_EINVAL;
    const struct target target = {msg->addr, msg->rma_iov->addr, msg->rma_iov->key, msg->data,
                                  msg->context};
    return post(ep, role, snf_vector(msg->msg_iov, msg->iov_count), target, flags);
}

static ssize_t rma_read(struct fid_ep *ep, void *buffer, size_t size, void *desc, fi_addr_t from,
                        uint64_t offset, uint64_t key, void *context)
{
    (void)desc;
    return post(ep, SNF_READ_COUNTER, snf_flat(buffer, size),
                (struct target){from, offset, key, 0, context}, snf_tx_defaults(ep));
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t from, uint64_t offset, uint64_t key, void *context)
{
    (void)desc;
    return post(ep, SNF_READ_COUNTER, snf_vector(iov, count),
                (struct target){from, offset, key, 0, context}, snf_tx_defaults(ep));
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    return post_msg(ep, SNF_READ_COUNTER, msg, flags);
}

static ssize_t rma_write(struct fid_ep *ep, const void *data, size_t size, void *desc, fi_addr_t to,
                         uint64_t offset, uint64_t key, void *context)
{
    (void)desc;
    return post(ep, SNF_WRITE_COUNTER, snf_flat(data, size),
                (struct target){to, offset, key, 0, context}, snf_tx_defaults(ep));
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                          fi_addr_t to, uint64_t offset, uint64_t key, void *context)
{
    (void)desc;
    return post(ep, SNF_WRITE_COUNTER, snf_vector(iov, count),
                (struct target){to, offset, key, 0, context}, snf_tx_defaults(ep));
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    return post_msg(ep, SNF_WRITE_COUNTER, msg, flags);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *data, size_t size, void *desc,
                             uint64_t remote_data, fi_addr_t to, uint64_t offset, uint64_t key,
                             void *context)
{
    (void)desc;
    return post(ep, SNF_WRITE_COUNTER, snf_flat(data, size),
                (struct target){to, offset, key, remote_data, context},
                snf_tx_defaults(ep) | FI_REMOTE_CQ_DATA);
}

/* An injected write is a copy, since its counter must step only when it has landed. */
static ssize_t rma_inject(struct fid_ep *ep, const void *data, size_t size, fi_addr_t to,
                          uint64_t offset, uint64_t key)
{
    return post(ep, SNF_WRITE_COUNTER, snf_flat(data, size),
                (struct target){to, offset, key, 0, NULL}, FI_INJECT | SNF_SILENT);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *data, size_t size,
                              uint64_t remote_data, fi_addr_t to, uint64_t offset, uint64_t key)
{
    return post(ep, SNF_WRITE_COUNTER, snf_flat(data, size),
                (struct target){to, offset, key, remote_data, NULL},
                FI_INJECT | SNF_SILENT | FI_REMOTE_CQ_DATA);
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
