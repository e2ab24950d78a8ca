/*
 * Collectives within a team. A long vector crosses the board in pieces, one for each meeting. In a
 * round a member first takes what the last meeting brought, and then writes its next piece.
 */
#include "collective/run.h"

enum {
    /* Up to here, each member reads all vectors sooner than the team meets a second time. */
    MOST_READ_BY_ALL = 32 * SN_KIB,
    LEAST_PIECE = 16 * SN_KIB,
    PIECE_PER_MEMBER = 64 * SN_KIB
};

static bool includes(uint32_t who, uint32_t member)
{
    return who == SN_EVERYONE || who == member;
}

static struct sn_range block_of(const struct sn_run *run, const struct sn_blocks *blocks,
                                uint32_t member)
{
    return sn_block(blocks, run->layout.teammates[member]);
}

/* Where a piece lies in a slot. */
static struct sn_range in_slot(uint64_t start, struct sn_range piece)
{
    return (struct sn_range){start, piece.size};
}

/* The room in a slot for each member, where each has a part of its own. */
static uint64_t part_room(const struct sn_board *board)
{
    return SN_BOARD_ROOM / board->size & -(uint64_t)SN_CACHE_LINE;
}

/* Short pieces stay in the caches, but each takes a meeting, which costs a larger team more. */
static uint64_t longest_piece(const struct sn_board *board)
{
    return sn_min((uint64_t)board->size * PIECE_PER_MEMBER, SN_BOARD_ROOM);
}

int32_t sn_team_meet(struct sn_run *run, const struct sn_phase *phase)
{
    (void)phase;
    return run->round == 0 ? SN_MEET : SN_DONE;
}

/* The root writes a piece while the others read the one before, so a few short ones are best. */
int32_t sn_team_broadcast(struct sn_run *run, const struct sn_phase *phase)
{
    const struct sn_board *board = &run->board;
    const struct sn_range whole = {0, phase->blocks.total};
    uint64_t each = sn_align_up(whole.size * board->size / 16, SN_CACHE_LINE);
    each = sn_min(sn_max(each, LEAST_PIECE), longest_piece(board));
    struct sn_range next = sn_piece(whole, each, run->round);
    if (board->own == phase->from) {
        sn_board_write(&run->board, 0, phase->input, next);
    } else if (run->round > 0 && includes(phase->to, board->own)) {
        struct sn_range last = sn_piece(whole, each, run->round - 1);
        sn_copy_range(phase->output, last.start, sn_board_inbox(board, phase->from),
                      in_slot(0, last));
    }
    return run->round == 0 || next.size > 0 ? SN_MEET : SN_DONE;
}

int32_t sn_team_gather(struct sn_run *run, const struct sn_phase *phase)
{
    const struct sn_board *board = &run->board;
    const struct sn_range own = {0, block_of(run, &phase->blocks, board->own).size};
    const uint64_t each = longest_piece(board);
    bool more = run->round == 0;
    for (uint32_t member = 0; run->round > 0 && member < board->size; member++) {
        struct sn_range block = block_of(run, &phase->blocks, member);
        struct sn_range last = sn_piece(block, each, run->round - 1);
        more |= block.size > run->round * each;
        if (!includes(phase->to, board->own))
            continue;
        if (member == board->own)
            sn_copy_range(phase->output, last.start, phase->input,
                          sn_piece(own, each, run->round - 1));
        else
            sn_copy_range(phase->output, last.start, sn_board_inbox(board, member),
                          in_slot(0, last));
    }
    if (phase->to != board->own)
        sn_board_write(&run->board, 0, phase->input, sn_piece(own, each, run->round));
    return more ? SN_MEET : SN_DONE;
}

/* ---- Scattering. Each slot has a part for each member. ---- */

/*
 * Reduces what the others have brought for this member with its own piece, in the order of ranks.
 */
static void reduce_parts(const struct sn_run *run, const struct sn_phase *phase, char *out,
                         uint64_t part, struct sn_range own)
{
    const struct sn_board *board = &run->board;
    const char *vectors[SN_TEAM_MOST];
    for (uint32_t member = 0; member < board->size; member++)
        vectors[member] = sn_board_inbox(board, member) + part;
    vectors[board->own] = phase->input + own.start;
    sn_reduce(phase->reduction, out, vectors, board->size, own.size);
}

