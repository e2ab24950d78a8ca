/* Queue pairs and their completion queues: making, connecting, halting and destroying them. */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

/* How long a halted pair may take to flush; and to say that it holds no more shared receives. */
#define FLUSH_PATIENCE (100 * SN_MILLISECOND)
#define LAST_RECEIVE_PATIENCE (50 * SN_MILLISECOND)

uint8_t sn_rc_read_depth(const struct sn_verbs_domain *domain)
{
    enum {
        MOST = 16
    };
    const struct ibv_device_attr *device = &domain->device;
    return (uint8_t)sn_min(
        MOST, sn_min((uint64_t)device->max_qp_rd_atom, (uint64_t)device->max_qp_init_rd_atom));
}

/* ---- Completion queues ---- */

static uint32_t own_receives(const struct sn_rc_port *port)
{
    return port->shared ? 0 : port->window + SN_RC_SPARE_RECEIVES;
}

static uint32_t completions_per_pair(const struct sn_rc_port *port)
{
    return port->send_depth + SN_RC_SPARE_SENDS + own_receives(port);
}

/* Adds a completion queue. Each is several times the size of the last, so there are few to poll. */
static int32_t add_cq(struct sn_rc_port *port)
{
    enum {
        GROWTH = 4
    };
    uint64_t wish = port->cqs ? (uint64_t)GROWTH * port->cqs->capacity
                              : port->shared_capacity + GROWTH * completions_per_pair(port);
    uint32_t capacity = (uint32_t)sn_min(wish, (uint64_t)port->domain->device.max_cqe);
    if (capacity < port->shared_capacity + completions_per_pair(port))
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "the device's completion queues are too short: lower the settings "
                       "rc_send_queue and rc_receive_queue");
    struct sn_rc_cq *cq = malloc(sizeof *cq);
    if (!cq)
        return sn_fail_memory();
    *cq = (struct sn_rc_cq){
        .capacity = capacity, .reserved = port->shared_capacity, .next = port->cqs};
    int32_t status = sn_verbs_create_cq(&port->events, capacity, &cq->handle);
    if (status < 0) {
        free(cq);
        return status;
    }
    /* Another thread may be asleep on the worker. */
    cq->armed = ibv_req_notify_cq(cq->handle, 0) == 0;
    port->cqs = cq;
    return SENNIT_OK;
}

static int32_t find_cq(struct sn_rc_port *port, struct sn_rc_cq **cq)
{
    for (*cq = port->cqs; *cq; *cq = (*cq)->next) {
        if ((*cq)->capacity - (*cq)->reserved >= completions_per_pair(port))
            return SENNIT_OK;
    }
    int32_t status = add_cq(port);
    *cq = port->cqs;
    return status;
}

static bool make_room(struct sn_rc_port *port)
{
    uint32_t capacity = 2 * port->completion_capacity + SN_RC_POLL_BATCH;
    struct ibv_wc *grown = realloc(port->completions, capacity * sizeof *grown);
    if (!grown)
        return false;
    port->completions = grown;
    port->completion_capacity = capacity;
    return true;
}

uint32_t sn_rc_poll(struct sn_rc_port *port)
{
    uint32_t before = port->completion_count;
    for (struct sn_rc_cq *cq = port->cqs; cq; cq = cq->next) {
        if (SN_UNLIKELY(port->completion_capacity - port->completion_count < SN_RC_POLL_BATCH) &&
            !make_room(port))
            break;
        int count =
            ibv_poll_cq(cq->handle, SN_RC_POLL_BATCH, port->completions + port->completion_count);
        if (SN_LIKELY(count >= 0))
            port->completion_count += (uint32_t)count;
        else
            sn_rc_fail_all(port, "the device's completion queue has failed");
    }
    return port->completion_count - before;
}

/* ---- Making and connecting ---- */

/*
 * No query gives the limit on inline bytes, so the port asks for less until it is granted. Not
 * every device sets errno when it refuses.
 */
