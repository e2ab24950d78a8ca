/*
 * Keeps an interface's packets, and posts them on the carrier's queues. A packet is used again only
 * when the carrier is done with it and the peer has acknowledged it.
 */
#include "base/error.h"
#include "transport/pooled/pooled.h"

#include <stdlib.h>

int32_t sn_iface_add(struct sn_pooled_port *port, struct sn_iface *iface)
{
    struct sn_scheduler *scheduler = &port->scheduler;
    assert(iface->packet_size >= SN_PACKET_SIZE_LEAST);
    iface->port = port;
    iface->index = (uint8_t)scheduler->pool_count;
    iface->queues =
        calloc(SN_QUEUE_FIRST_INITIATOR + scheduler->rules.initiators, sizeof *iface->queues);
    sn_list_init(&iface->spares);
    if (!iface->queues || !sn_scheduler_add_pool(scheduler)) {
        port->carrier.stop(iface);
        sn_iface_free(iface);
        return sn_fail_memory();
    }
    port->ifaces[iface->index] = iface;
    return SENNIT_OK;
}

void sn_iface_free(struct sn_iface *iface)
{
    const struct sn_carrier *carrier = &iface->port->carrier;
    for (struct sn_packet *packet = iface->packets, *next; packet && !carrier->allocate;
         packet = next) {
        next = packet->next_made;
        free(packet);
    }
    free(iface->queues);
    carrier->free(iface);
}

void sn_iface_keep_polling(struct sn_iface *iface)
{
    sn_port_set_busy(&iface->port->port, true);
    iface->port->quiet_polls = 0;
}

/* ---- Memory ---- */

static void give_back(struct sn_iface *iface, struct sn_packet *packet)
{
    sn_list_append(iface->spares.next, &packet->member);
    iface->spare_count++;
}

static int32_t make_packet(struct sn_iface *iface)
{
    const struct sn_carrier *carrier = &iface->port->carrier;
    void *memory = carrier->allocate ? NULL : malloc(sn_packet_footprint(iface->packet_size));
    uint32_t local_key = 0;
    int32_t status = carrier->allocate ? carrier->allocate(iface, &memory, &local_key) : SENNIT_OK;
    if (!memory)
        return status < 0 ? status : sn_fail_memory();
    struct sn_packet *packet = memory;
    *packet = (struct sn_packet){.next_made = iface->packets, .local_key = local_key};
    iface->packets = packet;
    iface->packet_count++;
    give_back(iface, packet);
    return SENNIT_OK;
}

int32_t sn_iface_stock(struct sn_iface *iface, uint32_t count)
{
    int32_t status = SENNIT_OK;
    while (status >= 0 && iface->spare_count < count)
        status = make_packet(iface);
    return status;
}

struct sn_packet *sn_iface_take(struct sn_iface *iface)
{
    assert(iface->spare_count > 0);
    iface->spare_count--;
    return SN_CONTAINER(sn_list_pop(&iface->spares), struct sn_packet, member);
}

void sn_packet_let_go(struct sn_packet *packet, struct sn_pooled_link *link)
{
    if (!packet->registration || packet->sending)
        return;
    if (packet->unacknowledged)
        memcpy(packet->body + packet->in_place_at, packet->in_place, packet->in_place_size);
    sn_registration_unreference(packet->registration);
    packet->registration = NULL;
    link->activity->in_place--;
}

void sn_iface_settle(struct sn_iface *iface, struct sn_packet *packet, struct sn_pooled_link *link)
{
    struct sn_scheduler *scheduler = &iface->port->scheduler;
    if (packet->sending)
        return;
    if (packet->has_slot &&
        (!packet->unacknowledged || link->activity->evicted || link->activity->pacer)) {
        sn_packet_let_go(packet, link);
        packet->has_slot = false;
        sn_scheduler_retire(scheduler, &link->borrower);
        iface->port->port.host->needs_flush |= sn_scheduler_has_turns(scheduler);
    }
    if (!packet->unacknowledged)
        give_back(iface, packet);
}

/* ---- Posting ---- */

bool sn_iface_has_slot(const struct sn_iface *iface, uint8_t queue)
{
    return !iface->queues[queue].stopped && iface->queues[queue].posted < SN_CONTROL_SLOTS;
}

int32_t sn_iface_post(struct sn_iface *iface, uint8_t queue, const union sn_destination *to,
                      struct sn_packet *packet)
{
    assert(!packet->sending && !iface->queues[queue].stopped);
    packet->queue = queue;
    int32_t status = iface->port->carrier.post(iface, to, packet);
    if (status < 0)
        return status;
    packet->sending = packet->posted = true;
    iface->queues[queue].posted++;
    iface->posted++;
    iface->unflushed = true;
    sn_iface_keep_polling(iface);
    return SENNIT_OK;
}

void sn_iface_flush(struct sn_iface *iface)
{
    if (iface->unflushed && iface->port->carrier.flush)
        iface->port->carrier.flush(iface);
    iface->unflushed = false;
}

void sn_iface_push(struct sn_iface *iface)
{
    struct sn_host *host = iface->port->port.host;
    if (host->progressing)
        host->needs_flush = true;
    else
        sn_iface_flush(iface);
}

/* ---- Stopping a queue ---- */

struct sn_initiator *sn_iface_initiator(const struct sn_iface *iface, uint8_t queue)
{
    if (queue < SN_QUEUE_FIRST_INITIATOR)
        return NULL;
    return &iface->port->scheduler.pools[iface->index].initiators[queue - SN_QUEUE_FIRST_INITIATOR];
}

void sn_iface_mark_stopped(struct sn_iface *iface, uint8_t queue)
{
    iface->queues[queue].stopped = true;
    if (sn_iface_initiator(iface, queue))
        sn_scheduler_break(sn_iface_initiator(iface, queue));
}

void sn_iface_halt(struct sn_iface *iface, uint8_t queue)
{
    if (iface->queues[queue].stopped || iface->queues[queue].posted == 0)
        return;
    sn_iface_mark_stopped(iface, queue);
    iface->port->carrier.halt(iface, queue);
    sn_iface_keep_polling(iface);
}
