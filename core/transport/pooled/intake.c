/*
 * The receiver's half of reliability: each packet's bytes go up once, and in order. An ack waits
 * until the next progress or arm, so that a reply can carry it.
 */
#include "transport/pooled/pooled.h"

#include <stdlib.h>

enum {
    /* For a whole port. Past it, packets that come early are dropped, and will come again. */
    MOST_EARLY_BYTES = 16 * SN_MIB
};

static void owe_ack(struct sn_activity *activity)
{
    sn_list_enlist(&sn_pooled_port_for(activity->link)->acks_due, &activity->acks_due);
    sn_iface_keep_polling(sn_pooled_iface(activity->link));
}

/* A very old duplicate's stamp may have wrapped, and would pass for a new one. */
static void note_stamp(struct sn_pooled_link *link, const struct sn_packet_head *head)
{
    if (sn_sequence_gap(head->sequence, link->next_to_receive) >= -SN_PACKET_SPAN &&
        sn_stamp_gap(head->stamp, link->echo) > 0)
        link->echo = head->stamp;
}

void sn_intake_take_probe(struct sn_pooled_link *link, const struct sn_packet_head *head)
{
    note_stamp(link, head);
    link->activity->was_probed = true;
    owe_ack(link->activity);
}

/* ---- Packets that come early ---- */

static void hold(struct sn_pooled_link *link, uint32_t sequence, const char *body, size_t size)
{
    struct sn_pooled_port *port = sn_pooled_port_for(link);
    struct sn_list *list = &link->activity->early, *before = list->prev;
    while (before != list && sn_sequence_gap(sn_early_packet_of(before)->sequence, sequence) > 0)
        before = before->prev;
    if ((before != list && sn_early_packet_of(before)->sequence == sequence) ||
        port->early_bytes + sizeof(struct sn_early_packet) + size > MOST_EARLY_BYTES)
        return;
    struct sn_early_packet *early = malloc(sizeof *early + size);
    if (!early)
        return;
    early->sequence = sequence;
    early->size = (uint32_t)size;
    memcpy(early->body, body, size);
    sn_list_append(before->next, &early->member);
    port->early_bytes += sizeof *early + size;
}

/* Returns the size of the bits, in whole spans, which is 0 if nothing has come early. */
static size_t list_early(const struct sn_pooled_link *link, uint8_t bits[SN_PACKET_WIDE_SPAN / 8])
{
    const struct sn_list *early = &link->activity->early;
    if (sn_list_empty(early))
        return 0;
    uint32_t last = sn_early_packet_of(early->prev)->sequence - link->next_to_receive;
    size_t size = sn_align_up(last + 1, SN_PACKET_SPAN) / 8;
    memset(bits, 0, size);
    SN_LIST_EACH (node, early) {
        uint32_t gap = sn_early_packet_of(node)->sequence - link->next_to_receive;
        bits[gap / 8] |= (uint8_t)(1 << gap % 8);
    }
    return size;
}

bool sn_pooled_acknowledge(struct sn_pooled_link *link)
{
    uint8_t early[SN_PACKET_WIDE_SPAN / 8];
    struct sn_packet_head head = sn_pooled_head(link, SN_PACKET_ACK);
    head.flags = link->activity->was_probed ? SN_PACKET_ANSWERS_PROBE : 0;
    if (!sn_pooled_tell(link, head, early, list_early(link, early)))
        return false;
    link->activity->was_probed = false;
    return true;
}

/* ---- Data ---- */

static void take_in_turn(struct sn_pooled_link *link, const char *body, size_t size)
{
    struct sn_list *waiting = &link->activity->early;
    link->next_to_receive++;
    sn_pooled_take_bytes(link, body, size);
    while (!sn_list_empty(waiting) &&
           sn_early_packet_of(waiting->next)->sequence == link->next_to_receive) {
        struct sn_early_packet *early = sn_activity_pop_early(link->activity);
        link->next_to_receive++;
        sn_pooled_take_bytes(link, early->body, early->size);
        free(early);
    }
}

/*
 * Anything out of the ordinary is acknowledged, since it tells the sender of a loss. A sender that
 * is more than a span ahead has been told often enough.
 */
void sn_intake_take_data(struct sn_pooled_link *link, const struct sn_packet_head *head,
                         const char *body, size_t size)
{
    struct sn_activity *activity = link->activity;
    int32_t gap = sn_sequence_gap(head->sequence, link->next_to_receive);
    bool ordinary = gap == 0 && sn_list_empty(&activity->early);
    note_stamp(link, head);
    if (gap == 0)
        take_in_turn(link, body, size);
    else if (gap > 0 && (uint32_t)gap < sn_pooled_span(link))
        hold(link, head->sequence, body, size);
    if (link->state != SN_POOLED_ENDED && !sn_pooled_is_reliable(link) &&
        ((!ordinary && gap < SN_PACKET_SPAN) || head->flags & SN_PACKET_WANTS_ACK))
        owe_ack(activity);
}
