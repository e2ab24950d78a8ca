/* Helpers that every transport uses: lists of devices and routes, closed links, bulk frames. */
#include "transport/transport.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>

int32_t sn_devices_add(struct sn_devices *devices, const struct sn_transport *transport,
                       const char *name, const char *address, bool in_use)
{
    struct sn_device *grown = realloc(devices->at, (devices->count + 1) * sizeof *grown);
    if (!grown)
        return sn_fail_memory();
    devices->at = grown;
    struct sn_device *device = &grown[devices->count++];
    *device = (struct sn_device){.transport = transport, .in_use = in_use};
    (void)snprintf(device->name, sizeof device->name, "%s", name);
    (void)snprintf(device->address, sizeof device->address, "%s", address);
    return SENNIT_OK;
}

bool sn_routes_add(struct sn_routes *routes, uint8_t wire_id, const void *bytes, size_t size)
{
    if (routes->count == SN_ROUTES_MOST || size > sizeof routes->at[0].bytes)
        return false;
    struct sn_route *route = &routes->at[routes->count++];
    *route = (struct sn_route){.wire_id = wire_id, .size = (uint8_t)size};
    if (size > 0)
        memcpy(route->bytes, bytes, size);
    return true;
}

void sn_port_change_busy(struct sn_port *port)
{
    struct sn_port **at = &port->host->busy_ports;
    port->busy = !port->busy;
    while (*at && *at != port &&
           (!port->busy || (*at)->transport->latency_ns >= port->transport->latency_ns))
        at = &(*at)->next_busy;
    if (port->busy)
        port->next_busy = *at;
    *at = port->busy ? port : port->next_busy;
}

void sn_link_close(struct sn_link *link)
{
    link->ops->close(link);
}

void sn_link_sever(struct sn_link *link)
{
    const struct sn_path_ops *paths = link->port->transport->paths;
    (paths && paths->sever ? paths->sever : link->ops->close)(link);
}

void sn_link_mark_closed(struct sn_link *link)
{
    link->port->host->streaming_link = NULL;
    assert(!link->closed);
    link->closed = true;
    sn_list_append(&link->port->host->closed_links, &link->closed_member);
}

void sn_host_free_closed_links(struct sn_host *host)
{
    SN_LIST_EACH (node, &host->closed_links) {
        struct sn_link *link = SN_CONTAINER(node, struct sn_link, closed_member);
        if (link->security)
            link->security->free(link->security);
        link->ops->free(link);
    }
    sn_list_init(&host->closed_links);
}

unsigned sn_native_locate(const struct sn_native *access, struct iovec pieces[SN_NATIVE_PIECES])
{
    unsigned count = 0;
    if (access->piece_count == 0) {
        pieces[0] = (struct iovec){access->local, access->size};
        return 1;
    }
    for (uint64_t left = access->size; left > 0; left -= pieces[count++].iov_len) {
        pieces[count] = access->pieces[count];
        pieces[count].iov_len = sn_min(pieces[count].iov_len, left);
    }
    return count;
}

void sn_pieces_gather(char *to, const struct iovec *pieces, unsigned count)
{
    for (unsigned i = 0; i < count; to += pieces[i++].iov_len)
        sn_copy(to, pieces[i].iov_base, pieces[i].iov_len);
}

void sn_pieces_scatter(const struct iovec *pieces, unsigned count, const char *from)
{
    for (unsigned i = 0; i < count; from += pieces[i++].iov_len)
        sn_copy(pieces[i].iov_base, from, pieces[i].iov_len);
}

void sn_link_copy_bulk(struct sn_link *link, uint64_t header, const char *head, uint32_t done,
                       const char *bytes, uint32_t size)
{
    struct sn_bulk bulk;
    bulk.header = header;
    bulk.head = head;
    bulk.done = done;
    do {
        if (!link->events->place(link, &bulk))
            return;
        uint32_t step = (uint32_t)sn_min(bulk.size, size);
        uint64_t copied = 0;
        for (unsigned i = 0; i < bulk.count && copied < step; i++) {
            uint64_t length = sn_min(bulk.pieces[i].iov_len, step - copied);
            memcpy(bulk.pieces[i].iov_base, bytes + copied, length);
            copied += length;
        }
        link->events->placed(link, &bulk, step);
        bulk.done += step;
        bytes += step;
        size -= step;
    } while (size > 0 && !link->closed);
}
