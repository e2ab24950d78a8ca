/*
 * What a domain has its own device do: bind memory windows, and apply atomics to its own memory.
 * Both take a queue pair, and this one is connected to itself. It is made at first use, and each
 * request is waited for. So a window can be closed at any time, whatever state a link is in, and a
 * request that the device refuses harms no link.
 */
#include "transport/verbs/verbs.h"

#if SN_HAVE_VERBS

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

#define RETRY_TIME (500 * SN_MILLISECOND)
#define LONGEST_WAIT (4 * RETRY_TIME)
#define LONGEST_SPIN (20 * SN_MICROSECOND)
/* A failure may hold a worker up, so the next try waits this long. */
#define PAUSE_AFTER_FAILURE (8 * SN_SECOND)

struct sn_verbs_window {
    struct sn_registration base;
    struct ibv_mw *handle;
    struct sn_verbs_window *next_spare;
};

static struct sn_verbs_domain *domain_of(const struct sn_registration *registration)
{
    return SN_CONTAINER(registration->md, struct sn_verbs_domain, md);
}

/* ---- The queue pair. These are called with the lock held. ---- */

static void destroy_queues(struct sn_verbs_loopback *loop)
{
    if (loop->qp)
        sn_ibv.destroy_qp(loop->qp);
    if (loop->cq)
        sn_ibv.destroy_cq(loop->cq);
    loop->qp = NULL;
    loop->cq = NULL;
}

static int32_t give_up(struct sn_verbs_loopback *loop, int32_t status)
{
    destroy_queues(loop);
    loop->next_try = sn_now() + PAUSE_AFTER_FAILURE;
    return status;
}

static int connect_to_itself(const struct sn_verbs_domain *domain, struct ibv_qp *qp)
{
    static const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
                 {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
                 {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                   IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC}};
    struct sn_verbs_patience patience = sn_verbs_patience(RETRY_TIME);
    struct ibv_qp_attr attributes = {.pkey_index = domain->pkey_index,
                                     .port_num = domain->port_number,
                                     .qp_access_flags = sn_verbs_remote_access(domain),
                                     .ah_attr = sn_verbs_vector(domain, &domain->address),
                                     .path_mtu = domain->port.active_mtu,
                                     .dest_qp_num = qp->qp_num,
                                     .max_dest_rd_atomic = 1,
                                     .max_rd_atomic = 1,
                                     .min_rnr_timer = SN_VERBS_RNR_TIMER,
                                     .timeout = patience.timeout,
                                     .retry_cnt = patience.retry_count};
    int error = 0;
    for (size_t i = 0; error == 0 && i < SN_COUNT(steps); i++) {
        attributes.qp_state = steps[i].state;
        error = sn_ibv.modify_qp(qp, &attributes, steps[i].mask | IBV_QP_STATE);
    }
    return error;
}

