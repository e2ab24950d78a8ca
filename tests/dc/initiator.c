/* The posting calls and their rules; and an initiator's requests, which end strictly in order. */
#include "double.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

static int (*real_poll)(struct ibv_cq *queue, int capacity, struct ibv_wc *completions);
static bool is_stuck;
/* Destroyed initiators whose completions Soft-RoCE may still have. */
static struct dc_qp *ghosts;

static struct work *work_at(const struct dc_qp *dc, uint64_t count)
{
    return &dc->works[count % dc->slots];
}

/* ---- Doing the work ---- */

static void issue(struct dc_qp *dc, struct work *work, struct wire *wire)
{
    struct ibv_send_wr nothing = {.opcode = IBV_WR_RDMA_WRITE}, *bad;
    struct ibv_send_wr *request = wire ? &work->request : &nothing;
    request->wr_id = (uintptr_t)dc;
    request->send_flags |= IBV_SEND_SIGNALED;
    if (!wire && !dc->echo)
        dc->echo = make_echo(dc);
    REQUIRE(ibv_post_send(wire ? wire->qp : dc->echo, request, &bad) == 0,
            "Soft-RoCE must take the request");
    dc->current = wire;
    dc->issued++;
}

/* Like the card, it finishes with one target before it turns to the next. */
void initiator_advance(struct dc_qp *dc)
{
    while (dc->issued < dc->posted && !is_stuck) {
        struct work *work = work_at(dc, dc->issued);
        struct wire *wire = dc->has_failed ? NULL : wire_for(dc, work);
        if (wire && wire->state == WIRE_CONNECTING)
            return;
        work->verdict = !wire                    ? IBV_WC_WR_FLUSH_ERR
                        : wire->state == WIRE_UP ? IBV_WC_SUCCESS
                                                 : IBV_WC_RETRY_EXC_ERR;
        if (work->verdict != IBV_WC_SUCCESS)
            wire = NULL;
        if (dc->issued > dc->polled && wire != dc->current)
            return;
        issue(dc, work, wire);
        dc->has_failed |= !wire;
    }
}

static void translate(struct dc_qp *dc, struct ibv_wc *completion)
{
    const struct work *work = work_at(dc, dc->polled++);
    struct wire *wire = dc->current;
    bool was_in_error = dc->builder.qp_base.state == IBV_QPS_ERR;
    completion->wr_id = work->id;
    completion->qp_num = dc->builder.qp_base.qp_num;
    if (work->verdict != IBV_WC_SUCCESS)
        completion->status = work->verdict;
    else if (completion->status == IBV_WC_WR_FLUSH_ERR && !was_in_error)
        completion->status = IBV_WC_RETRY_EXC_ERR;
    if (completion->status != IBV_WC_SUCCESS) {
        if (was_in_error)
            completion->status = IBV_WC_WR_FLUSH_ERR;
        completion->opcode = (enum ibv_wc_opcode)0xff;
        dc->builder.qp_base.state = IBV_QPS_ERR;
        dc->has_failed = true;
        if (wire)
            wire_stop(wire);
    }
    initiator_advance(dc);
}

static struct dc_qp *find(struct dc_qp *list, uint64_t id)
{
    while (list && id != (uintptr_t)list)
        list = list->next;
    return list;
}

static int poll_queue(struct ibv_cq *queue, int capacity, struct ibv_wc *completions)
{
    int count = 0, kept = 0;
    while (kept == 0 && (count = real_poll(queue, capacity, completions)) > 0) {
        lock();
        for (int i = 0; i < count; i++) {
            if (find(ghosts, completions[i].wr_id))
                continue;
            struct dc_qp *dc = find(all_qps, completions[i].wr_id);
            if (dc)
                translate(dc, &completions[i]);
            completions[kept++] = completions[i];
        }
        unlock();
    }
    return count < 0 ? count : kept;
}

