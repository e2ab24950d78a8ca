/* A group's members: the endpoints to them, the messages on those, and word of a failure. */
#include "collective/group.h"

#include "connect/connect.h"

#include <stdlib.h>

struct sn_worker *sn_group_worker(const struct sn_group *group)
{
    return group->groups->worker;
}

void sn_group_describe(const struct sn_group *group, sennit_group_info *info)
{
    const struct sn_layout *layout = &group->run.layout;
    *info = (sennit_group_info){.rank = layout->all.own,
                                .members = layout->all.size,
                                .local_members = group->formation ? 0 : layout->team.size,
                                .hosts = group->formation ? 0 : layout->leaders.size,
                                .status = group->status,
                                .failed_rank = (uint32_t)group->failure.rank};
}

int32_t sn_group_address(const struct sn_group *group, uint32_t rank, sennit_iovec *address)
{
    if (rank >= group->run.layout.all.size)
        return SN_FAIL(SENNIT_ERR_NOT_FOUND, "The group has no rank %u: its ranks end at %u.", rank,
                       group->run.layout.all.size - 1);
    if (!group->members[rank].address)
        return SN_FAIL(SENNIT_ERR_NOT_FOUND,
                       "The group has not learnt the address of rank %u: wait until it has formed.",
                       rank);
    *address = (sennit_iovec){group->members[rank].address, group->members[rank].address_size};
    return SENNIT_OK;
}

int32_t sn_member_set_address(struct sn_member *member, const void *address, uint64_t size)
{
    struct sn_address parsed;
    if (!address)
        return SN_FAIL(SENNIT_ERR_INVALID, "It is NULL.");
    int32_t status = sn_address_parse(&parsed, address, (uint32_t)sn_min(size, UINT32_MAX));
    if (status < 0)
        return status;
    if (!(member->address = malloc(size)))
        return sn_fail_memory();
    memcpy(member->address, address, size);
    member->identity = parsed.identity;
    member->address_size = (uint32_t)size;
    return SENNIT_OK;
}

void sn_group_let_go(struct sn_worker *worker, struct sn_object *object)
{
    sn_latch_lock(&worker->gate->mailbox);
    sn_gate_post_release(worker->gate, object, false);
    sn_latch_unlock(&worker->gate->mailbox);
}

/* ---- Failure ---- */

/* Of two failures, the one that concerns an earlier job holds; or else the first to be known. */
static void record(struct sn_group *group, struct sn_news failure, int32_t status)
{
    if (group->failure.fault != SN_FAULT_NONE &&
        (group->failure.job <= failure.job || sn_group_is_stopped(group)))
        return;
    free(group->cause);
    group->cause = strdup(sn_cause());
    group->failure = failure;
    group->status = status;
    group->told = false;
    sn_group_activate(group);
}

static void blame(struct sn_group *group, uint32_t rank, enum sn_fault fault, int32_t status)
{
    record(group, (struct sn_news){group->id, group->job, rank, fault}, status);
}

void sn_group_fail(struct sn_group *group, enum sn_fault fault, int32_t status)
{
    blame(group, group->run.layout.all.own, fault, status);
}

int32_t sn_group_lose_rank(struct sn_group *group, uint32_t rank, int32_t status)
{
    blame(group, rank, SN_FAULT_LOST, status);
    return status;
}

static void lose(struct sn_group *group, uint32_t rank, int32_t status, const char *why)
{
    const struct sn_endpoint *ep = group->members[rank].endpoint;
    if (ep && ep->close.here)
        sn_group_fail(group, SN_FAULT_LEFT,
                      SN_FAIL(status == SENNIT_ERR_CLOSED ? status : SENNIT_ERR_ABORTED,
                              "This side has ended its endpoint to rank %u of the group.", rank));
    else if (status == SENNIT_ERR_NO_MEMORY)
        sn_group_fail(group, SN_FAULT_BROKE, sn_fail_memory());
    else
        blame(group, rank, SN_FAULT_LOST,
              SN_FAIL(status == SENNIT_ERR_UNSUPPORTED ? status : SENNIT_ERR_PEER_LOST,
                      "The group has lost rank %u. %s", rank, why));
}

