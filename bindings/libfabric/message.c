#include "message.h"

#include "transfer.h"

#include <search.h>

enum kind {
    TAGGED = 0,
    UNTAGGED = SENNIT_OP_SECOND_SPACE | SENNIT_OP_MARK
};

/* What a call says besides its buffer. */
struct envelope {
    enum kind kind;
    fi_addr_t peer;
    uint64_t tag, ignore, data;
    void *context;
};

/* ---- Sending ---- */

static uint32_t level_for(uint64_t flags)
{
    if (flags & FI_MATCH_COMPLETE)
        return SENNIT_LEVEL_MATCHED;
    return flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE) ? SENNIT_LEVEL_DELIVERED
                                                                 : SENNIT_LEVEL_REUSABLE;
}

SNF_INLINE uint32_t immediate_if(uint64_t flags)
{
    return flags & FI_REMOTE_CQ_DATA ? SENNIT_OP_IMMEDIATE : 0;
}

SNF_INLINE ssize_t send_entered(struct snf_endpoint *endpoint, struct snf_buffer buffer,
                                struct envelope envelope, uint64_t flags)
{
    sennit_op_options options;
    sennit_endpoint *to;
    int result = snf_options(endpoint, SNF_SEND_COUNTER, flags, &options);
    if (result < 0 || (result = snf_peers_find(endpoint, envelope.peer, &to)) < 0)
        return result;
    options.flags |= envelope.kind | buffer.flags | snf_outgoing_flags(flags) | immediate_if(flags);
    options.immediate = envelope.data;
    options.level = level_for(flags);
    return snf_posted(endpoint, envelope.peer,
                      sennit_tag_send(to, envelope.tag, buffer.data, buffer.size, &options,
                                      (uintptr_t)envelope.context));
}

SNF_INLINE ssize_t post_send(struct fid_ep *ep, struct snf_buffer buffer, struct envelope envelope,
                             uint64_t flags)
{
    return snf_leave(ep, send_entered(snf_enter(ep), buffer, envelope, flags));
}

SNF_INLINE ssize_t inject_entered(struct snf_endpoint *endpoint, const void *data, size_t size,
                                  struct envelope envelope, uint64_t flags)
{
    const sennit_op_options options = {.size = sizeof options,
                                       .flags =
                                           SENNIT_OP_INJECT | envelope.kind | immediate_if(flags),
                                       .immediate = envelope.data};
    sennit_endpoint *to;
    int result =
        endpoint->tx.queue ? snf_peers_find(endpoint, envelope.peer, &to) : -FI_EOPBADSTATE;
    if (result < 0)
        return result;
    int32_t status = sennit_tag_send(to, envelope.tag, data, size, &options, 0);
    if (status == SENNIT_ERR_AGAIN && (snf_peer_info(to).flags & SENNIT_ENDPOINT_ENVELOPES_ONLY)) {
        /*
         * The peer's budget is spent, and it may be waiting for a later message. Queueing this one
         * lets the application go on to send that, where -FI_EAGAIN would deadlock.
         */
        return send_entered(endpoint, snf_flat(data, size), envelope,
                            FI_INJECT | SNF_SILENT | flags);
    }
    if (status == SENNIT_ERR_AGAIN) {
        /* Many callers just try again, without reading a queue. */
        sennit_worker_progress(endpoint->worker);
        return -FI_EAGAIN;
    }
    if (status >= 0 && endpoint->counters[SNF_SEND_COUNTER])
        sennit_counter_add(endpoint->counters[SNF_SEND_COUNTER], 1, 0);
    return snf_posted(endpoint, envelope.peer, status);
}

SNF_INLINE ssize_t post_inject(struct fid_ep *ep, const void *data, size_t size,
                               struct envelope envelope, uint64_t flags)
{
    return snf_leave(ep, inject_entered(snf_enter(ep), data, size, envelope, flags));
}

/* ---- Receiving ---- */

