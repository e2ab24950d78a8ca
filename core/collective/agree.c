/*
 * Brings the ranks of several hosts to one verdict. Each team meets, the leaders exchange what they
 * know by recursive doubling, and each team meets again to hear the result.
 *
 *     message:  | struct sn_verdict | unused, to 64 bytes | the vector, if it is carried |
 *
 * A vector that is carried is reduced on the way. Where the collective only moves data, each rank
 * brings zeros around its own range, and the reduction is a bitwise or. Both partners of an
 * exchange put the lower one's operand first, so they get the same bits.
 */
#include "collective/run.h"

enum {
    HEAD = SN_CACHE_LINE
};

/*
 * Doubling needs a power of two. So the first leaders pair up, and the odd one of each pair only
 * gives its message to the even one and gets the result back.
 */
struct doubling {
    uint32_t levels, pairs, own;
    bool has_guest, is_guest;
};

static struct doubling doubling_of(const struct sn_circle *leaders)
{
    uint32_t levels = 31 - (uint32_t)__builtin_clz(leaders->size);
    uint32_t pairs = leaders->size - (1U << levels), own = leaders->own;
    bool paired = own < 2 * pairs;
    return (struct doubling){levels, pairs, paired ? own / 2 : own - pairs, paired && own % 2 == 0,
                             paired && own % 2 == 1};
}

/* The place of the partner in a step. Step 0 is within a pair, and each later one is a level. */
static uint32_t partner_of(const struct sn_circle *leaders, const struct doubling *doubling,
                           uint64_t step)
{
    if (step == 0)
        return leaders->own ^ 1;
    uint32_t other = doubling->own ^ 1U << (step - 1);
    return other < doubling->pairs ? 2 * other : other + doubling->pairs;
}

uint64_t sn_agreement_scratch(const struct sn_layout *layout)
{
    uint64_t messages = sn_layout_leads(layout) ? doubling_of(&layout->leaders).levels + 2 : 0;
    return messages * (HEAD + sn_align_up(sn_agreement_room(layout), SN_CACHE_LINE));
}

/* The first is the leader's own, and then comes the one that arrives in each step. */
static char *message_at(const struct sn_run *run, uint64_t index)
{
    return run->scratch[SN_FOR_AGREEMENT].data +
           index * (HEAD + sn_align_up(sn_agreement_room(&run->layout), SN_CACHE_LINE));
}

/* ---- Within a team ---- */

static void pack(const struct sn_task *task, char *vector, uint64_t size)
{
    if (size > task->in.size)
        memset(vector, 0, size);
    if (size > 0)
        sn_copy_range(vector, task->in.start, task->input, (struct sn_range){0, task->in.size});
}

static int32_t collect(struct sn_run *run, const struct sn_phase *phase)
{
    const struct sn_board *board = &run->board;
    const char *vectors[SN_TEAM_MOST];
    bool leads = sn_layout_leads(&run->layout);
    char *own = leads ? message_at(run, 0) + HEAD : sn_board_outbox(board);
    if (run->round == 0) {
        pack(run->task, own, phase->blocks.total);
        return run->layout.team.size > 1 ? SN_MEET : SN_DONE;
    }
    if (!leads || run->verdict.other.kind != 0)
        return SN_DONE;
    for (uint32_t member = 0; member < board->size; member++)
        vectors[member] = member == 0 ? own : sn_board_inbox(board, member);
    sn_reduce(phase->reduction, own, vectors, board->size, phase->blocks.total);
    return SN_DONE;
}

static int32_t conclude(struct sn_run *run, const char *message, uint64_t size)
{
    const struct sn_task *task = run->task;
    struct sn_reduction final = sn_run_reduction(run, true);
    const char *result = message + HEAD + task->out.start;
    memcpy(&run->verdict, message, sizeof run->verdict);
    if (!sn_verdict_agrees(&run->verdict))
        return SN_DISAGREE;
    if (size > 0 && final.divisor > 0)
        sn_reduce(final, task->output, &result, 1, task->out.size);
    else if (size > 0)
        sn_copy(task->output, result, task->out.size);
    return SN_DONE;
}

