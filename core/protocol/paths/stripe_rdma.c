/*
 * Stripes that the devices move. A remote key opens memory to the peer's first device alone. For
 * each other device the peer is asked, along that path, and the other paths carry the bytes until
 * it has answered. So nothing waits for a peer that does not progress.
 *
 * A device acks a write before it is in memory, and only what that same device does next is sure to
 * come after it. So a write on an extra path counts as arrived once its last byte was read back.
 */
#include "protocol/paths/internal.h"

#include "protocol/flow/flow.h"

enum {
    /* While an answer is awaited, so little is posted that some is left for its path. */
    MOST_WHILE_ASKING = SN_MIB
};

static bool same_name(struct sn_ticket a, struct sn_ticket b)
{
    return a.region == b.region && a.secret == b.secret;
}

static struct sn_path_key *find_key(struct sn_path *path, struct sn_ticket name)
{
    for (uint32_t i = 0; i < SN_PATH_KEYS; i++) {
        if (same_name(path->keys[i].name, name))
            return &path->keys[i];
    }
    return NULL;
}

/* ---- The owner of the memory ---- */

/* A GPU's own link is about as fast as one device, so a further one must be as near to pay. */
static bool is_near(const struct sn_registration *memory, const struct sn_memory_domain *md)
{
    return !memory ||
           sn_registration_distance(memory, md) <= sn_registration_distance(memory, memory->md);
}

/* Without the right to read, no write could be read back. */
static uint64_t key_on(struct sn_registration *registration, struct sn_memory_domain *md)
{
    const struct sn_registration *twin =
        registration && (registration->access & SENNIT_RIGHT_READ) && is_near(registration, md)
            ? sn_registration_on(registration, md)
            : NULL;
    return twin ? SN_KEY_GRANTED | twin->remote_key : 0;
}

static uint64_t key_of_region(struct sn_regions *regions, struct sn_ticket ticket,
                              struct sn_memory_domain *md)
{
    const struct sn_region *region;
    uint64_t key = 0;
    if (sn_regions_pin(regions, &ticket, 0, &region) != SENNIT_OK)
        return 0;
    for (size_t i = 0; i < SN_ALL_RIGHTS; i++) {
        if (region->beacon.secrets[i] == ticket.secret)
            key = key_on(region->remote_registrations[i], md);
    }
    sn_regions_unpin(regions);
    return key;
}

int32_t sn_stripe_tell_key(struct sn_link *link, const struct sn_control *question,
                           struct sn_registration *payload)
{
    struct sn_endpoint *ep = link->owner;
    struct sn_memory_domain *md = link->port->md;
    struct sn_ticket name = {question->words[0], question->words[1]};
    struct sn_control answer = *question;
    if (!md || !ep->paths)
        return sn_violation("a question for a device that the path does not have");
    answer.words[3] = sn_is_payload_name(name)
                          ? key_on(payload, md)
                          : key_of_region(&ep->worker->context->regions, name, md);
    sn_control_send(ep, SN_FRAME_KEY, 0, answer);
    return SENNIT_OK;
}

/* ---- The initiator ---- */

static void ask_for_key(struct sn_paths *paths, uint32_t place, struct sn_ticket name)
{
    struct sn_path *path = &paths->at[place];
    if (path->link && !path->full &&
        sn_path_send_control(paths, path, SN_FRAME_ASK_KEY,
                             (struct sn_control){{name.region, name.secret, place}}))
        path->keys[path->next_key++ % SN_PATH_KEYS] = (struct sn_path_key){.name = name};
}

/* An answer is ignored if later questions have taken its place in the table. */
int32_t sn_stripe_take_key(struct sn_endpoint *ep, const struct sn_control *answer)
{
    struct sn_paths *paths = ep->paths;
    struct sn_ticket name = {answer->words[0], answer->words[1]};
    if (!paths || answer->words[2] >= paths->count)
        return sn_violation("a key for a path that it does not have");
    struct sn_path_key *known = find_key(&paths->at[answer->words[2]], name);
    if (known)
        *known = (struct sn_path_key){.name = name,
                                      .key = (uint32_t)answer->words[3],
                                      .answered = true,
                                      .granted = answer->words[3] & SN_KEY_GRANTED};
    sn_endpoint_schedule(paths->endpoint);
    return SENNIT_OK;
}

