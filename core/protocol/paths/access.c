/*
 * Accesses that the devices carry out. Each is kept, as a request of the library's own, until it
 * has finished. A stripe takes any path whose key is known, so none waits for a peer that does not
 * progress. Any other access takes the path that carries messages, and those keep their order.
 *
 * A device acks a write before it is in memory, and only what that same device does next is sure to
 * come after it. So a write on an extra path counts as arrived once its last byte was read back,
 * or the peer's flush word if its key may not read.
 *
 * The accesses of a lost link are posted again once the peer has closed its end too. Until then a
 * stray packet could land on top of a later write. An atomic is never posted twice, and never on
 * another device, against which it would not be atomic: rma/by_rdma.c sends a frame instead.
 */
#include "protocol/paths/internal.h"

#include "base/reserve.h"

enum {
    /* While an answer is awaited, so little is posted that some is left for its path. */
    MOST_WHILE_ASKING = SN_MIB
};

/* These stand in place of a status. */
enum {
    UNDECIDED = 1,
    /* It is a read that only makes earlier writes visible, and an extra path sees to that itself.
     */
    NEEDLESS
};

/* Only a link with a single copy has another use for this lane, and it has no further paths. */
#define WAITING_LANE SN_LANE_WATCHED

struct kept {
    struct sn_request request;
    /* As for the first device. Its cookie is the id of the request that it serves. */
    struct sn_native *access;
    struct sn_ticket name;
    /* The path that it was posted on, or NULL; and its place among the accesses of that. */
    struct sn_path *path;
    struct sn_list member;
    /* For a write that is read back: the byte to read, and its key on that path. */
    struct sn_remote witness;
    bool is_stripe, is_lost;
    /* It is a write that is to be read back; and the device has acked it. */
    bool reads_back, written;
    char last_byte;
    /* How it ends without being posted again, or UNDECIDED. */
    int32_t verdict;
};
static_assert(sizeof(struct kept) <= SN_REQUEST_SIZE, "it is a request");

static bool is_atomic(const struct sn_native *access)
{
    return access->code != SN_NATIVE_WRITE && access->code != SN_NATIVE_READ;
}

/* ---- Ending ---- */

static void leave_path(struct sn_paths *paths, struct kept *kept)
{
    if (kept->is_stripe)
        sn_rate_arrive(sn_path_rate(paths, kept->path), kept->access->size, sn_now());
    sn_list_remove(&kept->member);
    kept->path = NULL;
}

static void free_kept(struct kept *kept)
{
    free(kept->access);
    sn_request_free(&kept->request);
}

static void discard(struct sn_request *request, int32_t status)
{
    struct kept *kept = (struct kept *)request;
    struct sn_paths *paths = request->endpoint->paths;
    (void)status;
    paths->unstriped_accesses -= !kept->is_stripe;
    paths->lost_accesses -= kept->is_lost;
    sn_list_remove(&kept->member);
    sn_registration_unreference(kept->access->registration);
    free_kept(kept);
}

static enum sn_step conclude(struct kept *kept, int32_t status, uint64_t value)
{
    struct sn_paths *paths = kept->request.endpoint->paths;
    uint64_t cookie = kept->access->cookie;
    if (kept->is_stripe || paths->home != sn_paths_carrier(paths))
        sn_endpoint_schedule(paths->endpoint);
    if (kept->path)
        leave_path(paths, kept);
    discard(&kept->request, status);
    paths->link.events->finished(&paths->link, cookie, status, value);
    return SN_STEP_DONE;
}

static void finished(struct sn_request *request, int32_t status, uint64_t value)
{
    struct kept *kept = (struct kept *)request;
    if (status != SENNIT_OK || !kept->reads_back || kept->written) {
        conclude(kept, status, value);
        return;
    }
    kept->written = true;
    sn_request_enqueue(request, WAITING_LANE);
}

/* ---- Posting ---- */

static bool post_on(struct sn_paths *paths, struct sn_path *path, const struct sn_native *access)
{
    sn_paths_keep_ticking(paths);
    if (path->link->ops->post(path->link, access))
        return true;
    path->state.full = true;
    return false;
}

