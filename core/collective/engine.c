/* Runs a group's jobs, round by round, and ends them. */
#include "collective/group.h"

#include "base/cpu.h"
#include "protocol/close/close.h"
#include "protocol/flow/flow.h"
#include "worker/sleepers.h"

enum {
    /* A team that keeps pace never has to wait, and must still let the worker do other things. */
    ROUNDS_AT_ONCE = 8,
    SCRATCH_KEPT = 64 * SN_MIB
};

#define POLL_PAUSE (5 * SN_MILLISECOND)
/* After a failure, the others may need this member's answer to take back their sends. */
#define ANSWERING_TIME (100 * SN_MILLISECOND)

static struct sn_job *first_job(const struct sn_group *group)
{
    return SN_CONTAINER(group->jobs.next, struct sn_job, member);
}

static void wake_at(struct sn_group *group, uint64_t time)
{
    if (!sn_timer_running(&group->timer) || time < group->timer.deadline)
        sn_reactor_start_timer(&sn_group_worker(group)->host.reactor, &group->timer, time);
}

/* ---- Jobs ---- */

static sennit_completion *finish(struct sn_job *job, int32_t status)
{
    sn_list_remove(&job->member);
    sn_task_free(&job->task);
    return sn_request_finish(&job->request, status);
}

/* Only the worker's destruction comes this way. */
static void abort_job(struct sn_request *request, int32_t status)
{
    finish((struct sn_job *)request, status);
}

struct sn_job *sn_job_create(struct sn_group *group, struct sn_op *op)
{
    static const struct sn_request_ops ops = {.abort = abort_job};
    struct sn_job *job = sn_request_create(group->groups->worker, &ops, op, &(struct sn_buffer){0});
    if (!job)
        return NULL;
    /* The others count on it, so it cannot be cancelled. */
    job->request.started = true;
    job->request.born = sn_stamp_now();
    job->task.terms.uneven = false;
    sn_list_append(&group->jobs, &job->member);
    sn_group_activate(group);
    return job;
}

void sn_job_withdraw(struct sn_job *job)
{
    sn_list_remove(&job->member);
    sn_ending_unreserve(&job->request.ending);
    sn_request_free(&job->request);
}

static sennit_completion *end_job(struct sn_group *group, int32_t status)
{
    uint32_t detail = status < 0 ? sn_worker_keep_cause(group->groups->worker) : 0;
    if (SN_UNLIKELY(group->formation)) {
        sn_form_end(group, true);
        sn_reactor_stop_timer(&group->groups->worker->host.reactor, &group->timer);
    }
    sn_run_trim(&group->run, SCRATCH_KEPT);
    group->waits_for = SN_DONE;
    group->job++;
    sennit_completion *completion = finish(first_job(group), status);
    completion->detail = detail;
    return completion;
}

/* ---- Meetings ---- */

/* An ack for no operation is ignored, but like any frame it ends the peer's sleep. */
static void arrive(struct sn_group *group)
{
    const struct sn_layout *layout = &group->run.layout;
    for (uint32_t asleep = sn_board_arrive(&group->run.board); asleep; asleep &= asleep - 1) {
        uint32_t member = (uint32_t)__builtin_ctz(asleep);
        if (member < layout->team.size && member != layout->team.own)
            sn_control_ack(group->members[layout->teammates[member]].endpoint, UINT64_MAX,
                           SENNIT_OK, 0);
    }
}

/* No member can have finished while a meeting is short of one, so any that has gone is a loss. */
static bool has_met(struct sn_group *group)
{
    const struct sn_layout *layout = &group->run.layout;
    if (group->run.board.asleep)
        sn_board_wake(&group->run.board);
    if (sn_board_has_met(&group->run.board)) {
        /* Taking the line from its readers now overlaps that with the work until the next. */
        sn_prefetch_for_write(sn_board_next(&group->run.board));
        return true;
    }
    for (uint32_t member = 0; member < layout->team.size; member++) {
        uint32_t rank = layout->teammates[member];
        if (member != layout->team.own && SN_UNLIKELY(group->members[rank].endpoint->ended))
            sn_member_lost(group, rank);
    }
    return false;
}

/* ---- Rounds ---- */

static bool is_due(struct sn_group *group)
{
    if (group->waits_for == SN_MEET)
        return has_met(group);
    return group->waits_for != SN_TRANSFER || (group->pending & group->run.awaited) == 0;
}

/* As sn_run_step, through all the stages. */
SN_COLD static int32_t step_formation(struct sn_group *group)
{
    int32_t outcome = group->waits_for == SN_DONE ? SN_DONE : sn_run_step(&group->run);
    while (outcome == SN_DONE && (outcome = sn_form_next_stage(group)) > 0)
        outcome = sn_run_step(&group->run);
    return outcome == SN_DISAGREE ? sn_verdict_refuse(&group->run.verdict) : outcome;
}

static int32_t step(struct sn_group *group)
{
    if (SN_UNLIKELY(group->formation))
        return step_formation(group);
    int32_t status = group->waits_for == SN_DONE
                         ? sn_run_begin(&group->run, &first_job(group)->task)
                         : SENNIT_OK;
    return status < 0 ? status : sn_run_step(&group->run);
}

