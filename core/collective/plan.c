/*
 * Chooses the phases of a collective by its size, its ranks and their hosts, and steps through
 * them.
 */
#include "collective/run.h"

#include "base/error.h"

#include <stdlib.h>

enum {
    /* A vector that is only moved travels with the terms up to here, or 16 bytes for each rank. */
    MOST_MERGED = 8 * SN_KIB,
    /* A longer broadcast is scattered and gathered, so that no host sends it many times. */
    MOST_BY_TREE = 256 * SN_KIB,
    /* Among this many ranks, the blocks of an all-to-all up to this size are forwarded. */
    LEAST_FORWARDERS = 8,
    MOST_FORWARDED = 512
};

/* ---- Scratch ---- */

static bool reserve(struct sn_run *run, enum sn_scratch_use use, uint64_t size)
{
    struct sn_scratch *scratch = &run->scratch[use];
    if (scratch->size >= size)
        return true;
    size = sn_align_up(size, UINT64_C(2) * SN_CACHE_LINE);
    free(scratch->data);
    scratch->data = aligned_alloc(SN_CACHE_LINE, size);
    scratch->size = scratch->data ? size : 0;
    return scratch->data;
}

void sn_run_trim(struct sn_run *run, uint64_t kept)
{
    for (size_t use = 0; use < SN_SCRATCH_COUNT; use++) {
        if (run->scratch[use].size > kept) {
            free(run->scratch[use].data);
            run->scratch[use] = (struct sn_scratch){0};
        }
    }
}

/* The algorithms allow for an input and an output that are one vector, and for no other overlap. */
static bool untangle(struct sn_run *run, struct sn_task *task)
{
    uintptr_t input = (uintptr_t)task->input, output = (uintptr_t)task->output;
    if (task->in.size == 0 || task->out.size == 0 || input >= output + task->out.size ||
        output >= input + task->in.size ||
        (input - task->in.start == output - task->out.start && task->terms.kind != SN_ALL_TO_ALL))
        return true;
    if (!reserve(run, SN_FOR_INPUT, task->in.size))
        return false;
    task->input = memcpy(run->scratch[SN_FOR_INPUT].data, task->input, task->in.size);
    return true;
}

/* ---- Averages, whose sum may not fit the type that they do ---- */

static uint8_t type_for_sum(const struct sn_run *run)
{
    const struct sn_terms *terms = &run->task->terms;
    if (terms->reduction != SENNIT_OPERATOR_AVERAGE || run->task->blocks.total == 0)
        return terms->type;
    if (terms->type <= SENNIT_TYPE_UINT64)
        return terms->type <= SENNIT_TYPE_INT64 ? SENNIT_TYPE_INT64 : SENNIT_TYPE_UINT64;
    /* A team's kernel divides before it rounds. */
    return terms->type == SENNIT_TYPE_FLOAT16 && run->layout.leaders.size > 1 ? SENNIT_TYPE_FLOAT32
                                                                              : terms->type;
}

/* Makes the task one that works in place, on a wider copy of its input. */
static bool widen(struct sn_run *run, struct sn_task *task)
{
    uint64_t factor = sn_type_size(run->type) / sn_type_size(task->terms.type);
    if (!reserve(run, SN_FOR_INPUT, task->in.size * factor))
        return false;
    char *vector = run->scratch[SN_FOR_INPUT].data;
    sn_widen(task->terms.type, vector, task->input, task->terms.count);
    for (uint32_t i = 0; task->blocks.starts && i <= run->layout.all.size; i++)
        task->blocks.starts[i] *= factor;
    task->blocks.each *= factor;
    task->in.size = task->blocks.total *= factor;
    task->out = (struct sn_range){task->out.start * factor, task->out.size * factor};
    run->narrow_output = task->output;
    task->input = vector;
    task->output = vector + task->out.start;
    return true;
}

static void narrow(const struct sn_run *run, struct sn_task *task)
{
    uint64_t count = task->out.size / sn_type_size(run->type);
    sn_narrow(task->terms.type, run->narrow_output, task->output, count);
    task->out.size = count * sn_type_size(task->terms.type);
}

/* ---- On one host ---- */

