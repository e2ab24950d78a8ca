/* The exported functions, and the rules for making and modifying DC queue pairs. */
#include "double.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ADDRESSING = IBV_QP_PKEY_INDEX | IBV_QP_PORT
};

static const struct transition {
    bool is_target;
    enum ibv_qp_state from, to;
    int required, optional;
} transitions[] = {
    {true, IBV_QPS_RESET, IBV_QPS_INIT, ADDRESSING | IBV_QP_ACCESS_FLAGS, 0},
    {true, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_MIN_RNR_TIMER, 0},
    {false, IBV_QPS_RESET, IBV_QPS_INIT, ADDRESSING, 0},
    {false, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_AV},
    {false, IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
     0},
    {false, IBV_QPS_RTS, IBV_QPS_ERR, 0, 0},
    {false, IBV_QPS_ERR, IBV_QPS_ERR, 0, 0},
    {false, IBV_QPS_RTS, IBV_QPS_RESET, 0, 0},
    {false, IBV_QPS_ERR, IBV_QPS_RESET, 0, 0},
};

EXPORTED struct dc_double_facts dc_double_facts;

void breach(const char *rule)
{
    fprintf(stderr, "DC double: %s.\n", rule);
    abort();
}

static void find_real(void *pointer, const char *name)
{
    void *function = dlsym(RTLD_NEXT, name);
    REQUIRE(function, "libibverbs must be loaded");
    memcpy(pointer, &function, sizeof function);
}

int real_modify(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    __typeof__(ibv_modify_qp) *modify;
    find_real(&modify, "ibv_modify_qp");
    return modify(qp, attributes, mask);
}

int real_destroy(struct ibv_qp *qp)
{
    __typeof__(ibv_destroy_qp) *destroy;
    find_real(&destroy, "ibv_destroy_qp");
    return destroy(qp);
}

/* NULL for a real queue pair. */
static struct dc_qp *dc_of(struct ibv_qp *qp)
{
    return qp->qp_type == IBV_QPT_DRIVER ? (struct dc_qp *)qp : NULL;
}

/* ---- Making ---- */

EXPORTED bool mlx5dv_is_supported(struct ibv_device *device)
{
    return strncmp(device->name, "rxe", 3) == 0;
}

EXPORTED int mlx5dv_query_device(struct ibv_context *ctx_in, struct mlx5dv_context *attrs_out)
{
    (void)ctx_in;
    attrs_out->comp_mask &= dc_double_facts.bonded_ports ? MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS : 0;
    attrs_out->num_lag_ports = (uint8_t)dc_double_facts.bonded_ports;
    return 0;
}

static void check_creation(const struct ibv_qp_init_attr_ex *wishes,
                           const struct mlx5dv_qp_init_attr *dc)
{
    REQUIRE(wishes->qp_type == IBV_QPT_DRIVER, "a DC queue pair has the type IBV_QPT_DRIVER");
    REQUIRE(dc->comp_mask == MLX5DV_QP_INIT_ATTR_MASK_DC, "the mlx5 mask names DC alone");
    REQUIRE(wishes->pd && wishes->send_cq && wishes->recv_cq, "it needs a domain and both queues");
    if (dc->dc_init_attr.dc_type == MLX5DV_DCTYPE_DCT) {
        REQUIRE(wishes->comp_mask == IBV_QP_INIT_ATTR_PD, "a target's mask has only the domain");
        REQUIRE(wishes->srq, "a target needs a shared receive queue");
        return;
    }
    REQUIRE(dc->dc_init_attr.dc_type == MLX5DV_DCTYPE_DCI, "it is a target or an initiator");
    REQUIRE(wishes->comp_mask == (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS),
            "an initiator's mask has the domain and the operations");
    REQUIRE(wishes->cap.max_recv_wr == 0 && wishes->cap.max_recv_sge == 0,
            "an initiator has no receive queue");
    REQUIRE(wishes->cap.max_send_wr > 0 && wishes->cap.max_send_sge > 0, "an initiator has slots");
    REQUIRE(wishes->cap.max_send_sge <= MOST_PIECES && wishes->cap.max_inline_data <= MOST_INLINE,
            "this double has only so much room in a request");
    REQUIRE(dc->dc_init_attr.dct_access_key == 0, "an initiator's key is left 0");
}

