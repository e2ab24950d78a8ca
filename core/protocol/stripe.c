#include "protocol/stripe.h"

enum {
    /* A transfer has several stripes for each path, so that unequal paths can end together. */
    STRIPES_PER_PATH = 4,
    USUAL_LEAST = 32 * SN_KIB,
    LONGEST_FRAME = 256 * SN_KIB
};

static uint64_t threshold_of(const struct sn_peer *peer)
{
    return peer->endpoint.engine->host.settings->number[SN_SETTING_STRIPE_THRESHOLD];
}

bool sn_stripes_suit(struct sn_peer *peer, uint64_t size)
{
    if (size < threshold_of(peer))
        return false;
    if (!peer->paths)
        sn_peer_protocol(peer)->seek_paths(peer);
    return true;
}

/* ---- Sending ---- */

uint64_t sn_stripe_size(const struct sn_paths *paths, uint64_t whole, uint64_t most)
{
    assert(paths->count > 0);
    uint64_t least = sn_min(USUAL_LEAST, threshold_of(paths->peer) / STRIPES_PER_PATH);
    uint64_t share = whole / paths->count / STRIPES_PER_PATH;
    return sn_min(sn_align_up(sn_max(share, least), SN_KIB), most);
}

/* After a path has failed, no transfer could be completed. */
struct sn_path *sn_stripe_choose(struct sn_paths *paths, uint32_t usable, uint32_t held,
                                 uint64_t size, uint64_t left)
{
    struct sn_choice choice = {.usable = usable, .size = size, .left = left};
    if (paths->status != SENNIT_OK)
        return NULL;
    for (uint32_t i = 0; i < paths->count; i++)
        choice.open |= (uint32_t)!paths->at[i].full << i;
    choice.open &= ~held;
    int place = sn_gauges_choose(paths->gauges, &choice);
    return place < 0 ? NULL : &paths->at[place];
}

struct sn_path *sn_stripe_plan(struct sn_peer *peer, uint64_t whole, uint64_t *size, bool behind)
{
    struct sn_paths *paths = peer->paths;
    uint64_t left = *size, most = sn_min(LONGEST_FRAME, peer->endpoint.link->max_bulk);
    uint32_t usable = 0;
    for (uint32_t i = 0; i < paths->count; i++)
        usable |= (uint32_t)(!behind || paths->at[i].link == peer->endpoint.link) << i;
    *size = sn_min(left, sn_stripe_size(paths, whole, most));
    return sn_stripe_choose(paths, usable, 0, *size, left);
}

bool sn_stripe_send(struct sn_peer *peer, struct sn_path *path, const struct sn_request *request,
                    uint64_t header, const struct iovec *pieces, unsigned count)
{
    struct sn_paths *paths = peer->paths;
    uint64_t size = sn_bulk_body_size(header), now = sn_now();
    if (!sn_path_send(paths, path, header | sn_header(0, SN_BULK_STRIPE, 0, 0), pieces, count)) {
        /* Another path may have room. */
        sn_endpoint_schedule(&peer->endpoint);
        return false;
    }
    path->frames[path->sent++ % SN_STRIPES_MOST] =
        (struct sn_stripe){request ? request->item.id : 0, size};
    path->info.bytes_sent += size;
    sn_gauge_depart(sn_path_gauge(paths, path), size, now);
    return true;
}

uint64_t sn_stripe_data(struct sn_request *request, enum sn_frame_type type,
                        struct sn_data_head head, uint64_t offset, uint64_t end, bool behind)
{
    struct sn_peer *peer = sn_peer_of(request->endpoint);
    struct iovec pieces[SN_FRAME_PIECES];
    uint64_t size = end - offset;
    struct sn_path *path = sn_stripe_plan(peer, end, &size, behind);
    if (!path)
        return 0;
    pieces[0] = (struct iovec){&head, sizeof head};
    unsigned count =
        1 + sn_buffer_slice(&request->buffer, offset, &size, pieces + 1, SN_FRAME_PIECES - 1);
    uint64_t header = sn_header(type, 0, sizeof head, sizeof head + size);
    return sn_stripe_send(peer, path, request, header, pieces, count) ? size : 0;
}

/* A send that is acked may have ended before its last receipt comes. */
int32_t sn_stripe_take_receipt(struct sn_paths *paths, struct sn_path *path, uint64_t count)
{
    struct sn_endpoint *endpoint = &paths->peer->endpoint;
    uint64_t now = sn_now();
    if (count > path->sent - path->confirmed)
        return sn_violation("a receipt for stripes that were not sent");
    while (count-- > 0) {
        struct sn_stripe stripe = path->frames[path->confirmed++ % SN_STRIPES_MOST];
        struct sn_request *request = sn_request_find(endpoint, stripe.operation, NULL);
        sn_gauge_arrive(sn_path_gauge(paths, path), stripe.size, now);
        if (request)
            request->ops->finished(request, SENNIT_OK, 0);
    }
    sn_endpoint_schedule(endpoint);
    sn_paths_review(paths);
    return SENNIT_OK;
}

/* ---- Receiving ---- */

void sn_stripe_give_receipt(struct sn_paths *paths, struct sn_path *path)
{
    if (path->owed > 0 &&
        sn_path_send_control(paths, path, SN_FRAME_RECEIPT, (struct sn_control){{path->owed}}))
        path->owed = 0;
}

void sn_stripe_placed(struct sn_paths *paths, struct sn_path *path, const struct sn_bulk *bulk,
                      uint32_t size)
{
    path->info.bytes_received += size;
    if (bulk->done + size < sn_bulk_body_size(bulk->header))
        return;
    path->owed++;
    sn_stripe_give_receipt(paths, path);
}
