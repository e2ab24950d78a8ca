/*
 * The sending half of failover. Frames travel in channels: one for all that must stay in order, and
 * one for the stripes of each path. A channel's frames are numbered, and stay in its journal until
 * the peer confirms them. A RESUME tells a link's far end which frame comes next on it, so frames
 * carry no number of their own.
 *
 *     first path:    RESUME 0   frame 0   frame 1   fra-        (cut)
 *     second path:                <- CONFIRM 1       RESUME 1   frame 1   frame 2   frame 3
 *
 * A channel can so move to another path at any time, and with no help from the peer: it sends again
 * whatever has not been confirmed, and intake.c drops what had come.
 *
 * A send may end as soon as its frame has left, so the ordered channel keeps copies. An operation
 * outlasts its stripes, so those keep only their heads.
 */
#include "protocol/paths/internal.h"

#include "base/reserve.h"

enum {
    /* The transports' own buffers keep an honest peer far below this. */
    MOST_KEPT = 64 * SN_MIB,
    MOST_SENT_ON_ALL = 16 * SN_KIB
};

static struct sn_paths *paths_of(struct sn_link *link)
{
    return SN_CONTAINER(link, struct sn_paths, link);
}

/* ---- A link's own frames ---- */

static bool send_on(struct sn_paths *paths, struct sn_path *path, uint64_t header,
                    const struct iovec *pieces, unsigned count, uint32_t flags)
{
    sn_paths_keep_ticking(paths);
    if (path->link->ops->send(path->link, header, pieces, count, flags))
        return true;
    path->state.full = true;
    return false;
}

static bool send_control(struct sn_paths *paths, struct sn_path *path, enum sn_frame_type type,
                         struct sn_control control, uint32_t flags)
{
    struct iovec piece = {&control, sizeof control};
    return send_on(paths, path, sn_header(type, 0, 0, sizeof control), &piece, 1, flags);
}

bool sn_path_send_control(struct sn_paths *paths, struct sn_path *path, enum sn_frame_type type,
                          struct sn_control control)
{
    return send_control(paths, path, type, control, 0);
}

/* The longest frame fills a packet of any size. */
static bool send_probe(struct sn_paths *paths, struct sn_path *path)
{
    static char zeros[SN_FRAME_LEAST_LIMIT];
    struct iovec pieces[SN_FRAME_MOST / sizeof zeros];
    unsigned count = path->link->max_frame / sizeof zeros;
    for (unsigned i = 0; i < count; i++)
        pieces[i] = (struct iovec){zeros, sizeof zeros};
    return send_on(paths, path, sn_header(SN_FRAME_PROBE, 0, 0, count * sizeof zeros), pieces,
                   count, 0);
}

/* A proof follows this side's own probe, so whoever gets one knows that both have passed. */
bool sn_path_pay_debts(struct sn_paths *paths, struct sn_path *path)
{
    struct sn_path_state *state = &path->state;
    if (state->owes_probe && !send_probe(paths, path))
        return false;
    state->owes_probe = false;
    if (state->owes_proof && !send_control(paths, path, SN_FRAME_PROOF, (struct sn_control){0}, 0))
        return false;
    state->owes_proof = false;
    if (state->owed_receipts > 0 && !send_control(paths, path, SN_FRAME_RECEIPT,
                                                  (struct sn_control){{state->owed_receipts}}, 0))
        return false;
    state->owed_receipts = 0;
    for (; state->owed_confirmations; state->owed_confirmations &= state->owed_confirmations - 1) {
        uint64_t index = (uint64_t)__builtin_ctz(state->owed_confirmations);
        if (!send_control(paths, path, SN_FRAME_CONFIRM,
                          (struct sn_control){{index, paths->channels[index].arrived}}, 0))
            return false;
    }
    return true;
}

/* ---- A channel's frames ---- */

static bool send_resume(struct sn_paths *paths, struct sn_channel *channel)
{
    struct sn_path *path = channel->carrier;
    struct sn_control resume = {{(uint64_t)(channel - paths->channels), channel->journal.sent}};
    if (!sn_path_pay_debts(paths, path) ||
        !send_control(paths, path, SN_FRAME_RESUME, resume, SN_SEND_MORE))
        return false;
    path->state.out = (struct sn_cursor){channel, channel->journal.sent};
    return true;
}

/* Has the far end of the channel's carrier expect its next frame. False if that cannot be now. */
static bool announce(struct sn_paths *paths, struct sn_channel *channel)
{
    const struct sn_cursor *out = &channel->carrier->state.out;
    return channel->carrier->link &&
           ((out->channel == channel && out->number == channel->journal.sent) ||
            !paths->resumable || send_resume(paths, channel));
}

