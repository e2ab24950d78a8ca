/*
 * Carries setup messages as datagrams, between one small UD queue pair in each worker. This is the
 * default, because it needs no IP address.
 */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

enum {
    DEPTH = 256,
    BATCH = 16,
    QUEUE_KEY = 0x53524331,
    NUMBER_SIZE = 3,
    REQUESTS_BEFORE_DOUBT = 5,
    LONGEST_DATAGRAM = 4 * SN_KIB,
    PSN_MASK = 0xffffff
};

struct sn_rc_datagram {
    struct ibv_qp *qp;
    struct ibv_cq *cq;
    struct sn_verbs_pool pool;
    /* Every receive ends in this one buffer: a datagram that did not fit would break the pair. */
    struct sn_verbs_pool spill_pool;
    struct sn_verbs_buffer *spill;
    struct sn_verbs_handles handles;
    uint32_t sends;
};

static int32_t parse(const struct sn_rc_address *place, struct sn_verbs_address *address,
                     uint32_t *number)
{
    *number = 0;
    memcpy(number, place->bytes, NUMBER_SIZE);
    return sn_verbs_address_parse(address, place->bytes + NUMBER_SIZE,
                                  sn_excess(place->size, NUMBER_SIZE));
}

void sn_rc_datagram_describe(const struct sn_rc_address *place, struct sn_text *text)
{
    struct sn_verbs_address address;
    uint32_t number;
    if (parse(place, &address, &number) >= 0)
        sn_verbs_describe(&address, text);
}

/* ---- Sending ---- */

/* A datagram that finds no room is dropped, since requests are repeated anyway. */
static int32_t send_setup(struct sn_rc_port *port, const struct sn_rc_address *to,
                          const struct sn_rc_setup *setup)
{
    struct sn_rc_datagram *ud = port->ud;
    struct sn_verbs_address address;
    struct ibv_send_wr request = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}, *bad;
    int32_t status = parse(to, &address, &request.wr.ud.remote_qpn);
    if (status < 0 || (status = sn_verbs_handle_to(&ud->handles, &address, &request.wr.ud.ah)) < 0)
        return status;
    struct sn_verbs_buffer *buffer = ud->sends < DEPTH ? sn_verbs_pool_take(&ud->pool) : NULL;
    if (!buffer)
        return SENNIT_OK;
    memcpy(buffer->data, setup, sizeof *setup);
    request.wr_id = (uintptr_t)buffer + 1;
    request.sg_list = &(struct ibv_sge){(uintptr_t)buffer->data, sizeof *setup, buffer->local_key};
    request.num_sge = 1;
    request.wr.ud.remote_qkey = QUEUE_KEY;
    if (ibv_post_send(ud->qp, &request, &bad) == 0)
        ud->sends++;
    else
        sn_verbs_pool_give(&ud->pool, buffer);
    return SENNIT_OK;
}

static int32_t tell_peer(struct sn_rc_link *rc, enum sn_rc_setup_type type)
{
    const struct sn_rc_setup setup = sn_rc_setup_of(rc, type);
    return send_setup(sn_rc_port(rc), &rc->peer, &setup);
}

static int32_t describe_pair(struct sn_rc_link *rc, const struct sn_rc_setup *theirs,
                             struct ibv_qp_attr *attributes, int *mask)
{
    const struct sn_verbs_domain *domain = sn_rc_port(rc)->domain;
    struct sn_verbs_address address;
    uint32_t qp_number;
    int32_t status = parse(&rc->peer, &address, &qp_number);
    if (status < 0 || (status = sn_verbs_check_reach(domain, &address)) < 0)
        return status;
    /* Packets of an earlier pair with the same number must not pass for this one's. */
    attributes->rq_psn = attributes->sq_psn =
        (uint32_t)(rc->node.key + UINT64_C(0x9e3779) * rc->epoch) & PSN_MASK;
    attributes->ah_attr = sn_verbs_vector(domain, &address);
    attributes->path_mtu = (enum ibv_mtu)sn_min(domain->port.active_mtu, theirs->mtu);
    attributes->dest_qp_num = theirs->qp_number;
    if (attributes->qp_state == IBV_QPS_RTR)
        *mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    else if (attributes->qp_state == IBV_QPS_RTS)
        *mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    return SENNIT_OK;
}