void sn_member_lost(struct sn_group *group, uint32_t rank)
{
    const struct sn_endpoint *ep = group->members[rank].endpoint;
    lose(group, rank, ep->status, sn_worker_explain(ep->worker, ep->status, ep->detail));
}

/* ---- News ---- */

struct notice {
    struct sn_request request;
    struct sn_control control;
};

static void drop_notice(struct sn_request *request, int32_t status)
{
    (void)status;
    sn_request_free(request);
}

static enum sn_step send_notice(struct sn_request *request)
{
    struct sn_endpoint *ep = request->endpoint;
    if ((ep->peer.features & SN_FEATURE_GROUPS) &&
        !sn_control_try(ep, SN_FRAME_GROUP_NEWS, 0, ((struct notice *)request)->control))
        return SN_STEP_BLOCKED;
    sn_request_free(request);
    return SN_STEP_DONE;
}

/*
 * Only once the endpoint has connected is it known whether the peer would understand. A member that
 * is not told might wait for ever, so without memory its endpoint faults.
 */
void sn_member_tell(struct sn_endpoint *ep, const struct sn_news *news)
{
    static const struct sn_request_ops ops = {.resume = send_notice, .abort = drop_notice};
    const struct sn_control control = {{news->group, news->job, news->rank, news->fault}};
    if (ep->link && (ep->peer.features & SN_FEATURE_GROUPS))
        sn_control_send(ep, SN_FRAME_GROUP_NEWS, 0, control);
    if (ep->link || ep->status != SENNIT_OK)
        return;
    struct notice *notice = sn_request_create_member(ep, &ops);
    if (!notice) {
        sn_endpoint_fault(ep, sn_fail_memory());
        return;
    }
    notice->control = control;
    sn_request_enqueue(&notice->request, SN_LANE_CONTROL);
}

void sn_group_tell(struct sn_group *group, const struct sn_news *news)
{
    for (uint32_t rank = 0; rank < group->run.layout.all.size; rank++) {
        if (group->members[rank].endpoint)
            sn_member_tell(group->members[rank].endpoint, news);
    }
}

static void take_failure(struct sn_group *group, const struct sn_news *failure)
{
    static const char *const reasons[] = {
        [SN_FAULT_LOST] = "another member finds that it has died or cannot be reached",
        [SN_FAULT_LEFT] = "it has left",
        [SN_FAULT_ABORTED] = "it has aborted the group",
        [SN_FAULT_BROKE] = "it has failed, as its own error tells",
        [SN_FAULT_LATE] = "it ran out of time while it waited for the group to form"};
    const char *reason =
        reasons[failure->fault < SN_COUNT(reasons) ? failure->fault : SN_FAULT_BROKE];
    record(group, *failure,
           SN_FAIL(failure->fault == SN_FAULT_LATE ? SENNIT_ERR_TIMED_OUT : SENNIT_ERR_PEER_LOST,
                   "The group has lost rank %" PRIu64 ": %s.", failure->rank, reason));
}

/*
 * Its endpoint is kept, since the member may finish and leave before this one needs its message,
 * and a dial would then fail. And those who would pass a failure on to it may have left already.
 */
static void take_greeting(struct sn_group *group, struct sn_endpoint *from, uint32_t rank)
{
    struct sn_member *member = &group->members[rank];
    if (!member->endpoint) {
        /* The program may have dialled it, and must not close it by letting go. */
        if (!sn_endpoint_claim(from, true))
            return;
        member->endpoint = from;
        from->pins++;
    } else if (member->endpoint->ended) {
        sn_member_lost(group, rank);
    }
    if (group->told || (member->endpoint != from && group->failure.fault != SN_FAULT_NONE))
        sn_member_tell(from, &group->failure);
}

void sn_group_hear(struct sn_group *group, struct sn_endpoint *from, const struct sn_news *news)
{
    if (news->rank >= group->run.layout.all.size)
        return;
    if (news->fault != SN_FAULT_NONE)
        take_failure(group, news);
    else if (from->peer.identity == group->members[news->rank].identity)
        take_greeting(group, from, (uint32_t)news->rank);
}