static void note_sent(struct sn_channel *channel)
{
    channel->carrier->state.out.number++;
    channel->mark = channel->carrier->link->taken;
}

static void update_handed_over(struct sn_paths *paths)
{
    const struct sn_channel *channel = &paths->channels[SN_ORDERED];
    const struct sn_link *carrier = channel->carrier->link;
    struct sn_link *link = &paths->link;
    if (carrier && sn_journal_all_sent(&channel->journal))
        link->handed_over =
            sn_max(link->handed_over,
                   sn_excess(link->taken, sn_excess(channel->mark, carrier->handed_over)));
}

/* Without memory there is no room, and the next tick says that there may be. */
static struct sn_record *begin_frame(struct sn_paths *paths, struct sn_channel *channel,
                                     uint64_t size)
{
    struct sn_journal *journal = &channel->journal;
    sn_paths_keep_ticking(paths);
    if (!sn_journal_all_sent(journal) || journal->bytes >= MOST_KEPT || !announce(paths, channel))
        return NULL;
    return sn_journal_reserve(journal, (uint32_t)size);
}

static void end_frame(struct sn_paths *paths, struct sn_channel *channel, struct sn_record *record,
                      uint64_t header)
{
    record->header = header;
    sn_journal_add(&channel->journal, record);
    note_sent(channel);
    if (channel != &paths->channels[SN_ORDERED])
        return;
    paths->link.taken += SN_HEADER_SIZE + sn_header_length(header);
    update_handed_over(paths);
}

bool sn_path_takes_stripes(struct sn_paths *paths, const struct sn_path *path)
{
    const struct sn_channel *channel = sn_path_channel(paths, path);
    return sn_path_works(path) &&
           (sn_journal_empty(&channel->journal) ||
            (channel->carrier == path && sn_journal_all_sent(&channel->journal)));
}

/* The copy is made last, while the frame is on its way. */
struct sn_record *sn_channel_send(struct sn_paths *paths, struct sn_channel *channel,
                                  uint64_t header, const struct iovec *pieces, unsigned count,
                                  unsigned kept, uint32_t flags)
{
    uint64_t size = 0;
    for (unsigned i = 0; i < kept; i++)
        size += pieces[i].iov_len;
    struct sn_record *record = begin_frame(paths, channel, size);
    if (!record || !send_on(paths, channel->carrier, header, pieces, count, flags))
        return NULL;
    sn_pieces_gather(record->bytes, pieces, kept);
    end_frame(paths, channel, record, header);
    return record;
}

/* ---- Sending again ---- */

void sn_channel_move(struct sn_channel *channel, struct sn_path *to)
{
    channel->carrier = to;
    channel->mark = 0;
    sn_journal_rewind(&channel->journal);
}

/*
 * The body stays zeros if the request has ended, since the peer then has the stripe and will drop
 * it; or if its region has gone, since the request then fails.
 */
static void read_body(struct sn_endpoint *ep, const struct sn_record *record, struct iovec body)
{
    struct sn_request *request = sn_request_find(ep, record->operation, NULL);
    if (!request || (request->ops->pin && !request->ops->pin(request)))
        return;
    sn_buffer_read(&request->buffer, record->offset, body.iov_base, body.iov_len);
    if (request->ops->pin)
        sn_regions_unpin(&ep->worker->context->regions);
}

static bool send_again(struct sn_paths *paths, struct sn_path *path, const struct sn_record *record)
{
    struct iovec pieces[] = {{(void *)record->bytes, record->size},
                             {NULL, sn_header_length(record->header) - record->size}};
    if (pieces[1].iov_len == 0)
        return send_on(paths, path, record->header, pieces, 1, SN_SEND_MORE);
    if (paths->discarding || !(pieces[1].iov_base = sn_calloc(1, pieces[1].iov_len)))
        return false;
    read_body(paths->endpoint, record, pieces[1]);
    bool sent =
        paths->endpoint->status == SENNIT_OK && send_on(paths, path, record->header, pieces, 2, 0);
    free(pieces[1].iov_base);
    return sent;
}

static void catch_up(struct sn_paths *paths, struct sn_channel *channel)
{
    const struct sn_record *record;
    while ((record = sn_journal_unsent(&channel->journal)) && announce(paths, channel) &&
           send_again(paths, channel->carrier, record)) {
        sn_journal_note_sent(&channel->journal);
        note_sent(channel);
    }
}

void sn_ordered_report_handover(struct sn_paths *paths)
{
    update_handed_over(paths);
    paths->link.events->sent(&paths->link);
}