SNF_INLINE int find_source(struct snf_endpoint *endpoint, fi_addr_t index, sennit_endpoint **from)
{
    *from = NULL;
    if (index == FI_ADDR_UNSPEC || !(endpoint->caps & FI_DIRECTED_RECV))
        return 0;
    return snf_peers_find(endpoint, index, from);
}

SNF_INLINE ssize_t recv_entered(struct snf_endpoint *endpoint, struct snf_buffer buffer,
                                struct envelope envelope, uint64_t flags)
{
    sennit_op_options options;
    sennit_endpoint *from;
    int result = snf_options(endpoint, SNF_RECV_COUNTER, flags, &options);
    if (result < 0 || (result = find_source(endpoint, envelope.peer, &from)) < 0)
        return result;
    options.flags |= envelope.kind | buffer.flags | (flags & FI_MULTI_RECV ? SENNIT_OP_MULTI : 0);
    options.min_free = endpoint->min_multi_recv;
    return snf_posted(endpoint, envelope.peer,
                      sennit_tag_recv(endpoint->worker, from, envelope.tag, ~envelope.ignore,
                                      buffer.data, buffer.size, &options,
                                      (uintptr_t)envelope.context));
}

SNF_INLINE ssize_t post_recv(struct fid_ep *ep, struct snf_buffer buffer, struct envelope envelope,
                             uint64_t flags)
{
    return snf_leave(ep, recv_entered(snf_enter(ep), buffer, envelope, flags));
}

/* ---- Peeking. The application's context holds the message that it has claimed. ---- */

/* Claims outlive their worker, so closing the endpoint must know which are left. */
static bool note_claim(struct snf_endpoint *endpoint, sennit_message *message)
{
    return tsearch(message, &endpoint->claims, snf_compare_handles);
}

static bool take_claim(struct snf_endpoint *endpoint, sennit_message *message)
{
    return tdelete(message, &endpoint->claims, snf_compare_handles);
}

/* For the sender a discarded message counts as matched, so it is received into nothing. */
static int32_t discard(const struct snf_endpoint *endpoint, sennit_message *message)
{
    const sennit_op_options options = {.size = sizeof options,
                                       .flags = SENNIT_OP_COUNTER_ONLY,
                                       .counter = endpoint->spare_counter};
    int32_t status = sennit_message_recv(message, NULL, 0, &options, 0);
    return status < 0 ? sennit_message_release(message) : status;
}

static int report(const struct snf_endpoint *endpoint, sennit_completion entry, void *context)
{
    entry.token = (uintptr_t)context;
    entry.kind = SENNIT_KIND_TAG_RECV;
    entry.data = entry.message = NULL;
    return snf_result(sennit_queue_add(endpoint->rx.queue, &entry, sizeof entry));
}

static int report_claim(struct snf_endpoint *endpoint, sennit_completion found,
                        struct fi_context *context)
{
    context->internal[0] = found.message;
    int result =
        note_claim(endpoint, found.message) ? report(endpoint, found, context) : -FI_ENOMEM;
    if (result < 0) {
        take_claim(endpoint, found.message);
        sennit_message_put_back(found.message);
    }
    return result;
}

/* No message will come from a peer that has ended, unless it has connected again. */
static void note_if_ended(struct snf_endpoint *endpoint, fi_addr_t index, sennit_endpoint *from,
                          sennit_completion *miss)
{
    const sennit_endpoint_info info = snf_peer_info(from);
    if (info.status < 0 && !snf_peers_renew(endpoint, index)) {
        miss->status = info.status;
        miss->detail = info.detail;
    }
}

static int peek(struct snf_endpoint *endpoint, const struct fi_msg_tagged *msg, uint64_t flags)
{
    sennit_completion found = {.status = SENNIT_ERR_NOT_FOUND, .tag = msg->tag};
    sennit_endpoint *from;
    int result = find_source(endpoint, msg->addr, &from);
    if (result < 0)
        return result;
    int32_t status = sennit_tag_probe(endpoint->worker, from, msg->tag, ~msg->ignore,
                                      flags & (FI_CLAIM | FI_DISCARD) ? SENNIT_OP_CLAIM : 0, &found,
                                      sizeof found);
    if (status < 0)
        return snf_fail(status);
    if (status == 0 && from)
        note_if_ended(endpoint, msg->addr, from, &found);
    if (found.message && !(flags & FI_DISCARD))
        return report_claim(endpoint, found, msg->context);
    if (found.message)
        discard(endpoint, found.message);
    return report(endpoint, found, msg->context);
}