static void take_parts(const struct sn_run *run, const struct sn_phase *phase, uint64_t index)
{
    const struct sn_board *board = &run->board;
    uint64_t each = run->team.piece, part = board->own * each;
    struct sn_range own = sn_piece(block_of(run, &phase->blocks, board->own), each, index);
    if (phase->reduction.code != 0) {
        if (own.size > 0)
            reduce_parts(run, phase, phase->output + index * each, part, own);
        return;
    }
    for (uint32_t member = 0; member < board->size; member++) {
        if (!includes(phase->from, member))
            continue;
        struct sn_range to = {index * each, own.size};
        if (phase->from == SN_EVERYONE)
            to = sn_piece(block_of(run, &run->task->output_blocks, member), each, index);
        if (member == board->own)
            sn_copy_range(phase->output, to.start, phase->input, in_slot(own.start, to));
        else
            sn_copy_range(phase->output, to.start, sn_board_inbox(board, member),
                          in_slot(part, to));
    }
}

/* Returns whether any block is longer still. */
static bool give_parts(struct sn_run *run, const struct sn_phase *phase)
{
    const struct sn_board *board = &run->board;
    uint64_t each = run->team.piece;
    bool more = false;
    for (uint32_t member = 0; includes(phase->from, board->own) && member < board->size; member++) {
        struct sn_range block = block_of(run, &phase->blocks, member);
        more |= block.size > (run->round + 1) * each;
        if (member != board->own)
            sn_board_write(&run->board, member * each, phase->input,
                           sn_piece(block, each, run->round));
    }
    return more;
}

/* In an all-to-all no member knows all the counts, so each says whether it has more. */
int32_t sn_team_scatter(struct sn_run *run, const struct sn_phase *phase)
{
    const struct sn_board *board = &run->board;
    bool more = run->round == 0;
    if (run->round == 0) {
        run->team.piece = part_room(board);
    } else {
        take_parts(run, phase, run->round - 1);
        for (uint32_t member = 0; member < board->size; member++)
            more |= sn_board_last(board, member)->more;
    }
    if (!more)
        return SN_DONE;
    sn_board_next(board)->more = give_parts(run, phase);
    return SN_MEET;
}

/* ---- Reducing ---- */

static int32_t reduce_at_once(struct sn_run *run, const struct sn_phase *phase)
{
    const struct sn_board *board = &run->board;
    const struct sn_range whole = {0, phase->blocks.total};
    if (run->round == 0) {
        if (phase->to != board->own)
            sn_board_write(&run->board, 0, phase->input, whole);
        return SN_MEET;
    }
    if (includes(phase->to, board->own) && whole.size > 0)
        reduce_parts(run, phase, phase->output, 0, whole);
    return SN_DONE;
}

/* The piece that a member reduces, of the `index`th stretch of the vector. */
static struct sn_range share_of(const struct sn_run *run, const struct sn_phase *phase,
                                uint64_t index, uint32_t member)
{
    return sn_piece((struct sn_range){0, phase->blocks.total}, run->team.piece,
                    index * run->board.size + member);
}

/* The result goes in the part of the outbox that a member has no other use for: its own. */
static void reduce_share(struct sn_run *run, const struct sn_phase *phase, uint64_t index)
{
    const struct sn_board *board = &run->board;
    struct sn_range own = share_of(run, phase, index, board->own);
    uint64_t part = board->own * run->team.piece;
    if (!includes(phase->to, board->own)) {
        reduce_parts(run, phase, sn_board_outbox(board) + part, part, own);
        return;
    }
    reduce_parts(run, phase, phase->output + own.start, part, own);
    if (phase->to == SN_EVERYONE)
        sn_board_write(&run->board, part, phase->output, own);
}

/*
 * Each member reduces a share of each stretch. A meeting brings both the inputs of one stretch and
 * the results of the one before.
 */
int32_t sn_team_reduce(struct sn_run *run, const struct sn_phase *phase)
{
    const struct sn_board *board = &run->board;
    uint64_t total = phase->blocks.total, round = run->round;
    if (total * (board->size - 1) <= MOST_READ_BY_ALL)
        return reduce_at_once(run, phase);
    if (round == 0) {
        run->team.pieces = (total - 1) / (part_room(board) * board->size) + 1;
        run->team.piece =
            sn_align_up((total - 1) / (run->team.pieces * board->size) + 1, SN_CACHE_LINE);
    }
    if (round >= 1 && round <= run->team.pieces)
        reduce_share(run, phase, round - 1);
    for (uint32_t member = 0; member < board->size; member++) {
        uint64_t part = member * run->team.piece;
        if (member == board->own)
            continue;
        if (round >= 2 && includes(phase->to, board->own)) {
            struct sn_range result = share_of(run, phase, round - 2, member);
            sn_copy_range(phase->output, result.start, sn_board_inbox(board, member),
                          in_slot(part, result));
        }
        sn_board_write(&run->board, part, phase->input, share_of(run, phase, round, member));
    }
    return round <= run->team.pieces ? SN_MEET : SN_DONE;
}
