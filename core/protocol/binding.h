/* Where active messages and notifications go, by id. */
#ifndef SN_PROTOCOL_BINDING_H
#define SN_PROTOCOL_BINDING_H

#include "protocol/message.h"

enum {
    SN_BINDINGS_PER_PAGE = (UINT16_MAX + 1) / SN_BINDING_PAGES
};

/* All zeros is unbound. A bound one holds a reservation of its ending, to keep that in being. */
struct sn_binding {
    struct sn_ending ending;
    sennit_callback callback;
    void *argument;
};

/* With NULL, unbinds. */
int32_t sn_binding_set(struct sn_protocol *protocol, uint32_t kind, uint16_t id,
                       const struct sn_binding *binding);
void sn_bindings_free(struct sn_protocol *protocol);

/* Sends a new message on its way, or drops it. Frees it also if memory has run out. */
int32_t sn_binding_deliver(struct sn_message *message);

/* Where a small active message with no flag goes, if that is only a queue and nothing need grow. */
static inline const struct sn_ending *sn_binding_plain_ending(const struct sn_protocol *protocol,
                                                              uint16_t id, uint64_t size)
{
    const struct sn_binding *page = protocol->bindings[0][id / SN_BINDINGS_PER_PAGE];
    if (!page || size > SN_SMALL_PAYLOAD || !protocol->spare_messages)
        return NULL;
    const struct sn_ending *ending = &page[id % SN_BINDINGS_PER_PAGE].ending;
    return ending->queue && !ending->counter && ending->queue->spare > 0 ? ending : NULL;
}

/* The fast path of making and delivering a message, for such an ending. */
SN_HOT_INLINE void sn_binding_deliver_plain(const struct sn_ending *ending, struct sn_peer *peer,
                                            uint16_t id, const char *payload, uint64_t size)
{
    struct sn_message *message = sn_message_take_spare(sn_peer_protocol(peer));
    message->envelope =
        (struct sn_envelope){.peer = peer, .tag = id, .size = size, .kind = SENNIT_KIND_AM};
    message->held = true;
    peer->endpoint.pins++;
    sn_credit_hold(peer, SN_ENVELOPES, 1);
    sn_credit_hold(peer, SN_BYTES, size);
    ending->queue->spare--;
    sennit_completion *completion =
        sn_queue_push(ending->queue, ending->token, SENNIT_OK, SENNIT_KIND_AM, &message->parcel);
    sn_endpoint_sign(&peer->endpoint, completion)->size = size;
    completion->tag = id;
    sn_copy(message->data, payload, size);
}

/* Makes and delivers a notification. */
int32_t sn_binding_notify(struct sn_peer *peer, uint16_t id, uint64_t immediate);

/* Takes the next arrival that is due for a callback, as the user is to see it. */
bool sn_binding_next_callback(struct sn_protocol *protocol, struct sn_binding *binding,
                              sennit_completion *arrival);

#endif
