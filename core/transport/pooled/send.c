/*
 * From frames to packets. The first frame after a progress goes at once, and small ones that follow
 * are gathered into shared packets until the next. A link that must wait keeps a small frame, or
 * the rest of a long one, as its pending queue, and has no room until its turn has come.
 */
#include "base/error.h"
#include "transport/pooled/pooled.h"

enum {
    /* A handshake's frames are smaller, so a new link always takes them. */
    MOST_GATHERED_FRAME = 2 * SN_KIB + 128,
    MOST_GATHERED = 16 * SN_KIB,
    /* Acks must go even when data has taken all the memory that can be had. */
    SPARES_FOR_CONTROL = 4,
    /* Fewer bytes are copied sooner than the device fetches one more piece. */
    LEAST_IN_PLACE = 512
};

/* Bytes in pieces, which are used up from the front. */
struct source {
    struct iovec *piece;
    size_t size;
    /* Covers the pieces that need not be copied, or is NULL. */
    struct sn_registration *registration;
};

static struct iovec take_piece(struct source *source, size_t most)
{
    struct iovec *piece = source->piece;
    struct iovec taken = {piece->iov_base, sn_min(piece->iov_len, most)};
    source->size -= taken.iov_len;
    if (taken.iov_len == piece->iov_len)
        source->piece++;
    else
        *piece = (struct iovec){(char *)piece->iov_base + most, piece->iov_len - most};
    return taken;
}

static void fill(struct sn_packet *packet, struct source *source, size_t size)
{
    packet->size = (uint16_t)(sizeof packet->head + size);
    for (size_t done = 0; done < size;) {
        struct iovec piece = take_piece(source, size - done);
        if (SN_UNLIKELY(source->registration) && !packet->registration &&
            piece.iov_len >= LEAST_IN_PLACE &&
            sn_registration_covers(source->registration, piece.iov_base, piece.iov_len)) {
            packet->registration = sn_registration_reference(source->registration);
            packet->in_place = piece.iov_base;
            packet->in_place_at = (uint16_t)done;
            packet->in_place_size = (uint16_t)piece.iov_len;
        } else {
            sn_copy(packet->body + done, piece.iov_base, piece.iov_len);
        }
        done += piece.iov_len;
    }
}

static void keep(struct sn_pooled_link *link, struct source *source)
{
    while (source->size > 0 && link->state != SN_POOLED_ENDED) {
        struct iovec piece = take_piece(source, source->size);
        if (!sn_run_append(&link->activity->pending, piece.iov_base, piece.iov_len))
            sn_pooled_fail(link, SENNIT_ERR_NO_MEMORY, "this side is out of memory");
    }
}

static void ask_if_low(struct sn_pooled_link *link)
{
    struct sn_borrower *borrower = &link->borrower;
    if (link->state == SN_POOLED_ENDED || !sn_scheduler_is_low(borrower))
        return;
    sn_activity_expect(link->activity);
    sn_scheduler_ask(borrower);
    link->activity->ask_is_out = sn_pooled_signal(link, SN_PACKET_ASK);
}

/* Memory that is out will come back, so the link fails only if there is none to wait for. */
static uint32_t find_packets(struct sn_pooled_link *link, struct sn_demand demand)
{
    struct sn_iface *iface = sn_pooled_iface(link);
    int32_t status = sn_iface_stock(iface, demand.most + SPARES_FOR_CONTROL);
    uint32_t count =
        (uint32_t)sn_min(sn_excess(iface->spare_count, SPARES_FOR_CONTROL), demand.most);
    if (count >= demand.least)
        return count;
    if (iface->spare_count == iface->packet_count)
        sn_pooled_fail(link, status, sn_cause());
    else
        sn_activity_await_packets(link->activity);
    return 0;
}

uint32_t sn_pooled_admit(struct sn_pooled_link *link, struct sn_demand demand)
{
    struct sn_pooled_port *port = sn_pooled_port_for(link);
    uint32_t room = sn_flight_room(link);
    if (room == 0) {
        port->stalls_congestion++;
        return 0;
    }
    demand.most = (uint32_t)sn_max(demand.least, sn_min(demand.most, room));
    /* A grant would have to cross the long way each time, and the pacer spares the peer as well. */
    demand.free_of_credit |= link->activity->pacer != NULL;
    demand.most = find_packets(link, demand);
    return demand.most > 0 ? sn_scheduler_admit(&port->scheduler, &link->borrower, demand) : 0;
}

