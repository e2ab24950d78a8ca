#include "peers.h"

#include "av.h"
#include "chores.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* With its index, the value of a link that looks a place up. */
#define LOOKUP (UINT64_C(1) << 63)

/* What a worker tells a peer that it connects to. Either part may be all zeros. */
struct introduction {
    union snf_name address;
    union snf_place place;
};

static bool make_room(struct snf_worker *worker)
{
    size_t had = worker->peer_capacity, needs = worker->av->capacity;
    if (had == needs)
        return true;
    struct snf_peer *peers = reallocarray(worker->peers, needs, sizeof *peers);
    if (!peers)
        return false;
    memset(peers + had, 0, (needs - had) * sizeof *peers);
    worker->peers = peers;
    worker->peer_capacity = needs;
    return true;
}

/* ---- References ---- */

/* Takes over a reference, and keeps no more than one. Returns NULL if memory has run out. */
static sennit_endpoint *keep(struct snf_worker *worker, sennit_endpoint *link)
{
    bool had = tfind(link, &worker->links, snf_compare_handles);
    if (!had && tsearch(link, &worker->links, snf_compare_handles))
        return link;
    sennit_endpoint_release(link);
    return had ? link : NULL;
}

static void drop_reference(struct snf_worker *worker, sennit_endpoint *link)
{
    if (tdelete(link, &worker->links, snf_compare_handles))
        sennit_endpoint_release(link);
}

static sennit_endpoint *retain_and_keep(struct snf_worker *worker, sennit_endpoint *link)
{
    return sennit_endpoint_retain(link) == SENNIT_OK ? keep(worker, link) : NULL;
}

/* ---- Transfers that wait for a look-up ---- */

int snf_peers_hold(struct snf_endpoint *endpoint, const struct snf_transfer *transfer)
{
    struct snf_worker *worker = endpoint->worker;
    int result = snf_held_create(endpoint, transfer, worker->held_end);
    if (result == 0)
        worker->held_end = &(*worker->held_end)->next;
    return result;
}

static void find_end_of_held(struct snf_worker *worker)
{
    for (worker->held_end = &worker->held; *worker->held_end;)
        worker->held_end = &(*worker->held_end)->next;
}

bool snf_peers_withdraw(const struct snf_endpoint *endpoint, const void *context)
{
    bool found = snf_held_withdraw(&endpoint->worker->held, endpoint, context);
    find_end_of_held(endpoint->worker);
    return found;
}

static struct snf_held *take_held(struct snf_worker *worker, fi_addr_t index)
{
    struct snf_held *taken = NULL, **end = &taken;
    for (struct snf_held **at = &worker->held, *held; (held = *at);) {
        if (held->transfer.peer != index) {
            at = &held->next;
            continue;
        }
        *at = held->next;
        *end = held;
        end = &held->next;
    }
    *end = NULL;
    find_end_of_held(worker);
    return taken;
}

/* Posts or fails what has waited for a peer's look-up, if it has one. */
static void end_lookup(struct snf_worker *worker, fi_addr_t index, int32_t status, uint32_t detail)
{
    struct snf_peer *peer = &worker->peers[index];
    if (!peer->lookup)
        return;
    sennit_endpoint_set_value(peer->lookup, 0);
    sennit_endpoint_abort(peer->lookup);
    sennit_endpoint_release(peer->lookup);
    snf_chore_end(worker);
    struct snf_held *held = take_held(worker, index);
    peer->lookup = NULL;
    peer->error = status < 0 && !held ? -snf_errno(status) : 0;
    for (struct snf_held *next; held; held = next) {
        next = held->next;
        if (status < 0)
            snf_held_fail(held, status, detail);
        else
            snf_held_post(held);
    }
}

/* ---- Links that peers have made ---- */

/* Only the link at an index has it as its value. It is replaced only once it has ended. */
static void adopt(struct snf_worker *worker, fi_addr_t index, sennit_endpoint *link)
{
    if (!make_room(worker))
        return;
    sennit_endpoint **place = &worker->peers[index].link;
    if (*place && *place != link) {
        if (snf_link_info(*place).state != SENNIT_STATE_ENDED)
            return;
        sennit_endpoint_set_value(*place, 0);
        drop_reference(worker, *place);
    }
    if (!(*place = retain_and_keep(worker, link)))
        return;
    sennit_endpoint_set_value(link, index + 1);
    end_lookup(worker, index, SENNIT_OK, 0);
}

