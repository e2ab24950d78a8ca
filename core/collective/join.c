/*
 * Tells the members each other's addresses when they know only a host and a port. Rank 0 listens
 * there. Each other rank dials, with its address as private data, and is sent the whole table once
 * all have come. These connections serve for nothing else.
 *
 *     private data:  | struct introduction | address |
 *     table:         | size (2) | address | for each rank
 *     refusal:       a sentence
 */
#include "collective/group.h"

#include "base/text.h"
#include "connect/connect.h"
#include "protocol/close/close.h"

#include <stdio.h>
#include <stdlib.h>

#define MAGIC UINT64_C(0x316e696f4a746e53) /* "SntJoin1" */
#define RETRY_PAUSE (20 * SN_MILLISECOND)

struct introduction {
    uint64_t magic, id;
    uint32_t rank, size;
};

struct sn_joining {
    struct sn_routes routes;
    /* Where all of its events go. */
    struct sn_queue *queue;
    struct sn_listener *listener;
    /* At rank 0 the members that have come, and then those that have the table. */
    uint32_t arrived, served;
    /* At the others: when to dial again, and why the last try failed. */
    uint64_t retry_at;
    char why[SN_ERROR_TEXT_SIZE];
    char *table;
    /* By rank. Each holds a reference. */
    struct sn_endpoint *endpoints[];
};

static uint64_t most_table_size(uint32_t size)
{
    return size * (sizeof(uint16_t) + SN_MAX_PRIVATE_DATA);
}

static void hang_up(struct sn_worker *worker, struct sn_endpoint **ep, bool gracefully)
{
    if (!*ep)
        return;
    if (!gracefully)
        sn_endpoint_abort(*ep);
    sn_group_let_go(worker, &(*ep)->object);
    *ep = NULL;
}

/* ---- Rank 0 ---- */

static void stop_listening(struct sn_worker *worker, struct sn_joining *joining)
{
    if (!joining->listener)
        return;
    joining->listener->ops->unbind(joining->listener->listening);
    sn_group_let_go(worker, &joining->listener->object);
    joining->listener = NULL;
}

static int32_t check_introduction(struct sn_group *group, const struct introduction *theirs)
{
    uint32_t size = group->run.layout.all.size;
    if (theirs->size != size)
        return SN_FAIL(SENNIT_ERR_MISMATCH,
                       "The ranks disagree on the group's size: rank 0 has %u, and rank %u has %u.",
                       size, theirs->rank, theirs->size);
    if (theirs->id != group->formation->user_id)
        return SN_FAIL(SENNIT_ERR_MISMATCH, "Rank 0 and rank %u disagree on the group's id.",
                       theirs->rank);
    if (theirs->rank >= size || group->members[theirs->rank].address)
        return SN_FAIL(SENNIT_ERR_MISMATCH, "Two members of the group have the rank %u.",
                       theirs->rank);
    return SENNIT_OK;
}

/* A stranger is turned away. A member that disagrees fails the group, and hears why. */
static int32_t admit(struct sn_group *group, struct sn_joining *joining, struct sn_message *request)
{
    const struct sn_endpoint_options options = {.queue = joining->queue};
    struct introduction theirs = {0};
    struct sn_member member = {0};
    uint64_t size = request->envelope.size;
    if (size > sizeof theirs)
        memcpy(&theirs, request->data, sizeof theirs);
    if (theirs.magic != MAGIC ||
        sn_member_set_address(&member, request->data + sizeof theirs, size - sizeof theirs) < 0) {
        sn_reject_request(request, NULL, 0);
        return SENNIT_OK;
    }
    int32_t status = check_introduction(group, &theirs);
    if (status >= 0)
        status = sn_accept_request(request, &options, &joining->endpoints[theirs.rank]);
    if (status >= 0) {
        group->members[theirs.rank] = member;
        joining->arrived++;
        return SENNIT_OK;
    }
    char cause[SN_ERROR_TEXT_SIZE];
    (void)snprintf(cause, sizeof cause, "%s", sn_cause());
    free(member.address);
    sn_reject_request(request, cause, status == SENNIT_ERR_MISMATCH ? (uint32_t)strlen(cause) : 0);
    return SN_FAIL(status, "%s", cause);
}

static int32_t send_table(struct sn_group *group, struct sn_joining *joining)
{
    uint32_t size = group->run.layout.all.size;
    uint64_t length = 0;
    int32_t status = SENNIT_OK;
    stop_listening(sn_group_worker(group), joining);
    if (!(joining->table = malloc(most_table_size(size))))
        return sn_fail_memory();
    for (uint32_t rank = 0; rank < size; rank++) {
        const struct sn_member *member = &group->members[rank];
        memcpy(joining->table + length, &member->address_size, sizeof(uint16_t));
        memcpy(joining->table + length + sizeof(uint16_t), member->address, member->address_size);
        length += sizeof(uint16_t) + member->address_size;
    }
    for (uint32_t rank = 1; status >= 0 && rank < size; rank++) {
        struct sn_op op = {.ending = {.queue = joining->queue, .kind = SENNIT_KIND_TAG_SEND}};
        struct sn_buffer buffer = sn_buffer_of(joining->table, length);
        status = sn_send_post(joining->endpoints[rank], &(struct sn_label){.type = SN_FRAME_GROUP},
                              &buffer, &op);
    }
    return status;
}