EXPORTED struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context,
                                         struct ibv_qp_init_attr_ex *qp_attr,
                                         struct mlx5dv_qp_init_attr *mlx5_qp_attr)
{
    check_creation(qp_attr, mlx5_qp_attr);
    struct dc_qp *dc = malloc(sizeof *dc);
    REQUIRE(dc, "the double needs memory");
    *dc = (struct dc_qp){.builder.qp_base = {.context = context,
                                             .qp_context = qp_attr->qp_context,
                                             .pd = qp_attr->pd,
                                             .send_cq = qp_attr->send_cq,
                                             .recv_cq = qp_attr->recv_cq,
                                             .srq = qp_attr->srq,
                                             .qp_type = IBV_QPT_DRIVER},
                         .is_target = mlx5_qp_attr->dc_init_attr.dc_type == MLX5DV_DCTYPE_DCT,
                         .key = mlx5_qp_attr->dc_init_attr.dct_access_key,
                         .operations = qp_attr->send_ops_flags,
                         .limits = qp_attr->cap,
                         .slots = qp_attr->cap.max_send_wr,
                         .fd = -1};
    if (!dc->is_target)
        initiator_init(dc);
    if (fabric_add(dc))
        return &dc->builder.qp_base;
    free(dc->works);
    free(dc);
    return NULL;
}

EXPORTED int ibv_destroy_qp(struct ibv_qp *qp)
{
    struct dc_qp *dc = dc_of(qp);
    if (!dc)
        return real_destroy(qp);
    REQUIRE(dc->step == OUTSIDE, "a batch of requests must be completed");
    fabric_remove(dc);
    initiator_free(dc);
    return 0;
}

EXPORTED struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    REQUIRE(dc_of(qp) && !dc_of(qp)->is_target, "only an initiator has the posting calls");
    return &dc_of(qp)->builder;
}

EXPORTED struct mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(struct ibv_qp_ex *qp)
{
    return &((struct dc_qp *)qp)->addresser;
}

/* ---- Modifying ---- */

static void check_transition(const struct dc_qp *dc, enum ibv_qp_state to, int mask)
{
    REQUIRE(mask & IBV_QP_STATE, "each mask has the state");
    for (size_t i = 0; i < sizeof transitions / sizeof *transitions; i++) {
        const struct transition *each = &transitions[i];
        if (each->is_target != dc->is_target || each->from != dc->builder.qp_base.state ||
            each->to != to)
            continue;
        REQUIRE((mask & ~each->optional) == (each->required | IBV_QP_STATE), "masks are exact");
        return;
    }
    breach("there is no such change of state");
}

static void keep_attributes(struct dc_qp *dc, const struct ibv_qp_attr *given)
{
    struct ibv_qp_attr *kept = &dc->attributes;
    if (given->qp_state == IBV_QPS_INIT) {
        *kept = (struct ibv_qp_attr){.port_num = given->port_num,
                                     .qp_access_flags = given->qp_access_flags};
    } else if (given->qp_state == IBV_QPS_RTR) {
        REQUIRE(given->ah_attr.is_global && given->ah_attr.port_num == kept->port_num,
                "on RoCE the vector has a global route, and the port");
        kept->path_mtu = given->path_mtu;
        kept->ah_attr = given->ah_attr;
        kept->min_rnr_timer = given->min_rnr_timer;
        REQUIRE(ibv_query_gid(dc->builder.qp_base.context, kept->port_num,
                              kept->ah_attr.grh.sgid_index, &dc->gid) == 0,
                "the vector names a GID");
    } else if (given->qp_state == IBV_QPS_RTS) {
        REQUIRE(given->max_rd_atomic > 0, "reads need a depth");
        kept->timeout = given->timeout;
        kept->retry_cnt = given->retry_cnt;
        kept->rnr_retry = given->rnr_retry;
        kept->max_rd_atomic = given->max_rd_atomic;
    }
}

EXPORTED int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    struct dc_qp *dc = dc_of(qp);
    if (!dc)
        return real_modify(qp, attr, attr_mask);
    lock();
    check_transition(dc, attr->qp_state, attr_mask);
    keep_attributes(dc, attr);
    if (attr->qp_state == IBV_QPS_ERR)
        initiator_halt(dc);
    else if (attr->qp_state == IBV_QPS_RESET)
        initiator_reset(dc);
    qp->state = attr->qp_state;
    dc->bonded_port = 0;
    unlock();
    /* A target has no number before this. */
    return dc->is_target && qp->state == IBV_QPS_RTR && !fabric_listen(dc) ? errno : 0;
}

EXPORTED int mlx5dv_modify_qp_lag_port(struct ibv_qp *qp, uint8_t port_num)
{
    struct dc_qp *dc = dc_of(qp);
    REQUIRE(dc && !dc->is_target && qp->state == IBV_QPS_RTS,
            "only an initiator that is ready to send is given a port");
    REQUIRE(port_num >= 1 && port_num <= dc_double_facts.bonded_ports, "ports count from 1");
    dc->bonded_port = port_num;
    return 0;
}
