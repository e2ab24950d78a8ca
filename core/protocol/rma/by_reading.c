/*
 * Gets that read the owner's memory, on one host. The key leads to the region's beacon, which says
 * where the region lies. Each read ends with the beacon's copy of the ticket's secret, which a
 * revocation clears, so nothing is delivered from a region that no longer stood.
 *
 * While the owner's help is faster, such a get goes by frames, and reads only if the owner stays
 * away.
 */
#include "protocol/rma/internal.h"

enum {
    /* Reading this much takes about as long as help is waited for. */
    MOST_READ_MEANWHILE = 256 * SN_KIB
};

/* A key that does not match its beacon goes by frames, and the target says what is wrong. */
static void read_beacon(struct sn_key *key, struct sn_link *link)
{
    const struct sn_packed_key *packed = &key->packed;
    struct sn_beacon beacon;
    if (packed->rights <= SN_ALL_RIGHTS && packed->ticket.secret != 0 &&
        sn_pull_bytes(link, &beacon, packed->beacon ^ link->peer_address_mask, sizeof beacon) &&
        beacon.region == packed->ticket.region && beacon.length == packed->length &&
        beacon.secrets[packed->rights - 1] == packed->ticket.secret)
        key->address = beacon.address;
    if (key->address == 0)
        key->packed.beacon = 0;
}

bool sn_access_prepare_reading(struct access *access, struct sn_key *key)
{
    struct sn_link *link = key->endpoint->link;
    if (key->packed.beacon == 0 || !is_kind(access, SENNIT_KIND_GET) || bytes_left(access) == 0 ||
        !sn_pull_possible(request_of(access)))
        return false;
    if (key->address == 0)
        read_beacon(key, link);
    access->read.address = key->address;
    access->read.witness = (key->packed.beacon ^ link->peer_address_mask) +
                           offsetof(struct sn_beacon, secrets) +
                           (key->packed.rights - 1U) * sizeof(uint64_t);
    access->read.first_offset = access->remote.current.offset;
    return key->address != 0;
}

static enum sn_step go_alone(struct access *access)
{
    return sn_request_move(request_of(access), sn_lane_for(SN_LANE_UNAIDED, bytes_left(access)));
}

/* The frames that it has asked for must be out of the way first. */
static enum sn_step go_by_frames(struct access *access)
{
    if (access->unanswered > 0)
        return SN_STEP_BLOCKED;
    access->read.address = 0;
    access->read.pull = (struct sn_pull){0};
    access->transfer.received = access->transfer.issued;
    return sn_access_step_frames(access);
}

enum outcome {
    CAME,
    UNREADABLE,
    REVOKED
};

/* Reads up to *size bytes to `offset` in the buffer, takes them from `remote`, and sets *size. */
static enum outcome read_slice(struct access *access, struct sn_extents *remote, uint64_t offset,
                               uint64_t *size)
{
    struct sn_request *request = request_of(access);
    struct sn_link *link = request->endpoint->link;
    struct sn_peer_read read;
    uint64_t secret = 0;
    sn_pull_plan(&read, request, offset, *size);
    *size = read.size;
    read.remote_count =
        sn_extents_take_pieces(remote, (char *)(uintptr_t)access->read.address, size, read.remote);
    if (*size < read.size)
        sn_pull_plan(&read, request, offset, *size);
    read.local[read.local_count++] = (struct iovec){&secret, sizeof secret};
    read.remote[read.remote_count++] =
        (struct iovec){(void *)(uintptr_t)access->read.witness, sizeof secret};
    read.size += sizeof secret;
    request->started = true;
    bool came = link->can_read && link->ops->read(link, &read);
    if (came && secret == access->ticket.secret)
        return CAME;
    sn_pull_wipe(&read);
    return came ? REVOKED : UNREADABLE;
}