static int32_t make_ready(struct sn_verbs_domain *domain)
{
    enum {
        DEPTH = 4
    };
    struct sn_verbs_loopback *loop = &domain->loopback;
    if (loop->qp)
        return SENNIT_OK;
    if (sn_now() < loop->next_try)
        return SN_FAIL(SENNIT_ERR_UNREACHABLE, "%s has just failed to reach itself.", domain->name);
    loop->cq = sn_ibv.create_cq(domain->context, DEPTH, NULL, NULL, 0);
    struct ibv_qp_init_attr attributes = {
        .send_cq = loop->cq,
        .recv_cq = loop->cq,
        .cap = {.max_send_wr = DEPTH, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1};
    loop->qp = loop->cq ? sn_ibv.create_qp(domain->pd, &attributes) : NULL;
    int error = loop->qp ? connect_to_itself(domain, loop->qp) : errno;
    if (loop->qp && error == 0)
        return SENNIT_OK;
    sn_verbs_fail("Cannot connect a queue pair to itself", error);
    return give_up(loop, SENNIT_ERR_UNREACHABLE);
}

/* Waits for the request whose posting has returned `error`. */
static int32_t await_request(struct sn_verbs_loopback *loop, int error, const char *what)
{
    struct ibv_wc completion = {.status = IBV_WC_RESP_TIMEOUT_ERR};
    if (error != 0)
        return sn_verbs_fail(what, error);
    uint64_t start = sn_now(), waited = 0;
    while (ibv_poll_cq(loop->cq, 1, &completion) == 0 && waited < LONGEST_WAIT) {
        if ((waited = sn_now() - start) > LONGEST_SPIN)
            sched_yield();
    }
    if (completion.status == IBV_WC_SUCCESS)
        return SENNIT_OK;
    return give_up(
        loop, SN_FAIL(SENNIT_ERR_SYSTEM, "%s: %s.", what, sn_ibv.wc_status_str(completion.status)));
}

/* ---- Memory windows. Making one costs as much as a registration, so they are kept. ---- */

/* A size of 0 closes the window. */
static int32_t bind_window(struct sn_verbs_domain *domain, struct ibv_mw *handle,
                           struct sn_registration *whole, uint64_t base, uint64_t size)
{
    struct ibv_mw_bind request = {.send_flags = IBV_SEND_SIGNALED,
                                  .bind_info = {.mr = sn_verbs_region_of(whole),
                                                .addr = base,
                                                .length = size,
                                                .mw_access_flags = IBV_ACCESS_REMOTE_READ}};
    int32_t status = make_ready(domain);
    if (status < 0)
        return status;
    return await_request(&domain->loopback, ibv_bind_mw(domain->loopback.qp, handle, &request),
                         "Cannot bind a memory window");
}

static void free_window(struct sn_verbs_window *window)
{
    ibv_dealloc_mw(window->handle);
    free(window);
}

static struct sn_verbs_window *take_window(struct sn_verbs_domain *domain)
{
    struct sn_verbs_window *window = domain->loopback.spare_windows;
    if (window) {
        domain->loopback.spare_windows = window->next_spare;
        return window;
    }
    if ((window = malloc(sizeof *window)) &&
        (window->handle = ibv_alloc_mw(domain->pd, IBV_MW_TYPE_1)))
        return window;
    sn_verbs_fail("Cannot make a memory window", errno);
    free(window);
    return NULL;
}

int32_t sn_verbs_open_window(struct sn_registration *whole, uint64_t base, uint64_t size,
                             struct sn_registration **result)
{
    struct sn_verbs_domain *domain = domain_of(whole);
    pthread_mutex_lock(&domain->loopback.lock);
    int32_t status = make_ready(domain);
    struct sn_verbs_window *window = status >= 0 ? take_window(domain) : NULL;
    status =
        window ? bind_window(domain, window->handle, whole, base, size) : SENNIT_ERR_NO_RESOURCE;
    pthread_mutex_unlock(&domain->loopback.lock);
    if (window && status >= 0) {
        window->base = (struct sn_registration){.remote_key = window->handle->rkey};
        *result = &window->base;
    } else if (window) {
        free_window(window);
    }
    return status;
}

/* One that cannot be closed is destroyed, which closes it too. */
void sn_verbs_close_window(struct sn_registration *registration)
{
    struct sn_verbs_window *window = SN_CONTAINER(registration, struct sn_verbs_window, base);
    struct sn_verbs_domain *domain = domain_of(registration);
    struct sn_registration *whole = registration->whole;
    pthread_mutex_lock(&domain->loopback.lock);
    if (bind_window(domain, window->handle, whole, 0, 0) >= 0) {
        window->next_spare = domain->loopback.spare_windows;
        domain->loopback.spare_windows = window;
    } else {
        free_window(window);
    }
    pthread_mutex_unlock(&domain->loopback.lock);
    sn_registration_unreference(whole);
}

/* ---- Atomics ---- */

int32_t sn_verbs_compare_swap(struct sn_registration *memory, uint64_t offset, uint64_t *word,
                              uint64_t replacement)
{
    struct sn_verbs_domain *domain = domain_of(memory);
    struct sn_verbs_loopback *loop = &domain->loopback;
    pthread_mutex_lock(&loop->lock);
    int32_t status =
        loop->result ? SENNIT_OK : sn_register_word(&domain->md, SN_LOCAL_WRITE, &loop->result);
    if (status >= 0 && (status = make_ready(domain)) >= 0) {
        struct ibv_sge result = {(uintptr_t)loop->result->data, sizeof *word,
                                 loop->result->local_key};
        struct ibv_send_wr *bad, request = {.sg_list = &result,
                                            .num_sge = 1,
                                            .opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
                                            .wr.atomic = {.remote_addr = memory->base + offset,
                                                          .compare_add = *word,
                                                          .swap = replacement,
                                                          .rkey = memory->remote_key}};
        status =
            await_request(loop, ibv_post_send(loop->qp, &request, &bad), "Cannot apply an atomic");
        *word = sn_load64(loop->result->data);
    }
    pthread_mutex_unlock(&loop->lock);
    return status;
}

void sn_verbs_loopback_close(struct sn_verbs_loopback *loop)
{
    destroy_queues(loop);
    sn_unregister_word(loop->result);
    while (loop->spare_windows) {
        struct sn_verbs_window *window = loop->spare_windows;
        loop->spare_windows = window->next_spare;
        free_window(window);
    }
    pthread_mutex_destroy(&loop->lock);
}

#endif
