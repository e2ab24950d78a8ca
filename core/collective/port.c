/* The port through which a worker drives its groups, and their making and freeing. */
#include "collective/group.h"

#include "protocol/message/message.h"

#include <stdlib.h>

struct anchor {
    struct sn_request request;
    struct sn_group *group;
};

static struct sn_groups *groups_of(struct sn_port *port)
{
    return SN_CONTAINER(port, struct sn_groups, port);
}

/* ---- Freeing ---- */

static void free_memory(struct sn_group *group, bool worker_lives)
{
    sn_reactor_stop_timer(&group->groups->worker->host.reactor, &group->timer);
    sn_form_end(group, worker_lives);
    sn_form_drop_board(group, worker_lives);
    for (uint32_t rank = 0; group->members && rank < group->run.layout.all.size; rank++) {
        if (worker_lives && group->members[rank].endpoint)
            sn_endpoint_unpin(group->members[rank].endpoint);
        free(group->members[rank].address);
    }
    sn_list_remove(&group->member);
    sn_list_remove(&group->active);
    sn_run_trim(&group->run, 0);
    sn_layout_free(&group->run.layout);
    free(group->members);
    free(group->cause);
    free(group);
}

/* The worker's destruction calls this too, and frees the memory later. */
static void drop_anchor(struct sn_request *request, int32_t status)
{
    struct sn_object *object = &((struct anchor *)request)->group->object;
    (void)status;
    sn_slot_invalidate(object->slot);
    sn_object_finish(object, request->worker->gate);
    sn_request_free(request);
}

/* A group that has failed may leave messages behind, and some arrive after it has gone. */
static void discard_leftovers(struct sn_groups *groups)
{
    for (size_t i = 0; i < SN_GROUPS_REMEMBERED; i++) {
        const struct sn_pattern pattern = {groups->gone[i].group, -(uint64_t)SN_GROUP_MOST,
                                           SN_GROUP_SPACE};
        while (pattern.tag != 0 &&
               sn_tag_probe(groups->worker, &pattern, SENNIT_OP_DISCARD, &(sennit_completion){0})) {
        }
    }
}

static void free_group(struct sn_group *group)
{
    struct sn_groups *groups = group->groups;
    if (group->anchor)
        drop_anchor(group->anchor, SENNIT_OK);
    free_memory(group, true);
    discard_leftovers(groups);
    sn_port_set_busy(&groups->port, !sn_list_empty(&groups->all));
}

static void leave(struct sn_group *group)
{
    const struct sn_news left = {group->id, group->job, group->run.layout.all.own, SN_FAULT_LEFT};
    struct sn_news *end = &group->groups->gone[group->groups->gone_count++ % SN_GROUPS_REMEMBERED];
    *end = sn_group_is_stopped(group) ? group->failure : left;
    if (!group->told || !sn_group_is_stopped(group))
        sn_group_tell(group, end);
    free_group(group);
}

/* ---- The port ---- */

static bool take_completions(struct sn_queue *queue)
{
    bool any = queue->count > 0;
    for (; queue->count > 0; sn_queue_drop_entries(queue, 1))
        sn_group_transfer_ended(&sn_queue_at(queue, 0)->completion);
    return any;
}

static bool progress(struct sn_port *port)
{
    struct sn_groups *groups = groups_of(port);
    if (sn_list_empty(&groups->active) || groups->worker->connect.is_ending)
        return false;
    bool worked = take_completions(groups->queue);
    SN_LIST_EACH (node, &groups->active) {
        struct sn_group *group = SN_CONTAINER(node, struct sn_group, active);
        worked |= sn_group_advance(group);
        if (!sn_list_empty(&group->jobs))
            continue;
        sn_list_remove(node);
        if (group->released)
            leave(group);
    }
    return worked;
}

static bool arm(struct sn_port *port)
{
    struct sn_groups *groups = groups_of(port);
    SN_LIST_EACH (node, &groups->active) {
        struct sn_group *group = SN_CONTAINER(node, struct sn_group, active);
        if (sn_list_empty(&group->jobs) && !group->released &&
            (group->failure.fault == SN_FAULT_NONE || group->told))
            sn_list_remove(node);
        else if (!sn_group_arm(group))
            return false;
    }
    return groups->queue->count == 0;
}