static enum sn_step step_alone(struct access *access)
{
    struct sn_extents remote = access->remote;
    uint64_t size = bytes_left(access);
    if (size == 0)
        return sn_access_conclude(access, 0);
    enum outcome outcome = access->read.witness == 0
                               ? UNREADABLE
                               : read_slice(access, &remote, access->transfer.issued, &size);
    if (outcome == REVOKED)
        return sn_access_finish(access, SENNIT_ERR_BAD_KEY, 0);
    if (outcome == UNREADABLE) {
        access->read.witness = 0;
        return go_by_frames(access);
    }
    access->remote = remote;
    access->transfer.issued += size;
    if (bytes_left(access) == 0)
        sn_access_conclude(access, 0);
    return sn_step_of(size);
}

/* Goes back to the end of what has come by frames. */
static enum sn_step give_up_on_help(struct access *access)
{
    struct sn_extents *remote = &access->remote;
    if (access->list)
        *remote = (struct sn_extents){.next = access->list, .end = remote->end};
    else
        remote->current =
            (struct sn_extent){access->read.first_offset, request_of(access)->buffer.size};
    for (access->transfer.issued = 0; access->transfer.issued < access->read.whole;)
        access->transfer.issued +=
            sn_extents_take(remote, access->read.whole - access->transfer.issued).length;
    access->issued_all = false;
    access->read.pull.way = SN_PULL_ALONE;
    return go_alone(access);
}

static enum sn_step step_helped(struct access *access)
{
    if (sn_pull_awaits_help(&access->read.pull, endpoint_of(access), access->transfer.received,
                            true))
        return access->issued_all ? SN_STEP_BLOCKED : sn_access_step_frames(access);
    return give_up_on_help(access);
}

static bool may_ask(const struct sn_endpoint *ep)
{
    return ep->clear && ep->rma->late_acks == 0 && ep->rma->unanswered < SN_MOST_UNANSWERED;
}

/* Its first frame goes at once, since the gets ahead of it in that lane only wait. */
static enum sn_step ask(struct access *access)
{
    struct sn_request *request = request_of(access);
    access->read.whole = access->transfer.received = access->transfer.issued;
    sn_list_remove(&request->lane);
    sn_request_enqueue(request, sn_lane_for(SN_LANE_WATCHED, bytes_left(access)));
    sn_access_step_frames(access);
    return SN_STEP_DONE;
}

/* A get reads its own start while it waits for the first frame, which may never come. */
static enum sn_step ask_for_the_rest(struct access *access)
{
    struct sn_extents start = access->remote;
    uint64_t size =
        sn_min(sn_align_up(bytes_left(access) / 8 * 3, SN_CACHE_LINE), MOST_READ_MEANWHILE);
    access->transfer.issued = sn_extents_take(&access->remote, size).length;
    ask(access);
    if (read_slice(access, &start, 0, &size) == CAME)
        return SN_STEP_DONE;
    access->read.whole = 0;
    return give_up_on_help(access);
}

static enum sn_step begin(struct access *access)
{
    struct sn_request *request = request_of(access);
    struct sn_endpoint *ep = request->endpoint;
    uint64_t pieces = access->list ? (uint64_t)(access->remote.end - access->list) : 1;
    access->unmapped = true;
    sn_pull_begin(&access->read.pull, ep,
                  (struct sn_pull_shape){request->buffer.size, pieces, false, may_ask(ep)});
    if (access->read.pull.way == SN_PULL_ALONE)
        return go_alone(access);
    bool several_frames = request->buffer.size > ep->link->max_bulk;
    return several_frames && !request->buffer.scatter ? ask_for_the_rest(access) : ask(access);
}

enum sn_step sn_access_step_reading(struct access *access)
{
    switch (access->read.pull.way) {
    case SN_PULL_NONE:
        return begin(access);
    case SN_PULL_HELPED:
        return step_helped(access);
    default:
        /* The owner is back once it has answered all that it was asked. */
        if (access->unanswered == 0 && access->read.witness != 0 && may_ask(endpoint_of(access)) &&
            sn_pull_asks_again(&access->read.pull, endpoint_of(access), bytes_left(access)))
            return ask(access);
        return step_alone(access);
    }
}