static int receive_claim(struct snf_endpoint *endpoint, const struct fi_msg_tagged *msg,
                         uint64_t flags, sennit_op_options *options)
{
    sennit_message *message = ((struct fi_context *)msg->context)->internal[0];
    if (!take_claim(endpoint, message))
        return -FI_EINVAL;
    if (flags & FI_DISCARD) {
        discard(endpoint, message);
        return report(endpoint, (sennit_completion){0}, msg->context);
    }
    struct snf_buffer buffer = snf_vector(msg->msg_iov, msg->iov_count);
    options->flags |= buffer.flags;
    int result = snf_result(
        sennit_message_recv(message, buffer.data, buffer.size, options, (uintptr_t)msg->context));
    if (result < 0 && !note_claim(endpoint, message))
        sennit_message_release(message);
    return result;
}

static ssize_t peek_or_claim(struct snf_endpoint *endpoint, const struct fi_msg_tagged *msg,
                             uint64_t flags)
{
    sennit_op_options options;
    int result = snf_options(endpoint, SNF_RECV_COUNTER, flags, &options);
    if (result < 0)
        return result;
    if (!(flags & (FI_PEEK | FI_CLAIM)) || (flags & FI_MULTI_RECV))
        return -FI_EBADFLAGS;
    if ((flags & FI_CLAIM) && !msg->context)
        return -FI_EINVAL;
    return flags & FI_PEEK ? peek(endpoint, msg, flags)
                           : receive_claim(endpoint, msg, flags, &options);
}

/* ---- The forms of a message ---- */

SNF_INLINE struct envelope untagged(fi_addr_t peer, uint64_t data, void *context)
{
    return (struct envelope){.kind = UNTAGGED, .peer = peer, .data = data, .context = context};
}

static ssize_t msg_recv(struct fid_ep *ep, void *buffer, size_t size, void *desc, fi_addr_t from,
                        void *context)
{
    (void)desc;
    return post_recv(ep, snf_flat(buffer, size), untagged(from, 0, context),
                     snf_endpoint_of(ep)->rx.default_flags);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t from, void *context)
{
    (void)desc;
    return post_recv(ep, snf_vector(iov, count), untagged(from, 0, context),
                     snf_endpoint_of(ep)->rx.default_flags);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
    if (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD))
        return -FI_EBADFLAGS;
    return post_recv(ep, snf_vector(msg->msg_iov, msg->iov_count),
                     untagged(msg->addr, 0, msg->context), flags);
}