/* Finds what to read behind a write. Returns SENNIT_ERR_AGAIN until its key is known. */
static int32_t plan_read_back(struct sn_paths *paths, struct sn_path *path, struct kept *kept,
                              const struct sn_native *write, bool is_readable)
{
    kept->witness = (struct sn_remote){write->address + write->size - 1, write->key, write->origin};
    kept->reads_back = is_readable;
    if (is_readable || paths->link.flush_word == 0)
        return SENNIT_OK;
    const struct sn_path_key *word = sn_path_key(paths, path, SN_FLUSH_WORD_NAME, true);
    if (!word)
        return SENNIT_ERR_AGAIN;
    kept->witness = sn_remote_of(paths->link.flush_word, SN_FLUSH_WORD_SALT);
    kept->witness.key = word->key;
    kept->reads_back = true;
    return word->granted ? SENNIT_OK : SENNIT_ERR_NO_MEMORY;
}

/* Gives the access the keys of an extra path. Returns SENNIT_ERR_AGAIN until they are known. */
static int32_t translate(struct sn_paths *paths, struct sn_path *path, struct kept *kept,
                         struct sn_native *access)
{
    assert(!is_atomic(access));
    if (!access->name)
        return NEEDLESS;
    const struct sn_path_key *known = sn_path_key(paths, path, *access->name, !kept->is_stripe);
    const struct sn_port *port = path->link->port;
    struct sn_memory_domain *md = port->md;
    if (access->size > port->max_native ||
        (access->registration && access->piece_count > port->max_pieces))
        return SENNIT_ERR_UNSUPPORTED;
    if (!known || !known->granted)
        return known ? SENNIT_ERR_BAD_KEY : SENNIT_ERR_AGAIN;
    if (access->registration &&
        !(access->registration = sn_registration_on(access->registration, md))) {
        sn_log(md->log, SENNIT_LOG_WARNING, "%s The transfer cannot use %s.", sn_cause(),
               path->info.device);
        return SENNIT_ERR_NO_MEMORY;
    }
    access->key = known->key;
    return access->code == SN_NATIVE_WRITE
               ? plan_read_back(paths, path, kept, access, known->readable)
               : SENNIT_OK;
}

/* Returns SENNIT_ERR_AGAIN to wait, or else why the access cannot be made on this path. */
static int32_t start(struct sn_paths *paths, struct sn_path *path, struct kept *kept)
{
    struct sn_native access = *kept->access;
    access.cookie = kept->request.item.id;
    kept->reads_back = false;
    int32_t status = !path->link         ? SENNIT_ERR_AGAIN
                     : path == paths->at ? SENNIT_OK
                                         : translate(paths, path, kept, &access);
    if (status != SENNIT_OK)
        return status;
    if (!post_on(paths, path, &access))
        return SENNIT_ERR_AGAIN;
    kept->path = path;
    sn_list_append(&path->accesses, &kept->member);
    if (!kept->is_stripe)
        paths->home = path;
    return SENNIT_OK;
}

static enum sn_step read_back(struct sn_paths *paths, struct kept *kept)
{
    struct sn_native read = {.code = SN_NATIVE_READ,
                             .size = 1,
                             .local = &kept->last_byte,
                             .address = kept->witness.base,
                             .key = kept->witness.key,
                             .origin = kept->witness.origin,
                             .cookie = kept->request.item.id};
    if (!post_on(paths, kept->path, &read))
        return SN_STEP_BLOCKED;
    sn_list_remove(&kept->request.lane);
    return SN_STEP_DONE;
}

static enum sn_step start_again(struct sn_paths *paths, struct kept *kept)
{
    if (paths->unanswered_losses > 0)
        return SN_STEP_BLOCKED;
    if (kept->verdict != UNDECIDED)
        return conclude(kept, kept->verdict, 0);
    int32_t status = start(paths, sn_paths_carrier(paths), kept);
    if (status == SENNIT_ERR_AGAIN)
        return SN_STEP_BLOCKED;
    if (status != SENNIT_OK)
        return conclude(kept, status == NEEDLESS ? SENNIT_OK : status, 0);
    kept->is_lost = false;
    paths->lost_accesses--;
    sn_list_remove(&kept->request.lane);
    return SN_STEP_DONE;
}

