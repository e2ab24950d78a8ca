/*
 * What a worker needs for buffers and regions on GPUs.
 *
 * A protocol that sends needs nothing from here, since a slice of such a buffer is a copy in host
 * memory. One that receives says where on the GPU the bytes belong, and dispatch.c has the
 * transport put them in pinned memory instead. Between two GPUs of one host, IPC saves both copies.
 */
#ifndef SN_PROTOCOL_GPU_GPU_H
#define SN_PROTOCOL_GPU_GPU_H

#include "endpoint/request.h"
#include "memory/stager.h"
#include "protocol/wire.h"

/* ---- staging.c ---- */

void sn_staging_init(struct sn_worker *worker);

/* After every buffer has been freed. */
void sn_staging_free(struct sn_worker *worker);

/* The worker's stager for a GPU, made at first use. */
int32_t sn_staging_find(struct sn_worker *worker, struct sn_gpu_id gpu, struct sn_stager **stager);

/*
 * The stager of the GPU that has all of these pieces of an operation with SENNIT_OP_CUDA or
 * SENNIT_OP_DETECT_MEMORY; or NULL for host memory.
 */
int32_t sn_staging_find_for(struct sn_worker *worker, uint32_t op_flags, const struct iovec *pieces,
                            size_t count, struct sn_stager **stager);

/*
 * Makes the buffer of an operation with SENNIT_OP_CUDA or SENNIT_OP_DETECT_MEMORY. It is an
 * ordinary one if it turns out to be host memory.
 */
int32_t sn_staging_make_buffer(struct sn_worker *worker, uint32_t op_flags, const void *data,
                               uint64_t size, struct sn_buffer *buffer);

/* For a bulk part with a stager: after its handler has placed it, and before that is told. */
void sn_staging_divert(struct sn_endpoint *ep, struct sn_bulk *bulk);
int32_t sn_staging_forward(struct sn_endpoint *ep, const struct sn_bulk *bulk, uint32_t size);

/* Waits until all that the peer has put is in the GPU's memory. */
int32_t sn_staging_settle_puts(const struct sn_endpoint *ep);

/* ---- ipc.c ---- */

enum {
    SN_IPC_SLOT = 4 * SN_MIB,
    /* What the ring's descriptor is shared under. It is no mapping's id. */
    SN_IPC_COOKIE = 0
};

/* Whether this buffer's bulk frames go by sn_ipc_send. */
bool sn_ipc_takes(struct sn_endpoint *ep, const struct sn_buffer *buffer);

/* As sn_endpoint_send, for a bulk frame whose body, of at most a slot, is at `offset`. */
bool sn_ipc_send(struct sn_endpoint *ep, uint64_t header, const void *head,
                 const struct sn_buffer *buffer, uint64_t offset);

/* Bytes from the peer have come to this GPU through the host. */
void sn_ipc_note_staged(struct sn_endpoint *ep, struct sn_stager *stager, uint64_t size);

int32_t sn_ipc_take_step(struct sn_endpoint *ep, uint32_t step);
void sn_ipc_take_ring(struct sn_endpoint *ep, int fd);
int32_t sn_ipc_take_frame(struct sn_endpoint *ep, uint64_t header, const char *bytes);

#endif
