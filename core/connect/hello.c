/* What a dialer says in the handshake, and what it makes of the peer's answers. */
#include "connect/dialer.h"

/* Sets hellos apart from all else in a worker's by_ticket. */
#define HELLO_SUBKEY UINT64_MAX

bool sn_dial_has_spoken_to(struct sn_worker *worker, uint64_t identity, uint64_t proof)
{
    return sn_multimap_find(&worker->connect.by_ticket, identity ^ proof, HELLO_SUBKEY) != NULL;
}

uint64_t sn_dial_spoken_on(const struct sn_endpoint *ep)
{
    return ep->connect.dialer && ep->connect.dialer->spoken ? ep->connect.dialer->chosen->number
                                                            : 0;
}

bool sn_dial_awaits_early_answer(const struct sn_endpoint *ep)
{
    return ep->connect.dialer && (ep->connect.dialer->early || ep->connect.dialer->heard_early);
}

/* ---- Speaking ---- */

uint64_t sn_dialer_latest_welcomed(const struct sn_endpoint *listed)
{
    return !listed                  ? 0
           : listed->connect.dialer ? listed->connect.dialer->ticket
                                    : listed->peer.incarnation;
}

static uint64_t their_proof(const struct sn_dialer *dialer)
{
    return sn_handshake_proof(&dialer->target, worker_of(dialer)->address.identity);
}

/* Makes the hello or the request. */
static void compose(const struct sn_dialer *dialer, struct sn_handshake *frame)
{
    struct sn_worker *worker = worker_of(dialer);
    sn_connect_start_frame(frame, dialer->to_listener ? SN_REQUEST : SN_HELLO, worker);
    frame->head.incarnation = dialer->endpoint->connect.incarnation;
    frame->head.ticket = dialer->ticket;
    frame->head.flags = dialer->endpoint->connect.sent_early ? SN_HANDSHAKE_EARLY : 0;
    memcpy(frame->notes, dialer->notes_text, sizeof frame->notes);
    sn_handshake_set_data(frame, dialer->private_data, dialer->private_size);
    if (dialer->to_listener)
        return;
    frame->head.proof = sn_handshake_proof(&worker->address, dialer->target.identity);
    memcpy(frame->head.secret, dialer->target.secret, SN_SECRET_SIZE);
    /* An endpoint that replaced this one while it dialled may have welcomed one since. */
    frame->head.ticket =
        sn_max(dialer->ticket, sn_dialer_latest_welcomed(sn_endpoint_find(
                                   worker, dialer->target.identity, their_proof(dialer))));
}

void sn_dialer_await_answer(struct sn_dialer *dialer)
{
    sn_dialer_pass_over_silent(dialer);
    sn_dialer_close_attempts(dialer, dialer->chosen);
    if (!dialer->to_listener)
        sn_multimap_insert(&worker_of(dialer)->connect.by_ticket, &dialer->hello,
                           dialer->target.identity ^ their_proof(dialer), HELLO_SUBKEY);
    dialer->spoken = true;
    sn_dialer_wake_at(dialer, SN_NEVER);
}

void sn_dialer_speak(struct sn_dialer *dialer)
{
    struct sn_handshake frame;
    sn_dialer_await_answer(dialer);
    compose(dialer, &frame);
    if (!sn_handshake_send(dialer->chosen->link, &frame))
        sn_dialer_give_up(dialer, SENNIT_ERR_PEER_LOST, "it hung up");
}

void sn_dialer_speak_early(struct sn_dialer *dialer, struct attempt *attempt)
{
    struct sn_endpoint *ep = dialer->endpoint;
    struct sn_handshake hello;
    for (const struct attempt *at = dialer->attempts; at != dialer->attempts + SN_ROUTES_MOST;
         at++) {
        if (at->link && at != attempt)
            return;
    }
    if (dialer->to_listener || ep->connect.sent_early)
        return;
    compose(dialer, &hello);
    ep->connect.sent_early =
        sn_early_send(ep, attempt->link, &dialer->target, &hello, dialer->deadline);
    dialer->early = ep->connect.sent_early ? attempt : NULL;
}