static enum sn_step resume(struct sn_request *request)
{
    struct kept *kept = (struct kept *)request;
    struct sn_paths *paths = request->endpoint->paths;
    if (paths->status != SENNIT_OK)
        return SN_STEP_BLOCKED;
    return kept->is_lost ? start_again(paths, kept) : read_back(paths, kept);
}

static void set_aside(struct sn_paths *paths, struct kept *kept, int32_t verdict)
{
    kept->is_lost = true;
    kept->verdict = verdict;
    paths->lost_accesses++;
    sn_list_remove(&kept->request.lane);
    sn_request_enqueue(&kept->request, WAITING_LANE);
}

/* An inject's bytes are the caller's again on return, and its request has no buffer. */
static struct sn_native *copy_access(const struct sn_endpoint *ep, const struct sn_native *access)
{
    const struct sn_request *served = sn_request_find(ep, access->cookie, NULL);
    uint32_t injected =
        access->code == SN_NATIVE_WRITE && served->buffer.size == 0 ? access->size : 0;
    struct sn_native *copy = sn_malloc(sizeof *copy + injected);
    if (copy)
        *copy = *access;
    if (copy && injected > 0)
        copy->local = memcpy(copy + 1, access->local, injected);
    return copy;
}

/*
 * As `start`. A stripe that fails is forgotten, and any other access ends with that status. Without
 * memory it waits for the next tick.
 */
static int32_t keep_and_start(struct sn_paths *paths, struct sn_path *path,
                              const struct sn_native *access, bool is_stripe)
{
    static const struct sn_request_ops ops = {
        .resume = resume, .abort = discard, .finished = finished};
    struct sn_endpoint *ep = paths->endpoint;
    struct kept *kept = sn_request_create_zeroed(ep->worker, &ops, NULL, NULL);
    sn_paths_keep_ticking(paths);
    if (!kept)
        return SENNIT_ERR_AGAIN;
    kept->access = copy_access(ep, access);
    if (kept->access && access->name) {
        kept->name = *access->name;
        kept->access->name = &kept->name;
    }
    kept->is_stripe = is_stripe;
    sn_list_init(&kept->member);
    int32_t status = kept->access ? start(paths, path, kept) : SENNIT_ERR_AGAIN;
    if (status == SENNIT_ERR_AGAIN || (status < 0 && is_stripe)) {
        free_kept(kept);
        return status;
    }
    sn_request_attach(&kept->request, ep, false);
    paths->unstriped_accesses += !is_stripe;
    if (access->registration)
        sn_registration_reference(access->registration);
    if (status != SENNIT_OK)
        set_aside(paths, kept, status == NEEDLESS ? SENNIT_OK : status);
    return status;
}

/* No access overtakes one that has to be posted again, or that another path still has. */
bool sn_ordered_post(struct sn_link *link, const struct sn_native *access)
{
    struct sn_paths *paths = SN_CONTAINER(link, struct sn_paths, link);
    struct sn_path *path = sn_paths_carrier(paths);
    return paths->lost_accesses == 0 && (paths->unstriped_accesses == 0 || paths->home == path) &&
           keep_and_start(paths, path, access, false) != SENNIT_ERR_AGAIN;
}

/* ---- A lost link ---- */

static struct kept *kept_at(struct sn_list *node)
{
    return SN_CONTAINER(node, struct kept, member);
}

/* What its device had acked is in memory by the time that the peer has closed its end. */
void sn_accesses_lose(struct sn_paths *paths, struct sn_path *path)
{
    SN_LIST_EACH (node, &path->accesses) {
        struct kept *kept = kept_at(node);
        leave_path(paths, kept);
        paths->unstriped_accesses += kept->is_stripe;
        kept->is_stripe = false;
        set_aside(paths, kept,
                  is_atomic(kept->access) ? SENNIT_ERR_ABORTED
                  : kept->written         ? SENNIT_OK
                                          : UNDECIDED);
    }
}