static int32_t serve(struct sn_group *group, struct sn_joining *joining,
                     const sennit_completion *event)
{
    uint32_t others = group->run.layout.all.size - 1, rank = 1;
    if (event->kind == SENNIT_KIND_CONNECTION_REQUEST) {
        struct sn_message *request = sn_slot_of((uint64_t)event->message)->object;
        sn_object_withdraw(&request->object, sn_group_worker(group)->gate);
        if (!joining->listener) {
            sn_reject_request(request, NULL, 0);
            return SENNIT_OK;
        }
        int32_t status = admit(group, joining, request);
        return status >= 0 && joining->arrived == others ? send_table(group, joining) : status;
    }
    joining->served += event->kind == SENNIT_KIND_TAG_SEND && event->status >= 0;
    /* A member hangs up once it has the table. */
    if (event->status >= 0 || (event->kind == SENNIT_KIND_ENDPOINT_DOWN && joining->table))
        return SENNIT_OK;
    while (rank < others && !(joining->endpoints[rank] &&
                              joining->endpoints[rank]->object.handle == (uint64_t)event->source))
        rank++;
    return sn_group_lose_rank(
        group, rank,
        SN_FAIL(SENNIT_ERR_PEER_LOST, "The group has lost rank %u while it formed. %s", rank,
                sn_worker_explain(sn_group_worker(group), event->status, event->detail)));
}

/* ---- The other ranks ---- */

static int32_t call(struct sn_group *group, struct sn_joining *joining)
{
    struct sn_worker *worker = sn_group_worker(group);
    const struct sn_circle *all = &group->run.layout.all;
    const struct sn_member *own = &group->members[all->own];
    const struct introduction head = {MAGIC, group->formation->user_id, all->own, all->size};
    char data[SN_MAX_PRIVATE_DATA];
    memcpy(data, &head, sizeof head);
    memcpy(data + sizeof head, own->address, own->address_size);
    const struct sn_endpoint_options options = {.queue = joining->queue,
                                                .private_data = data,
                                                .private_size = sizeof head + own->address_size,
                                                .deadline = SN_NEVER};
    struct sn_op op = {.ending = {.queue = joining->queue, .kind = SENNIT_KIND_TAG_RECV}};
    struct sn_buffer buffer = sn_buffer_of(joining->table, most_table_size(all->size));
    /* The host's name matters only to certificates. */
    int32_t status =
        sn_dial_listener(worker, "", &joining->routes, &options, &joining->endpoints[0]);
    if (status < 0)
        return status;
    return sn_tag_post(
        worker, &(struct sn_pattern){0, 0, (uintptr_t)joining->endpoints[0] | SN_GROUP_SPACE},
        &buffer, &op);
}

static int32_t read_table(struct sn_group *group, const char *table, uint64_t length)
{
    const struct sn_circle *all = &group->run.layout.all;
    int32_t status = SENNIT_OK;
    for (uint64_t rank = 0, at = 0; status >= 0 && rank < all->size; rank++) {
        uint16_t size = 0;
        if (sn_fits(at, sizeof size, length))
            memcpy(&size, table + at, sizeof size);
        at += sizeof size;
        if (!sn_fits(at, size, length))
            return SN_FAIL(SENNIT_ERR_PROTOCOL, "Rank 0 sent a damaged table of addresses.");
        if (rank != all->own)
            status = sn_member_set_address(&group->members[rank], table + at, size);
        at += size;
    }
    return status;
}

/* Until rank 0 has accepted or said why not, any failure may mean that it is yet to listen. */
static int32_t take_answer(struct sn_group *group, struct sn_joining *joining,
                           const sennit_completion *event)
{
    struct sn_worker *worker = sn_group_worker(group);
    const struct sn_endpoint *ep = joining->endpoints[0];
    if (event->kind != SENNIT_KIND_TAG_RECV || !ep)
        return SENNIT_OK;
    if (event->status >= 0) {
        joining->served = group->run.layout.all.size - 1;
        return read_table(group, joining->table, event->size);
    }
    if (ep->connect.private_size > 0) {
        char reason[SN_ERROR_TEXT_SIZE];
        struct sn_text text = sn_text_on(reason, sizeof reason);
        sn_text_add_escaped(&text, ep->connect.private_data, ep->connect.private_size);
        return SN_FAIL(SENNIT_ERR_MISMATCH, "%s", reason);
    }
    if (ep->connect.transport || ep->close.here)
        return sn_group_lose_rank(group, 0,
                                  SN_FAIL(SENNIT_ERR_PEER_LOST,
                                          "The group has lost rank 0 while it formed. %s",
                                          sn_worker_explain(worker, event->status, event->detail)));
    (void)snprintf(joining->why, sizeof joining->why, " %s",
                   sn_worker_explain(worker, event->status, event->detail));
    hang_up(worker, &joining->endpoints[0], false);
    joining->retry_at = sn_now() + RETRY_PAUSE;
    return SENNIT_OK;
}

