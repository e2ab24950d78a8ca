/* Sends stripes as bulk frames, and gives and takes their receipts. */
#include "protocol/paths/internal.h"

enum {
    /* A transfer has several stripes for each path, so that unequal paths can end together. */
    STRIPES_PER_PATH = 4,
    USUAL_LEAST = 32 * SN_KIB,
    LONGEST_FRAME = 256 * SN_KIB
};

bool sn_stripes_possible(const struct sn_endpoint *ep)
{
    return ep->paths && ep->paths->count > 1;
}

/* ---- Sending ---- */

static bool send_unordered(struct sn_paths *paths, struct sn_path *path, uint64_t header,
                           const struct iovec *pieces, unsigned count)
{
    struct sn_link *link = path->link;
    uint64_t before = link->taken;
    if (paths->endpoint->status != SENNIT_OK)
        return false;
    if (!link->ops->send(link, header, pieces, count, 0)) {
        sn_path_note_full(paths, path);
        return false;
    }
    path->unordered += link->taken - before;
    return true;
}

bool sn_path_send_control(struct sn_paths *paths, struct sn_path *path, enum sn_frame_type type,
                          struct sn_control control)
{
    struct iovec piece = {&control, sizeof control};
    return send_unordered(paths, path, sn_header(type, 0, 0, sizeof control), &piece, 1);
}

uint64_t sn_stripe_size(const struct sn_paths *paths, uint64_t whole, uint64_t most)
{
    assert(paths->count > 0);
    uint64_t threshold = sn_worker_setting(paths->endpoint->worker, SN_SETTING_STRIPE_THRESHOLD);
    uint64_t least = sn_min(USUAL_LEAST, threshold / STRIPES_PER_PATH);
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
    int place = sn_rates_choose(paths->rates, &choice);
    return place < 0 ? NULL : &paths->at[place];
}

struct sn_path *sn_stripe_plan(struct sn_endpoint *ep, uint64_t whole, uint64_t *size, bool behind)
{
    struct sn_paths *paths = ep->paths;
    uint64_t left = *size, most = sn_min(LONGEST_FRAME, ep->link->max_bulk);
    uint32_t usable = 0;
    for (uint32_t i = 0; i < paths->count; i++)
        usable |= (uint32_t)(!behind || paths->at[i].link == ep->link) << i;
    *size = sn_min(left, sn_stripe_size(paths, whole, most));
    return sn_stripe_choose(paths, usable, 0, *size, left);
}

bool sn_stripe_send(struct sn_endpoint *ep, struct sn_path *path, const struct sn_request *request,
                    uint64_t header, const struct iovec *pieces, unsigned count)
{
    struct sn_paths *paths = ep->paths;
    uint64_t size = sn_bulk_body_size(header), now = sn_now();
    if (!send_unordered(paths, path, header | sn_header(0, SN_BULK_STRIPE, 0, 0), pieces, count)) {
        /* Another path may have room. */
        sn_endpoint_schedule(ep);
        return false;
    }
    path->frames[path->sent++ % SN_STRIPES_MOST] =
        (struct sn_stripe){request ? request->item.id : 0, size};
    path->info.bytes_sent += size;
    sn_rate_depart(sn_path_rate(paths, path), size, now);
    return true;
}

/* The request may be gone, since the ack of a send can overtake its last receipt. */
int32_t sn_stripe_take_receipt(struct sn_link *link, uint64_t count)
{
    struct sn_endpoint *ep = link->owner;
    struct sn_paths *paths = ep->paths;
    struct sn_path *path = paths ? sn_path_on(paths, link) : NULL;
    uint64_t now = sn_now();
    if (!path || count > path->sent - path->confirmed)
        return sn_violation("a receipt for stripes that were not sent");
    while (count-- > 0) {
        struct sn_stripe stripe = path->frames[path->confirmed++ % SN_STRIPES_MOST];
        struct sn_request *request = sn_request_find(ep, stripe.operation, NULL);
        sn_rate_arrive(sn_path_rate(paths, path), stripe.size, now);
        if (request)
            request->ops->finished(request, SENNIT_OK, 0);
    }
    sn_endpoint_schedule(ep);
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
