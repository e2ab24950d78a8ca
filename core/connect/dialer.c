/* Closes a dialer's attempts, notes why each was passed over, and starts afresh or gives up. */
#include "connect/dialer.h"

#include "base/secret.h"
#include "protocol/close/close.h"

#include <stdio.h>
#include <stdlib.h>

/* How long at least the kernel is left to repeat a call that gets no answer, ever more rarely. */
#define REDIAL_AFTER (3 * SN_SECOND)

void sn_dialer_wake_at(struct sn_dialer *dialer, uint64_t time)
{
    sn_reactor_start_timer(&worker_of(dialer)->host.reactor, &dialer->timer,
                           sn_min(time, dialer->deadline));
}

void sn_dialer_close_attempt(struct sn_dialer *dialer, struct attempt *attempt)
{
    if (attempt->link)
        attempt->link->ops->close(attempt->link);
    attempt->link = NULL;
    attempt->ready = false;
    if (dialer->latest == attempt)
        dialer->latest = NULL;
    if (dialer->chosen == attempt)
        dialer->chosen = NULL;
}

void sn_dialer_close_attempts(struct sn_dialer *dialer, const struct attempt *except)
{
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        if (&dialer->attempts[i] != except)
            sn_dialer_close_attempt(dialer, &dialer->attempts[i]);
    }
}

static void forget_hello(struct sn_dialer *dialer)
{
    if (dialer->spoken && !dialer->to_listener)
        sn_multimap_remove(&worker_of(dialer)->connect.by_ticket, &dialer->hello);
    dialer->spoken = dialer->heard_early = false;
}

uint64_t sn_dialer_jittered(const struct sn_dialer *dialer, uint64_t time)
{
    const uint64_t *seed = &worker_of(dialer)->host.seed, now = sn_now();
    return time + sn_keyed_hash(seed, sizeof *seed, &now, sizeof now) % time;
}

void sn_dialer_rewind(struct sn_dialer *dialer, uint64_t start_at)
{
    dialer->rewound_at = sn_max(start_at, sn_now());
    dialer->redial_at = dialer->rewound_at + sn_dialer_jittered(dialer, REDIAL_AFTER);
    sn_dialer_close_attempts(dialer, NULL);
    forget_hello(dialer);
    dialer->transport = 0;
    dialer->route = 0;
    dialer->started_at = start_at;
    dialer->failure = SENNIT_ERR_UNREACHABLE;
    dialer->endpoint->connect.found_port_closed = false;
    dialer->distrust[0] = '\0';
    dialer->notes = sn_text_on(dialer->notes_text, sizeof dialer->notes_text);
    sn_dialer_wake_at(dialer, start_at);
}

void sn_dialer_pass_turn_on(struct sn_dialer *dialer)
{
    struct sn_turn *next = sn_pace_end(worker_of(dialer), &dialer->turn);
    if (next)
        sn_dialer_rewind(SN_CONTAINER(next, struct sn_dialer, turn), 0);
}

void sn_dial_stop(struct sn_endpoint *ep)
{
    struct sn_dialer *dialer = ep->connect.dialer;
    if (!dialer)
        return;
    sn_dialer_close_attempts(dialer, NULL);
    sn_dialer_close_attempt(dialer, &dialer->listener_link);
    forget_hello(dialer);
    sn_dialer_pass_turn_on(dialer);
    sn_reactor_stop_timer(&worker_of(dialer)->host.reactor, &dialer->timer);
    ep->connect.dialer = NULL;
    sn_request_free(dialer->request);
    free(dialer);
}

void sn_dialer_give_up(struct sn_dialer *dialer, int32_t status, const char *why)
{
    struct sn_endpoint *ep = dialer->endpoint;
    if (dialer->distrust[0] && !dialer->spoken) {
        status = SENNIT_ERR_AUTHENTICATION;
        why = dialer->distrust;
        dialer->notes = sn_text_on(dialer->notes_text, sizeof dialer->notes_text);
    }
    bool has_notes = dialer->notes.length > 0;
    sn_endpoint_end(ep, SN_FAIL(status, "Cannot connect to %s: %s%s%s%s.",
                                ep->peer.name ? ep->peer.name : "the peer", why,
                                has_notes ? " (" : "", dialer->notes_text, has_notes ? ")" : ""));
}

/* ---- Notes ---- */

void sn_dialer_note(struct sn_dialer *dialer, int place, const struct sn_route *route,
                    const char *why)
{
    const struct sn_transport *transport = transport_at(dialer, place)->transport;
    sn_text_add(&dialer->notes, "%s%s", dialer->notes.length ? "; " : "", transport->name);
    if (route && transport->describe_route) {
        sn_text_add(&dialer->notes, " to ");
        transport->describe_route(route, &dialer->notes);
    }
    sn_text_add(&dialer->notes, ": ");
    sn_greeting_add_outcome(&dialer->notes, why);
}

void sn_dialer_pass_over(struct sn_dialer *dialer, struct attempt *attempt, int32_t status,
                         const char *why)
{
    sn_dialer_note(dialer, attempt->place, &dialer->target.routes.at[attempt - dialer->attempts],
                   why);
    if (status == SENNIT_ERR_NO_MEMORY || status == SENNIT_ERR_NO_RESOURCE ||
        status == SENNIT_ERR_AGAIN)
        dialer->failure = status == SENNIT_ERR_AGAIN ? SENNIT_ERR_NO_RESOURCE : status;
    if (status == SENNIT_ERR_AUTHENTICATION && !dialer->distrust[0])
        (void)snprintf(dialer->distrust, sizeof dialer->distrust, "%s", why);
    sn_dialer_close_attempt(dialer, attempt);
}

void sn_dialer_pass_over_silent(struct sn_dialer *dialer)
{
    const struct attempt *chosen = dialer->chosen;
    for (uint32_t i = 0; i < dialer->target.routes.count; i++) {
        struct attempt *attempt = &dialer->attempts[i];
        if (attempt->link && (!chosen || attempt->place < chosen->place ||
                              (attempt->place == chosen->place && attempt < chosen)))
            sn_dialer_pass_over(dialer, attempt, SENNIT_OK, sn_greeting_why_silent(attempt->link));
    }
}