/* ---- Answers ---- */

void sn_dialer_take_listener(struct sn_dialer *dialer, struct attempt *attempt,
                             const struct sn_handshake *greeting)
{
    struct sn_address faster;
    const char *why = sn_greeting_why_not_listener(greeting, &faster);
    if (why) {
        sn_dialer_pass_over(dialer, attempt, SENNIT_OK, why);
        return;
    }
    if (!sn_keep_verified_name(attempt->link, &dialer->endpoint->peer.verified_name)) {
        sn_dialer_pass_over(dialer, attempt, SENNIT_ERR_NO_MEMORY, "this side is out of memory");
        return;
    }
    sn_endpoint_keep_address_of(dialer->endpoint, attempt->link);
    dialer->listener_link = *attempt;
    dialer->listener_route = dialer->target.routes.at[attempt - dialer->attempts];
    dialer->listener_carries = greeting->head.flags & SN_HANDSHAKE_CARRIES;
    dialer->ticket = greeting->head.ticket;
    attempt->link = NULL;
    sn_dialer_pass_turn_on(dialer);
    sn_dialer_rewind(dialer, 0);
    dialer->target = faster;
}

void sn_dialer_take_welcome(struct sn_dialer *dialer, const struct sn_handshake *welcome)
{
    struct sn_link *link = dialer->chosen->link;
    sn_endpoint_keep_private_data(dialer->endpoint, welcome);
    if ((welcome->head.data_size > 0 && !dialer->endpoint->connect.private_data) ||
        !sn_keep_verified_name(link, &dialer->endpoint->peer.verified_name)) {
        sn_dialer_give_up(dialer, SENNIT_ERR_NO_MEMORY, "this side is out of memory");
        return;
    }
    dialer->chosen->link = NULL;
    if (welcome->head.ticket != 0)
        sn_inbound_withdraw(worker_of(dialer), welcome->head.ticket);
    sn_endpoint_open(dialer->endpoint, link, welcome, dialer->notes_text);
    if (dialer->heard_early)
        sn_send_first_arrived(dialer->endpoint);
    sn_dial_stop(dialer->endpoint);
}

static const char *explain_refusal(uint32_t refusal)
{
    switch (refusal) {
    case SN_REFUSED_BY_USER:
        return "the listener rejected the request";
    case SN_REFUSED_SECRET:
        return "the secret in the address is wrong; get the address again";
    case SN_REFUSED_VERSION:
        return "it does not speak this library's wire version";
    case SN_REFUSED_BUSY:
        return "it has too many requests waiting, or too little memory";
    case SN_REFUSED_TAKEN_EARLY:
        return "it got the first message on a faster transport, whose answers do not arrive";
    default:
        return "it refused";
    }
}

void sn_dialer_take_refusal(struct sn_dialer *dialer, const struct sn_handshake *refusal)
{
    sn_endpoint_keep_private_data(dialer->endpoint, refusal);
    dialer->notes = sn_text_on(dialer->notes_text, sizeof dialer->notes_text);
    sn_dialer_give_up(dialer, SENNIT_ERR_REJECTED, explain_refusal(refusal->head.refusal));
}

bool sn_dialer_is_sent_back(const struct sn_dialer *dialer, const struct sn_handshake *frame)
{
    return frame->type == SN_REFUSAL &&
           (frame->head.refusal == SN_REFUSED_CROWDED ||
            frame->head.refusal ==
                (dialer->to_listener ? SN_REFUSED_NO_LISTENER : SN_REFUSED_DUPLICATE));
}

void sn_dialer_dial_again(struct sn_dialer *dialer, uint32_t refusal)
{
    if (refusal == SN_REFUSED_DUPLICATE)
        dialer->early = NULL;
    sn_dialer_rewind(dialer, sn_now() + sn_dialer_jittered(dialer, RETRY_PAUSE));
    if (!dialer->to_listener)
        return;
    sn_dialer_close_attempt(dialer, &dialer->listener_link);
    dialer->target.routes = (struct sn_routes){.count = 1, .at = {dialer->listener_route}};
    dialer->ticket = 0;
}