static int32_t announce(struct sn_run *run, const struct sn_phase *phase)
{
    uint64_t size = phase->blocks.total;
    bool leads = sn_layout_leads(&run->layout);
    if (run->round > 0 || run->layout.team.size == 1)
        return conclude(run, leads ? message_at(run, 0) : sn_board_inbox(&run->board, 0), size);
    if (leads)
        sn_copy(sn_board_outbox(&run->board), message_at(run, 0), HEAD + size);
    return SN_MEET;
}

/* ---- Among the leaders ---- */

static void absorb(struct sn_run *run, const struct sn_phase *phase, const char *theirs,
                   bool theirs_first)
{
    char *own = message_at(run, 0);
    const char *first = theirs_first ? theirs : own, *second = theirs_first ? own : theirs;
    struct sn_verdict verdict, later;
    memcpy(&verdict, first, sizeof verdict);
    memcpy(&later, second, sizeof later);
    sn_verdict_merge(&verdict, &later);
    memcpy(own, &verdict, sizeof verdict);
    if (verdict.other.kind == 0)
        sn_reduce(phase->reduction, own + HEAD, (const char *[]){first + HEAD, second + HEAD}, 2,
                  phase->blocks.total);
}

/* All receives are posted at the start, so that the loss of any partner shows at once. */
static void start_doubling(struct sn_run *run, const struct doubling *doubling)
{
    const struct sn_circle *leaders = &run->layout.leaders;
    uint32_t first = doubling->has_guest || doubling->is_guest ? 0 : 1;
    memset(message_at(run, 0), 0, HEAD);
    memcpy(message_at(run, 0), &run->verdict, sizeof run->verdict);
    for (uint32_t step = first; step <= (doubling->is_guest ? 0 : doubling->levels); step++)
        run->early_receives[step] =
            run->ops->recv(run, sn_circle_rank(leaders, partner_of(leaders, doubling, step)),
                           message_at(run, 1 + step), HEAD, HEAD + sn_agreement_room(&run->layout));
}

static int32_t double_up(struct sn_run *run, const struct sn_phase *phase)
{
    const struct sn_circle *leaders = &run->layout.leaders;
    const struct doubling doubling = doubling_of(leaders);
    const struct sn_range message = {0, HEAD + phase->blocks.total};
    uint64_t step = run->round;
    if (step == 0)
        start_doubling(run, &doubling);
    if (step == 0 && !doubling.is_guest && !doubling.has_guest)
        step = run->round = 1;
    else if (step == 1 && doubling.is_guest) {
        memcpy(message_at(run, 0), message_at(run, 1), message.size);
        return SN_DONE;
    } else if (step > 0 && step <= doubling.levels + 1)
        absorb(run, phase, message_at(run, step),
               partner_of(leaders, &doubling, step - 1) < leaders->own);
    if (step > doubling.levels + doubling.has_guest)
        return SN_DONE;
    bool is_last = step > doubling.levels;
    uint32_t partner = partner_of(leaders, &doubling, is_last ? 0 : step);
    if (step > 0 || doubling.is_guest)
        sn_run_send(run, sn_circle_rank(leaders, partner), message_at(run, 0), message);
    if (!is_last)
        run->awaited |= run->early_receives[step];
    return SN_TRANSFER;
}

void sn_agreement_plan(struct sn_run *run, bool carries)
{
    const struct sn_reduction merging = {SENNIT_TYPE_UINT8, SENNIT_OPERATOR_OR, 0};
    struct sn_phase phase = {
        .round = collect,
        .blocks.total = carries ? run->task->blocks.total : 0,
        .reduction = run->task->terms.reduction != 0 ? sn_run_reduction(run, false) : merging};
    sn_run_add(run, phase);
    if (sn_layout_leads(&run->layout))
        sn_run_add(run, phase)->round = double_up;
    sn_run_add(run, phase)->round = announce;
}
