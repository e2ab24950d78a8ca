/*
 * How a link ends, and the timers that find out when it must. While a link needs an answer, its
 * timer asks again, ever more rarely, and at last gives up. Otherwise the timer frees the link's
 * activity. Links that are idle are probed in turn by the port's keepalive.
 */
#include "base/reserve.h"
#include "transport/pooled/pooled.h"

/* How long an activity is kept for the next message. */
#define ACTIVITY_KEPT_FOR (10 * SN_MILLISECOND)

enum {
    MOST_DOUBLINGS = 20
};

/* ---- Ending ---- */

void sn_pooled_set_state(struct sn_pooled_link *link, enum sn_pooled_state state)
{
    if (link->state == SN_POOLED_ANSWERING)
        sn_multimap_remove(&sn_pooled_port_for(link)->answering, &link->activity->answering);
    link->state = state;
}

static void end(struct sn_pooled_link *link)
{
    struct sn_pooled_port *port = sn_pooled_port_for(link);
    struct sn_activity *activity = link->activity;
    sn_pooled_set_state(link, SN_POOLED_ENDED);
    sn_scheduler_withdraw(&port->scheduler, &link->borrower);
    port->port.host->needs_flush = true;
    if (!activity)
        return;
    activity->confirmed = sn_flight_confirmed(link);
    sn_flight_cancel(link);
    sn_activity_drop_early(activity);
    sn_list_remove(&activity->acks_due);
    activity->pending.size = 0;
}

void sn_pooled_lose(struct sn_pooled_link *link, int32_t status, const char *why)
{
    if (link->state == SN_POOLED_ENDED)
        return;
    if (link->state == SN_POOLED_DIALLING && status == SENNIT_ERR_PEER_LOST)
        status = SENNIT_ERR_UNREACHABLE;
    if (!link->link.closed && !link->starved && sn_pooled_wake(link)) {
        link->activity->status = status;
        link->activity->why = strdup(why);
        sn_activity_ask_attention(link->activity);
    }
    end(link);
}

void sn_pooled_fail(struct sn_pooled_link *link, int32_t status, const char *why)
{
    bool peer_knows_it = link->state == SN_POOLED_ANSWERING || link->state == SN_POOLED_OPEN;
    sn_pooled_lose(link, status, why);
    if (peer_knows_it)
        sn_pooled_signal(link, SN_PACKET_RESET);
}

/* The peer hears of the end at once, in case this worker never progresses again. */
void sn_pooled_linger(struct sn_pooled_link *link)
{
    struct sn_activity *activity = link->activity;
    if (link->state == SN_POOLED_ENDED || (activity && activity->pending.size > 0))
        return;
    bool drained = !activity || activity->flight_size == 0;
    if (link->state != SN_POOLED_DIALLING && (drained || !activity->sent_end))
        sn_pooled_signal(link, SN_PACKET_END);
    if (drained)
        end(link);
    else
        activity->sent_end = true;
}

void sn_pooled_destroy(struct sn_pooled_link *link)
{
    struct sn_pooled_port *port = sn_pooled_port_for(link);
    assert(link->state == SN_POOLED_ENDED);
    if (link->activity)
        sn_activity_free(link->activity);
    sn_ids_give_back(&port->links, &link->item);
    if (--port->link_count == 0) {
        sn_reactor_stop_timer(&port->port.host->reactor, &port->keepalive);
        port->port.host->reactor.data_sockets--;
    }
}

/* ---- A link's timer ---- */

void sn_pooled_probe(struct sn_pooled_link *link)
{
    struct sn_activity *activity = sn_pooled_wake(link);
    if (!activity || activity->probing || activity->flight_size > 0)
        return;
    sn_activity_expect(activity);
    link->heard = false;
    activity->probing = sn_pooled_signal(link, SN_PACKET_PROBE) || !sn_pooled_is_reliable(link);
}

/* How long the peer may be silent. A dial has no limit here, because the worker sets one. */
static uint64_t patience_of(const struct sn_pooled_link *link)
{
    if (link->state == SN_POOLED_DIALLING || (sn_pooled_is_reliable(link) && !link->link.closed))
        return SN_NEVER;
    bool connecting = link->state == SN_POOLED_ANSWERING && !link->link.closed;
    return sn_pooled_setting(sn_pooled_port_for(link),
                             connecting ? SN_SETTING_CONNECT_TIMEOUT : SN_SETTING_PEER_TIMEOUT);
}