static int32_t create_qp(struct sn_rc_port *port, struct sn_rc_pair *pair)
{
    for (uint32_t wish = port->inline_wish;; wish /= 2) {
        struct ibv_qp_init_attr attributes = {
            .qp_context = &port->events,
            .send_cq = pair->cq->handle,
            .recv_cq = pair->cq->handle,
            .srq = port->shared,
            .cap = {.max_send_wr = port->send_depth + SN_RC_SPARE_SENDS,
                    .max_recv_wr = own_receives(port),
                    .max_send_sge = port->most_pieces,
                    .max_recv_sge = port->shared ? 0 : 1,
                    .max_inline_data = wish},
            .qp_type = IBV_QPT_RC};
        errno = EINVAL;
        if ((pair->qp = sn_ibv.create_qp(port->domain->pd, &attributes))) {
            port->inline_wish = wish;
            pair->max_inline = (uint32_t)sn_min(attributes.cap.max_inline_data, SN_RC_MOST_INLINE);
            return SENNIT_OK;
        }
        if (wish == 0 || (errno == ENOMEM && port->pairs.keys > 0))
            return sn_verbs_fail("Cannot make a queue pair", errno);
    }
}

static int32_t modify(struct sn_rc_pair *pair, struct ibv_qp_attr *attributes, int mask)
{
    int error = sn_verbs_modify(sn_ibv.modify_qp, pair->qp, attributes, mask);
    if (error == 0)
        return SENNIT_OK;
    sn_verbs_fail("Cannot connect a queue pair", error);
    return SENNIT_ERR_UNREACHABLE;
}

/* A peer that has no receive posted is busy and not dead, so that is retried for ever. */
static void add_own_attributes(const struct sn_rc_link *rc, struct ibv_qp_attr *attributes)
{
    const struct sn_rc_port *port = sn_rc_port(rc);
    struct sn_verbs_patience patience =
        sn_verbs_patience(sn_rc_setting(port, SN_SETTING_PEER_TIMEOUT));
    attributes->qp_access_flags = sn_verbs_remote_access(port->domain);
    attributes->max_dest_rd_atomic = attributes->max_rd_atomic = rc->read_depth;
    attributes->min_rnr_timer = SN_VERBS_RNR_TIMER;
    attributes->rnr_retry = SN_VERBS_RNR_RETRY_FOR_EVER;
    attributes->timeout = patience.timeout;
    attributes->retry_cnt = patience.retry_count;
}

int32_t sn_rc_pair_create(struct sn_rc_link *rc)
{
    struct sn_rc_port *port = sn_rc_port(rc);
    struct sn_rc_pair *pair = calloc(1, sizeof *pair);
    if (!pair)
        return sn_fail_memory();
    int32_t status = sn_rc_share_receives(port);
    if (status < 0 || (status = find_cq(port, &pair->cq)) < 0 ||
        (status = create_qp(port, pair)) < 0) {
        free(pair);
        return status;
    }
    pair->cq->reserved += completions_per_pair(port);
    pair->last_receive = &pair->receives;
    pair->link = rc;
    sn_multimap_insert(&port->pairs, &pair->node, pair->qp->qp_num, 0);
    sn_port_set_busy(&port->port, true);
    rc->pair = pair;
    rc->posted = rc->retired = rc->signalled = rc->reported = rc->checked_posted = 0;

    struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT,
                                  .pkey_index = port->domain->pkey_index,
                                  .port_num = port->domain->port_number};
    add_own_attributes(rc, &initial);
    status = modify(pair, &initial,
                    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    return status < 0 ? status : sn_rc_supply(port, pair);
}

int32_t sn_rc_pair_connect(struct sn_rc_link *rc, const struct sn_rc_setup *theirs,
                           sn_rc_attributes describe)
{
    int32_t status = SENNIT_OK;
    for (enum ibv_qp_state state = IBV_QPS_INIT; status >= 0 && state <= IBV_QPS_RTS; state++) {
        struct ibv_qp_attr attributes = {.qp_state = state};
        int mask = 0;
        if ((status = describe(rc, theirs, &attributes, &mask)) < 0 || mask == 0)
            continue;
        add_own_attributes(rc, &attributes);
        status = modify(rc->pair, &attributes, mask);
    }
    return status;
}

/* ---- Halting and destroying ---- */

static bool has_polled(const struct sn_rc_port *port, uint32_t from, uint32_t number, uint64_t id)
{
    for (uint32_t i = from; i < port->completion_count; i++) {
        if (port->completions[i].qp_num == number && port->completions[i].wr_id == id)
            return true;
    }
    return false;
}