/* ---- Endpoints ---- */

/* A member may be busy for as long as it likes before it comes to a collective. */
static int32_t dial(struct sn_worker *worker, const struct sn_member *member,
                    struct sn_endpoint **ep)
{
    struct sn_address address;
    int32_t status = sn_address_parse(&address, member->address, member->address_size);
    if (status >= 0)
        status = sn_dial_address(worker, &address,
                                 &(struct sn_endpoint_options){.deadline = SN_NEVER}, ep);
    /* A release would close it, while the peer's other groups may count on it. */
    if (status >= 0)
        sn_endpoint_give_to_worker(*ep);
    return status;
}

SN_COLD static struct sn_endpoint *connect_member(struct sn_group *group, uint32_t rank)
{
    struct sn_endpoint *ep;
    int32_t status = dial(sn_group_worker(group), &group->members[rank], &ep);
    if (status < 0) {
        sn_group_fail(group, SN_FAULT_BROKE, status);
        return NULL;
    }
    ep->pins++;
    sn_member_tell(ep, &(struct sn_news){group->id, 0, group->run.layout.all.own, SN_FAULT_NONE});
    return group->members[rank].endpoint = ep;
}

struct sn_endpoint *sn_member_endpoint(struct sn_group *group, uint32_t rank)
{
    struct sn_endpoint *ep = group->members[rank].endpoint;
    return SN_LIKELY(ep) ? ep : connect_member(group, rank);
}

/* ---- Messages. Each token is the address of a struct sn_group_transfer. ---- */

static uint64_t post(struct sn_group *group, uint32_t rank, struct sn_buffer buffer, uint64_t least,
                     enum sennit_kind kind)
{
    struct sn_endpoint *ep = sn_group_is_stopped(group) ? NULL : sn_member_endpoint(group, rank);
    if (!ep)
        return 0;
    assert(~group->pending != 0);
    uint64_t place = (uint64_t)__builtin_ctzll(~group->pending);
    struct sn_op op = {.ending = {.queue = group->groups->queue,
                                  .token = (uintptr_t)&group->transfers[place],
                                  .kind = kind}};
    const struct sn_label label = {.type = SN_FRAME_GROUP,
                                   .tag = group->id | group->run.layout.all.own};
    const struct sn_pattern pattern = {group->id | rank, UINT64_MAX,
                                       (uintptr_t)ep | SN_GROUP_SPACE};
    int32_t status = kind == SENNIT_KIND_TAG_SEND ? sn_send_post(ep, &label, &buffer, &op)
                                                  : sn_tag_post(ep->worker, &pattern, &buffer, &op);
    if (status < 0) {
        lose(group, rank, status, sn_cause());
        return 0;
    }
    group->transfers[place] = (struct sn_group_transfer){group, op.id, least, rank};
    group->pending |= UINT64_C(1) << place;
    return UINT64_C(1) << place;
}

static uint64_t send_to(struct sn_run *run, uint32_t rank, const char *data, uint64_t size)
{
    return post(sn_group_of(run), rank, sn_buffer_of(data, size), 0, SENNIT_KIND_TAG_SEND);
}

static uint64_t recv_from(struct sn_run *run, uint32_t rank, char *buffer, uint64_t least,
                          uint64_t most)
{
    return post(sn_group_of(run), rank, sn_buffer_of(buffer, most), least, SENNIT_KIND_TAG_RECV);
}

const struct sn_transfer_ops sn_group_transfer_ops = {send_to, recv_from};

void sn_group_transfer_ended(const sennit_completion *completion)
{
    const struct sn_group_transfer *transfer = (struct sn_group_transfer *)completion->token;
    struct sn_group *group = transfer->group;
    group->pending &= ~(UINT64_C(1) << (transfer - group->transfers));
    if (completion->status < 0)
        lose(group, transfer->rank, completion->status,
             sn_worker_explain(sn_group_worker(group), completion->status, completion->detail));
    else if (completion->size < transfer->least)
        lose(group, transfer->rank, SENNIT_ERR_PROTOCOL, "It sent less than was due.");
}
