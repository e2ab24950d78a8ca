#include "message.h"

#include "peek.h"
#include "transfer.h"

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

static ssize_t post_held(struct snf_endpoint *endpoint, const struct snf_transfer *transfer);

/* Only a message that cannot go now is described in full. */
SNF_INLINE int hold(struct snf_endpoint *endpoint, enum snf_role role, struct snf_buffer buffer,
                    struct envelope envelope, uint64_t flags)
{
    return snf_hold(endpoint,
                    &(struct snf_transfer){.post = post_held,
                                           .kind = role == SNF_SEND_COUNTER ? SENNIT_KIND_TAG_SEND
                                                                            : SENNIT_KIND_TAG_RECV,
                                           .role = role,
                                           .op_flags = envelope.kind,
                                           .flags = flags,
                                           .peer = envelope.peer,
                                           .context = envelope.context,
                                           .tag = envelope.tag,
                                           .ignore = envelope.ignore,
                                           .data = envelope.data,
                                           .buffer = buffer});
}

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
    struct snf_peer *to;
    int result = snf_options(endpoint, SNF_SEND_COUNTER, flags, &options);
    if (result < 0 || (result = snf_peer_for(endpoint, envelope.peer, flags, &to)) != 0)
        return result == SNF_NOT_YET ? hold(endpoint, SNF_SEND_COUNTER, buffer, envelope, flags)
                                     : result;
    options.flags |= envelope.kind | buffer.flags | snf_outgoing_flags(flags) | immediate_if(flags);
    options.immediate = envelope.data;
    options.level = level_for(flags);
    int32_t status =
        to->accessed || (flags & FI_FENCE) ? snf_order_message(endpoint, to, flags) : SENNIT_OK;
    if (status >= 0)
        status = sennit_tag_send(to->link, envelope.tag, buffer.data, buffer.size, &options,
                                 (uintptr_t)envelope.context);
    return snf_posted(endpoint, envelope.peer, status);
}

SNF_INLINE ssize_t post_send(struct fid_ep *ep, struct snf_buffer buffer, struct envelope envelope,
                             uint64_t flags)
{
    struct snf_endpoint *endpoint = snf_enter(ep);
    return snf_leave(endpoint, send_entered(endpoint, buffer, envelope, flags));
}

/* For an inject that Sennit has told to try again. */
__attribute__((noinline)) static ssize_t inject_later(struct snf_endpoint *endpoint,
                                                      sennit_endpoint *link,
                                                      struct snf_buffer buffer,
                                                      struct envelope envelope, uint64_t flags)
{
    /*
     * If the peer's budget is spent, it may be waiting for a later message. Queueing this one lets
     * the application go on to send that, where -FI_EAGAIN would deadlock.
     */
    if (snf_link_info(link).flags & SENNIT_ENDPOINT_ENVELOPES_ONLY)
        return send_entered(endpoint, buffer, envelope, FI_INJECT | SNF_SILENT | flags);
    /* Many callers just try again, without reading a queue. */
    sennit_worker_progress(endpoint->worker->handle);
    return -FI_EAGAIN;
}

SNF_INLINE ssize_t inject_entered(struct snf_endpoint *endpoint, const void *data, size_t size,
                                  struct envelope envelope, uint64_t flags)
{
    const sennit_op_options options = {.size = sizeof options,
                                       .flags = SENNIT_OP_INJECT | envelope.kind |
                                                immediate_if(flags) | endpoint->memory_flags,
                                       .immediate = envelope.data};
    struct snf_peer *to;
    int result =
        endpoint->tx.queue ? snf_peers_find(endpoint, envelope.peer, &to) : -FI_EOPBADSTATE;
    if (result != 0)
        return result == SNF_NOT_YET ? -FI_EAGAIN : result;
    int32_t status = to->accessed ? snf_order_message(endpoint, to, 0) : SENNIT_OK;
    if (status >= 0)
        status = sennit_tag_send(to->link, envelope.tag, data, size, &options, 0);
    if (status == SENNIT_ERR_AGAIN)
        return inject_later(endpoint, to->link, snf_flat(data, size, NULL), envelope, flags);
    if (status >= 0 && endpoint->counters[SNF_SEND_COUNTER])
        sennit_counter_add(endpoint->counters[SNF_SEND_COUNTER], 1, 0);
    return snf_posted(endpoint, envelope.peer, status);
}

SNF_INLINE ssize_t post_inject(struct fid_ep *ep, const void *data, size_t size,
                               struct envelope envelope, uint64_t flags)
{
    struct snf_endpoint *endpoint = snf_enter(ep);
    return snf_leave(endpoint, inject_entered(endpoint, data, size, envelope, flags));
}

/* ---- Receiving ---- */

