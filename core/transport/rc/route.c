/* Reads, writes and compares the routes of rc. wire.h draws them. */
#include "transport/rc/rc.h"

#if SN_HAVE_VERBS

#include <stdlib.h>

struct sn_route sn_rc_listed_route(const struct sn_route *route, const struct sn_location *location,
                                   bool is_first)
{
    struct sn_rc_port_head head = {.flags = is_first ? SN_RC_FIRST_PORT : 0};
    struct sn_route listed = {SN_WIRE_RC_PORT, (uint8_t)(SN_RC_PORT_HEAD_SIZE + route->size), {0}};
    if (location->has_node) {
        head.flags |= SN_RC_HAS_NODE;
        head.node = (uint16_t)location->node;
    }
    if (location->bus_address[0]) {
        char *at;
        head.flags |= SN_RC_HAS_BUS_ADDRESS;
        head.domain = (uint16_t)strtoul(location->bus_address, &at, 16);
        head.bus = (uint8_t)strtoul(at + 1, &at, 16);
        head.slot = (uint8_t)(strtoul(at + 1, &at, 16) << 3);
        head.slot |= (uint8_t)strtoul(at + 1, NULL, 16);
    }
    memcpy(listed.bytes, &head, SN_RC_PORT_HEAD_SIZE);
    memcpy(listed.bytes + SN_RC_PORT_HEAD_SIZE, route->bytes, route->size);
    return listed;
}

struct sn_route sn_rc_plain_route(const struct sn_route *route, struct sn_rc_port_head *head)
{
    struct sn_route plain = {.wire_id = SN_WIRE_RC};
    *head = (struct sn_rc_port_head){0};
    if (route->wire_id != SN_WIRE_RC_PORT)
        return *route;
    memcpy(head, route->bytes, SN_RC_PORT_HEAD_SIZE);
    plain.size = (uint8_t)sn_excess(route->size, SN_RC_PORT_HEAD_SIZE);
    memcpy(plain.bytes, route->bytes + SN_RC_PORT_HEAD_SIZE, plain.size);
    return plain;
}

void sn_rc_describe_route(const struct sn_route *route, struct sn_text *text)
{
    struct sn_rc_port_head head;
    const struct sn_route plain = sn_rc_plain_route(route, &head);
    struct sn_rc_address place = {.size = (uint8_t)sn_excess(plain.size, 1)};
    if (place.size > sizeof place.bytes)
        return;
    memcpy(place.bytes, plain.bytes + 1, place.size);
    (plain.bytes[0] == SN_RC_BY_CM ? sn_rc_cm_describe : sn_rc_datagram_describe)(&place, text);
    if (head.flags & SN_RC_HAS_BUS_ADDRESS)
        sn_text_add(text, ", PCI %04x:%02x:%02x.%u", head.domain, head.bus, head.slot >> 3,
                    head.slot & 7U);
    if (head.flags & SN_RC_HAS_NODE)
        sn_text_add(text, ", NUMA node %u", head.node);
}

/* Ports of one rail share a subnet, so the more of two addresses is alike, the likelier. */
unsigned sn_rc_affinity(const struct sn_route *own, const struct sn_route *route)
{
    enum {
        /* What follows the way in a route: see wire.h. */
        CM_ADDRESS_AT = 1 + 2,
        FABRIC_AT = 1 + 3,
        SUBNET_PREFIX_SIZE = 8
    };
    /* A port that has yet to listen through rdma_cm has only its way. */
    if (own->size == 1)
        return own->bytes[0] == route->bytes[0];
    if (own->size != route->size || own->bytes[0] != route->bytes[0])
        return 0;
    bool by_datagram = own->bytes[0] == SN_RC_BY_DATAGRAM;
    if (by_datagram && own->bytes[FABRIC_AT] != route->bytes[FABRIC_AT])
        return 0;
    unsigned start = by_datagram ? FABRIC_AT + 1 : CM_ADDRESS_AT, alike = 0;
    while (start + alike < own->size && alike < SUBNET_PREFIX_SIZE &&
           own->bytes[start + alike] == route->bytes[start + alike])
        alike++;
    return 1 + alike;
}

#endif
