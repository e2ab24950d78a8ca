/* Where active messages and notifications go, by id, and those that wait for an id to be bound. */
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

/* For a queue that is being released: its ids are unbound, and their arrivals in it taken back. */
void sn_bindings_leave_queue(struct sn_protocol *protocol, struct sn_queue *queue);
void sn_bindings_free(struct sn_protocol *protocol);

/* Sends a new message on its way, holds it, or drops it. Frees it also if memory has run out. */
int32_t sn_binding_deliver(struct sn_message *message);

/* The binding of an active message's id, if there ever was one near it. */
static inline const struct sn_binding *sn_binding_of_am(const struct sn_protocol *protocol,
                                                        uint16_t id)
{
    const struct sn_binding *page = protocol->bindings[0][id / SN_BINDINGS_PER_PAGE];
    return page ? &page[id % SN_BINDINGS_PER_PAGE] : NULL;
}

/* Makes and delivers a notification. */
int32_t sn_binding_notify(struct sn_peer *peer, uint16_t id, uint64_t immediate);

/* Takes the next arrival that is due for a callback, as the user is to see it. */
bool sn_binding_next_callback(struct sn_protocol *protocol, struct sn_binding *binding,
                              sennit_completion *arrival);

#endif
