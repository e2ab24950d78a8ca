/*
 * Tries the peer's routes, fastest transport first, and chooses the link to speak on.
 *
 * Routes are tried in order, but one that is slow to answer does not hold up the next: they then
 * race. Of the links on which the right worker greets, the one on the fastest transport is spoken
 * on. A peer that has been reached and says nothing may only be busy, so no route is given up
 * before another has won or the deadline has come.
 */
#include "connect/dialer.h"

/* A route's head start on the next while nothing has answered. */
#define HEAD_START (250 * SN_MILLISECOND)
/* The same once something has; and how long a link that has greeted waits for a faster one. */
#define PATIENCE (2 * SN_SECOND)

static void advance(struct sn_dialer *dialer);

/* ---- A link's events ---- */

static struct attempt *attempt_on(struct sn_dialer *dialer, const struct sn_link *link)
{
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        if (dialer->attempts[i].link == link)
            return &dialer->attempts[i];
    }
    return &dialer->listener_link;
}

/* A route with nothing to tell apart can only lead to the peer, and no other would fare better. */
static bool is_final_refusal(const struct sn_link *link, int32_t status)
{
    return status == SENNIT_ERR_AUTHENTICATION && !link->port->transport->describe_route;
}

/*
 * A host whose accept queue is full lets a connection seem made, and resets it later. A reset that
 * promptly follows this side's first bytes is more likely a stranger's answer to them.
 */
static bool met_full_queue(const struct sn_dialer *dialer, const struct sn_link *link)
{
    return link->forgotten && !dialer->chosen &&
           (link->taken == 0 || sn_now() - dialer->rewound_at >= SN_SECOND);
}

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    struct sn_dialer *dialer = link->owner;
    struct attempt *attempt = attempt_on(dialer, link);
    dialer->endpoint->connect.found_port_closed |= link->port_closed;
    if (dialer->spoken && attempt != dialer->chosen) {
        sn_dialer_close_attempt(dialer, attempt);
    } else if (dialer->spoken || attempt == &dialer->listener_link) {
        sn_dialer_give_up(dialer, status, why);
    } else if (met_full_queue(dialer, link)) {
        sn_dialer_rewind(dialer, sn_now() + sn_dialer_jittered(dialer, RETRY_PAUSE));
    } else if (is_final_refusal(link, status)) {
        sn_dialer_pass_over(dialer, attempt, status, why);
        sn_dialer_give_up(dialer, status, why);
    } else if (status == SENNIT_ERR_AGAIN && attempt == dialer->latest &&
               sn_now() < dialer->retry_until) {
        sn_dialer_close_attempt(dialer, attempt);
        dialer->route--;
        dialer->started_at = sn_now() + RETRY_PAUSE;
        advance(dialer);
    } else {
        sn_dialer_pass_over(dialer, attempt, status, why);
        advance(dialer);
    }
}

static void take_greeting(struct sn_dialer *dialer, struct attempt *attempt,
                          const struct sn_handshake *greeting)
{
    const char *why = sn_greeting_why_not_worker(greeting, dialer->target.identity);
    attempt->number = greeting->head.incarnation;
    bool was_early = attempt == dialer->early;
    if (was_early)
        dialer->early = NULL;
    if (seeks_listener(dialer))
        sn_dialer_take_listener(dialer, attempt, greeting);
    else if (why)
        sn_dialer_pass_over(dialer, attempt, SENNIT_OK, why);
    else
        attempt->ready = true;
    if (was_early && attempt->ready && (greeting->head.flags & SN_HANDSHAKE_EARLY)) {
        dialer->chosen = attempt;
        dialer->heard_early = true;
        sn_dialer_await_answer(dialer);
    } else {
        advance(dialer);
    }
}

/* This side has no TLS, and says so, so that the peer's log has the reason too. */
static void decline_demand(struct sn_link *link, const struct sn_handshake *demand)
{
    sn_send_demand(link);
    int32_t status = sn_handshake_fail_demand(SN_TLS_NONE, demand->head.flags);
    failed(link, status, sn_cause());
}

static void received(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct sn_dialer *dialer = link->owner;
    struct attempt *attempt = attempt_on(dialer, link);
    bool greeted = attempt->ready || attempt == &dialer->listener_link;
    bool spoken_to = attempt == dialer->chosen && dialer->spoken;
    struct sn_handshake frame;
    int32_t status = sn_handshake_parse(&frame, header, bytes);
    if (status < 0)
        failed(link, status, sn_cause());
    else if (!greeted && frame.type == SN_DEMAND && !link->security)
        decline_demand(link, &frame);
    else if (!greeted && frame.type == SN_GREETING)
        take_greeting(dialer, attempt, &frame);
    else if (greeted && sn_dialer_is_sent_back(dialer, &frame))
        sn_dialer_dial_again(dialer, frame.head.refusal);
    else if (spoken_to && frame.type == SN_WELCOME)
        sn_dialer_take_welcome(dialer, &frame);
    else if (spoken_to && frame.type == SN_REFUSAL)
        sn_dialer_take_refusal(dialer, &frame);
    else
        failed(link, SENNIT_ERR_PROTOCOL, "its handshake is out of order");
}

/* ---- Trying routes ---- */