/* Those of the `usable` paths whose devices are the nearest to the local memory. */
static uint32_t keep_nearest(const struct sn_paths *paths, uint32_t usable,
                             const struct sn_registration *local)
{
    uint32_t nearest = 0, least = UINT32_MAX;
    for (uint32_t place = 0; place < paths->count; place++) {
        const struct sn_link *link = paths->at[place].link;
        if (!link || !(usable >> place & 1))
            continue;
        uint32_t distance = sn_registration_distance(local, link->port->md);
        nearest = (distance < least ? 0 : nearest) | (uint32_t)(distance <= least) << place;
        least = (uint32_t)sn_min(least, distance);
    }
    return nearest;
}

static struct sn_path *choose(struct sn_paths *paths, struct sn_transfer transfer,
                              const struct sn_native *access)
{
    uint64_t most_while_asking = sn_min(transfer.size / 8, MOST_WHILE_ASKING);
    uint32_t usable = 1, held = 0;
    bool asking = false;
    for (uint32_t place = 1; place < paths->count; place++) {
        const struct sn_path_key *known = find_key(&paths->at[place], transfer.name);
        if (!known)
            ask_for_key(paths, place, transfer.name);
        asking |= !known || !known->answered;
        usable |= (uint32_t)(known && known->granted) << place;
    }
    for (uint32_t place = 0; asking && place < paths->count; place++)
        held |= (uint32_t)(paths->rates[place].bytes > most_while_asking) << place;
    return sn_stripe_choose(paths, keep_nearest(paths, usable, access->registration), held,
                            access->size, transfer.left);
}

/* Gives the access this path's keys. Returns false if its device cannot have the local memory. */
static bool translate(struct sn_native *access, struct sn_path *path, struct sn_ticket name)
{
    struct sn_memory_domain *md = path->link->port->md;
    access->key = find_key(path, name)->key;
    if (!access->registration ||
        (access->registration = sn_registration_on(access->registration, md)))
        return true;
    sn_log(md->log, SENNIT_LOG_WARNING, "%s The transfer keeps to one path.", sn_cause());
    return false;
}

static bool awaits_device(const struct sn_paths *paths)
{
    for (uint32_t i = 0; i < paths->count; i++) {
        if (paths->at[i].accessing != 0)
            return true;
    }
    return false;
}

static void note_posted(struct sn_paths *paths, struct sn_path *path, uint64_t operation,
                        const struct sn_native *access, uint64_t now)
{
    bool writes = access->code == SN_NATIVE_WRITE;
    path->accessing |= UINT64_C(1) << access->cookie;
    path->unread |= (uint64_t)(writes && path != paths->at) << access->cookie;
    path->ends[access->cookie] =
        (struct sn_remote){access->address + access->size - 1, access->key, access->origin};
    path->accesses[access->cookie] = (struct sn_stripe){operation, access->size};
    *(writes ? &path->info.bytes_sent : &path->info.bytes_received) += access->size;
    sn_rate_depart(sn_path_rate(paths, path), access->size, now);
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
    if (path != paths->at && !translate(access, path, transfer.name)) {
        sn_endpoint_schedule(request->endpoint);
        return SN_STRIPE_NEVER;
    }
    access->size = (uint32_t)sn_min(access->size, path->link->port->max_native);
    access->cookie = (uint64_t)__builtin_ctzll(~path->accessing);
    if (!path->link->ops->post(path->link, access)) {
        sn_path_note_full(paths, path);
        sn_endpoint_schedule(request->endpoint);
        return SN_STRIPE_WAIT;
    }
    note_posted(paths, path, request->item.id, access, now);
    request->started = true;
    return SN_STRIPE_POSTED;
}

void sn_stripe_read_back(struct sn_paths *paths, struct sn_path *path)
{
    for (; path->written != 0; path->written &= path->written - 1) {
        uint64_t cookie = (uint64_t)__builtin_ctzll(path->written);
        struct sn_native read = {.code = SN_NATIVE_READ,
                                 .size = 1,
                                 .local = &path->read_back,
                                 .address = path->ends[cookie].base,
                                 .key = path->ends[cookie].key,
                                 .origin = path->ends[cookie].origin,
                                 .cookie = cookie};
        if (!path->link->ops->post(path->link, &read)) {
            sn_path_note_full(paths, path);
            return;
        }
    }
}

uint64_t sn_stripe_finished(struct sn_paths *paths, struct sn_path *path, uint64_t cookie,
                            int32_t status)
{
    uint64_t unread = path->unread & UINT64_C(1) << cookie;
    path->unread &= ~unread;
    if (unread && status == SENNIT_OK) {
        path->written |= unread;
        sn_stripe_read_back(paths, path);
        return 0;
    }
    path->accessing &= ~(UINT64_C(1) << cookie);
    sn_rate_arrive(sn_path_rate(paths, path), path->accesses[cookie].size, sn_now());
    sn_endpoint_schedule(paths->endpoint);
    return path->accesses[cookie].operation;
}