/* ---- Both ---- */

static int32_t time_out(const struct sn_group *group, const struct sn_joining *joining)
{
    const struct sn_circle *all = &group->run.layout.all;
    uint32_t missing = 0;
    while (missing + 1 < all->size && group->members[missing].address)
        missing++;
    if (joining->listener)
        return SN_FAIL(
            SENNIT_ERR_TIMED_OUT,
            "Time ran out while the group formed: only %u of its %u ranks have come, and "
            "the first that has not is rank %u.",
            joining->arrived + 1, all->size, missing);
    bool reached = all->own == 0 || (joining->endpoints[0] && joining->endpoints[0]->link);
    return SN_FAIL(SENNIT_ERR_TIMED_OUT, "Time ran out while the group formed: %s.%s",
                   reached ? "not every rank has come"
                           : "no rank 0 has answered at that host and port",
                   reached ? "" : joining->why);
}

int32_t sn_join_round(struct sn_run *run, const struct sn_phase *phase)
{
    struct sn_group *group = sn_group_of(run);
    struct sn_joining *joining = group->formation->joining;
    bool listens = run->layout.all.own == 0;
    sennit_completion event;
    int32_t status = SENNIT_OK;
    (void)phase;
    while (status >= 0 && sn_queue_take(joining->queue, &event, sizeof event, 1) > 0)
        status = listens ? serve(group, joining, &event) : take_answer(group, joining, &event);
    if (status < 0 || joining->served == run->layout.all.size - 1)
        return status;
    if (sn_now() >= group->formation->deadline)
        return time_out(group, joining);
    if (!listens && !joining->endpoints[0] && sn_now() >= joining->retry_at)
        status = call(group, joining);
    return status < 0 ? status : SN_POLL;
}

/* The last routes are left out of an address that is too long for private data. */
static int32_t set_own_address(struct sn_group *group)
{
    struct sn_worker *worker = sn_group_worker(group);
    uint8_t blob[SN_ADDRESS_MOST];
    uint32_t size;
    int32_t status = sn_connect_open_address(worker);
    if (status < 0)
        return status;
    struct sn_address address = worker->address;
    while ((size = sn_address_pack(&address, SENNIT_ADDRESS_FULL, blob)) >
           SN_MAX_PRIVATE_DATA - sizeof(struct introduction))
        address.routes.count--;
    return sn_member_set_address(&group->members[group->run.layout.all.own], blob, size);
}

int32_t sn_join_begin(struct sn_group *group, const struct sn_forming *forming)
{
    struct sn_worker *worker = sn_group_worker(group);
    if (sn_connect_needs_listener(worker))
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "A group's members connect by address, which certificates do not allow: "
                       "use a cluster key.");
    size_t endpoints = forming->rank == 0 ? forming->size : 1;
    struct sn_joining *joining =
        calloc(1, sizeof *joining + endpoints * sizeof(struct sn_endpoint *));
    if (!(group->formation->joining = joining))
        return sn_fail_memory();
    joining->routes = *forming->routes;
    int32_t status = set_own_address(group);
    if (status < 0 || (status = sn_queue_create(worker, &joining->queue)) < 0)
        return status;
    joining->queue->tally = &group->groups->tally;
    if (forming->rank > 0)
        return (joining->table = malloc(most_table_size(forming->size))) ? SENNIT_OK
                                                                         : sn_fail_memory();
    const struct sn_ending ending = {.queue = joining->queue,
                                     .kind = SENNIT_KIND_CONNECTION_REQUEST};
    return sn_listener_create(worker, forming->routes, forming->port, &ending, &joining->listener);
}

/*
 * Once the table has been sent the connections close gracefully. Otherwise they are aborted, so
 * that no operation outlasts the table.
 */
void sn_join_end(struct sn_group *group, bool worker_lives)
{
    struct sn_worker *worker = sn_group_worker(group);
    const struct sn_circle *all = &group->run.layout.all;
    struct sn_joining *joining = group->formation->joining;
    if (!joining)
        return;
    if (worker_lives) {
        for (uint32_t rank = 0; rank < (all->own == 0 ? all->size : 1); rank++)
            hang_up(worker, &joining->endpoints[rank], joining->served == all->size - 1);
        stop_listening(worker, joining);
        if (joining->queue)
            sn_group_let_go(worker, &joining->queue->object);
    }
    free(joining->table);
    free(joining);
    group->formation->joining = NULL;
}