/* Returns false if the route is no good. */
static bool dial_route(struct sn_dialer *dialer, uint64_t now)
{
    static const struct sn_link_events events = SN_HANDSHAKE_EVENTS(received, failed);
    const struct sn_seeker seeker = {&events, dialer, dialer->target.identity,
                                     dialer->endpoint->connect.host};
    struct attempt *attempt = &dialer->attempts[dialer->route];
    int32_t status =
        sn_greeting_seek(worker_of(dialer)->ports[dialer->transport],
                         &dialer->target.routes.at[dialer->route], seeker, &attempt->link);
    if (status == SENNIT_ERR_AGAIN && !attempt->link && now < dialer->retry_until) {
        dialer->started_at = now + RETRY_PAUSE;
        return true;
    }
    dialer->route++;
    attempt->place = dialer->transport;
    if (status < 0) {
        sn_dialer_pass_over(dialer, attempt, status, sn_cause());
        return false;
    }
    if (attempt->link->ops->send_early)
        sn_dialer_speak_early(dialer, attempt);
    dialer->latest = attempt;
    dialer->started_at = now;
    return true;
}

/* The link to a listener has greeted already, so if it may carry messages it is the last route. */
static bool can_stay_on_listener_link(const struct sn_dialer *dialer)
{
    return dialer->listener_link.link && dialer->listener_carries &&
           transport_at(dialer, dialer->listener_link.place)->allowed;
}

static void start_next_route(struct sn_dialer *dialer, uint64_t now)
{
    int end = can_stay_on_listener_link(dialer) ? dialer->listener_link.place : SN_TRANSPORT_COUNT;
    dialer->latest = NULL;
    for (; dialer->transport < end; dialer->transport++, dialer->route = 0) {
        while (sn_dialer_find_route(dialer)) {
            if (dial_route(dialer, now))
                return;
        }
    }
    dialer->started_at = SN_NEVER;
    dialer->listener_link.ready = can_stay_on_listener_link(dialer);
}

/*
 * On shm a link that has been answered can only lead to the peer, so no other route races with it.
 */
static uint64_t next_start(const struct sn_dialer *dialer)
{
    const struct sn_link *link = dialer->latest ? dialer->latest->link : NULL;
    if (!link)
        return dialer->started_at;
    if (link->reached && !link->port->transport->describe_route)
        return SN_NEVER;
    return dialer->started_at + (link->reached ? PATIENCE : HEAD_START);
}

/* Less is faster. A link by a listed port comes between its transport and the next. */
static int rank_of(const struct attempt *attempt)
{
    return 2 * attempt->place + attempt->link->by_other_port;
}

/* With NULL, whether it is trying any. */
static bool is_trying_faster_than(const struct sn_dialer *dialer, const struct attempt *other)
{
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        if (dialer->attempts[i].link && (!other || rank_of(&dialer->attempts[i]) < rank_of(other)))
            return true;
    }
    return false;
}

static void choose(struct sn_dialer *dialer, uint64_t now)
{
    struct attempt *best = dialer->listener_link.ready ? &dialer->listener_link : NULL;
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        if (dialer->attempts[i].ready && (!best || rank_of(&dialer->attempts[i]) < rank_of(best)))
            best = &dialer->attempts[i];
    }
    if (!dialer->chosen)
        dialer->settle_at = now + sn_min(PATIENCE, sn_excess(dialer->deadline, now) / 2);
    dialer->chosen = best;
}

/* Whether all that is left to wait for is a host that may be dropping calls to a busy listener. */
static bool is_unanswered(const struct sn_dialer *dialer)
{
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        const struct sn_link *link = dialer->attempts[i].link;
        if (link && (link->reached || !link->port->transport->listeners))
            return false;
    }
    return dialer->started_at == SN_NEVER;
}

static void advance(struct sn_dialer *dialer)
{
    uint64_t now = sn_now();
    choose(dialer, now);
    if (!dialer->chosen && now >= next_start(dialer)) {
        start_next_route(dialer, now);
        choose(dialer, now);
    }
    if (dialer->chosen &&
        (now >= dialer->settle_at || !is_trying_faster_than(dialer, dialer->chosen)))
        sn_dialer_speak(dialer);
    else if (dialer->started_at == SN_NEVER && !is_trying_faster_than(dialer, NULL))
        sn_dialer_give_up(dialer, dialer->failure, "no route worked");
    else if (dialer->chosen || !is_unanswered(dialer))
        sn_dialer_wake_at(dialer, dialer->chosen ? dialer->settle_at : next_start(dialer));
    else if (now < dialer->redial_at)
        sn_dialer_wake_at(dialer, dialer->redial_at);
    else if (now + SN_SECOND < dialer->deadline)
        sn_dialer_rewind(dialer, 0);
    else
        sn_dialer_wake_at(dialer, SN_NEVER);
}

void sn_dialer_timer_expired(struct sn_timer *timer)
{
    struct sn_dialer *dialer = SN_CONTAINER(timer, struct sn_dialer, timer);
    if (sn_now() < dialer->deadline) {
        if (sn_pace_is_waiting(&dialer->turn))
            sn_dialer_pass_turn_on(dialer);
        advance(dialer);
        return;
    }
    sn_dialer_pass_over_silent(dialer);
    sn_dialer_give_up(
        dialer, SENNIT_ERR_TIMED_OUT,
        "time ran out; both workers must progress, and a listener must accept, within the "
        "setting connect_timeout");
}
