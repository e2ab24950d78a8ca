/* The state of an endpoint that is connecting, and what the files that drive it share. */
#ifndef SN_CONNECT_DIALER_H
#define SN_CONNECT_DIALER_H

#include "connect/internal.h"

#define RETRY_PAUSE (100 * SN_MILLISECOND)

/* A route that is being tried, in the worker's port at `place`. */
struct attempt {
    struct sn_link *link;
    int place;
    /* The right worker has greeted on it, and it may be chosen. */
    bool ready;
    /* From that greeting. */
    uint64_t number;
};

struct sn_dialer {
    struct sn_endpoint *endpoint;
    /* Stops the dialer if the endpoint ends. */
    struct sn_request *request;
    /* For a listener: first its host's routes, and after its greeting the faster ones. */
    struct sn_address target;
    bool to_listener, spoken;
    /* The link that its early hello went on, until that greets; and whether the hello had come. */
    struct attempt *early;
    bool heard_early;
    /* In the worker's by_ticket while its hello waits for an answer. */
    struct sn_map_node hello;
    /* One for each of the target's routes; and the one that was started last, if it is alive. */
    struct attempt attempts[SN_ROUTES_MOST], *latest;
    /* What is to be tried next: the place of a transport, and of a route. */
    int transport;
    uint32_t route;
    /* The fastest that is ready, of `attempts` and `listener_link`. */
    struct attempt *chosen;
    /* When `latest` was started, or else when to start the next; and when the choice is final. */
    uint64_t started_at, settle_at;
    /* The link on which a listener greeted, kept while faster ones are tried; and its route. */
    struct attempt listener_link;
    struct sn_route listener_route;
    bool listener_carries;
    /* Held until the listener has greeted. */
    struct sn_turn turn;
    /* What to report if no route works. */
    int32_t failure;
    /* Why the first peer that answered was not trusted, or empty. It outweighs all other causes. */
    char distrust[SN_ERROR_TEXT_SIZE / 2];
    /* A route that says "not now" is tried again for half of the time that there is. */
    uint64_t ticket, deadline, retry_until;
    /* When the first route was last started, and when to start afresh if nothing has answered. */
    uint64_t rewound_at, redial_at;
    struct sn_timer timer;
    /* What was passed over, and why. */
    struct sn_text notes;
    char notes_text[SN_NOTES_SIZE];
    uint32_t private_size;
    uint8_t private_data[];
};

static inline struct sn_worker *worker_of(const struct sn_dialer *dialer)
{
    return dialer->endpoint->worker;
}

static inline const struct sn_context_transport *transport_at(const struct sn_dialer *dialer,
                                                              int place)
{
    return &worker_of(dialer)->context->transports[place];
}

static inline bool seeks_listener(const struct sn_dialer *dialer)
{
    return dialer->to_listener && dialer->ticket == 0;
}

/* ---- dialer.c ---- */

void sn_dialer_wake_at(struct sn_dialer *dialer, uint64_t time);
void sn_dialer_close_attempt(struct sn_dialer *dialer, struct attempt *attempt);
void sn_dialer_close_attempts(struct sn_dialer *dialer, const struct attempt *except);

/* From once to twice this time, so that clients which were turned away together come back apart. */
uint64_t sn_dialer_jittered(const struct sn_dialer *dialer, uint64_t time);

/* Closes every attempt, and starts again from the first route at that time. */
void sn_dialer_rewind(struct sn_dialer *dialer, uint64_t start_at);

/* Lets the next dial to the same listener start. */
void sn_dialer_pass_turn_on(struct sn_dialer *dialer);

/* Frees the dialer. */
void sn_dialer_give_up(struct sn_dialer *dialer, int32_t status, const char *why);

/* Adds to the notes on what was passed over. `route` may be NULL. */
void sn_dialer_note(struct sn_dialer *dialer, int place, const struct sn_route *route,
                    const char *why);

/* A shortage has its own cure, and does not make the peer unreachable. */
void sn_dialer_pass_over(struct sn_dialer *dialer, struct attempt *attempt, int32_t status,
                         const char *why);

/* Those that have not greeted, and were started before `chosen` if there is one. */
void sn_dialer_pass_over_silent(struct sn_dialer *dialer);

/* ---- routes.c ---- */

/* Whether the current transport has a route left to try. Notes why if it never had one. */
bool sn_dialer_find_route(struct sn_dialer *dialer);

/* ---- hello.c ---- */

/*
 * The number of the peer's newest endpoint that this side has welcomed. A hello names it, since the
 * peer may not have seen that welcome yet.
 */
uint64_t sn_dialer_latest_welcomed(const struct sn_endpoint *listed);

/* From here on it keeps to the link that it has chosen. */
void sn_dialer_await_answer(struct sn_dialer *dialer);

/* Sends the hello or the request on that link. */
void sn_dialer_speak(struct sn_dialer *dialer);

/* It does so once, and not while a route that might be chosen in its place is being tried. */
void sn_dialer_speak_early(struct sn_dialer *dialer, struct attempt *attempt);

/* Keeps the link on which a listener has greeted, and starts on the faster routes that it names. */
void sn_dialer_take_listener(struct sn_dialer *dialer, struct attempt *attempt,
                             const struct sn_handshake *greeting);

/* Each frees the dialer. */
void sn_dialer_take_welcome(struct sn_dialer *dialer, const struct sn_handshake *welcome);
void sn_dialer_take_refusal(struct sn_dialer *dialer, const struct sn_handshake *refusal);

/*
 * A refusal as a duplicate says that the peer's own connection is on its way, but that may never
 * come. And a listener forgets a ticket if its first link was dropped for crowding.
 */
bool sn_dialer_is_sent_back(const struct sn_dialer *dialer, const struct sn_handshake *frame);

/* A peer that had taken the early hello would have said so before it called this a duplicate. */
void sn_dialer_dial_again(struct sn_dialer *dialer, uint32_t refusal);

/* ---- race.c ---- */

/* Gives up at the deadline. Until then, it starts the next route or speaks, as is due. */
void sn_dialer_timer_expired(struct sn_timer *timer);

#endif