static int32_t copy(struct sn_run *run, const struct sn_phase *phase)
{
    (void)run;
    sn_copy_range(phase->output, 0, phase->input, (struct sn_range){0, phase->blocks.total});
    return SN_DONE;
}

static void add_copy(struct sn_run *run, char *to, const char *from, uint64_t size)
{
    sn_run_add(run,
               (struct sn_phase){.round = copy, .input = from, .output = to, .blocks.total = size});
}

static void plan_for_team(struct sn_run *run)
{
    static const struct {
        int32_t (*round)(struct sn_run *run, const struct sn_phase *phase);
        bool from_root, to_root;
    } ways[] = {[SN_BARRIER] = {.round = sn_team_meet},
                [SN_BROADCAST] = {.round = sn_team_broadcast, .from_root = true},
                [SN_REDUCE] = {.round = sn_team_reduce, .to_root = true},
                [SN_ALL_REDUCE] = {.round = sn_team_reduce},
                [SN_GATHER] = {.round = sn_team_gather, .to_root = true},
                [SN_SCATTER] = {.round = sn_team_scatter, .from_root = true},
                [SN_ALL_GATHER] = {.round = sn_team_gather},
                [SN_REDUCE_SCATTER] = {.round = sn_team_scatter},
                [SN_ALL_TO_ALL] = {.round = sn_team_scatter}};
    const struct sn_task *task = run->task;
    uint32_t kind = task->terms.kind, root = task->terms.root;
    sn_run_add(run, (struct sn_phase){.round = ways[kind].round,
                                      .input = task->input,
                                      .output = task->output,
                                      .blocks = task->blocks,
                                      .from = ways[kind].from_root ? root : SN_EVERYONE,
                                      .to = ways[kind].to_root ? root : SN_EVERYONE,
                                      .reduction = sn_run_reduction(run, true)});
}

/* ---- On several hosts, after the agreement ---- */

/* A phase among the leaders, each with an equal share of the vector. */
static struct sn_phase among_leaders(const struct sn_run *run, char *vector)
{
    const struct sn_circle *leaders = &run->layout.leaders;
    uint64_t total = run->task->blocks.total, count = run->task->terms.count;
    uint64_t each = (count + leaders->size - 1) / leaders->size * (total / count);
    return (struct sn_phase){.output = vector,
                             .blocks = {NULL, each, total},
                             .circle = leaders,
                             .from = SN_EVERYONE,
                             .to = sn_layout_host(&run->layout, run->task->terms.root)};
}

/* One in which the task's own blocks move. Those of a team whose ranks are apart do not adjoin. */
static struct sn_phase among_owners(const struct sn_run *run, char *vector)
{
    const struct sn_layout *layout = &run->layout;
    return (struct sn_phase){.output = vector,
                             .blocks = run->task->blocks,
                             .circle = layout->in_order ? &layout->leaders : &layout->all,
                             .by_rank = true,
                             .from = SN_EVERYONE};
}

/* Within the team, from its leader to all. */
static struct sn_phase in_team(const struct sn_run *run, const char *input, char *output)
{
    return (struct sn_phase){
        .input = input, .output = output, .blocks = run->task->blocks, .to = SN_EVERYONE};
}

static void add_team_broadcast(struct sn_run *run, const char *input, char *output, uint32_t from,
                               uint32_t to)
{
    if (run->layout.team.size == 1)
        return;
    struct sn_phase *phase = sn_run_add(run, in_team(run, input, output));
    phase->round = sn_team_broadcast;
    phase->from = from;
    phase->to = to;
}

/* Brings the team's reduced input, or else the caller's own, into the vector of whoever speaks. */
static void add_team_reduce(struct sn_run *run, char *vector, bool as_team)
{
    const struct sn_task *task = run->task;
    if (!as_team) {
        add_copy(run, vector, task->input, task->in.size);
        return;
    }
    struct sn_phase *phase = sn_run_add(run, in_team(run, task->input, vector));
    phase->round = sn_team_reduce;
    phase->to = 0;
    phase->reduction = sn_run_reduction(run, false);
}

static bool add_reduce_scatter(struct sn_run *run, struct sn_phase phase)
{
    sn_run_add(run, phase)->round = sn_hosts_reduce_scatter;
    return reserve(run, SN_FOR_PIECES, 2 * sn_min(SN_PIECE, phase.blocks.total));
}