static void run_round(struct sn_group *group)
{
    const struct sn_verdict *verdict = &group->run.verdict;
    int32_t outcome = step(group);
    /* A transfer that could not be posted is not awaited, but neither has it happened. */
    if (outcome == SN_DONE && sn_group_is_stopped(group))
        outcome = SN_TRANSFER;
    if (outcome < 0) {
        sn_group_fail(group, SN_FAULT_BROKE, outcome);
    } else if (outcome == SN_DONE) {
        uint64_t size = group->formation ? 0 : first_job(group)->task.out.size;
        end_job(group, SENNIT_OK)->size = size;
    } else if (outcome == SN_DISAGREE) {
        end_job(group, sn_verdict_refuse(verdict))->tag = verdict->other_rank;
    } else {
        group->waits_for = outcome;
        if (outcome == SN_MEET)
            arrive(group);
        else if (outcome == SN_POLL)
            wake_at(group, sn_now() + POLL_PAUSE);
    }
}

/* A join looks at the deadline itself, since it can say more. */
SN_COLD static void watch_deadline(struct sn_group *group)
{
    if (group->formation->joining)
        return;
    if (sn_now() < group->formation->deadline) {
        wake_at(group, group->formation->deadline);
        return;
    }
    sn_group_fail(group, SN_FAULT_LATE,
                  SN_FAIL(SENNIT_ERR_TIMED_OUT,
                          "Time ran out while the group formed: each member must make it in that "
                          "time, with the same members in the same order."));
}

/* ---- Failing ---- */

static void for_each_transfer(struct sn_group *group, bool abort_endpoint)
{
    for (uint64_t left = group->pending; left; left &= left - 1) {
        const struct sn_group_transfer *transfer = &group->transfers[__builtin_ctzll(left)];
        if (abort_endpoint)
            sn_endpoint_abort(group->members[transfer->rank].endpoint);
        else
            sn_request_cancel(group->groups->worker, transfer->operation);
    }
}

/*
 * Takes back the first job's messages, and returns whether that job may end. A message that is
 * under way runs on, unless its peer lets it hang: the buffer must come back.
 */
static bool has_wound_down(struct sn_group *group)
{
    bool used_messages = group->waits_for != SN_DONE && group->run.layout.leaders.size > 1;
    uint64_t now = sn_now();
    if (group->stopped_at == 0) {
        group->stopped_at = now;
        for_each_transfer(group, false);
    }
    uint64_t answered = group->stopped_at + (used_messages ? ANSWERING_TIME : 0);
    uint64_t limit =
        group->stopped_at + sn_worker_setting(group->groups->worker, SN_SETTING_CLOSE_TIMEOUT);
    if (now >= limit)
        for_each_transfer(group, true);
    if (now < answered || group->pending != 0)
        wake_at(group, now < answered ? answered : limit);
    return now >= answered && group->pending == 0;
}

/* That a member has left is passed on only once a job runs into it. */
SN_COLD static bool fail_jobs(struct sn_group *group)
{
    bool stops = sn_group_is_stopped(group) && !sn_list_empty(&group->jobs);
    bool ends = stops && has_wound_down(group);
    if (!group->told && (stops || group->failure.fault != SN_FAULT_LEFT)) {
        group->told = true;
        sn_group_tell(group, &group->failure);
    }
    while (ends && !sn_list_empty(&group->jobs)) {
        sn_note_cause("%s", group->cause ? group->cause : sn_status_sentence(group->status));
        end_job(group, group->status)->tag = group->failure.rank;
    }
    return ends;
}

/* ---- Driving ---- */

bool sn_group_advance(struct sn_group *group)
{
    bool worked = false;
    for (int rounds = 0; rounds < ROUNDS_AT_ONCE && !sn_list_empty(&group->jobs); rounds++) {
        if (sn_group_is_stopped(group) || !is_due(group))
            break;
        run_round(group);
        if (group->waits_for == SN_POLL)
            break;
        worked = true;
    }
    if (SN_UNLIKELY(group->formation))
        watch_deadline(group);
    return (SN_UNLIKELY(group->failure.fault != SN_FAULT_NONE) && fail_jobs(group)) || worked;
}

bool sn_group_arm(struct sn_group *group)
{
    if (sn_list_empty(&group->jobs))
        return false;
    if (sn_group_is_stopped(group))
        return group->stopped_at != 0 && sn_timer_running(&group->timer);
    if (group->waits_for == SN_POLL)
        return sn_timer_running(&group->timer);
    if (is_due(group) || sn_group_is_stopped(group) ||
        (group->formation && group->formation->deadline != SN_NEVER &&
         !sn_timer_running(&group->timer)))
        return false;
    return group->waits_for != SN_MEET || sn_board_sleep(&group->run.board);
}

/* What this call has sent must not wait for a progress that may be long in coming. */
static void advance_now(struct sn_group *group)
{
    struct sn_worker *worker = group->groups->worker;
    sn_group_advance(group);
    if (worker->host.needs_flush)
        sn_worker_flush_ports(worker);
}

int32_t sn_group_post(struct sn_group *group, const struct sn_arguments *arguments,
                      struct sn_op *op)
{
    const struct sn_circle *all = &group->run.layout.all;
    struct sn_job *job = sn_job_create(group, op);
    if (!job)
        return sn_fail_memory();
    int32_t status = sn_task_init(&job->task, arguments, all->own, all->size);
    if (status < 0) {
        sn_job_withdraw(job);
        return status;
    }
    advance_now(group);
    return SENNIT_OK;
}

void sn_group_abort(struct sn_group *group)
{
    sn_group_fail(group, SN_FAULT_ABORTED,
                  SN_FAIL(SENNIT_ERR_ABORTED, "This member has aborted the group."));
    advance_now(group);
}