static ssize_t msg_send(struct fid_ep *ep, const void *data, size_t size, void *desc, fi_addr_t to,
                        void *context)
{
    (void)desc;
    return post_send(ep, snf_flat(data, size), untagged(to, 0, context), snf_tx_defaults(ep));
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t to, void *context)
{
    (void)desc;
    return post_send(ep, snf_vector(iov, count), untagged(to, 0, context), snf_tx_defaults(ep));
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
    return post_send(ep, snf_vector(msg->msg_iov, msg->iov_count),
                     untagged(msg->addr, msg->data, msg->context), flags);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *data, size_t size, void *desc,
                            uint64_t remote_data, fi_addr_t to, void *context)
{
    (void)desc;
    return post_send(ep, snf_flat(data, size), untagged(to, remote_data, context),
                     snf_tx_defaults(ep) | FI_REMOTE_CQ_DATA);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *data, size_t size, fi_addr_t to)
{
    return post_inject(ep, data, size, untagged(to, 0, NULL), 0);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *data, size_t size,
                              uint64_t remote_data, fi_addr_t to)
{
    return post_inject(ep, data, size, untagged(to, remote_data, NULL), FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg snf_msg_ops = {
    .size = sizeof snf_msg_ops,
    .recv = msg_recv,
    .recvv = msg_recvv,
    .recvmsg = msg_recvmsg,
    .send = msg_send,
    .sendv = msg_sendv,
    .sendmsg = msg_sendmsg,
    .inject = msg_inject,
    .senddata = msg_senddata,
    .injectdata = msg_injectdata,
};

/* ---- The forms of a tagged message ---- */

SNF_INLINE struct envelope tagged(fi_addr_t to, uint64_t tag, uint64_t data, void *context)
{
    return (struct envelope){.peer = to, .tag = tag, .data = data, .context = context};
}

SNF_INLINE struct envelope pattern(fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
    return (struct envelope){.peer = from, .tag = tag, .ignore = ignore, .context = context};
}

/* FI_MULTI_RECV as a default is meant for untagged receives. */
SNF_INLINE uint64_t tagged_rx_defaults(struct fid_ep *ep)
{
    return snf_endpoint_of(ep)->rx.default_flags & FI_COMPLETION;
}

static ssize_t tag_recv(struct fid_ep *ep, void *buffer, size_t size, void *desc, fi_addr_t from,
                        uint64_t tag, uint64_t ignore, void *context)
{
    (void)desc;
    return post_recv(ep, snf_flat(buffer, size), pattern(from, tag, ignore, context),
                     tagged_rx_defaults(ep));
}

static ssize_t tag_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
    (void)desc;
    return post_recv(ep, snf_vector(iov, count), pattern(from, tag, ignore, context),
                     tagged_rx_defaults(ep));
}

static ssize_t tag_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
    if (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD))
        return snf_leave(ep, peek_or_claim(snf_enter(ep), msg, flags));
    return post_recv(ep, snf_vector(msg->msg_iov, msg->iov_count),
                     pattern(msg->addr, msg->tag, msg->ignore, msg->context), flags);
}

static ssize_t tag_send(struct fid_ep *ep, const void *data, size_t size, void *desc, fi_addr_t to,
                        uint64_t tag, void *context)
{
    (void)desc;
    return post_send(ep, snf_flat(data, size), tagged(to, tag, 0, context), snf_tx_defaults(ep));
}

static ssize_t tag_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t to, uint64_t tag, void *context)
{
    (void)desc;
    return post_send(ep, snf_vector(iov, count), tagged(to, tag, 0, context), snf_tx_defaults(ep));
}

static ssize_t tag_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
    return post_send(ep, snf_vector(msg->msg_iov, msg->iov_count),
                     tagged(msg->addr, msg->tag, msg->data, msg->context), flags);
}

static ssize_t tag_senddata(struct fid_ep *ep, const void *data, size_t size, void *desc,
                            uint64_t remote_data, fi_addr_t to, uint64_t tag, void *context)
{
    (void)desc;
    return post_send(ep, snf_flat(data, size), tagged(to, tag, remote_data, context),
                     snf_tx_defaults(ep) | FI_REMOTE_CQ_DATA);
}

static ssize_t tag_inject(struct fid_ep *ep, const void *data, size_t size, fi_addr_t to,
                          uint64_t tag)
{
    return post_inject(ep, data, size, tagged(to, tag, 0, NULL), 0);
}

static ssize_t tag_injectdata(struct fid_ep *ep, const void *data, size_t size,
                              uint64_t remote_data, fi_addr_t to, uint64_t tag)
{
    return post_inject(ep, data, size, tagged(to, tag, remote_data, NULL), FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged snf_tagged_ops = {
    .size = sizeof snf_tagged_ops,
    .recv = tag_recv,
    .recvv = tag_recvv,
    .recvmsg = tag_recvmsg,
    .send = tag_send,
    .sendv = tag_sendv,
    .sendmsg = tag_sendmsg,
    .inject = tag_inject,
    .senddata = tag_senddata,
    .injectdata = tag_injectdata,
};
