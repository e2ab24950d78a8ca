/* A path's packets: their memory and their posting. */
#include "base/error.h"
#include "transport/pooled/pooled.h"

#include <stdlib.h>

int32_t sn_path_add(struct sn_pooled_port *port, struct sn_path *path)
{
    struct sn_scheduler *scheduler = &port->scheduler;
    assert(path->packet_size >= SN_PACKET_SIZE_LEAST);
    path->port = port;
    path->index = (uint8_t)scheduler->pool_count;
    path->queues =
        calloc(SN_QUEUE_FIRST_INITIATOR + scheduler->rules.initiators, sizeof *path->queues);
    sn_list_init(&path->spares);
    if (!path->queues || !sn_scheduler_add_pool(scheduler)) {
        port->carrier->stop(path);
        sn_path_free(path);
        return sn_fail_memory();
    }
    port->paths[path->index] = path;
    return SENNIT_OK;
}

void sn_path_free(struct sn_path *path)
{
    const struct sn_carrier *carrier = path->port->carrier;
    for (struct sn_packet *packet = path->packets, *next; packet && !carrier->allocate;
         packet = next) {
        next = packet->next_made;
        free(packet);
    }
    free(path->queues);
    carrier->free(path);
}

void sn_path_stir(struct sn_path *path)
{
    path->port->port.busy = true;
    path->port->quiet_polls = 0;
}

/* ---- Memory ---- */

static void give_back(struct sn_path *path, struct sn_packet *packet)
{
    sn_list_append(path->spares.next, &packet->member);
    path->spare_count++;
}

static int32_t make_packet(struct sn_path *path)
{
    const struct sn_carrier *carrier = path->port->carrier;
    void *memory = carrier->allocate ? NULL : malloc(sn_packet_footprint(path->packet_size));
    uint32_t local_key = 0;
    int32_t status = carrier->allocate ? carrier->allocate(path, &memory, &local_key) : SENNIT_OK;
    if (!memory)
        return status < 0 ? status : sn_fail_memory();
    struct sn_packet *packet = memory;
    *packet = (struct sn_packet){.next_made = path->packets, .local_key = local_key};
    path->packets = packet;
    path->packet_count++;
    give_back(path, packet);
    return SENNIT_OK;
}

int32_t sn_path_stock(struct sn_path *path, uint32_t count)
{
    int32_t status = SENNIT_OK;
    while (status >= 0 && path->spare_count < count)
        status = make_packet(path);
    return status;
}

struct sn_packet *sn_path_take(struct sn_path *path)
{
    assert(path->spare_count > 0);
    path->spare_count--;
    return SN_CONTAINER(sn_list_pop(&path->spares), struct sn_packet, member);
}

void sn_path_settle(struct sn_path *path, struct sn_packet *packet, struct sn_pooled_link *link)
{
    struct sn_scheduler *scheduler = &path->port->scheduler;
    if (packet->sending)
        return;
    if (packet->has_slot && (!packet->unacknowledged || link->activity->evicted)) {
        packet->has_slot = false;
        sn_scheduler_retire(scheduler, &link->borrower);
        path->port->port.host->needs_flush |= sn_scheduler_has_turns(scheduler);
    }
    if (!packet->unacknowledged)
        give_back(path, packet);
}

/* ---- Posting ---- */

bool sn_path_has_slot(const struct sn_path *path, uint8_t queue)
{
    return !path->queues[queue].stopped && path->queues[queue].posted < SN_CONTROL_SLOTS;
}

int32_t sn_path_post(struct sn_path *path, uint8_t queue, uint64_t address,
                     struct sn_packet *packet)
{
    assert(!packet->sending && !path->queues[queue].stopped);
    packet->queue = queue;
    int32_t status = path->port->carrier->post(path, address, packet);
    if (status < 0)
        return status;
    packet->sending = packet->posted = true;
    path->queues[queue].posted++;
    path->posted++;
    path->unflushed = true;
    sn_path_stir(path);
    return SENNIT_OK;
}

void sn_path_flush(struct sn_path *path)
{
    if (path->unflushed && path->port->carrier->flush)
        path->port->carrier->flush(path);
    path->unflushed = false;
}

void sn_path_push(struct sn_path *path)
{
    struct sn_host *host = path->port->port.host;
    if (host->progressing)
        host->needs_flush = true;
    else
        sn_path_flush(path);
}