/* The peer's MAC address may have changed, so after some silence its handle is made again. */
static int32_t request(struct sn_rc_link *rc)
{
    struct sn_rc_datagram *ud = sn_rc_port(rc)->ud;
    struct sn_verbs_address address;
    uint32_t number;
    if (++rc->requests == REQUESTS_BEFORE_DOUBT && ud->sends == 0 &&
        parse(&rc->peer, &address, &number) >= 0)
        sn_verbs_handle_forget(&ud->handles, &address);
    return tell_peer(rc, SN_RC_REQUEST);
}

static int32_t reply(struct sn_rc_link *rc, void *call, const struct sn_rc_setup *theirs)
{
    (void)call;
    int32_t status = theirs ? sn_rc_pair_connect(rc, theirs, describe_pair) : SENNIT_OK;
    return status < 0 ? status : tell_peer(rc, SN_RC_REPLY);
}

/* Here `call` is the caller's address. */
static void refuse(struct sn_rc_port *port, void *call, const struct sn_rc_setup *refusal)
{
    send_setup(port, call, refusal);
}

/* A peer that has not answered yet is told when it does. */
static void hang_up(struct sn_rc_link *rc)
{
    if (rc->link.reached)
        tell_peer(rc, SN_RC_REFUSAL);
}

/* ---- Receiving ---- */

static int post_receive(struct sn_rc_datagram *ud, struct sn_verbs_buffer *buffer)
{
    struct ibv_sge pieces[] = {
        {(uintptr_t)buffer->data, ud->pool.buffer_size, buffer->local_key},
        {(uintptr_t)ud->spill->data, LONGEST_DATAGRAM, ud->spill->local_key}};
    struct ibv_recv_wr request = {.wr_id = (uintptr_t)buffer, .sg_list = pieces, .num_sge = 2};
    struct ibv_recv_wr *bad;
    return ibv_post_recv(ud->qp, &request, &bad);
}

static void take_setup(struct sn_rc_port *port, struct sn_rc_setup *setup)
{
    struct sn_rc_link *rc = sn_rc_link_named_in(port, setup);
    if (setup->type == SN_RC_REQUEST) {
        sn_rc_take_request(port, &setup->place, setup);
    } else if (setup->type == SN_RC_REFUSAL && rc) {
        sn_rc_take_refusal(rc, setup);
    } else if (setup->type == SN_RC_REPLY && rc) {
        sn_rc_take_reply(rc, setup, describe_pair);
    } else if (setup->type == SN_RC_REPLY) {
        /* It answers a repeat that outlasted its link. */
        const struct sn_rc_setup gone = sn_rc_refusal_of(setup, SN_RC_GONE);
        send_setup(port, &setup->place, &gone);
    }
}

/* A send that fails stops the queue pair's sending until it is told to go on. */
static void take_send_completion(struct sn_rc_datagram *ud, const struct ibv_wc *completion)
{
    struct ibv_qp_attr ready = {.qp_state = IBV_QPS_RTS, .cur_qp_state = IBV_QPS_SQE};
    ud->sends--;
    sn_verbs_pool_give(&ud->pool, (struct sn_verbs_buffer *)(uintptr_t)(completion->wr_id - 1));
    if (completion->status != IBV_WC_SUCCESS && completion->status != IBV_WC_WR_FLUSH_ERR)
        sn_ibv.modify_qp(ud->qp, &ready, IBV_QP_STATE | IBV_QP_CUR_STATE);
}

/*
 * Answering an address where nothing is could block for a second, so a message must name its true
 * source. A refusal gets no answer, and need not. Broadcom's library reports only the low 16 bits
 * of the source's queue pair number correctly.
 */
static bool names_its_sender(const struct sn_rc_setup *setup, const struct ibv_wc *completion,
                             const char *header)
{
    struct sn_verbs_address address;
    uint32_t number;
    return setup->type == SN_RC_REFUSAL || (parse(&setup->place, &address, &number) >= 0 &&
                                            (uint16_t)number == (uint16_t)completion->src_qp &&
                                            sn_verbs_came_from(&address, completion, header));
}

static void take_receive_completion(struct sn_rc_port *port, const struct ibv_wc *completion)
{
    struct sn_verbs_buffer *buffer = (struct sn_verbs_buffer *)(uintptr_t)completion->wr_id;
    struct sn_rc_setup setup;
    if (completion->status != IBV_WC_SUCCESS)
        return;
    memcpy(&setup, buffer->data + SN_VERBS_GRH_SIZE, sizeof setup);
    bool sound = completion->byte_len >= SN_VERBS_GRH_SIZE + sizeof setup &&
                 names_its_sender(&setup, completion, buffer->data);
    post_receive(port->ud, buffer);
    if (sound)
        take_setup(port, &setup);
}