void initiator_free(struct dc_qp *dc)
{
    free(dc->works);
    if (dc->issued == dc->polled) {
        free(dc);
        return;
    }
    lock();
    dc->next = ghosts;
    ghosts = dc;
    unlock();
}

EXPORTED void dc_double_stick(bool stuck)
{
    lock();
    is_stuck = stuck;
    for (struct dc_qp *dc = all_qps; dc; dc = dc->next)
        initiator_advance(dc);
    unlock();
}

void initiator_halt(struct dc_qp *dc)
{
    if (is_stuck)
        return;
    dc->has_failed = true;
    if (dc->issued > dc->polled && dc->current)
        wire_stop(dc->current);
    initiator_advance(dc);
}

void initiator_reset(struct dc_qp *dc)
{
    REQUIRE(dc->polled == dc->posted, "a reset loses the completions that were not polled");
    for (struct wire *wire = dc->wires, *next; wire; wire = next) {
        next = wire->next;
        if (wire->state == WIRE_GONE)
            wire_destroy(wire);
    }
    dc->current = NULL;
    dc->has_failed = false;
}

/* ---- Posting ---- */

static void start(struct ibv_qp_ex *qp)
{
    struct dc_qp *dc = (struct dc_qp *)qp;
    REQUIRE(dc->step == OUTSIDE, "batches do not nest");
    REQUIRE(qp->qp_base.state == IBV_QPS_RTS || qp->qp_base.state == IBV_QPS_ERR,
            "an initiator must be ready to send");
    dc->step = NEEDS_BUILDER;
    dc->built = dc->posted;
}

static struct ibv_send_wr *build(struct ibv_qp_ex *qp, enum ibv_wr_opcode opcode,
                                 uint64_t operation)
{
    struct dc_qp *dc = (struct dc_qp *)qp;
    REQUIRE(dc->step == NEEDS_BUILDER, "a builder comes after the start, or after a whole request");
    REQUIRE(dc->operations & operation, "an operation must be named when its initiator is made");
    REQUIRE((qp->wr_flags & ~(unsigned)IBV_SEND_FENCE) == IBV_SEND_SIGNALED,
            "every request is signalled");
    REQUIRE(dc->built - dc->polled < dc->slots, "the send queue must not overflow");
    struct work *work = work_at(dc, dc->built);
    *work =
        (struct work){.id = qp->wr_id, .request = {.opcode = opcode, .send_flags = qp->wr_flags}};
    /* The caller must set these before each builder. */
    qp->wr_flags = 0;
    dc->step = NEEDS_ADDRESS;
    return &work->request;
}

static void build_send(struct ibv_qp_ex *qp)
{
    build(qp, IBV_WR_SEND, IBV_QP_EX_WITH_SEND);
}

static void aim(struct ibv_send_wr *request, uint32_t key, uint64_t address)
{
    request->wr.rdma.rkey = key;
    request->wr.rdma.remote_addr = address;
}

static void build_write(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
    aim(build(qp, IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE), key, address);
}

static void build_read(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
    aim(build(qp, IBV_WR_RDMA_READ, IBV_QP_EX_WITH_RDMA_READ), key, address);
}

static void aim_atomic(struct ibv_send_wr *request, uint32_t key, uint64_t address, uint64_t first,
                       uint64_t swap)
{
    REQUIRE(address % sizeof(uint64_t) == 0, "an atomic's word is aligned");
    request->wr.atomic.rkey = key;
    request->wr.atomic.remote_addr = address;
    request->wr.atomic.compare_add = first;
    request->wr.atomic.swap = swap;
}

static void build_add(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint64_t add)
{
    aim_atomic(build(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD), key,
               address, add, 0);
}

static void build_compare_swap(struct ibv_qp_ex *qp, uint32_t key, uint64_t address,
                               uint64_t compare, uint64_t swap)
{
    aim_atomic(build(qp, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP), key,
               address, compare, swap);
}

