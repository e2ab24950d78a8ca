/*
 * Changes of a link's state that any file may ask for. A failure is only noted here, and the next
 * flush acts on it, because it is often found in the middle of a send or a poll.
 */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

void sn_rc_wake_at(struct sn_rc_link *rc, uint64_t time)
{
    struct sn_reactor *reactor = &rc->link.port->host->reactor;
    if (time == SN_NEVER)
        sn_reactor_stop_timer(reactor, &rc->timer);
    else
        sn_reactor_start_timer(reactor, &rc->timer, time);
}

void sn_rc_request_flush(struct sn_rc_link *rc)
{
    if (rc->state == SN_RC_ENDED)
        return;
    sn_list_enlist(&sn_rc_port(rc)->needs_flush, &rc->needs_flush);
    rc->link.port->host->needs_flush = true;
}

void sn_rc_report_room(struct sn_rc_link *rc)
{
    if (SN_LIKELY(!rc->wants_room) || rc->state != SN_RC_OPEN)
        return;
    rc->wants_room = false;
    rc->link.events->room(&rc->link);
}

/* This also disconnects it, which is how the peer hears of the end. */
void sn_rc_cm_drop(struct rdma_cm_id **id)
{
    if (*id)
        sn_rdma.destroy_id(*id);
    *id = NULL;
}

void sn_rc_fail_later(struct sn_rc_link *rc, int32_t status, const char *why)
{
    if (rc->state == SN_RC_FAILING || rc->state == SN_RC_ENDED)
        return;
    rc->state = SN_RC_FAILING;
    rc->status = status;
    rc->why = strdup(why);
    sn_rc_request_flush(rc);
}

void sn_rc_fail_all(struct sn_rc_port *port, const char *why)
{
    SN_LIST_EACH (node, &port->links)
        sn_rc_fail_later(SN_CONTAINER(node, struct sn_rc_link, member), SENNIT_ERR_SYSTEM, why);
}

void sn_rc_lose(struct sn_rc_link *rc)
{
    rc->link.hung_up = true;
    sn_rc_fail_later(rc, SENNIT_ERR_PEER_LOST, "the other side exited or aborted the connection");
}

void sn_rc_break(struct sn_rc_link *rc)
{
    if (rc->state == SN_RC_OPEN && !sn_rc_on_iwarp(sn_rc_port(rc))) {
        rc->state = SN_RC_BROKEN;
        sn_rc_request_flush(rc);
    } else if (rc->state == SN_RC_OPEN || rc->state == SN_RC_LINGERING) {
        sn_rc_lose(rc);
    }
}

#endif
