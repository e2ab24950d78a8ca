/*
 * Makes, opens and ends links. A link that has been closed may linger until the peer's device has
 * acknowledged its last frames.
 */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

#include <stdlib.h>

#define LONGEST_PAUSE SN_SECOND

void sn_rc_end(struct sn_rc_link *rc, bool tell_peer)
{
    struct sn_rc_port *port = sn_rc_port(rc);
    if (rc->state == SN_RC_ENDED)
        return;
    sn_rc_pair_retire(rc);
    rc->state = SN_RC_ENDED;
    sn_rc_discard_works(rc);
    if (tell_peer)
        port->connector->hang_up(rc);
    sn_rc_cm_drop(&rc->id);
    sn_rc_cm_drop(&rc->former_id);
    sn_rc_wake_at(rc, SN_NEVER);
    sn_multimap_remove(&port->by_token, &rc->node);
    sn_list_remove(&rc->member);
    sn_list_remove(&rc->needs_flush);
    sn_list_remove(&rc->starved);
    port->half_open -= !rc->dialled && !rc->introduced;
    if (sn_list_empty(&port->links))
        sn_reactor_stop_timer(&port->port.host->reactor, &port->keepalive);
    /* The host let go of it while it lingered. The caller may still look at it. */
    if (rc->freed) {
        sn_list_append(&port->lingered, &rc->member);
        port->port.host->needs_flush = true;
    }
}

/*
 * Frames that were handed over should still arrive, so the pair stays until its goodbye has been
 * acknowledged. That cannot be while it still uses the caller's memory.
 */
static void close_link(struct sn_link *link)
{
    struct sn_rc_link *rc = sn_rc_link_of(link);
    sn_link_mark_closed(link);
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

void sn_rc_free_lingered(struct sn_rc_port *port)
{
    SN_LIST_EACH (node, &port->lingered)
        free_link(&SN_CONTAINER(node, struct sn_rc_link, member)->link);
    sn_list_init(&port->lingered);
}

/* A request may have been lost, so it is repeated, ever more rarely, until the deadline. */
static void repeat_request(struct sn_rc_link *rc)
{
    uint64_t now = sn_now();
    if (now >= rc->deadline && rc->lost_to_silence) {
        sn_rc_fail_later(rc, SENNIT_ERR_PEER_LOST, sn_verbs_explain(IBV_WC_RETRY_EXC_ERR));
    } else if (now >= rc->deadline) {
        sn_rc_fail_later(
            rc, SENNIT_ERR_PEER_LOST,
            "its queue pair failed, as after a refused key, and it did not connect another "
            "within the setting connect_timeout");
    } else if (sn_rc_port(rc)->connector->request(rc) < 0) {
        sn_rc_fail_later(rc, SENNIT_ERR_PEER_LOST, sn_cause());
    } else {
        rc->pause = sn_min(2 * rc->pause, LONGEST_PAUSE);
        sn_rc_wake_at(rc, sn_min(now + rc->pause, rc->deadline));
    }
}

static void time_out(struct sn_timer *timer)
{
    struct sn_rc_link *rc = SN_CONTAINER(timer, struct sn_rc_link, timer);
    if (rc->state == SN_RC_LINGERING)
        sn_rc_end(rc, true);
    else if (rc->state == SN_RC_CALLING || rc->state == SN_RC_ANSWERING)
        repeat_request(rc);
}

#define COMMON_OPS                                                                                 \
    .send_short = sn_rc_send_short, .send = sn_rc_send, .borrow = sn_rc_borrow,                    \
    .check = sn_rc_check, .unconfirmed = sn_rc_unconfirmed, .close = close_link, .free = free_link

struct sn_rc_link *sn_rc_link_create(struct sn_rc_port *port, uint64_t token, bool dialled,
                                     bool by_other_port)
{
    static const struct sn_link_ops native = {COMMON_OPS, .send_in_place = sn_rc_send_in_place,
                                              .post = sn_rc_post};
    static const struct sn_link_ops frames_only = {COMMON_OPS,
                                                   .send_in_place = sn_rc_send_in_place};
    static const struct sn_link_ops copies_only = {COMMON_OPS};
    struct sn_rc_link *rc = malloc(sizeof *rc);
    if (!rc)
        return NULL;
    *rc = (struct sn_rc_link){.link = {.ops = by_other_port   ? &copies_only
                                              : port->port.md ? &native
                                                              : &frames_only,
                                       .by_other_port = by_other_port,
                                       .max_frame = SN_RC_MAX_FRAME,
                                       .max_bulk = SN_RC_MAX_BULK,
                                       .port = &port->port},
                              .read_depth = sn_rc_read_depth(port->domain),
                              .dialled = dialled,
                              .timer.expire = time_out};
    sn_list_init(&rc->works);
    sn_list_init(&rc->needs_flush);
    sn_list_init(&rc->starved);
    sn_list_append(&port->links, &rc->member);
    sn_multimap_insert(&port->by_token, &rc->node, token, dialled);
    port->half_open += !dialled;
    sn_rc_start_keepalive(port);
    return rc;
}

void sn_rc_link_open(struct sn_rc_link *rc, bool called)
{
    struct sn_rc_port *port = sn_rc_port(rc);
    sn_rc_wake_at(rc, SN_NEVER);
    sn_rc_cm_drop(&rc->former_id);
    sn_rc_resume(rc, called);
    if (rc->state != SN_RC_OPEN)
        return;
    if (rc->introduced) {
        sn_rc_request_flush(rc);
        sn_rc_report_room(rc);
        return;
    }
    rc->introduced = true;
    if (!rc->dialled) {
        port->half_open--;
        port->port.host->accepted(port->port.host, &rc->link, NULL);
    }
    if (!rc->link.closed)
        rc->link.events->connected(&rc->link);
}

#endif