/* Every request that uses the user's memory is signalled, so only the last is awaited. */
static bool await_flush(struct sn_rc_link *rc)
{
    struct sn_rc_port *port = sn_rc_port(rc);
    uint64_t deadline = sn_now() + FLUSH_PATIENCE, id = sn_rc_send_id(rc->signalled - 1);
    uint32_t from = port->next_completion;
    while (!has_polled(port, from, (uint32_t)rc->pair->node.key, id)) {
        from = port->completion_count;
        if (sn_rc_poll(port) > 0)
            continue;
        if (sn_now() > deadline)
            return false;
        sched_yield();
    }
    return true;
}

/* The device may give its number to the next pair. */
static void destroy_qp(struct sn_rc_port *port, struct sn_rc_pair *pair)
{
    if (!pair->qp)
        return;
    sn_ibv.destroy_qp(pair->qp);
    sn_multimap_remove(&port->pairs, &pair->node);
    pair->qp = NULL;
}

void sn_rc_pair_halt(struct sn_rc_link *rc)
{
    struct sn_rc_pair *pair = rc->pair;
    struct ibv_qp_attr error = {.qp_state = IBV_QPS_ERR};
    if (!pair || !pair->qp)
        return;
    if (pair->qp->state != IBV_QPS_ERR)
        sn_ibv.modify_qp(pair->qp, &error, IBV_QP_STATE);
    if (rc->accesses + rc->in_place > 0 && rc->reported < rc->signalled && !await_flush(rc))
        destroy_qp(sn_rc_port(rc), pair);
}

static void destroy(struct sn_rc_port *port, struct sn_rc_pair *pair)
{
    destroy_qp(port, pair);
    while (pair->receives) {
        struct sn_verbs_buffer *buffer = pair->receives;
        pair->receives = buffer->next;
        sn_verbs_pool_give(&port->receive_pool, buffer);
    }
    pair->cq->reserved -= completions_per_pair(port);
    sn_list_remove(&pair->retired);
    sn_port_set_busy(&port->port, port->pairs.keys > 0 || !sn_list_empty(&port->retired));
    free(pair);
}

void sn_rc_pairs_reap(struct sn_rc_port *port)
{
    uint64_t now = sn_now();
    SN_LIST_EACH (node, &port->retired) {
        struct sn_rc_pair *pair = SN_CONTAINER(node, struct sn_rc_pair, retired);
        if (pair->destroy_at > now) {
            sn_reactor_start_timer(&port->port.host->reactor, &port->reaper, pair->destroy_at);
            break;
        }
        destroy(port, pair);
    }
}

static void schedule_reaper(struct sn_rc_port *port)
{
    const struct sn_rc_pair *first = SN_CONTAINER(port->retired.next, struct sn_rc_pair, retired);
    sn_reactor_start_timer(&port->port.host->reactor, &port->reaper, first->destroy_at);
}

void sn_rc_pair_retire(struct sn_rc_link *rc)
{
    struct sn_rc_port *port = sn_rc_port(rc);
    struct sn_rc_pair *pair = rc->pair;
    if (!pair)
        return;
    sn_rc_pair_halt(rc);
    rc->pair = NULL;
    pair->link = NULL;
    pair->destroy_at = sn_now() + LAST_RECEIVE_PATIENCE;
    sn_list_append(&port->retired, &pair->retired);
    schedule_reaper(port);
}

void sn_rc_pair_emptied(struct sn_rc_port *port, struct sn_rc_pair *pair)
{
    if (pair->link)
        return;
    pair->destroy_at = 0;
    sn_list_remove(&pair->retired);
    sn_list_append(port->retired.next, &pair->retired);
    schedule_reaper(port);
}

void sn_rc_pairs_free(struct sn_rc_port *port)
{
    sn_reactor_stop_timer(&port->port.host->reactor, &port->reaper);
    SN_LIST_EACH (node, &port->retired)
        destroy(port, SN_CONTAINER(node, struct sn_rc_pair, retired));
    while (port->cqs) {
        struct sn_rc_cq *cq = port->cqs;
        port->cqs = cq->next;
        sn_ibv.destroy_cq(cq->handle);
        free(cq);
    }
}

#endif
