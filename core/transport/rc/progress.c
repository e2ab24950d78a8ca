/*
 * What a port does besides polling: the flush, which acts on what links have put off until the end
 * of a progress; arming before a sleep; and the device's asynchronous events.
 */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

static void report_failure(struct sn_rc_link *rc)
{
    sn_rc_pair_halt(rc);
    sn_rc_drain(sn_rc_port(rc));
    if (rc->link.closed)
        sn_rc_end(rc, true);
    else if (rc->link.events)
        rc->link.events->failed(&rc->link, rc->status,
                                rc->why ? rc->why : sn_status_sentence(rc->status));
    else
        rc->link.ops->close(&rc->link);
}

/* Credit waits until now, since a reply to what arrived can carry it for nothing. */
static void flush_link(struct sn_rc_link *rc)
{
    if (rc->state == SN_RC_FAILING)
        report_failure(rc);
    else if (rc->state == SN_RC_BROKEN)
        sn_rc_reconnect(rc);
    else if (sn_rc_credit_is_due(rc))
        sn_rc_return_credit(rc);
}

void sn_rc_flush(struct sn_port *base)
{
    struct sn_rc_port *port = sn_rc_port_of(base);
    while (port->send_pool.free && !sn_list_empty(&port->starved)) {
        struct sn_rc_link *rc =
            SN_CONTAINER(sn_list_pop(&port->starved), struct sn_rc_link, starved);
        sn_rc_request_flush(rc);
        sn_rc_report_room(rc);
    }
    while (!sn_list_empty(&port->needs_flush))
        flush_link(SN_CONTAINER(sn_list_pop(&port->needs_flush), struct sn_rc_link, needs_flush));
    if (SN_UNLIKELY(!sn_list_empty(&port->lingered)))
        sn_rc_free_lingered(port);
}

/* ---- Sleep and events ---- */

bool sn_rc_arm(struct sn_port *base)
{
    struct sn_rc_port *port = sn_rc_port_of(base);
    for (struct sn_rc_cq *cq = port->cqs; cq; cq = cq->next) {
        if (!cq->armed)
            cq->armed = ibv_req_notify_cq(cq->handle, 0) == 0;
    }
    sn_rc_poll(port);
    return port->completion_count == 0 && sn_list_empty(&port->needs_flush);
}

void sn_rc_completed(struct sn_verbs_events *events, struct ibv_cq *handle)
{
    struct sn_rc_port *port = SN_CONTAINER(events, struct sn_rc_port, events);
    for (struct sn_rc_cq *cq = port->cqs; cq; cq = cq->next) {
        if (cq->handle == handle) {
            cq->armed = false;
            return;
        }
    }
    sn_rc_datagram_completed(port);
}

/* A port that goes down may come back before the retries run out, so that fails no link. */
void sn_rc_happened(struct sn_verbs_events *events, struct sn_verbs_event event)
{
    struct sn_rc_port *port = SN_CONTAINER(events, struct sn_rc_port, events);
    struct sn_rc_pair *pair = event.qp_number ? sn_rc_pair_find(port, event.qp_number) : NULL;
    const char *name = sn_ibv.event_type_str(event.type);
    if (sn_verbs_event_is_fatal(event))
        sn_rc_fail_all(port, name);
    else if (pair && event.type == IBV_EVENT_QP_LAST_WQE_REACHED)
        sn_rc_pair_emptied(port, pair);
    else if (pair && pair->link && event.type == IBV_EVENT_QP_ACCESS_ERR)
        sn_rc_break(pair->link);
    else if (pair && pair->link)
        sn_rc_fail_later(
            pair->link,
            event.type == IBV_EVENT_QP_REQ_ERR ? SENNIT_ERR_PROTOCOL : SENNIT_ERR_SYSTEM, name);
}

#endif
