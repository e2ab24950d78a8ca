/* What the files of this folder share. */
#ifndef SN_CONNECT_INTERNAL_H
#define SN_CONNECT_INTERNAL_H

#include "connect/connect.h"
#include "protocol/authenticate.h"

static inline void sn_connect_start_frame(struct sn_handshake *frame, enum sn_handshake_type type,
                                          const struct sn_worker *worker)
{
    sn_handshake_start(frame, type, &worker->address, sn_credit_max_eager(worker));
}

/* ---- early.c ---- */

/*
 * Sends the hello and the endpoint's first message on a link that has just been dialled, if both
 * fit. `deadline` is the dial's. Returns whether it did.
 */
bool sn_early_send(struct sn_endpoint *ep, struct sn_link *link, const struct sn_address *target,
                   struct sn_handshake *hello, uint64_t deadline);

/* For the hello or welcome that opens an endpoint on this link. */
void sn_early_note_open(struct sn_worker *worker, const struct sn_link *link,
                        const struct sn_handshake_head *theirs);

/* Whether the endpoint that says this hello has already had its early one taken. */
bool sn_early_was_taken(const struct sn_worker *worker, const struct sn_handshake_head *hello);

/* ---- endpoint.c ---- */

/* With one reference for the user or, with no `options`, for the worker. NULL without memory. */
struct sn_endpoint *sn_endpoint_create(struct sn_worker *worker,
                                       const struct sn_endpoint_options *options);

/* Applies the options of a repeated connect. */
int32_t sn_endpoint_update(struct sn_endpoint *ep, const struct sn_endpoint_options *options);

/* Without memory for it, the data is only missing. */
void sn_endpoint_keep_private_data(struct sn_endpoint *ep, const struct sn_handshake *theirs);

/* Each notes the peer's "host:port", unless there is none or no memory for it. */
void sn_endpoint_keep_address(struct sn_endpoint *ep, const char *address);
void sn_endpoint_keep_address_of(struct sn_endpoint *ep, struct sn_link *link);

/* Gives it its link. `theirs` is the peer's hello, request or welcome. */
void sn_endpoint_open(struct sn_endpoint *ep, struct sn_link *link,
                      const struct sn_handshake *theirs, const char *notes);

/* ---- greeting.c ---- */

struct sn_seeker {
    const struct sn_link_events *events;
    void *owner;
    /* The peer's identity, or 0; and the name that its certificate must have, or NULL. */
    uint64_t identity;
    const char *host;
};

/* Whether the route lists a further port of the peer's that this one, which may be NULL, can try.
 */
bool sn_greeting_is_by_listed_port(struct sn_port *port, const struct sn_route *route);

/* Dials a route. If it sets `link`, the caller must close that, even after a failure. */
int32_t sn_greeting_seek(struct sn_port *port, const struct sn_route *route,
                         struct sn_seeker seeker, struct sn_link **link);

/* Each is NULL if the right peer has greeted. A listener's greeting names `others` of its routes.
 */
const char *sn_greeting_why_not_worker(const struct sn_handshake *greeting, uint64_t identity);
const char *sn_greeting_why_not_listener(const struct sn_handshake *greeting,
                                         struct sn_address *others);
const char *sn_greeting_why_silent(const struct sn_link *link);

/* Adds what became of a route, less any full stop. */
void sn_greeting_add_outcome(struct sn_text *text, const char *outcome);

/* ---- inbound.c ---- */

/* An inbound link that is not an endpoint yet. */
struct sn_inbound {
    struct sn_worker *worker;
    /* NULL if the client left after making its request. */
    struct sn_link *link;
    /* Set while it is a client's first link to this listener, and in the worker's by_ticket. */
    struct sn_listener *listener;
    struct sn_map_node by_ticket;
    struct sn_timer timer;
    /* In the worker's inbound links, oldest first, until it has made a request. */
    struct sn_list member;
    uint64_t number;
    bool greeted;
    /* Its request is for a listener that is bound to one address. */
    bool confined;
    /* Set once it has made a request. It then lasts as long as the request's message. */
    struct sn_handshake *request;
    struct sn_attachment attachment;
    /* A copy of the link's, made with the request, or NULL. */
    char *verified_name;
    /* "host:port", or empty. */
    char origin[SN_HOST_TEXT_SIZE + 8];
};

/* From the one to the other, it counts against the limits on strangers. */
void sn_inbound_start_waiting(struct sn_inbound *inbound);
void sn_inbound_stop_waiting(struct sn_inbound *inbound);

void sn_inbound_free(struct sn_inbound *inbound);
void sn_inbound_log_drop(const struct sn_inbound *inbound, uint32_t level, const char *why);

/* Each sends a refusal and frees it. The first also logs why. */
void sn_inbound_refuse(struct sn_inbound *inbound, enum sn_refusal refusal, const char *why);
void sn_inbound_refuse_with(struct sn_inbound *inbound, enum sn_refusal refusal, const void *data,
                            uint32_t size);

/*
 * The peer has given up the link with this number for the one that this side dialled. A hello that
 * is still on its way there must not pass for a new connection once that endpoint has gone.
 */
void sn_inbound_withdraw(struct sn_worker *worker, uint64_t number);

/* ---- pace.c ---- */

/* A dial's place among those of its worker to the same listener. All zeros is none. */
struct sn_turn {
    struct sn_map_node node;
    bool listed;
};

/* Returns whether it may start now. */
bool sn_pace_begin(struct sn_worker *worker, struct sn_turn *turn, const struct sn_route *route);
bool sn_pace_is_waiting(const struct sn_turn *turn);

/* Gives up its place, if it has one. Returns the dial whose turn it then is, or NULL. */
struct sn_turn *sn_pace_end(struct sn_worker *worker, struct sn_turn *turn);

/* ---- hello.c ---- */

/* Whether a hello to this peer waits for its answer, even that of an endpoint which is closing. */
bool sn_dial_has_spoken_to(struct sn_worker *worker, uint64_t identity, uint64_t proof);

/* The peer's number for the link on which it may already have seen this endpoint's hello, or 0. */
uint64_t sn_dial_spoken_on(const struct sn_endpoint *ep);

/* Whether its early hello may have been taken. Until that is known, it takes no other link. */
bool sn_dial_awaits_early_answer(const struct sn_endpoint *ep);

/* ---- dialer.c ---- */

/* Gives up connecting, if it is. */
void sn_dial_stop(struct sn_endpoint *ep);

#endif