static void close_port(struct sn_port *port)
{
    struct sn_groups *groups = groups_of(port);
    SN_LIST_EACH (node, &groups->all)
        free_memory(SN_CONTAINER(node, struct sn_group, member), false);
    SN_LIST_EACH (node, &groups->all_lineages) {
        struct sn_lineage *lineage = SN_CONTAINER(node, struct sn_lineage, member);
        sn_multimap_remove(&groups->lineages, &lineage->node);
        free(lineage);
    }
    sn_multimap_free(&groups->lineages);
    free(groups);
}

/* A member that is late must still learn that the others have given up on the group. */
static void heard(struct sn_endpoint *from, const uint64_t *words)
{
    struct sn_groups *groups = SN_CONTAINER(from->worker->groups, struct sn_groups, hooks);
    const struct sn_news news = {words[0], words[1], words[2], words[3]};
    if (news.group == 0)
        return;
    SN_LIST_EACH (node, &groups->all) {
        struct sn_group *group = SN_CONTAINER(node, struct sn_group, member);
        if (group->id == news.group) {
            sn_group_hear(group, from, &news);
            return;
        }
    }
    for (size_t i = 0; news.fault == SN_FAULT_NONE && i < SN_GROUPS_REMEMBERED; i++) {
        if (groups->gone[i].group == news.group)
            sn_member_tell(from, &groups->gone[i]);
    }
    if (news.fault != SN_FAULT_NONE && news.job == 0)
        groups->early[groups->early_count++ % SN_GROUPS_REMEMBERED] = news;
}

static void released(struct sn_object *object)
{
    struct sn_group *group = SN_CONTAINER(object, struct sn_group, object);
    group->released = true;
    sn_group_activate(group);
}

static int32_t open_port(struct sn_worker *worker)
{
    static const struct sn_transport driver = {
        .name = "groups", .progress = progress, .arm = arm, .close = close_port};
    struct sn_groups *groups = calloc(1, sizeof *groups);
    if (!groups || sn_queue_create(worker, &groups->queue) < 0) {
        free(groups);
        return sn_fail_memory();
    }
    groups->queue->tally = &groups->tally;
    groups->hooks = (struct sn_group_hooks){heard, released};
    groups->port = (struct sn_port){.transport = &driver, .host = &worker->host};
    groups->worker = worker;
    sn_list_init(&groups->all);
    sn_list_init(&groups->active);
    sn_list_init(&groups->all_lineages);
    sn_multimap_init(&groups->lineages, worker->host.seed);
    worker->groups = &groups->hooks;
    worker->host.adopt_port(&worker->host, &groups->port);
    return SENNIT_OK;
}

/* ---- Making ---- */

/* The expiry counts as the worker's work, and the next progress looks at the time. */
static void timer_expired(struct sn_timer *timer)
{
    (void)timer;
}

static bool anchor(struct sn_group *group, struct sn_worker *worker)
{
    static const struct sn_request_ops ops = {.abort = drop_anchor};
    if (!sn_ids_ready(&worker->requests) || !sn_object_prepare(&group->object, worker->gate))
        return false;
    struct anchor *made = sn_request_create_zeroed(worker, &ops, NULL, NULL);
    made->group = group;
    group->anchor = &made->request;
    return true;
}

static struct sn_group *allocate(struct sn_groups *groups, const struct sn_forming *forming)
{
    struct sn_group *group = calloc(1, sizeof *group);
    if (!group)
        return NULL;
    group->groups = groups;
    group->timer.expire = timer_expired;
    group->run.ops = &sn_group_transfer_ops;
    sn_layout_init(&group->run.layout, forming->rank, forming->size);
    sn_list_init(&group->jobs);
    sn_list_init(&group->active);
    sn_list_append(&groups->all, &group->member);
    sn_port_set_busy(&groups->port, true);
    if ((group->members = calloc(forming->size, sizeof *group->members)) &&
        anchor(group, groups->worker))
        return group;
    free_group(group);
    return NULL;
}

int32_t sn_group_create(struct sn_worker *worker, const struct sn_forming *forming,
                        struct sn_op *op, sennit_group **handle)
{
    int32_t status = worker->groups ? SENNIT_OK : open_port(worker);
    if (status < 0)
        return status;
    struct sn_group *group =
        allocate(SN_CONTAINER(worker->groups, struct sn_groups, hooks), forming);
    struct sn_job *job = group ? sn_job_create(group, op) : NULL;
    status = job ? sn_form_begin(group, forming) : sn_fail_memory();
    if (status >= 0) {
        *handle = sn_object_publish(&group->object, worker->gate, SN_HANDLE_GROUP);
        return SENNIT_OK;
    }
    if (job)
        sn_job_withdraw(job);
    if (group)
        free_group(group);
    return status;
}
