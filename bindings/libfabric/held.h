/*
 * A transfer as one of libfabric's calls describes it, and a copy of one that is held for later:
 * until its trigger fires, or its peer has been looked up.
 */
#ifndef SNF_HELD_H
#define SNF_HELD_H

#include "endpoint_state.h"

#include <rdma/fi_rma.h>

/* Not a flag of libfabric's: the call is one of the injects, whose success is never reported. */
#define SNF_SILENT (UINT64_C(1) << 63)
/* Nor is this: the call has returned, and the transfer has been held since. */
#define SNF_HELD (UINT64_C(1) << 62)

struct snf_buffer {
    void *data;
    uint64_t size;
    /* SENNIT_OP_VECTOR and SENNIT_OP_DETECT_MEMORY. */
    uint32_t flags;
};

struct snf_transfer {
    /* Posts it on an endpoint that has been entered. */
    ssize_t (*post)(struct snf_endpoint *endpoint, const struct snf_transfer *transfer);
    /* The kind of its completion, and the role of its counter. */
    enum sennit_kind kind;
    enum snf_role role;
    /* SENNIT_OP_MARK and SENNIT_OP_SECOND_SPACE. */
    uint32_t op_flags;
    uint64_t flags;
    fi_addr_t peer;
    void *context;
    uint64_t tag, ignore, data;
    struct snf_buffer buffer;

    /* For an access: its bytes, and where they lie at the peer. */
    uint64_t size;
    const struct fi_rma_iov *remote;
    size_t remote_count;
    /* How many times `size` the buffer has. An atomic's has its operands, then compare values. */
    uint32_t inputs;
    uint32_t element, code, width;
    struct snf_buffer results;
};

struct snf_held {
    struct snf_held *next;
    struct snf_endpoint *endpoint;
    struct snf_transfer transfer;
    uint64_t threshold;
    /* The lists and the injected bytes that the transfer points to. */
    _Alignas(max_align_t) char copies[];
};

/* The completion of one that the provider ends itself, but for its outcome. */
sennit_completion snf_transfer_end(const struct snf_transfer *transfer);

uint64_t snf_buffer_bytes(const struct snf_buffer *buffer);

/* The result is freed by one of the next two, or with free. */
int snf_held_create(struct snf_endpoint *endpoint, const struct snf_transfer *transfer,
                    struct snf_held **held);

/* If it is refused now, that is reported as its completion. */
void snf_held_post(struct snf_held *held);
void snf_held_fail(struct snf_held *held, int32_t status, uint32_t detail);

/*
 * Takes an endpoint's transfers out of a list. With a context, cancels the first that has it, and
 * returns whether there was one; with NULL, discards them all.
 */
bool snf_held_withdraw(struct snf_held **list, const struct snf_endpoint *endpoint,
                       const void *context);

#endif