static struct introduction introduction_of(sennit_endpoint *link)
{
    struct introduction theirs;
    if (sennit_endpoint_private_data(link, &theirs, sizeof theirs) != sizeof theirs)
        memset(&theirs, 0, sizeof theirs);
    return theirs;
}

static bool find_place(sennit_endpoint *link, union snf_name *name)
{
    const struct introduction theirs = introduction_of(link);
    return snf_name_read(name, &theirs.place, sizeof theirs.place);
}

/* Gives a link its index if it has one, and otherwise lets go of it once it has ended. */
static fi_addr_t update_link(struct snf_worker *worker, sennit_endpoint *link)
{
    const sennit_endpoint_info info = snf_link_info(link);
    union snf_name place;
    if (info.value != 0)
        return info.value - 1;
    fi_addr_t index = worker->av ? snf_av_find(worker->av, info.peer_identity) : FI_ADDR_NOTAVAIL;
    if (index == FI_ADDR_NOTAVAIL && worker->av && find_place(link, &place))
        index = snf_av_find(worker->av, snf_name_key(&place));
    if (index != FI_ADDR_NOTAVAIL)
        adopt(worker, index, link);
    else if (info.state == SENNIT_STATE_ENDED)
        drop_reference(worker, link);
    return index;
}

fi_addr_t snf_peers_source(struct snf_worker *worker, const sennit_completion *completion)
{
    if (!worker->av)
        return FI_ADDR_NOTAVAIL;
    if (!completion->source || completion->source_value != 0)
        return completion->source_value - 1;
    return update_link(worker, completion->source);
}

bool snf_peers_name(const struct snf_worker *worker, sennit_endpoint *link, union snf_name *name)
{
    const uint64_t identity = snf_link_info(link).peer_identity;
    const struct introduction theirs = introduction_of(link);
    if (worker->av->format != FI_FORMAT_UNSPEC)
        return find_place(link, name);
    if (snf_name_read(name, &theirs.address, sizeof theirs.address) &&
        name->kind != SNF_NAME_REFERENCE && snf_name_key(name) == identity)
        return true;
    *name = (union snf_name){0};
    name->kind = SNF_NAME_REFERENCE;
    name->identity = identity;
    name->link = link;
    return identity != 0;
}

/* ---- Connecting ---- */

static int32_t connect_to(struct snf_worker *worker, fi_addr_t index, const union snf_name *address)
{
    struct introduction own;
    sennit_endpoint *link;
    memset(&own, 0, sizeof own);
    own.place = worker->place;
    if (worker->has_address)
        sennit_worker_address(worker->handle, SENNIT_ADDRESS_COMPACT, &own.address,
                              SNF_ADDRESS_SIZE);
    const sennit_endpoint_options options = {.size = sizeof options,
                                             .flags = SENNIT_CONNECT_INTRODUCE,
                                             .value = index + 1,
                                             .private_data = &own,
                                             .private_size = sizeof own};
    int32_t status =
        sennit_endpoint_connect(worker->handle, address, SNF_ADDRESS_SIZE, &options, &link);
    if (status >= 0 && !(worker->peers[index].link = keep(worker, link)))
        status = SENNIT_ERR_NO_MEMORY;
    return status;
}

/* The listener at a place answers by rejecting, with its worker's address. */
static void take_answer(struct snf_worker *worker, const sennit_completion *event)
{
    const fi_addr_t index = event->source_value & ~LOOKUP;
    union snf_name address;
    if (event->status == SENNIT_ERR_REJECTED &&
        sennit_endpoint_private_data(event->source, &address, sizeof address) == sizeof address)
        end_lookup(worker, index, connect_to(worker, index, &address), 0);
    else
        end_lookup(worker, index, event->status, event->detail);
}

static int look_up(struct snf_worker *worker, fi_addr_t index, const union snf_place *place)
{
    const sennit_endpoint_options options = {.size = sizeof options, .value = LOOKUP | index};
    struct snf_peer *peer = &worker->peers[index];
    char host[SNF_HOST_SIZE];
    int error = peer->error;
    peer->error = 0;
    if (peer->lookup || error < 0)
        return peer->lookup ? SNF_NOT_YET : error;
    snf_place_host(place, host);
    int32_t status =
        sennit_endpoint_dial(worker->handle, host, snf_place_port(place), &options, &peer->lookup);
    if (status < 0)
        return snf_fail(status);
    snf_chore_begin(worker);
    return SNF_NOT_YET;
}