/* The queue is always armed. What comes after that raises another event, so one queueful is all. */
void sn_rc_datagram_completed(struct sn_rc_port *port)
{
    struct ibv_wc completions[BATCH];
    ibv_req_notify_cq(port->ud->cq, 0);
    for (int left = 2 * DEPTH, count = BATCH; left > 0 && count == BATCH; left -= count) {
        count = ibv_poll_cq(port->ud->cq, BATCH, completions);
        for (int i = 0; i < count; i++) {
            if (completions[i].wr_id % 2 != 0)
                take_send_completion(port->ud, &completions[i]);
            else
                take_receive_completion(port, &completions[i]);
        }
    }
}

/* ---- Opening and closing ---- */

static int start_receiving(struct sn_rc_datagram *ud)
{
    int error = 0;
    for (int i = 0; error == 0 && i < DEPTH; i++) {
        struct sn_verbs_buffer *buffer = sn_verbs_pool_take(&ud->pool);
        error = buffer ? post_receive(ud, buffer) : ENOMEM;
    }
    return error != 0 ? error : ibv_req_notify_cq(ud->cq, 0);
}

static int32_t open_datagram(struct sn_rc_port *port)
{
    struct sn_rc_datagram *ud = port->ud = calloc(1, sizeof *ud);
    if (!ud)
        return sn_fail_memory();
    sn_verbs_handles_init(&ud->handles, port->domain, port->port.host->seed);
    sn_verbs_pool_init(&ud->pool, port->domain, SN_VERBS_GRH_SIZE + sizeof(struct sn_rc_setup),
                       2 * DEPTH);
    sn_verbs_pool_init(&ud->spill_pool, port->domain, LONGEST_DATAGRAM, 1);
    int32_t status = sn_verbs_pool_grow(&ud->spill_pool);
    if (status < 0 || (status = sn_verbs_create_cq(&port->events, 2 * DEPTH, &ud->cq)) < 0)
        return status;
    ud->spill = sn_verbs_pool_take(&ud->spill_pool);
    struct ibv_qp_init_attr attributes = {
        .qp_context = &port->events,
        .send_cq = ud->cq,
        .recv_cq = ud->cq,
        .cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 2},
        .qp_type = IBV_QPT_UD};
    if (!(ud->qp = sn_ibv.create_qp(port->domain->pd, &attributes)))
        return sn_verbs_fail("Cannot make a queue pair for connecting", errno);
    if ((status = sn_verbs_start_datagrams(port->domain, ud->qp, QUEUE_KEY, IBV_QPS_RTS)) < 0)
        return status;
    int error = start_receiving(ud);
    if (error != 0)
        return sn_verbs_fail("Cannot make a queue pair for connecting", error);
    memcpy(port->place.bytes, &ud->qp->qp_num, NUMBER_SIZE);
    port->place.size =
        (uint8_t)(NUMBER_SIZE +
                  sn_verbs_address_pack(&port->domain->address, port->place.bytes + NUMBER_SIZE));
    return SENNIT_OK;
}

/* The last datagrams tell peers that their links have ended. */
static void await_sends(struct sn_rc_datagram *ud)
{
    uint64_t deadline = sn_now() + 100 * SN_MILLISECOND;
    while (ud->sends > 0 && sn_now() < deadline) {
        struct ibv_wc completion;
        if (ibv_poll_cq(ud->cq, 1, &completion) == 1)
            ud->sends -= completion.wr_id % 2;
        else
            sched_yield();
    }
}

static void close_datagram(struct sn_rc_port *port)
{
    struct sn_rc_datagram *ud = port->ud;
    if (!ud)
        return;
    await_sends(ud);
    if (ud->qp)
        sn_ibv.destroy_qp(ud->qp);
    if (ud->cq)
        sn_ibv.destroy_cq(ud->cq);
    sn_verbs_handles_free(&ud->handles);
    sn_verbs_pool_free(&ud->pool);
    sn_verbs_pool_free(&ud->spill_pool);
    free(ud);
    port->ud = NULL;
}

const struct sn_rc_connector sn_rc_datagram_connector = {.way = SN_RC_BY_DATAGRAM,
                                                         .open = open_datagram,
                                                         .close = close_datagram,
                                                         .request = request,
                                                         .reply = reply,
                                                         .refuse = refuse,
                                                         .hang_up = hang_up};

#endif