SNF_INLINE ssize_t recv_entered(struct snf_endpoint *endpoint, struct snf_buffer buffer,
                                struct envelope envelope, uint64_t flags)
{
    sennit_op_options options;
    sennit_endpoint *from;
    int result = snf_options(endpoint, SNF_RECV_COUNTER, flags, &options);
    if (result < 0 || (result = snf_source_for(endpoint, envelope.peer, flags, &from)) != 0)
        return result == SNF_NOT_YET ? hold(endpoint, SNF_RECV_COUNTER, buffer, envelope, flags)
                                     : result;
    options.flags |= envelope.kind | buffer.flags | (flags & FI_MULTI_RECV ? SENNIT_OP_MULTI : 0);
    options.min_free = endpoint->min_multi_recv;
    /* Programs post no buffer, with any length, for an empty message. A longer one is truncated. */
    if (!buffer.data && !(buffer.flags & SENNIT_OP_VECTOR))
        buffer.size = 0;
    return snf_posted(endpoint, envelope.peer,
                      sennit_tag_recv(endpoint->worker->handle, from, envelope.tag,
                                      ~envelope.ignore, buffer.data, buffer.size, &options,
                                      (uintptr_t)envelope.context));
}

SNF_INLINE ssize_t post_recv(struct fid_ep *ep, struct snf_buffer buffer, struct envelope envelope,
                             uint64_t flags)
{
    struct snf_endpoint *endpoint = snf_enter(ep);
    return snf_leave(endpoint, recv_entered(endpoint, buffer, envelope, flags));
}

static ssize_t post_held(struct snf_endpoint *endpoint, const struct snf_transfer *transfer)
{
    const struct envelope envelope = {transfer->op_flags, transfer->peer, transfer->tag,
                                      transfer->ignore,   transfer->data, transfer->context};
    if (transfer->role == SNF_SEND_COUNTER)
        return send_entered(endpoint, transfer->buffer, envelope, transfer->flags);
    return recv_entered(endpoint, transfer->buffer, envelope, transfer->flags);
}

/* ---- The forms of a message ---- */

SNF_INLINE struct envelope untagged(fi_addr_t peer, uint64_t data, void *context)
{
    return (struct envelope){.kind = UNTAGGED, .peer = peer, .data = data, .context = context};
}

static ssize_t msg_recv(struct fid_ep *ep, void *buffer, size_t size, void *desc, fi_addr_t from,
                        void *context)
{
    return post_recv(ep, snf_flat(buffer, size, desc), untagged(from, 0, context),
                     snf_face_of(ep)->rx_flags);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t from, void *context)
{
    return post_recv(ep, snf_vector(iov, count, desc), untagged(from, 0, context),
                     snf_face_of(ep)->rx_flags);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
    if (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD))
        return -FI_EBADFLAGS;
    return post_recv(ep, snf_vector(msg->msg_iov, msg->iov_count, msg->desc),
                     untagged(msg->addr, 0, msg->context), flags);
}

static ssize_t msg_send(struct fid_ep *ep, const void *data, size_t size, void *desc, fi_addr_t to,
                        void *context)
{
    return post_send(ep, snf_flat(data, size, desc), untagged(to, 0, context), snf_tx_defaults(ep));
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t to, void *context)
{
    return post_send(ep, snf_vector(iov, count, desc), untagged(to, 0, context),
                     snf_tx_defaults(ep));
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
    return post_send(ep, snf_vector(msg->msg_iov, msg->iov_count, msg->desc),
                     untagged(msg->addr, msg->data, msg->context), flags);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *data, size_t size, void *desc,
                            uint64_t remote_data, fi_addr_t to, void *context)
{
    return post_send(ep, snf_flat(data, size, desc), untagged(to, remote_data, context),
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
    return snf_face_of(ep)->rx_flags & ~FI_MULTI_RECV;
}

static ssize_t tag_recv(struct fid_ep *ep, void *buffer, size_t size, void *desc, fi_addr_t from,
                        uint64_t tag, uint64_t ignore, void *context)
{
    return post_recv(ep, snf_flat(buffer, size, desc), pattern(from, tag, ignore, context),
                     tagged_rx_defaults(ep));
}

static ssize_t tag_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
    return post_recv(ep, snf_vector(iov, count, desc), pattern(from, tag, ignore, context),
                     tagged_rx_defaults(ep));
}

static ssize_t tag_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
    if (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD))
        return snf_peek_or_claim(ep, msg, flags);
    return post_recv(ep, snf_vector(msg->msg_iov, msg->iov_count, msg->desc),
                     pattern(msg->addr, msg->tag, msg->ignore, msg->context), flags);
}

static ssize_t tag_send(struct fid_ep *ep, const void *data, size_t size, void *desc, fi_addr_t to,
                        uint64_t tag, void *context)
{
    return post_send(ep, snf_flat(data, size, desc), tagged(to, tag, 0, context),
                     snf_tx_defaults(ep));
}

static ssize_t tag_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                         fi_addr_t to, uint64_t tag, void *context)
{
    return post_send(ep, snf_vector(iov, count, desc), tagged(to, tag, 0, context),
                     snf_tx_defaults(ep));
}

static ssize_t tag_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
    return post_send(ep, snf_vector(msg->msg_iov, msg->iov_count, msg->desc),
                     tagged(msg->addr, msg->tag, msg->data, msg->context), flags);
}

static ssize_t tag_senddata(struct fid_ep *ep, const void *data, size_t size, void *desc,
                            uint64_t remote_data, fi_addr_t to, uint64_t tag, void *context)
{
    return post_send(ep, snf_flat(data, size, desc), tagged(to, tag, remote_data, context),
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
