/*
 * Sends control packets, which need no initiator and no credit. None is kept for sending again:
 * whoever needs an answer repeats the question.
 */
#include "transport/pooled/pooled.h"

struct sn_packet_head sn_pooled_head(const struct sn_pooled_link *link, enum sn_packet_kind kind)
{
    return (struct sn_packet_head){.to = link->peer_id,
                                   .from = link->item.id,
                                   .sequence = link->next_to_send,
                                   .ack = link->next_to_receive,
                                   .stamp = link->stamp,
                                   .echo = link->echo,
                                   .limit = sn_pooled_iface(link)->packet_size,
                                   .kind = (uint8_t)kind};
}

static struct sn_packet *compose(struct sn_iface *iface, struct sn_packet_head head,
                                 const void *body, size_t size)
{
    if (sn_iface_stock(iface, 1) < 0)
        return NULL;
    struct sn_packet *packet = sn_iface_take(iface);
    packet->link_id = head.from;
    packet->head = head;
    packet->size = (uint16_t)(sizeof head + size);
    sn_copy(packet->body, body, size);
    return packet;
}

static bool post(struct sn_iface *iface, uint8_t queue, const union sn_destination *to,
                 struct sn_packet *packet)
{
    if (!packet)
        return false;
    if (!sn_iface_has_slot(iface, queue) || sn_iface_post(iface, queue, to, packet) < 0) {
        sn_iface_settle(iface, packet, NULL);
        return false;
    }
    sn_iface_push(iface);
    return true;
}

bool sn_pooled_tell(struct sn_pooled_link *link, struct sn_packet_head head, const void *body,
                    size_t size)
{
    struct sn_iface *iface = sn_pooled_iface(link);
    return post(iface, SN_QUEUE_CONTROL, &link->destination, compose(iface, head, body, size));
}

/*
 * A busy peer's receive queue must not fill with probes, so after one its device alone is asked.
 * But not for ever: a new worker may have the target's number, and only a probe makes it say so.
 */
static bool probe(struct sn_pooled_link *link)
{
    enum {
        TRIES_PER_FULL_PROBE = 16
    };
    struct sn_iface *iface = sn_pooled_iface(link);
    link->stamp++;
    struct sn_packet *packet = compose(iface, sn_pooled_head(link, SN_PACKET_PROBE),
                                       iface->route.bytes, iface->route.size);
    if (packet && link->has_unread_probe && link->stamp % TRIES_PER_FULL_PROBE != 0)
        packet->size = 0;
    return post(iface, SN_QUEUE_KEEPALIVE, &link->destination, packet);
}

bool sn_pooled_signal(struct sn_pooled_link *link, enum sn_packet_kind kind)
{
    const struct sn_route *route = &sn_pooled_iface(link)->route;
    struct sn_packet_head head = sn_pooled_head(link, kind);
    if (kind == SN_PACKET_PROBE)
        return probe(link);
    if (kind == SN_PACKET_OPEN)
        sn_packet_set_cookie(&head, link->activity->cookie);
    if (kind == SN_PACKET_ASK)
        head.flags = link->borrower.request;
    return sn_pooled_tell(link, head, route->bytes, kind == SN_PACKET_OPEN ? route->size : 0);
}

void sn_pooled_grant(struct sn_pooled_link *link, uint8_t request)
{
    uint32_t window = sn_pooled_port_for(link)->scheduler.rules.window;
    struct sn_packet_head head = sn_pooled_head(link, SN_PACKET_GRANT);
    head.flags = request;
    sn_pooled_tell(link, head, &window, sizeof window);
}

void sn_pooled_answer(struct sn_iface *iface, const union sn_destination *to,
                      struct sn_packet_head head)
{
    struct sn_packet *packet = compose(iface, head, NULL, 0);
    /* The id may be that of a link to someone else, whom this packet's fate must not touch. */
    if (packet)
        packet->link_id = 0;
    post(iface, SN_QUEUE_CONTROL, to, packet);
}