/* A reliable carrier loses nothing, so it only probes, to learn whether the peer lives. */
static void ask_again(struct sn_activity *activity)
{
    struct sn_pooled_link *link = activity->link;
    bool reliable = sn_pooled_is_reliable(link);
    if (link->borrower.asking && !(reliable && activity->ask_is_out))
        activity->ask_is_out = sn_pooled_signal(link, SN_PACKET_ASK);
    if (link->state == SN_POOLED_DIALLING)
        sn_pooled_signal(link, SN_PACKET_OPEN);
    else if (reliable)
        sn_pooled_probe(link);
    else
        sn_pooled_signal(link, SN_PACKET_PROBE);
}

/* Silence is the sum of the pauses, so this worker's own absence is not held against the peer. */
static void time_out(struct sn_activity *activity)
{
    sn_flight_copy(activity->link);
    activity->silence += sn_activity_pause(activity);
    activity->backoff += activity->backoff < MOST_DOUBLINGS;
    sn_activity_wait_from_now(activity);
    if (activity->silence < patience_of(activity->link))
        ask_again(activity);
    else
        sn_pooled_fail(activity->link, SENNIT_ERR_PEER_LOST,
                       "it acknowledged nothing within the setting peer_timeout; on this "
                       "transport its worker must progress within that");
}

static void expire(struct sn_timer *timer)
{
    struct sn_activity *activity = SN_CONTAINER(timer, struct sn_activity, timer);
    struct sn_pooled_link *link = activity->link;
    uint64_t now = sn_now(), due = activity->waiting_since + sn_activity_pause(activity);
    if (activity->lacks_packets || activity->pacer) {
        activity->lacks_packets = false;
        sn_pooled_seek_turn(link);
    }
    sn_activity_watch_hold(activity, now);
    if (sn_activity_needs_answer(activity) && now >= due)
        time_out(activity);
    else if (!sn_activity_is_spent(activity))
        sn_activity_wake_by(
            activity, sn_activity_needs_answer(activity) ? due : now + SN_POOLED_LONGEST_PAUSE);
    else if (link->disowned)
        sn_pooled_destroy(link);
    else
        sn_activity_free(activity);
}

static void starve(struct sn_pooled_link *link)
{
    if (link->state == SN_POOLED_ENDED)
        return;
    link->starved = sn_pooled_port_for(link)->has_starved_links = true;
    sn_pooled_fail(link, SENNIT_ERR_NO_MEMORY, "");
}

struct sn_activity *sn_pooled_wake(struct sn_pooled_link *link)
{
    if (SN_LIKELY(link->activity))
        return link->activity;
    struct sn_activity *activity = sn_malloc(sizeof *activity);
    if (!activity) {
        starve(link);
        return NULL;
    }
    *activity = (struct sn_activity){
        .link = link, .timer.expire = expire, .recovery_end = link->next_to_send};
    sn_list_init(&activity->attention);
    sn_list_init(&activity->acks_due);
    sn_list_init(&activity->overdue);
    sn_list_init(&activity->flight);
    sn_list_init(&activity->finished);
    sn_list_init(&activity->early);
    sn_reactor_start_timer(&link->link.port->host->reactor, &activity->timer,
                           sn_now() + ACTIVITY_KEPT_FOR);
    return link->activity = activity;
}

/* ---- Keepalive ---- */

/* After an early hello, no handshake is left whose timer would notice that the dialler has gone. */
static bool may_have_endpoint(const struct sn_pooled_link *link)
{
    return !link->link.closed && (link->state == SN_POOLED_OPEN ||
                                  (link->state == SN_POOLED_ANSWERING && link->link.heard_early));
}

/* Goes on from where the last round stopped, and probes those that were silent since its last. */
static void keepalive_round(struct sn_timer *timer)
{
    struct sn_pooled_port *port = SN_CONTAINER(timer, struct sn_pooled_port, keepalive);
    uint64_t probes = sn_pooled_setting(port, SN_SETTING_KEEPALIVE_BATCH);
    for (uint32_t left = port->links.count; left > 0 && probes > 0; left--) {
        port->keepalive_cursor = (port->keepalive_cursor + 1) % port->links.count;
        struct sn_pooled_link *link = sn_ids_in_use(&port->links, port->keepalive_cursor);
        if (!link || !may_have_endpoint(link))
            continue;
        if (!link->heard) {
            sn_pooled_probe(link);
            probes--;
        }
        link->heard = false;
    }
    sn_pooled_keep_alive(port);
}

void sn_pooled_keep_alive(struct sn_pooled_port *port)
{
    uint64_t interval = sn_pooled_setting(port, SN_SETTING_KEEPALIVE_INTERVAL);
    port->keepalive.expire = keepalive_round;
    if (interval > 0 && !sn_timer_running(&port->keepalive))
        sn_reactor_start_timer(&port->port.host->reactor, &port->keepalive, sn_now() + interval);
}
