/* Turns what every transfer has, its flags and its buffer, into Sennit's options. */
#ifndef SNF_TRANSFER_H
#define SNF_TRANSFER_H

#include "lock.h"
#include "peers.h"

#include <assert.h>

/* Flags that would change what a transfer means. Others that do not apply are ignored. */
#define SNF_REFUSED_FLAGS (FI_FENCE | FI_TRIGGER | FI_MULTICAST | FI_COMMIT_COMPLETE)

/* Not a flag of libfabric's: the call is one of the injects, whose success is never reported. */
#define SNF_SILENT (UINT64_C(1) << 63)

/* Each of libfabric's many forms is one general function, specialised by inlining. */
#define SNF_INLINE static inline __attribute__((always_inline))

struct snf_buffer {
    void *data;
    uint64_t size;
    /* SENNIT_OP_VECTOR, or 0. */
    uint32_t flags;
};

SNF_INLINE struct snf_buffer snf_flat(const void *data, size_t size)
{
    return (struct snf_buffer){(void *)data, size, 0};
}

SNF_INLINE struct snf_buffer snf_vector(const struct iovec *iov, size_t count)
{
    static_assert(sizeof *iov == sizeof(sennit_iovec) &&
                      offsetof(struct iovec, iov_len) == offsetof(sennit_iovec, size),
                  "the two vectors are alike");
    if (count == 0)
        return snf_flat(NULL, 0);
    if (count == 1 && iov)
        return snf_flat(iov->iov_base, iov->iov_len);
    return (struct snf_buffer){(void *)iov, count, SENNIT_OP_VECTOR};
}

SNF_INLINE struct snf_endpoint *snf_endpoint_of(struct fid_ep *ep)
{
    return (struct snf_endpoint *)ep;
}

SNF_INLINE uint64_t snf_tx_defaults(struct fid_ep *ep)
{
    return snf_endpoint_of(ep)->tx.default_flags;
}

/* Says where an operation ends. `role` is that of its counter. */
SNF_INLINE int snf_options(struct snf_endpoint *endpoint, enum snf_role role, uint64_t flags,
                           sennit_op_options *options)
{
    const struct snf_direction *direction =
        role == SNF_RECV_COUNTER ? &endpoint->rx : &endpoint->tx;
    *options = (sennit_op_options){
        .size = sizeof *options, .queue = direction->queue, .counter = endpoint->counters[role]};
    if ((flags & SNF_SILENT) || (direction->selective && !(flags & FI_COMPLETION))) {
        options->flags = SENNIT_OP_ERRORS_ONLY;
        options->counter = options->counter ? options->counter : endpoint->spare_counter;
    }
    if (flags & (FI_INJECT | SNF_SILENT))
        endpoint->has_queued_inject = true;
    if (!direction->queue)
        return -FI_EOPBADSTATE;
    return flags & SNF_REFUSED_FLAGS ? -FI_EBADFLAGS : 0;
}

/* The flags that sends and writes share. */
SNF_INLINE uint32_t snf_outgoing_flags(uint64_t flags)
{
    return (flags & FI_INJECT ? SENNIT_OP_COPY : 0) | (flags & FI_MORE ? SENNIT_OP_MORE : 0);
}

/* The result of a transfer with the peer at `index`. */
SNF_INLINE int snf_posted(struct snf_endpoint *endpoint, fi_addr_t index, int32_t status)
{
    if (status >= 0)
        return 0;
    int error = snf_fail(status);
    return snf_peers_renew(endpoint, index) ? -FI_EAGAIN : error;
}

/* Begins a one-sided operation. The caller releases the key, which the operation outlives. */
SNF_INLINE int snf_open_key(struct snf_endpoint *endpoint, fi_addr_t index, uint64_t name,
                            sennit_key **key)
{
    sennit_endpoint *peer;
    int result = snf_peers_find(endpoint, index, &peer);
    return result < 0 ? result : snf_result(sennit_key_from_name(peer, name, key));
}

#endif
