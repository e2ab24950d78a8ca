/*
 * Keeps receive buffers posted, in the port's shared queue or else in each pair's own, and lends
 * them to messages that would otherwise be copied.
 */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

#include <errno.h>

enum {
    REFILL_BATCH = 16,
    /* What messages may hold of the pool. Past it they are copied. */
    MOST_LENT = 256
};

static void describe(struct sn_verbs_buffer *buffer, struct ibv_recv_wr *request,
                     struct ibv_sge *piece)
{
    *piece = (struct ibv_sge){(uintptr_t)buffer->data + SN_RC_FRAME_AT,
                              SN_RC_BUFFER_SIZE - SN_RC_FRAME_AT, buffer->local_key};
    *request = (struct ibv_recv_wr){.wr_id = (uintptr_t)buffer, .sg_list = piece, .num_sge = 1};
}

static struct sn_verbs_buffer *buffer_of(uint64_t id)
{
    return (struct sn_verbs_buffer *)(uintptr_t)id;
}

/* ---- The shared queue ---- */

int32_t sn_rc_share_receives(struct sn_rc_port *port)
{
    if (port->shared || port->shared_depth == 0)
        return SENNIT_OK;
    struct ibv_srq_init_attr attributes = {.srq_context = &port->events,
                                           .attr = {.max_wr = port->shared_capacity, .max_sge = 1}};
    if ((port->shared = sn_ibv.create_srq(port->domain->pd, &attributes)))
        port->shared_missing = port->shared_depth;
    else if (errno == EOPNOTSUPP || errno == ENOSYS)
        port->shared_depth = port->shared_capacity = 0;
    else
        return sn_verbs_fail("Cannot make a shared receive queue", errno);
    return SENNIT_OK;
}

/* Returns whether it posted a whole batch. */
static bool post_batch(struct sn_rc_port *port)
{
    struct ibv_recv_wr requests[REFILL_BATCH], *bad = NULL;
    struct ibv_sge pieces[REFILL_BATCH];
    uint32_t count = 0;
    for (; count < sn_min(port->shared_missing, REFILL_BATCH); count++) {
        struct sn_verbs_buffer *buffer = sn_verbs_pool_take(&port->receive_pool);
        if (!buffer)
            break;
        describe(buffer, &requests[count], &pieces[count]);
        if (count > 0)
            requests[count - 1].next = &requests[count];
    }
    if (count > 0 && ibv_post_srq_recv(port->shared, requests, &bad) != 0) {
        for (; bad; bad = bad->next, count--)
            sn_verbs_pool_give(&port->receive_pool, buffer_of(bad->wr_id));
    }
    port->shared_missing -= count;
    return count == REFILL_BATCH;
}

static void fill(struct sn_rc_port *port)
{
    while (post_batch(port))
        continue;
}

/*
 * A backlog of half of the queue is a sign that senders will find it empty. It never needs more
 * than the windows of all its peers.
 */
static void deepen_if_crowded(struct sn_rc_port *port)
{
    uint64_t useful = sn_min(port->shared_capacity, (uint64_t)port->pairs.keys * port->window);
    if (2 * port->backlog < port->shared_depth || port->shared_depth >= useful)
        return;
    uint32_t step = (uint32_t)sn_min(port->shared_depth, useful - port->shared_depth);
    port->shared_depth += step;
    port->shared_missing += step;
    port->backlog = 0;
}

void sn_rc_refill(struct sn_rc_port *port, bool caught_up)
{
    if (SN_LIKELY(caught_up))
        port->backlog = 0;
    else
        deepen_if_crowded(port);
    if (port->shared_missing > sn_min(port->shared_depth / 8, REFILL_BATCH - 1))
        fill(port);
}

/* ---- A pair's own queue ---- */

static int32_t post_own(struct sn_rc_port *port, struct sn_rc_pair *pair)
{
    struct ibv_recv_wr request, *bad;
    struct ibv_sge piece;
    struct sn_verbs_buffer *buffer = sn_verbs_pool_take(&port->receive_pool);
    if (!buffer)
        return sn_verbs_fail("Cannot make receive buffers", ENOMEM);
    buffer->next = NULL;
    *pair->last_receive = buffer;
    pair->last_receive = &buffer->next;
    describe(buffer, &request, &piece);
    int error = ibv_post_recv(pair->qp, &request, &bad);
    return error == 0 ? SENNIT_OK : sn_verbs_fail("Cannot post a receive", error);
}

/* A shared queue that is only partly full works, more slowly. */
int32_t sn_rc_supply(struct sn_rc_port *port, struct sn_rc_pair *pair)
{
    int32_t status = port->send_pool.count > 0 ? SENNIT_OK : sn_verbs_pool_grow(&port->send_pool);
    if (status >= 0 && port->shared && port->receive_pool.count == 0) {
        if ((status = sn_verbs_pool_grow(&port->receive_pool)) < 0)
            return status;
        fill(port);
        if (port->shared_missing > 0)
            sn_log(port->port.host->log, SENNIT_LOG_WARNING, "%s rc has %u receive buffers of %u.",
                   sn_cause(), port->shared_depth - port->shared_missing, port->shared_depth);
    }
    for (uint32_t i = 0; status >= 0 && !port->shared && i < port->window + SN_RC_SPARE_RECEIVES;
         i++)
        status = post_own(port, pair);
    return status;
}

void sn_rc_replace_receive(struct sn_rc_port *port, struct sn_rc_pair *pair)
{
    int32_t status = pair->link && pair->qp ? post_own(port, pair) : SENNIT_OK;
    if (status < 0)
        sn_rc_fail_later(pair->link, status, sn_cause());
}

struct sn_lease *sn_rc_borrow(struct sn_link *link, const char *bytes, uint64_t size)
{
    struct sn_rc_port *port = sn_rc_port_of(link->port);
    struct sn_verbs_buffer *buffer = port->delivering;
    if (!buffer || !sn_fits((uintptr_t)bytes - (uintptr_t)buffer->data, size, SN_RC_BUFFER_SIZE) ||
        port->receive_pool.lent == MOST_LENT || !sn_verbs_pool_ready(&port->receive_pool))
        return NULL;
    port->delivering = NULL;
    return sn_verbs_pool_lend(&port->receive_pool, buffer);
}

#endif