static void set_address(struct mlx5dv_qp_ex *addresser, struct ibv_ah *handle, uint32_t number,
                        uint64_t key)
{
    struct dc_qp *dc = (struct dc_qp *)((char *)addresser - offsetof(struct dc_qp, addresser));
    struct work *work = work_at(dc, dc->built);
    REQUIRE(dc->step == NEEDS_ADDRESS, "the address comes once, after the builder");
    REQUIRE(handle && handle->pd == dc->builder.qp_base.pd, "the handle is of the same domain");
    REQUIRE(number != 0, "a target has its number only once it is ready to receive");
    work->target_number = number;
    work->key = key;
    dc->step = NEEDS_DATA;
}

static void set_pieces(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *pieces)
{
    struct dc_qp *dc = (struct dc_qp *)qp;
    struct work *work = work_at(dc, dc->built++);
    bool is_atomic = work->request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
                     work->request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
    REQUIRE(dc->step == NEEDS_DATA, "exactly one data setter comes, after the address");
    REQUIRE(count <= dc->limits.max_send_sge, "a request has no more pieces than were asked for");
    REQUIRE(!is_atomic || (count == 1 && pieces->length == sizeof(uint64_t)),
            "an atomic's result is 8 bytes");
    for (size_t i = 0; i < count; i++) {
        REQUIRE(pieces[i].length > 0, "to the card, a piece of length 0 is 2 GiB");
        work->pieces[i] = pieces[i];
    }
    if (count > dc_double_facts.most_pieces)
        dc_double_facts.most_pieces = count;
    dc_double_facts.by_port[dc->bonded_port]++;
    work->request.sg_list = work->pieces;
    work->request.num_sge = (int)count;
    dc->step = NEEDS_BUILDER;
}

static void set_inline(struct ibv_qp_ex *qp, void *bytes, size_t size)
{
    struct dc_qp *dc = (struct dc_qp *)qp;
    struct work *work = work_at(dc, dc->built);
    bool is_send = work->request.opcode == IBV_WR_SEND;
    REQUIRE(is_send || work->request.opcode == IBV_WR_RDMA_WRITE,
            "only a send or a write is inline");
    REQUIRE(size <= dc->limits.max_inline_data, "no more is inline than was asked for");
    memcpy(work->bytes, bytes, size);
    work->request.send_flags |= IBV_SEND_INLINE;
    set_pieces(qp, 1, &(struct ibv_sge){(uintptr_t)work->bytes, (uint32_t)size, 0});
    ++*(is_send ? &dc_double_facts.inline_sends : &dc_double_facts.inline_writes);
}

static int complete(struct ibv_qp_ex *qp)
{
    struct dc_qp *dc = (struct dc_qp *)qp;
    REQUIRE(dc->step == NEEDS_BUILDER, "each request has an address and a data setter");
    dc->step = OUTSIDE;
    lock();
    dc->posted = dc->built;
    initiator_advance(dc);
    unlock();
    return 0;
}

void initiator_init(struct dc_qp *dc)
{
    struct ibv_context_ops *ops = &dc->builder.qp_base.context->ops;
    dc->works = calloc(dc->slots, sizeof *dc->works);
    REQUIRE(dc->works, "the double needs memory");
    dc->builder.wr_start = start;
    dc->builder.wr_send = build_send;
    dc->builder.wr_rdma_write = build_write;
    dc->builder.wr_rdma_read = build_read;
    dc->builder.wr_atomic_fetch_add = build_add;
    dc->builder.wr_atomic_cmp_swp = build_compare_swap;
    dc->builder.wr_set_sge_list = set_pieces;
    dc->builder.wr_set_inline_data = set_inline;
    dc->builder.wr_complete = complete;
    dc->addresser.wr_set_dc_addr = set_address;
    lock();
    if (ops->poll_cq != poll_queue)
        real_poll = ops->poll_cq;
    ops->poll_cq = poll_queue;
    unlock();
}
