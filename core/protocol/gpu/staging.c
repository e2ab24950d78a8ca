/* Gives each GPU that a worker meets a stager, and moves arriving bytes through it. */
#include "protocol/gpu/gpu.h"

#include <stdlib.h>

struct worker_stager {
    struct sn_stager stager;
    struct sn_worker *worker;
    struct sn_list member;
};

/*
 * A copy from the GPU has failed, and a part of that payload may already have been sent. So the
 * endpoint is ended, and the peer never gets bytes that were not read.
 */
static void fault_endpoint(struct sn_stager *stager, const struct sn_scatter *scatter)
{
    struct sn_worker *worker = SN_CONTAINER(stager, struct worker_stager, stager)->worker;
    for (uint32_t i = 0; i < worker->requests.count; i++) {
        const struct sn_request *request = sn_ids_in_use(&worker->requests, i);
        if (!request || request->buffer.scatter != scatter || !request->endpoint ||
            request->endpoint->status != SENNIT_OK)
            continue;
        sn_endpoint_fault(request->endpoint, scatter->status);
    }
}

static void fault_peer(struct sn_stager *stager, const void *peer, int32_t status)
{
    struct sn_worker *worker = SN_CONTAINER(stager, struct worker_stager, stager)->worker;
    SN_LIST_EACH (node, &worker->endpoints.all) {
        struct sn_endpoint *ep = SN_CONTAINER(node, struct sn_endpoint, member);
        if (ep == peer)
            sn_endpoint_fault(ep, status);
    }
}

static int32_t add_stager(struct sn_worker *worker, struct sn_gpu_id gpu, struct sn_stager **stager)
{
    struct worker_stager *made = calloc(1, sizeof *made);
    if (!made)
        return sn_fail_memory();
    int32_t status = sn_stager_open(&made->stager, gpu);
    if (status < 0) {
        sn_stager_close(&made->stager);
        free(made);
        return status;
    }
    made->stager.failed = fault_endpoint;
    made->stager.put_failed = fault_peer;
    made->worker = worker;
    sn_list_append(&worker->gpu.stagers, &made->member);
    *stager = &made->stager;
    return SENNIT_OK;
}

void sn_staging_init(struct sn_worker *worker)
{
    sn_list_init(&worker->gpu.stagers);
    sn_list_init(&worker->gpu.ipcs);
}

int32_t sn_staging_find(struct sn_worker *worker, struct sn_gpu_id gpu, struct sn_stager **stager)
{
    SN_LIST_EACH (node, &worker->gpu.stagers) {
        struct sn_stager *known = &SN_CONTAINER(node, struct worker_stager, member)->stager;
        if (sn_gpu_same(known->gpu->id, gpu)) {
            *stager = known;
            return SENNIT_OK;
        }
    }
    return add_stager(worker, gpu, stager);
}

void sn_staging_free(struct sn_worker *worker)
{
    SN_LIST_EACH (node, &worker->gpu.stagers) {
        struct worker_stager *each = SN_CONTAINER(node, struct worker_stager, member);
        sn_stager_close(&each->stager);
        free(each);
    }
}

/* ---- Buffers ---- */

/* The one GPU, or the host, that has every piece. */
static int32_t find_home(const struct sn_gpu_driver *named, const struct iovec *pieces,
                         size_t count, struct sn_gpu_id *home)
{
    for (size_t i = 0; i < count; i++) {
        struct sn_gpu_allocation found;
        int32_t status = sn_gpu_find(named, pieces[i].iov_base, pieces[i].iov_len, &found);
        if (status < 0)
            return status;
        if (i > 0 && !sn_gpu_same(*home, found.gpu))
            return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                           "The pieces of a vector must all be in host memory, or all on one GPU.");
        *home = found.gpu;
    }
    return SENNIT_OK;
}

int32_t sn_staging_find_for(struct sn_worker *worker, uint32_t op_flags, const struct iovec *pieces,
                            size_t count, struct sn_stager **stager)
{
    const struct sn_gpu_driver *named = op_flags & SENNIT_OP_CUDA ? &sn_cuda_driver : NULL;
    struct sn_gpu_id home = {0};
    int32_t status = find_home(named, pieces, count, &home);
    *stager = NULL;
    return status < 0 || !home.driver ? status : sn_staging_find(worker, home, stager);
}

int32_t sn_staging_make_buffer(struct sn_worker *worker, uint32_t op_flags, const void *data,
                               uint64_t size, struct sn_buffer *buffer)
{
    struct sn_stager *stager;
    if (op_flags & SENNIT_OP_VECTOR) {
        int32_t status = sn_buffer_from_vector_apart(buffer, data, size);
        return status < 0 ? status
                          : sn_staging_find_for(worker, op_flags, buffer->scatter->pieces,
                                                buffer->scatter->count, &buffer->scatter->stager);
    }
    const struct iovec whole = {(void *)data, size};
    int32_t status = sn_staging_find_for(worker, op_flags, &whole, size > 0, &stager);
    return status < 0 ? status : sn_buffer_make(buffer, data, size, stager);
}

/* ---- Arrivals ---- */

static char *reserve(const struct sn_endpoint *ep, const struct sn_bulk *bulk, uint64_t *size)
{
    struct sn_scatter *scatter = bulk->buffer ? bulk->buffer->scatter : NULL;
    if (bulk->count > 1 || (scatter && scatter->count > 1))
        return sn_stager_reserve(bulk->stager, size);
    struct sn_bin_owner owner = scatter ? (struct sn_bin_owner){.scatter = scatter}
                                        : (struct sn_bin_owner){.peer = ep, .region = bulk->region};
    *size = sn_min(*size, bulk->pieces[0].iov_len);
    return sn_stager_reserve_for(bulk->stager, owner, bulk->pieces[0].iov_base, size);
}

void sn_staging_divert(struct sn_endpoint *ep, struct sn_bulk *bulk)
{
    struct sn_worker_gpu *gpu = &ep->worker->gpu;
    uint64_t size = bulk->size;
    if (bulk->stager == gpu->by_ipc || size == 0)
        return;
    memcpy(gpu->destination, bulk->pieces, bulk->count * sizeof *bulk->pieces);
    bulk->pieces[0].iov_base = reserve(ep, bulk, &size);
    bulk->pieces[0].iov_len = bulk->size = (uint32_t)size;
    bulk->count = 1;
}

int32_t sn_staging_forward(struct sn_endpoint *ep, const struct sn_bulk *bulk, uint32_t size)
{
    const struct sn_worker_gpu *gpu = &ep->worker->gpu;
    if (bulk->stager == gpu->by_ipc || bulk->size == 0)
        return SENNIT_OK;
    sn_ipc_note_staged(ep, bulk->stager, size);
    return sn_stager_commit(bulk->stager, gpu->destination, size);
}

/* A copy that could not be started has faulted the endpoint, perhaps in an earlier call. */
int32_t sn_staging_settle_puts(const struct sn_endpoint *ep)
{
    int32_t status = SENNIT_OK;
    SN_LIST_EACH (node, &ep->worker->gpu.stagers) {
        int32_t own = sn_stager_settle(&SN_CONTAINER(node, struct worker_stager, member)->stager);
        status = status < 0 ? status : own;
    }
    return status < 0 ? status : ep->status;
}