/* Sends what it may, or with `whole` all or nothing, and stalls the link if anything is left. */
static void transmit(struct sn_pooled_link *link, struct source *source, bool whole)
{
    struct sn_iface *iface = sn_pooled_iface(link);
    size_t body = link->packet_size - sizeof(struct sn_packet_head);
    uint32_t wanted = (uint32_t)((source->size + body - 1) / body);
    uint32_t count =
        sn_pooled_admit(link, (struct sn_demand){.least = whole ? wanted : 1, .most = wanted});
    for (; count > 0 && link->state != SN_POOLED_ENDED; count--) {
        struct sn_packet *packet = sn_iface_take(iface);
        size_t size = sn_min(source->size, body);
        fill(packet, source, size);
        packet->head = sn_pooled_head(link, SN_PACKET_DATA);
        packet->head.flags = count == 1 ? SN_PACKET_WANTS_ACK : 0;
        link->next_to_send++;
        link->activity->in_place += packet->registration != NULL;
        int32_t status = sn_flight_post(link, packet);
        if (status < 0)
            sn_pooled_fail(link, status, sn_cause());
        if (link->state == SN_POOLED_ENDED)
            continue;
        if (packet->registration || link->activity->withheld > 0)
            link->activity->withheld += (uint32_t)size;
        else
            link->link.handed_over += size;
    }
    for (; count > 0; count--)
        sn_scheduler_retire(&iface->port->scheduler, &link->borrower);
    ask_if_low(link);
    sn_iface_push(iface);
    link->activity->stalled = source->size > 0;
    sn_pooled_seek_turn(link);
}

void sn_pooled_send_pending(struct sn_pooled_link *link)
{
    struct sn_run *pending = &link->activity->pending;
    if (pending->size == 0 || link->activity->stalled)
        return;
    struct iovec piece = {pending->data, pending->size};
    struct source source = {.piece = &piece, .size = pending->size};
    transmit(link, &source, false);
    if (link->state == SN_POOLED_ENDED)
        return;
    memmove(pending->data, pending->data + pending->size - source.size, source.size);
    pending->size = (uint32_t)source.size;
    sn_activity_ask_attention(link->activity);
}

/* With nothing pending, the turn is kept for the frame that the owner could not send. */
bool sn_pooled_serve(struct sn_scheduler *scheduler, struct sn_borrower *borrower)
{
    struct sn_pooled_link *link = SN_CONTAINER(borrower, struct sn_pooled_link, borrower);
    struct sn_activity *activity = link->activity;
    bool keeps_turn = activity->pending.size == 0 && activity->owes_room;
    (void)scheduler;
    activity->stalled = false;
    sn_pooled_send_pending(link);
    sn_activity_ask_attention(activity);
    if (keeps_turn)
        sn_iface_keep_polling(sn_pooled_iface(link));
    return keeps_turn;
}

static bool should_gather(const struct sn_activity *activity, size_t size, uint32_t flags)
{
    const struct sn_host *host = activity->link->link.port->host;
    if ((flags & SN_SEND_NOW) || size > MOST_GATHERED_FRAME ||
        activity->pending.size + size > MOST_GATHERED)
        return false;
    return (flags & SN_SEND_MORE) || activity->sent_in_round == host->round || host->progressing;
}

/* Returns whether the frame is taken. What is left of it must then be kept. */
static bool send_now(struct sn_pooled_link *link, struct source *frame, bool whole)
{
    size_t size = frame->size;
    sn_pooled_send_pending(link);
    if (link->activity->stalled || link->state == SN_POOLED_ENDED)
        return false;
    link->activity->sent_in_round = link->link.port->host->round;
    transmit(link, frame, whole);
    return frame->size < size || (!whole && size <= MOST_GATHERED_FRAME);
}

static bool send_frame(struct sn_link *base, uint64_t header, const struct iovec *pieces,
                       unsigned count, uint32_t flags, struct sn_registration *registration)
{
    struct sn_pooled_link *link = sn_pooled_link_of(base);
    struct sn_activity *activity = link->state == SN_POOLED_ENDED ? NULL : sn_pooled_wake(link);
    if (!activity)
        return false;

    struct iovec places[1 + SN_FRAME_PIECES];
    size_t size = SN_HEADER_SIZE + sn_header_length(header);
    struct source frame = {places, size, registration};
    places[0] = (struct iovec){&header, SN_HEADER_SIZE};
    memcpy(places + 1, pieces, count * sizeof *pieces);
    if (!activity->stalled && should_gather(activity, size, flags)) {
        sn_activity_ask_attention(activity);
    } else if (activity->stalled || !send_now(link, &frame, flags & SN_SEND_NOW)) {
        activity->owes_room = true;
        return false;
    }
    keep(link, &frame);
    base->taken += size;
    return link->state != SN_POOLED_ENDED;
}

bool sn_pooled_send(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                    unsigned count, uint32_t flags)
{
    return send_frame(link, header, pieces, count, flags, NULL);
}

bool sn_pooled_send_in_place(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                             unsigned count, struct sn_registration *registration)
{
    return send_frame(link, header, pieces, count, 0,
                      sn_registration_on(registration, sn_pooled_port_of(link->port)->carrier.md));
}

bool sn_pooled_send_short(struct sn_link *link, uint64_t header, const void *payload, uint64_t size,
                          uint64_t tail)
{
    struct iovec pieces[] = {{(void *)payload, size}, {&tail, sn_header_length(header) - size}};
    return sn_pooled_send(link, header, pieces, SN_COUNT(pieces), 0);
}
