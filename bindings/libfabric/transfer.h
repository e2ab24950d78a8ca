/* What messages, reads, writes and atomics have in common. */
#ifndef SNF_TRANSFER_H
#define SNF_TRANSFER_H

#include "lock.h"
#include "peers.h"

#include <assert.h>

/* Flags that would change what a transfer means. Others that do not apply are ignored. */
#define SNF_REFUSED_FLAGS (FI_MULTICAST | FI_COMMIT_COMPLETE)

/* Each of libfabric's many forms is one general function, specialised by inlining. */
#define SNF_INLINE static inline __attribute__((always_inline))

SNF_INLINE uint32_t snf_memory_of(const void *desc)
{
    return desc == &snf_device_descriptor ? SENNIT_OP_DETECT_MEMORY : 0;
}

SNF_INLINE uint32_t snf_memory_of_any(void *const *descs, size_t count)
{
    uint32_t flags = 0;
    for (size_t i = 0; descs && i < count; i++)
        flags |= snf_memory_of(descs[i]);
    return flags;
}

SNF_INLINE struct snf_buffer snf_flat(const void *data, size_t size, const void *desc)
{
    return (struct snf_buffer){(void *)data, size, snf_memory_of(desc)};
}

SNF_INLINE struct snf_buffer snf_vector(const struct iovec *iov, size_t count, void *const *descs)
{
    static_assert(sizeof *iov == sizeof(sennit_iovec) &&
                      offsetof(struct iovec, iov_len) == offsetof(sennit_iovec, size),
                  "the two vectors are alike");
    if (count == 0)
        return snf_flat(NULL, 0, NULL);
    if (count == 1 && iov)
        return snf_flat(iov->iov_base, iov->iov_len, descs ? *descs : NULL);
    return (struct snf_buffer){(void *)iov, count,
                               SENNIT_OP_VECTOR | snf_memory_of_any(descs, count)};
}

SNF_INLINE uint64_t snf_tx_defaults(struct fid_ep *ep)
{
    return snf_face_of(ep)->tx_flags;
}

/* Says where an operation ends. `role` is that of its counter. */
SNF_INLINE int snf_options(struct snf_endpoint *endpoint, enum snf_role role, uint64_t flags,
                           sennit_op_options *options)
{
    const struct snf_direction *direction =
        role == SNF_RECV_COUNTER ? &endpoint->rx : &endpoint->tx;
    *options = (sennit_op_options){.size = sizeof *options,
                                   .flags = endpoint->memory_flags,
                                   .queue = direction->queue,
                                   .counter = endpoint->counters[role]};
    if (!direction->queue)
        return -FI_EOPBADSTATE;
    endpoint->worker->emptied = NULL;
    if ((flags & SNF_SILENT) || (direction->selective && !(flags & FI_COMPLETION))) {
        options->flags |= SENNIT_OP_ERRORS_ONLY;
        options->counter = options->counter ? options->counter : endpoint->worker->spare_counter;
    }
    return flags & SNF_REFUSED_FLAGS ? -FI_EBADFLAGS : 0;
}

/* The flags that sends and writes share. An inject counts as sent once its call has returned. */
SNF_INLINE uint32_t snf_outgoing_flags(uint64_t flags)
{
    return (flags & FI_INJECT ? SENNIT_OP_ASSURED : 0) | (flags & FI_MORE ? SENNIT_OP_MORE : 0);
}

/* Gives the peer of a transfer that may go now. Otherwise as snf_peers_find. */
SNF_INLINE int snf_peer_for(struct snf_endpoint *endpoint, fi_addr_t index, uint64_t flags,
                            struct snf_peer **peer)
{
    return flags & FI_TRIGGER ? SNF_NOT_YET : snf_peers_find(endpoint, index, peer);
}

/* The same for a receive, which gets NULL if it takes a message from any peer. */
SNF_INLINE int snf_source_for(struct snf_endpoint *endpoint, fi_addr_t index, uint64_t flags,
                              sennit_endpoint **from)
{
    struct snf_peer *peer;
    *from = NULL;
    if (index == FI_ADDR_UNSPEC || !(endpoint->caps & FI_DIRECTED_RECV) || !endpoint->worker->av)
        return flags & FI_TRIGGER ? SNF_NOT_YET : 0;
    int result = snf_peer_for(endpoint, index, flags, &peer);
    if (result == 0)
        *from = peer->link;
    return result;
}

/* For a transfer that may not go yet. */
int snf_hold(struct snf_endpoint *endpoint, const struct snf_transfer *transfer)
    __attribute__((cold));

/* The result of a transfer with the peer at `index`. */
SNF_INLINE int snf_posted(struct snf_endpoint *endpoint, fi_addr_t index, int32_t status)
{
    if (status >= 0)
        return 0;
    int error = snf_fail(status);
    return snf_peers_renew(endpoint->worker, index) ? -FI_EAGAIN : error;
}

/* ---- Order ---- */

#define SNF_ORDERS_AMONG_ACCESSES                                                                  \
    (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_RMA_RAR |                \
     FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)

/* For a message to a peer that has been `accessed`, or one with FI_FENCE. */
int32_t snf_order_message(const struct snf_endpoint *endpoint, struct snf_peer *peer,
                          uint64_t flags);

/* For one piece of an access. With `follows` it starts when all that went before has ended. */
int32_t snf_order_access(const struct snf_endpoint *endpoint, struct snf_peer *peer,
                         const struct snf_transfer *transfer, uint64_t size, bool follows);

#endif
