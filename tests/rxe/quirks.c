/*
 * Preloaded, this gives Soft-RoCE the habits of other devices, as rdma-core's and the kernel's
 * sources show them, and counts what is asked of it. It does nothing until a test sets `quirks`,
 * which verbs/guest.py mirrors. The library opens libibverbs by name, and is given this instead.
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
/* Another double replaces dlsym itself. The guest is always x86-64. */
#define LOOK_UP ((__typeof__(dlsym) *)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"))
#define REAL(name) ((__typeof__(name) *)LOOK_UP(RTLD_NEXT, #name))

enum {
    ON_DEMAND_KEY = 0x7fffff00,
    MOST_PAGED_IN = 64,
    GID_GAP = 40
};

EXPORTED struct {
    uint64_t active;
    /* Azure's MANA; and a device that has datagram queue pairs, but cannot start them. */
    uint64_t no_datagrams, broken_datagrams;
    uint64_t broadcom, efa, sparse_gids, global_atomics, on_demand;
    /* A device without memory windows, and one that fails to bind them. */
    uint64_t no_windows, broken_windows;
    /* 1 for a kernel before 5.12, and 2 if something has registered memory on it already. */
    uint64_t old_kernel;
    /* How many more moves to RTR time out. */
    uint64_t slow_neighbours;

    uint64_t registrations, relaxed, relaxed_for_peers_writes, pagings_in, fork_inits;
    uint64_t traffic_class;
    /* Work requests, and the most pieces that one has had. */
    uint64_t writes, reads, most_pieces;
    /* Writes that no read has followed, and so might not be in the target's memory. */
    uint64_t unread_writes;
} quirks;

static struct ibv_context_ops real_ops;
static __typeof__(((struct verbs_context *)NULL)->query_device_ex) real_query;
static struct ibv_mr whole_memory = {.lkey = ON_DEMAND_KEY}, *paged_in[MOST_PAGED_IN];

EXPORTED void *dlopen(const char *file, int mode)
{
    Dl_info self;
    if (quirks.active && file && strcmp(file, "libibverbs.so.1") == 0 && dladdr(&quirks, &self))
        file = self.dli_fname;
    return REAL(dlopen)(file, mode);
}

/* ---- Devices ---- */

EXPORTED struct ibv_device **ibv_get_device_list(int *num_devices)
{
    struct ibv_device **list = REAL(ibv_get_device_list)(num_devices);
    for (struct ibv_device **at = list; quirks.efa && at && *at; at++)
        (*at)->transport_type = IBV_TRANSPORT_UNSPECIFIED;
    return list;
}

EXPORTED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    int error = REAL(ibv_query_device)(context, device_attr);
    if (quirks.broadcom)
        device_attr->vendor_id = 0x14e4;
    if (quirks.no_windows)
        device_attr->max_mw = 0;
    if (quirks.global_atomics)
        device_attr->atomic_cap = IBV_ATOMIC_GLOB;
    return error;
}

/* The first entries seem to be another container's, and the real ones come after them. */
EXPORTED int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
                           union ibv_gid *gid)
{
    if (quirks.sparse_gids && index < GID_GAP) {
        *gid = (union ibv_gid){0};
        return 0;
    }
    return REAL(ibv_query_gid)(context, port_num, index - (quirks.sparse_gids ? GID_GAP : 0), gid);
}

EXPORTED enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return quirks.old_kernel ? IBV_FORK_DISABLED : REAL(ibv_is_fork_initialized)();
}

EXPORTED int ibv_fork_init(void)
{
    quirks.fork_inits++;
    return quirks.old_kernel == 2 || quirks.registrations > 0 ? EINVAL : REAL(ibv_fork_init)();
}

/* ---- Memory. What is paged in is really registered, and requests are given that key. ---- */

EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
                                         uint64_t iova, unsigned access)
{
    const unsigned peers_write = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    if (access & IBV_ACCESS_ON_DEMAND) {
        if (addr || length != SIZE_MAX || (access & (peers_write | IBV_ACCESS_REMOTE_READ)))
            abort();
        return &whole_memory;
    }
    if (quirks.no_windows && (access & IBV_ACCESS_MW_BIND))
        abort();
    if (quirks.broken_windows)
        access &= ~(unsigned)IBV_ACCESS_MW_BIND;
    bool relaxed = access & IBV_ACCESS_RELAXED_ORDERING;
    quirks.registrations++;
    quirks.relaxed += relaxed;
    quirks.relaxed_for_peers_writes += relaxed && (access & peers_write);
    return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

EXPORTED int ibv_dereg_mr(struct ibv_mr *mr)
{
    return mr == &whole_memory ? 0 : REAL(ibv_dereg_mr)(mr);
}

static int page_in(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                   struct ibv_sge *pieces, uint32_t count)
{
    struct ibv_mr **place = &paged_in[quirks.pagings_in++ % MOST_PAGED_IN];
    if (count != 1 || pieces->lkey != ON_DEMAND_KEY || flags != IBV_ADVISE_MR_FLAG_FLUSH)
        abort();
    *place = REAL(ibv_reg_mr_iova2)(
        pd, (void *)pieces->addr, pieces->length, pieces->addr,
        advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0);
    return *place ? 0 : EFAULT;
}

static uint32_t paged_key(const struct ibv_sge *piece)
{
    for (uint64_t back = 1; back <= MOST_PAGED_IN && back <= quirks.pagings_in; back++) {
        const struct ibv_mr *mr = paged_in[(quirks.pagings_in - back) % MOST_PAGED_IN];
        if (mr && piece->addr - (uintptr_t)mr->addr < mr->length)
            return mr->lkey;
    }
    abort();
}

static int query(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                 struct ibv_device_attr_ex *attributes, size_t size)
{
    int error = real_query(context, input, attributes, size);
    if (quirks.on_demand && size >= sizeof *attributes) {
        attributes->odp_caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
        attributes->odp_caps.per_transport_caps.rc_odp_caps =
            IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ;
    }
    return error;
}

/* ---- Queues ---- */

/* Broadcom's library leaves errno as it was, which may be anything. */
EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    if (quirks.no_datagrams && qp_init_attr->qp_type == IBV_QPT_UD) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    if (quirks.broadcom && qp_init_attr->cap.max_inline_data > 96) {
        errno = EAGAIN;
        return NULL;
    }
    return REAL(ibv_create_qp)(pd, qp_init_attr);
}

EXPORTED int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    if (quirks.broken_datagrams && qp->qp_type == IBV_QPT_UD)
        return EIO;
    if ((attr_mask & IBV_QP_AV) && quirks.slow_neighbours > 0) {
        quirks.slow_neighbours--;
        return ETIMEDOUT;
    }
    if (attr_mask & IBV_QP_AV)
        quirks.traffic_class = attr->ah_attr.grh.traffic_class;
    return REAL(ibv_modify_qp)(qp, attr, attr_mask);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    bool writes = request->opcode == IBV_WR_RDMA_WRITE && request->num_sge > 0;
    bool reads = request->opcode == IBV_WR_RDMA_READ;
    quirks.writes += writes;
    quirks.reads += reads;
    quirks.unread_writes = reads ? 0 : quirks.unread_writes + writes;
    if ((uint64_t)request->num_sge > quirks.most_pieces)
        quirks.most_pieces = (uint64_t)request->num_sge;
    for (int i = 0; i < request->num_sge; i++) {
        if (request->sg_list[i].lkey == ON_DEMAND_KEY)
            request->sg_list[i].lkey = paged_key(&request->sg_list[i]);
    }
    return real_ops.post_send(qp, request, bad);
}

/* Broadcom's library spoils the top 8 bits of a datagram's source. */
static int poll_queue(struct ibv_cq *queue, int capacity, struct ibv_wc *completions)
{
    int count = real_ops.poll_cq(queue, capacity, completions);
    for (int i = 0; quirks.broadcom && i < count; i++)
        completions[i].src_qp ^= 0x200000;
    return count;
}

EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = REAL(ibv_open_device)(device);
    if (!context || !quirks.active)
        return context;
    struct verbs_context *extended = verbs_get_ctx(context);
    real_ops = context->ops;
    real_query = extended->query_device_ex;
    context->ops.post_send = post_send;
    context->ops.poll_cq = poll_queue;
    extended->query_device_ex = query;
    extended->advise_mr = page_in;
    return context;
}
