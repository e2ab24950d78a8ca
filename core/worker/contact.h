/* An endpoint as its worker sees it: who the peer is, who refers to it, and when it is freed. */
#ifndef SN_WORKER_CONTACT_H
#define SN_WORKER_CONTACT_H

#include "worker/handshake.h"
#include "worker/worker.h"

/* sennit_endpoint_options, checked and resolved. */
struct sn_contact_options {
    uint64_t value;
    struct sn_queue *queue;
    const void *private_data;
    uint32_t private_size;
    uint64_t deadline;
};

struct sn_contact {
    struct sn_peer peer;
    uint64_t identity, incarnation, peer_incarnation;
    /* In the worker's by_address, with the proof as its subkey, if `listed`. */
    struct sn_map_node by_address;
    bool listed;
    /* Guarded by the gate's mailbox: the user's references, and the worker's own. */
    bool worker_owned;
    uint32_t references;
    /* NULL unless this side is connecting. */
    struct sn_dialer *dialer;
    /* The far end of the link, when the peer is this very worker. */
    struct sn_link *loop;
    /* Where its event goes, with a place reserved. NULL once it has ended. */
    struct sn_queue *event_queue;
    struct sn_parcel event;
    /* NULL until it has connected. */
    const struct sn_transport *transport;
    char *notes;
    void *private_data;
    uint32_t private_size;
    /* This side made the connection, and so makes any further path. */
    bool dialled;
    /* It came by a listener that is bound to one address, so further paths keep to that too. */
    bool confined;
    struct sn_list member, ended;
};

static inline struct sn_contact *sn_contact_of(const struct sn_peer *peer)
{
    return SN_CONTAINER(peer, struct sn_contact, peer);
}

static inline struct sn_worker *sn_contact_worker(const struct sn_contact *contact)
{
    return sn_worker_of(contact->peer.endpoint.engine);
}

static inline sennit_endpoint *sn_contact_handle(const struct sn_contact *contact)
{
    return (sennit_endpoint *)contact->peer.endpoint.object.handle;
}

/* With one reference for the user or, without `options`, owned by the worker. NULL without memory.
 */
struct sn_contact *sn_contact_create(struct sn_worker *worker,
                                     const struct sn_contact_options *options);

/* Applies the options of a repeated connect. */
int32_t sn_contact_update(struct sn_contact *contact, const struct sn_contact_options *options);

/* Makes it the one that connecting to this identity, with this proof, finds. */
void sn_contact_list(struct sn_contact *contact, uint64_t identity, uint64_t proof);
void sn_contact_unlist(struct sn_contact *contact);
struct sn_contact *sn_contact_find(struct sn_worker *worker, uint64_t identity, uint64_t proof);

/* Adds the user's or the worker's reference. False if the handle has just been released. */
bool sn_contact_claim(struct sn_contact *contact, bool for_worker);

/* `theirs` is the peer's hello, request or welcome. */
void sn_contact_open(struct sn_contact *contact, struct sn_link *link,
                     const struct sn_handshake *theirs, const char *notes);
void sn_contact_keep_private_data(struct sn_contact *contact, const struct sn_handshake *theirs);

void sn_contact_abort(struct sn_contact *contact);

/* Its last reference has gone. */
void sn_contact_released(struct sn_contact *contact);

/* Lets go of one from the worker's `ended` list. */
void sn_contact_retire(struct sn_contact *contact);

/* For the worker's tables. */
void sn_contact_peer_ended(struct sn_peer *peer);
void sn_contact_free(struct sn_endpoint *endpoint);

void sn_contact_query(const struct sn_contact *contact, sennit_endpoint_info *info);
void sn_contact_describe(const struct sn_contact *contact, struct sn_text *text);

/* Adds its figures. */
void sn_contact_stats(const struct sn_contact *contact, sennit_stats *stats);
void sn_worker_stats(struct sn_worker *worker, sennit_stats *stats);

#endif
