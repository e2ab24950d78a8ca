/*
 * Makes endpoints: by a worker's address, or by host and port through a listener. The frames that
 * the two sides exchange for that are in protocol/handshake.h.
 */
#ifndef SN_CONNECT_CONNECT_H
#define SN_CONNECT_CONNECT_H

#include "protocol/handshake.h"
#include "protocol/message/message.h"

/* ---- address.c ---- */

/* Returns the length. */
uint32_t sn_address_pack(const struct sn_address *address, enum sennit_address_form form,
                         uint8_t blob[SN_ADDRESS_MOST]);
int32_t sn_address_parse(struct sn_address *address, const uint8_t *blob, uint32_t length);

/* ---- endpoint.c ---- */

/* sennit_endpoint_options, checked and resolved. */
struct sn_endpoint_options {
    uint64_t value;
    struct sn_queue *queue;
    const void *private_data;
    uint32_t private_size;
    uint64_t deadline;
};

/* Takes one reference to an endpoint that has not ended, which then belongs to the worker. */
void sn_endpoint_give_to_worker(struct sn_endpoint *ep);

/* Its last reference has gone. */
void sn_endpoint_released(struct sn_endpoint *ep);

/* For one from the worker's `ended` list: lets go of it, or frees it if nothing else points to it.
 */
void sn_endpoint_retire(struct sn_endpoint *ep);
void sn_endpoint_free(struct sn_endpoint *ep);

/* Adds the user's or the worker's reference. False if the handle has just been released. */
bool sn_endpoint_claim(struct sn_endpoint *ep, bool for_worker);

/* ---- dial.c ---- */

int32_t sn_dial_address(struct sn_worker *worker, const struct sn_address *address,
                        const struct sn_endpoint_options *options, struct sn_endpoint **ep);

/* `routes` are what the listener's `host` resolved to. */
int32_t sn_dial_listener(struct sn_worker *worker, const char *host, const struct sn_routes *routes,
                         const struct sn_endpoint_options *options, struct sn_endpoint **ep);

/* ---- listener.c ---- */

/* An address has no host name, so a certificate could not show that its worker is the right one. */
static inline bool sn_connect_needs_listener(const struct sn_worker *worker)
{
    return sn_credentials_kind(worker->host.credentials) == SN_TLS_CERTIFICATES;
}

struct sn_listener {
    struct sn_object object;
    struct sn_worker *worker;
    const struct sn_listener_ops *ops;
    struct sn_listening *listening;
    /* Those of the other transports, which its clients may move to. */
    struct sn_routes other_routes;
    /* See SENNIT_LISTENER_GIVE_ADDRESS. */
    bool gives_address;
    /* With a reservation, to keep its queue in being. */
    struct sn_ending ending;
    struct sn_list member;
};

int32_t sn_listener_create(struct sn_worker *worker, const struct sn_routes *where, uint16_t port,
                           const struct sn_ending *ending, struct sn_listener **listener);
void sn_listener_free(struct sn_listener *listener);

/* The place among the worker's ports of the one on which listeners start, or a failure. */
int sn_listener_port(const struct sn_worker *worker);

/* Opens the ports of the worker's address, or updates them. Call it before the address is given
 * out. */
int32_t sn_connect_open_address(struct sn_worker *worker);

/* ---- reach.c ---- */

struct sn_reach_attempt {
    struct sn_reach *reach;
    /* NULL once its outcome is known. */
    struct sn_link *link;
    bool to_listener;
    uint64_t started_at;
    sennit_route_result info;
};

struct sn_reach {
    struct sn_worker *worker;
    /* The peer's, or 0 until its listener has greeted. */
    uint64_t identity;
    /* The name that a certificate must have, or empty. */
    char host[256];
    uint32_t count, open_count;
    /* A listener's routes, and then those that its greeting names. */
    struct sn_reach_attempt attempts[2 * SN_ROUTES_MOST];
};

/* `reach` is zeroed. With a `host`, the target has only the routes to a listener there. */
void sn_reach_start(struct sn_reach *reach, struct sn_worker *worker,
                    const struct sn_address *target, const char *host);
/* Gives up on those that are still open. */
void sn_reach_stop(struct sn_reach *reach);

/* ---- early.c ---- */

void sn_early_init(struct sn_worker *worker);
void sn_early_free(struct sn_worker *worker);

/* For the host's `unseal_early`. */
size_t sn_early_unseal(struct sn_host *host, char *bytes, size_t size);

/* ---- inbound.c ---- */

/* The host's `crowded` event: frees the descriptors of handshakes that are over a second old. */
void sn_inbound_drop_slow(struct sn_host *host);

/* Hangs up on the links that have made no request yet: those of one listener, or with NULL all. */
void sn_inbound_drop_all(struct sn_worker *worker, const struct sn_listener *listener);

/* ---- accept.c ---- */

/* The host's `accepted` event. */
void sn_accept_link(struct sn_host *host, struct sn_link *link, void *cookie);

/* The name in the certificate that the client showed, or NULL. */
const char *sn_request_verified_name(const struct sn_message *request);

/* Each frees the request if it succeeds. */
int32_t sn_accept_request(struct sn_message *request, const struct sn_endpoint_options *options,
                          struct sn_endpoint **ep);
void sn_reject_request(struct sn_message *request, const void *private_data, uint32_t private_size);

#endif