static int follow_reference(struct snf_worker *worker, fi_addr_t index, const union snf_name *name)
{
    if (!tfind(name->link, &worker->links, snf_compare_handles) ||
        snf_link_info(name->link).peer_identity != name->identity) {
        FI_WARN(&snf_provider, FI_LOG_AV,
                "The peer gave no address, and is not connected to this endpoint.\n");
        return -FI_EHOSTUNREACH;
    }
    adopt(worker, index, name->link);
    return worker->peers[index].link ? 0 : -FI_ENOMEM;
}

int snf_peers_connect(struct snf_worker *worker, fi_addr_t index)
{
    const struct snf_av_entry *entry = worker->av ? snf_av_at(worker->av, index) : NULL;
    if (!entry) {
        FI_WARN(&snf_provider, FI_LOG_AV, "The address vector has no entry %" PRIu64 ".\n", index);
        return -FI_EINVAL;
    }
    if (!make_room(worker))
        return -FI_ENOMEM;
    snf_read_events(worker);
    if (worker->peers[index].link)
        return 0;
    if (entry->name.kind == SNF_NAME_PLACE)
        return look_up(worker, index, &entry->name.place);
    if (entry->name.kind == SNF_NAME_REFERENCE)
        return follow_reference(worker, index, &entry->name);
    return snf_result(connect_to(worker, index, &entry->name));
}

/* Inbound links are retained, so that a directed receive finds their messages after they end. */
static void take_event(struct snf_worker *worker, const sennit_completion *event)
{
    if (event->source_value & LOOKUP) {
        take_answer(worker, event);
        return;
    }
    if (event->kind == SENNIT_KIND_ENDPOINT_INBOUND)
        retain_and_keep(worker, event->source);
    update_link(worker, event->source);
}

const struct snf_worker_ops snf_peers_ops = {.take_event = take_event};

bool snf_peers_renew(struct snf_worker *worker, fi_addr_t index)
{
    if (index >= worker->peer_capacity || !worker->peers[index].link)
        return false;
    const sennit_endpoint *before = worker->peers[index].link;
    snf_read_events(worker);
    return worker->peers[index].link != before;
}

/* An open connection stays, since the other side may still be sending on it. */
void snf_peers_forget(struct snf_worker *worker, fi_addr_t index)
{
    /* An unread event would bring back a dead peer when its address is inserted again. */
    snf_read_events(worker);
    if (index >= worker->peer_capacity)
        return;
    end_lookup(worker, index, SENNIT_ERR_CANCELLED, 0);
    sennit_endpoint *link = worker->peers[index].link;
    worker->peers[index] = (struct snf_peer){0};
    if (!link)
        return;
    snf_link_revalue(worker, link, 0);
    if (update_link(worker, link) == FI_ADDR_NOTAVAIL &&
        snf_link_info(link).state == SENNIT_STATE_CONNECTING) {
        sennit_endpoint_abort(link);
        drop_reference(worker, link);
    }
}

/* ---- Joining and leaving ---- */

void snf_peers_join(struct snf_worker *worker, struct snf_av *av)
{
    worker->av = av;
    worker->next_of_av = av->workers;
    av->workers = worker;
}

void snf_link_log(sennit_endpoint *link)
{
    char text[SNF_ERROR_TEXT_SIZE];
    if (fi_log_enabled(&snf_provider, FI_LOG_INFO, FI_LOG_EP_CTRL) &&
        sennit_endpoint_describe(link, text, sizeof text) >= 0)
        FI_INFO(&snf_provider, FI_LOG_EP_CTRL, "%s\n", text);
}

static void release_link(void *link)
{
    snf_link_log(link);
    sennit_endpoint_set_value(link, 0);
    sennit_endpoint_release(link);
}

void snf_peers_leave(struct snf_worker *worker)
{
    for (size_t i = 0; i < worker->peer_capacity; i++)
        end_lookup(worker, i, SENNIT_ERR_CANCELLED, 0);
    SNF_UNLINK(&worker->av->workers, worker, next_of_av);
    tdestroy(worker->links, release_link);
    free(worker->peers);
    worker->av = NULL;
    worker->links = worker->peers = NULL;
    worker->peer_capacity = 0;
}
