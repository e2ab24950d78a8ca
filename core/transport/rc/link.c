/* The life of a link: making it, its failure, and its end. */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

#include <stdlib.h>

void sn_rc_wake_at(struct sn_rc_link *rc, uint64_t time)
{
    struct sn_reactor *reactor = &rc->link.port->host->reactor;
    if (time == SN_NEVER)
        sn_reactor_stop_timer(reactor, &rc->timer);
    else
        sn_reactor_start_timer(reactor, &rc->timer, time);
}

/* ---- Failure ---- */

void sn_rc_doom(struct sn_rc_link *rc, int32_t status, const char *why)
{
    if (rc->state == SN_RC_DOOMED || rc->state == SN_RC_ENDED)
        return;
    rc->state = SN_RC_DOOMED;
    rc->status = status;
    rc->why = strdup(why);
    sn_rc_add_chore(rc);
}

void sn_rc_lose(struct sn_rc_link *rc)
{
    rc->peer_hung_up = true;
    sn_rc_doom(rc, SENNIT_ERR_PEER_LOST, "the other side exited or aborted the connection");
}

void sn_rc_break(struct sn_rc_link *rc)
{
    if (rc->state == SN_RC_OPEN && !sn_rc_on_iwarp(sn_rc_port(rc))) {
        rc->state = SN_RC_BROKEN;
        sn_rc_add_chore(rc);
    } else if (rc->state == SN_RC_OPEN || rc->state == SN_RC_LINGERING) {
        sn_rc_lose(rc);
    }
}

void sn_rc_report_failure(struct sn_rc_link *rc)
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

/* ---- Ending ---- */

void sn_rc_end(struct sn_rc_link *rc, bool tell_peer)
{
    struct sn_rc_port *port = sn_rc_port(rc);
    if (rc->state == SN_RC_ENDED)
        return;
    sn_rc_pair_retire(rc);
    rc->state = SN_RC_ENDED;
    sn_rc_discard_works(rc);
    if (tell_peer)
        port->carrier->hang_up(rc);
    sn_rc_cm_drop(&rc->id);
    sn_rc_cm_drop(&rc->former_id);
    sn_rc_wake_at(rc, SN_NEVER);
    sn_multimap_remove(&port->by_token, &rc->node);
    sn_list_remove(&rc->member);
    sn_list_remove(&rc->chore);
    sn_list_remove(&rc->starved);
    port->half_open -= !rc->dialled && !rc->introduced;
    if (sn_list_empty(&port->links))
        sn_reactor_stop_timer(&port->port.host->reactor, &port->keepalive);
    /* The host has offered to free it before, and must again. */
    if (rc->freed) {
        rc->link.closed = false;
        sn_link_bury(&rc->link);
    }
}

/*
 * Frames that were handed over should still arrive, so the pair stays until its goodbye has been
 * acknowledged. That cannot be while it still uses the caller's memory.
 */
static void close_link(struct sn_link *link)
{
    struct sn_rc_link *rc = sn_rc_link_of(link);
    sn_link_bury(link);
    if (rc->state == SN_RC_OPEN && rc->accesses + rc->in_place == 0 && sn_rc_say_goodbye(rc) &&
        rc->state == SN_RC_OPEN) {
        rc->state = SN_RC_LINGERING;
        sn_rc_wake_at(rc, sn_now() + sn_rc_setting(sn_rc_port(rc), SN_SETTING_CLOSE_TIMEOUT));
    } else {
        sn_rc_end(rc, true);
    }
}

static void free_link(struct sn_link *link)
{
    struct sn_rc_link *rc = sn_rc_link_of(link);
    rc->freed = true;
    if (rc->state != SN_RC_ENDED)
        return;
    free(rc->why);
    free(rc);
}

static void time_out(struct sn_timer *timer)
{
    struct sn_rc_link *rc = SN_CONTAINER(timer, struct sn_rc_link, timer);
    if (rc->state == SN_RC_LINGERING)
        sn_rc_end(rc, true);
    else if (rc->state == SN_RC_CALLING || rc->state == SN_RC_ANSWERING)
        sn_rc_meeting_timed_out(rc);
}

#define COMMON_OPS                                                                                 \
    .send_short = sn_rc_send_short, .send = sn_rc_send, .send_in_place = sn_rc_send_in_place,      \
    .borrow = sn_rc_borrow, .check = sn_rc_check, .unconfirmed = sn_rc_unconfirmed,                \
    .close = close_link, .free = free_link

struct sn_rc_link *sn_rc_link_create(struct sn_rc_port *port, uint64_t token, bool dialled)
{
    static const struct sn_link_ops native = {COMMON_OPS, .post = sn_rc_post};
    static const struct sn_link_ops frames_only = {COMMON_OPS};
    struct sn_rc_link *rc = malloc(sizeof *rc);
    if (!rc)
        return NULL;
    *rc = (struct sn_rc_link){.link = {.ops = port->port.md ? &native : &frames_only,
                                       .max_frame = SN_RC_MAX_FRAME,
                                       .max_bulk = SN_RC_MAX_BULK,
                                       .port = &port->port},
                              .read_depth = sn_rc_read_depth(port->domain),
                              .dialled = dialled,
                              .timer.expire = time_out};
    sn_list_init(&rc->works);
    sn_list_init(&rc->chore);
    sn_list_init(&rc->starved);
    sn_list_append(&port->links, &rc->member);
    sn_multimap_insert(&port->by_token, &rc->node, token, dialled);
    port->half_open += !dialled;
    sn_rc_start_keepalive(port);
    return rc;
}

#endif