uint32_t sn_accesses_count(const struct sn_path *path, bool *has_atomic)
{
    uint32_t count = 0;
    *has_atomic = false;
    SN_LIST_EACH (node, &path->accesses) {
        *has_atomic |= is_atomic(kept_at(node)->access);
        count++;
    }
    return count;
}

/* ---- Stripes ---- */

/* Those of the `usable` paths whose devices are the nearest to the local memory. */
static uint32_t keep_nearest(const struct sn_paths *paths, uint32_t usable,
                             const struct sn_registration *local)
{
    uint32_t nearest = 0, least = UINT32_MAX;
    for (uint32_t place = 0; place < paths->count; place++) {
        if (!(usable >> place & 1))
            continue;
        uint32_t distance = sn_registration_distance(local, paths->at[place].link->port->md);
        nearest = (distance < least ? 0 : nearest) | (uint32_t)(distance <= least) << place;
        least = (uint32_t)sn_min(least, distance);
    }
    return nearest;
}

static struct sn_path *choose(struct sn_paths *paths, struct sn_transfer transfer,
                              const struct sn_native *access)
{
    uint64_t most_while_asking = sn_min(transfer.size / 8, MOST_WHILE_ASKING);
    uint32_t usable = sn_path_works(paths->at), held = 0;
    bool asking = false;
    for (uint32_t place = 1; place < paths->count; place++) {
        if (!sn_path_works(&paths->at[place]))
            continue;
        const struct sn_path_key *known =
            sn_path_key(paths, &paths->at[place], transfer.name, false);
        asking |= !known;
        usable |= (uint32_t)(known && known->granted) << place;
    }
    for (uint32_t place = 0; asking && place < paths->count; place++)
        held |= (uint32_t)(paths->rates[place].bytes > most_while_asking) << place;
    return sn_stripe_choose(paths, keep_nearest(paths, usable, access->registration), held,
                            access->size, transfer.left);
}

static bool awaits_device(const struct sn_paths *paths)
{
    for (uint32_t i = 0; i < paths->count; i++) {
        SN_LIST_EACH (node, &paths->at[i].accesses) {
            if (kept_at(node)->is_stripe)
                return true;
        }
    }
    return false;
}

enum sn_stripe_outcome sn_stripe_post(struct sn_request *request, struct sn_native *access,
                                      struct sn_transfer transfer)
{
    struct sn_paths *paths = request->endpoint->paths;
    uint64_t now = sn_now();
    access->size = (uint32_t)sn_stripe_size(paths, transfer.size, access->size);
    struct sn_path *path = choose(paths, transfer, access);
    /* If only frames load the paths, waiting would depend on receipts from the peer's worker. */
    if (!path)
        return paths->status == SENNIT_OK && !awaits_device(paths) ? SN_STRIPE_NOT_NOW
                                                                   : SN_STRIPE_WAIT;
    access->size = (uint32_t)sn_min(access->size, path->link->port->max_native);
    access->cookie = request->item.id;
    int32_t status = keep_and_start(paths, path, access, true);
    if (status < 0) {
        request->endpoint->stats[SN_STAT_STALLS_ROOM]++;
        /* Another path may have room, or the transfer goes on without stripes. */
        if (path->state.full || status != SENNIT_ERR_AGAIN)
            sn_endpoint_schedule(request->endpoint);
        return status == SENNIT_ERR_AGAIN ? SN_STRIPE_WAIT : SN_STRIPE_NEVER;
    }
    bool writes = access->code == SN_NATIVE_WRITE;
    *(writes ? &path->info.bytes_sent : &path->info.bytes_received) += access->size;
    sn_rate_depart(sn_path_rate(paths, path), access->size, now);
    request->started = true;
    return SN_STRIPE_POSTED;
}
