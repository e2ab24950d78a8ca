/*
 * A dead peer fails whatever is sent to it, once the device's retries have run out. An idle one
 * raises nothing, so it is probed. Its device answers that however busy its process is.
 */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

/* For how long an answered probe vouches for a peer that nothing more has been sent to. */
#define CHECK_LIFETIME (500 * SN_MILLISECOND)

static void probe_if_silent(struct sn_rc_link *rc)
{
    if (rc->frames_received == rc->frames_at_round && rc->signalled <= rc->retired)
        sn_rc_probe(rc);
    rc->frames_at_round = rc->frames_received;
}

static void probe_round(struct sn_timer *timer)
{
    struct sn_rc_port *port = SN_CONTAINER(timer, struct sn_rc_port, keepalive);
    uint64_t count = sn_min(sn_rc_setting(port, SN_SETTING_KEEPALIVE_BATCH), port->by_token.keys);
    while (count-- > 0) {
        struct sn_list *node = sn_list_pop(&port->links);
        sn_list_append(&port->links, node);
        probe_if_silent(SN_CONTAINER(node, struct sn_rc_link, member));
    }
    sn_rc_start_keepalive(port);
}

void sn_rc_start_keepalive(struct sn_rc_port *port)
{
    uint64_t interval = sn_rc_setting(port, SN_SETTING_KEEPALIVE_INTERVAL);
    if (interval == 0 || sn_timer_running(&port->keepalive) || sn_list_empty(&port->links))
        return;
    port->keepalive.expire = probe_round;
    sn_reactor_start_timer(&port->port.host->reactor, &port->keepalive, sn_now() + interval);
}

/* The peer is alive once a request has completed that was posted since the check began. */
enum sn_link_health sn_rc_check(struct sn_link *link)
{
    struct sn_rc_link *rc = sn_rc_link_of(link);
    uint64_t now = sn_now();
    if (rc->state != SN_RC_OPEN || rc->retired < rc->checked_posted ||
        sn_rc_on_iwarp(sn_rc_port(rc)))
        return SN_LINK_UNCONFIRMED;
    if (link->taken == rc->checked_taken && now - rc->checked_at < CHECK_LIFETIME)
        return rc->credits > 0 ? SN_LINK_QUIET : SN_LINK_STALLED;
    sn_rc_probe(rc);
    rc->checked_at = now;
    rc->checked_taken = link->taken;
    rc->checked_posted = rc->posted;
    return SN_LINK_UNCONFIRMED;
}

/* Most frames ask for no completion, so a probe behind them has to. */
uint64_t sn_rc_unconfirmed(struct sn_link *link)
{
    struct sn_rc_link *rc = sn_rc_link_of(link);
    if (rc->link.hung_up || rc->confirmed == link->taken)
        return 0;
    if (rc->signalled < rc->posted)
        sn_rc_probe(rc);
    return link->taken - rc->confirmed;
}

/* A device tells nothing of its retries, but it answers within far less than a caller waits. */
struct sn_pulse sn_rc_pulse(struct sn_link *link)
{
    struct sn_rc_link *rc = sn_rc_link_of(link);
    bool busy = rc->state != SN_RC_OPEN || rc->retired < rc->posted;
    if (busy && rc->signalled <= rc->retired)
        sn_rc_probe(rc);
    return (struct sn_pulse){
        .busy = busy, .overdue = busy, .answers = rc->retired, .accesses = rc->accesses};
}

#endif