void sn_channels_resume(struct sn_paths *paths)
{
    struct sn_channel *ordered = &paths->channels[SN_ORDERED];
    if (paths->link.closed)
        return;
    for (struct sn_path *path = paths->at; path != paths->at + paths->count; path++) {
        if (path->link)
            sn_path_pay_debts(paths, path);
    }
    sn_endpoint_schedule(paths->endpoint);
    if (!sn_paths_bonded(paths))
        return;
    if (!paths->numbered)
        announce(paths, ordered);
    for (uint32_t i = 0; i <= paths->count; i++)
        catch_up(paths, &paths->channels[i]);
    sn_ordered_report_handover(paths);
    if (ordered->carrier->link && sn_journal_all_sent(&ordered->journal))
        paths->link.events->room(&paths->link);
}

void sn_ordered_send_on_all(struct sn_paths *paths)
{
    struct sn_channel *channel = &paths->channels[SN_ORDERED];
    const struct sn_path *carrier = channel->carrier;
    if (!paths->anchored || channel->journal.bytes > MOST_SENT_ON_ALL)
        return;
    for (struct sn_path *path = paths->at; path != paths->at + paths->count; path++) {
        if (path == carrier || !sn_path_works(path))
            continue;
        sn_channel_move(channel, path);
        catch_up(paths, channel);
    }
}

/* ---- Confirmations ---- */

/* The request may be gone, since the ack of a send can overtake the news of its last stripe. */
static void stripe_arrived(struct sn_paths *paths, const struct sn_record *record)
{
    struct sn_request *request = sn_request_find(paths->endpoint, record->operation, NULL);
    sn_rate_arrive(&paths->rates[record->path], sn_bulk_body_size(record->header), sn_now());
    if (request && record->is_awaited && !paths->discarding)
        request->ops->finished(request, SENNIT_OK, 0);
}

int32_t sn_channel_take_confirmation(struct sn_paths *paths, struct sn_channel *channel,
                                     uint64_t count)
{
    struct sn_journal *journal = &channel->journal;
    if (count > journal->added)
        return sn_violation("a confirmation of frames that were not sent");
    while (journal->confirmed < count && !paths->link.closed) {
        const struct sn_record *record = sn_journal_confirm(journal);
        if (sn_is_stripe(record->header))
            stripe_arrived(paths, record);
    }
    /* A tick frees the memory. */
    sn_paths_keep_ticking(paths);
    sn_channels_resume(paths);
    return SENNIT_OK;
}

/* ---- The ordered channel, as a link ---- */

bool sn_ordered_send(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                     unsigned count, uint32_t flags)
{
    struct sn_paths *paths = paths_of(link);
    return sn_channel_send(paths, &paths->channels[SN_ORDERED], header, pieces, count, count,
                           flags);
}

bool sn_ordered_send_short(struct sn_link *link, uint64_t header, const void *payload,
                           uint64_t size, uint64_t tail)
{
    struct sn_paths *paths = paths_of(link);
    struct sn_channel *channel = &paths->channels[SN_ORDERED];
    struct sn_link *carrier = channel->carrier->link;
    struct sn_record *record = begin_frame(paths, channel, sn_header_length(header));
    if (!record || !carrier->ops->send_short(carrier, header, payload, size, tail))
        return false;
    sn_copy(record->bytes, payload, size);
    if (record->size != size)
        sn_store64(record->bytes + size, tail);
    end_frame(paths, channel, record, header);
    return true;
}

/* A check's ping may be lost with its path, and then goes again with the rest. */
enum sn_link_health sn_ordered_check(struct sn_link *link)
{
    struct sn_link *carrier = sn_paths_carrier(paths_of(link))->link;
    return carrier ? carrier->ops->check(carrier) : SN_LINK_UNCONFIRMED;
}

/* A frame is safe once it is at the peer's host, by whichever path. */
uint64_t sn_ordered_unconfirmed(struct sn_link *link)
{
    const struct sn_paths *paths = paths_of(link);
    const struct sn_channel *channel = &paths->channels[SN_ORDERED];
    struct sn_link *carrier = channel->carrier->link;
    if (!carrier)
        return paths->stranded;
    /* The peer may have hung up on this path alone, and then all that is kept goes again. */
    if (carrier->hung_up)
        return paths->anchored && paths->status == SENNIT_OK ? channel->journal.bytes : 0;
    if (paths->numbered && sn_journal_empty(&channel->journal))
        return 0;
    if (!sn_journal_all_sent(&channel->journal))
        return channel->journal.bytes;
    uint64_t in_transit =
        sn_excess(carrier->ops->unconfirmed(carrier), carrier->taken - channel->mark);
    return paths->numbered ? sn_min(in_transit, channel->journal.bytes) : in_transit;
}