static void plan_broadcast(struct sn_run *run)
{
    const struct sn_task *task = run->task;
    const struct sn_layout *layout = &run->layout;
    uint32_t root = sn_layout_teammate(layout, task->terms.root);
    struct sn_phase phase = among_leaders(run, task->output);
    phase.from = phase.to;
    if (root < layout->team.size && root > 0)
        add_team_broadcast(run, task->input, task->output, root, SN_EVERYONE);
    if (sn_layout_leads(layout)) {
        bool by_tree = task->blocks.total <= MOST_BY_TREE || layout->leaders.size == 2;
        sn_run_add(run, phase)->round = by_tree ? sn_hosts_broadcast : sn_hosts_scatter;
        if (!by_tree)
            sn_run_add(run, phase)->round = sn_hosts_all_gather;
    }
    if (root == layout->team.size || root == 0)
        add_team_broadcast(run, task->output, task->output, 0, SN_EVERYONE);
}

static bool plan_reduce(struct sn_run *run)
{
    const struct sn_task *task = run->task;
    const struct sn_layout *layout = &run->layout;
    bool to_all = task->terms.kind == SN_ALL_REDUCE, leads = sn_layout_leads(layout);
    uint32_t root = sn_layout_teammate(layout, task->terms.root);
    if (leads && task->out.size == 0 && !reserve(run, SN_FOR_VECTOR, task->blocks.total))
        return false;
    char *vector = task->out.size > 0 ? task->output : run->scratch[SN_FOR_VECTOR].data;
    add_team_reduce(run, vector, layout->team.size > 1);
    if (leads && !add_reduce_scatter(run, among_leaders(run, vector)))
        return false;
    if (leads)
        sn_run_add(run, among_leaders(run, vector))->round =
            to_all ? sn_hosts_all_gather : sn_hosts_gather;
    if (to_all || (root > 0 && root < layout->team.size))
        add_team_broadcast(run, vector, task->output, 0, to_all ? SN_EVERYONE : root);
    return true;
}

static void plan_all_gather(struct sn_run *run)
{
    const struct sn_task *task = run->task;
    bool as_team = run->layout.in_order && run->layout.team.size > 1;
    if (as_team) {
        struct sn_phase *phase = sn_run_add(run, in_team(run, task->input, task->output));
        phase->round = sn_team_gather;
        phase->to = 0;
    } else {
        add_copy(run, task->output + task->in.start, task->input, task->in.size);
    }
    if (!as_team || sn_layout_leads(&run->layout))
        sn_run_add(run, among_owners(run, task->output))->round = sn_hosts_all_gather;
    if (as_team)
        add_team_broadcast(run, task->output, task->output, 0, SN_EVERYONE);
}

static bool plan_reduce_scatter(struct sn_run *run)
{
    const struct sn_task *task = run->task;
    bool as_team = run->layout.in_order && run->layout.team.size > 1;
    bool speaks = !as_team || sn_layout_leads(&run->layout);
    if (speaks && !reserve(run, SN_FOR_VECTOR, task->blocks.total))
        return false;
    char *vector = run->scratch[SN_FOR_VECTOR].data;
    add_team_reduce(run, vector, as_team);
    if (speaks && !add_reduce_scatter(run, among_owners(run, vector)))
        return false;
    if (as_team)
        sn_run_add(run, in_team(run, vector, task->output))->round = sn_team_scatter;
    else
        add_copy(run, task->output, vector + task->out.start, task->out.size);
    return true;
}

/* Only the verdict tells whether every rank's blocks are even. */
static bool plan_exchange(struct sn_run *run)
{
    const struct sn_task *task = run->task;
    bool forwards = task->terms.kind == SN_ALL_TO_ALL && !run->verdict.terms.uneven &&
                    run->layout.all.size >= LEAST_FORWARDERS && task->blocks.each > 0 &&
                    task->blocks.each <= MOST_FORWARDED;
    if (forwards && !reserve(run, SN_FOR_VECTOR, 2 * task->blocks.total))
        return false;
    sn_run_add(run, (struct sn_phase){.round = forwards ? sn_hosts_forward : sn_hosts_exchange,
                                      .output = run->scratch[SN_FOR_VECTOR].data});
    return true;
}

