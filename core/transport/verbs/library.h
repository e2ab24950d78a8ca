/*
 * rdma-core, loaded when a device is first wanted, so that the same library runs where it is
 * absent. Without its headers SN_HAVE_VERBS is 0, and this directory has only
 * sn_verbs_not_built_in.
 *
 * Posting, polling and arming are inline in verbs.h, and are called as usual. Every other function
 * is called through a table here: ibv_create_cq(...) is sn_ibv.create_cq(...).
 */
#ifndef SN_TRANSPORT_VERBS_LIBRARY_H
#define SN_TRANSPORT_VERBS_LIBRARY_H

#include "base/error.h"
#include "base/symbols.h"

#ifndef SN_HAVE_VERBS
#if __has_include(<infiniband/verbs.h>) && __has_include(<rdma/rdma_cma.h>)
#define SN_HAVE_VERBS 1
#else
#define SN_HAVE_VERBS 0
#endif
#endif

static inline int32_t sn_verbs_not_built_in(void)
{
    return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                   "it is not built in: install the headers of libibverbs and librdmacm, and "
                   "build again with -Drdma=enabled");
}

#if SN_HAVE_VERBS

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

/* clang-format off */
#define SN_IBV_FUNCTIONS(X) \
    X(get_device_list) X(free_device_list) X(open_device) X(close_device) X(query_device) \
    X(query_port) X(query_gid) X(alloc_pd) X(dealloc_pd) X(dereg_mr) X(create_comp_channel) \
    X(destroy_comp_channel) X(create_cq) X(destroy_cq) X(get_cq_event) X(ack_cq_events) \
    X(create_srq) X(destroy_srq) X(create_qp) X(modify_qp) X(destroy_qp) \
    X(create_ah) X(destroy_ah) X(get_async_event) X(ack_async_event) X(event_type_str) \
    X(wc_status_str) X(query_pkey) X(fork_init)

#define SN_RDMA_FUNCTIONS(X) \
    X(create_event_channel) X(destroy_event_channel) X(get_cm_event) X(ack_cm_event) \
    X(create_id) X(destroy_id) X(bind_addr) X(listen) X(resolve_addr) X(resolve_route) \
    X(connect) X(accept) X(reject) X(event_str)
/* clang-format on */

/* NOLINTBEGIN(bugprone-macro-parentheses): `name` is a declarator. */
#define SN_IBV_FIELD(name) __typeof__(ibv_##name) *name;
#define SN_RDMA_FIELD(name) __typeof__(rdma_##name) *name;
/* NOLINTEND(bugprone-macro-parentheses) */

/* Those that are spelt out are newer than some of the headers that this builds with. */
extern struct sn_ibv {
    SN_IBV_FUNCTIONS(SN_IBV_FIELD)
    struct ibv_mr *(*reg_mr_iova2)(struct ibv_pd *pd, void *data, size_t size, uint64_t base,
                                   unsigned access);
    /* These may be NULL. */
    struct ibv_mr *(*reg_dmabuf_mr)(struct ibv_pd *pd, uint64_t offset, size_t size, uint64_t base,
                                    int fd, int access);
    int (*is_fork_initialized)(void);
} sn_ibv;

extern struct sn_rdma {
    SN_RDMA_FUNCTIONS(SN_RDMA_FIELD)
    int (*init_qp_attr)(struct rdma_cm_id *id, struct ibv_qp_attr *attributes, int *mask);
    int (*establish)(struct rdma_cm_id *id);
} sn_rdma;

/* Looks the symbols up unless `loaded` is set, and sets it. The failure says what is missing. */
int32_t sn_verbs_load_once(bool *loaded, const char *file, const struct sn_symbol *symbols,
                           size_t count);

/* Each fills its table, once. */
int32_t sn_verbs_load(void);
int32_t sn_verbs_load_cm(void);

#endif
#endif