/* The phase that follows the agreement, and adds the others. */
static int32_t plan_for_hosts(struct sn_run *run, const struct sn_phase *phase)
{
    bool planned = true;
    (void)phase;
    switch (run->task->terms.kind) {
    case SN_BROADCAST:
        plan_broadcast(run);
        break;
    case SN_REDUCE:
    case SN_ALL_REDUCE:
        planned = plan_reduce(run);
        break;
    case SN_ALL_GATHER:
        plan_all_gather(run);
        break;
    case SN_REDUCE_SCATTER:
        planned = plan_reduce_scatter(run);
        break;
    default:
        planned = plan_exchange(run);
    }
    return planned ? SN_DONE : sn_fail_memory();
}

static bool is_carried(const struct sn_run *run)
{
    const struct sn_task *task = run->task;
    uint64_t most = sn_agreement_room(&run->layout);
    if (task->terms.reduction == 0)
        most = sn_min(most, sn_max(MOST_MERGED, UINT64_C(16) * run->layout.all.size));
    return task->terms.kind != SN_ALL_TO_ALL && task->blocks.total <= most;
}

/* ---- Running ---- */

/* Even a lone rank can send itself what it does not expect. */
static int32_t run_alone(struct sn_run *run, const struct sn_phase *phase)
{
    const struct sn_task *task = run->task;
    (void)phase;
    if (!sn_verdict_agrees(&run->verdict))
        return SN_DISAGREE;
    sn_copy_range(task->output, 0, task->input, (struct sn_range){0, task->out.size});
    return SN_DONE;
}

int32_t sn_run_begin(struct sn_run *run, struct sn_task *task)
{
    const struct sn_layout *layout = &run->layout;
    run->task = task;
    run->phase = run->phase_count = 0;
    run->round = 0;
    run->compared = !task || layout->team.size == 1;
    if (!task)
        return SENNIT_OK;
    run->verdict = sn_verdict_of(&task->terms, layout->all.own);
    run->type = type_for_sum(run);
    if (!(run->type != task->terms.type ? widen(run, task) : untangle(run, task)))
        return sn_fail_memory();
    if (layout->all.size == 1) {
        sn_run_add(run, (struct sn_phase){.round = run_alone});
    } else if (layout->leaders.size == 1) {
        plan_for_team(run);
    } else if (!reserve(run, SN_FOR_AGREEMENT, sn_agreement_scratch(layout))) {
        return sn_fail_memory();
    } else {
        sn_agreement_plan(run, is_carried(run));
        if (!is_carried(run))
            sn_run_add(run, (struct sn_phase){.round = plan_for_hosts});
    }
    return SENNIT_OK;
}

/*
 * After the first meeting. A member's own line is by now in the others' caches, so it is not read.
 */
static void compare_terms(struct sn_run *run)
{
    const struct sn_board *board = &run->board;
    for (uint32_t member = 0; member < board->size; member++) {
        const struct sn_terms *terms =
            member == board->own ? &run->task->terms : &sn_board_last(board, member)->terms;
        if (member == 0)
            run->verdict = sn_verdict_of(terms, run->layout.teammates[0]);
        else
            sn_verdict_add(&run->verdict, terms, run->layout.teammates[member]);
    }
    run->compared = true;
}

int32_t sn_run_step(struct sn_run *run)
{
    run->awaited = 0;
    if (!run->compared && run->round > 0) {
        compare_terms(run);
        if (run->layout.leaders.size == 1 && !sn_verdict_agrees(&run->verdict))
            return SN_DISAGREE;
    }
    for (; run->phase < run->phase_count; run->phase++, run->round = 0) {
        const struct sn_phase *phase = &run->phases[run->phase];
        int32_t outcome = phase->round(run, phase);
        if (outcome == SN_DONE)
            continue;
        if (!run->compared)
            sn_board_next(&run->board)->terms = run->task->terms;
        run->round++;
        return outcome;
    }
    if (SN_UNLIKELY(run->task && run->type != run->task->terms.type))
        narrow(run, run->task);
    return SN_DONE;
}
