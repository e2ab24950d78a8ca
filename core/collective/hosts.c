/*
 * Collectives by messages, among any number of members.
 *
 * Most go by a circulant graph. Its *skips* are the circle's size halved again and again, rounding
 * up, and each member talks only to those a skip before and after it. For 11 members they are 6, 3,
 * 2 and 1. So the rounds and the connections grow as the logarithm, and in a reduce-scatter or an
 * all-gather each member sends each block but one exactly once.
 */
#include "collective/run.h"

enum {
    /* The peers with which an exchange has transfers under way at once. */
    WINDOW = 16
};

static uint32_t levels_of(uint32_t size)
{
    return size > 1 ? 32 - (uint32_t)__builtin_clz(size - 1) : 0;
}

/* Level 0 gives the size itself. */
static uint32_t skip_at(uint32_t size, uint32_t level)
{
    return ((size - 1) >> level) + 1;
}

static uint32_t rank_at(const struct sn_phase *phase, uint32_t place)
{
    return sn_circle_rank(phase->circle, place % phase->circle->size);
}

/* Places go on past the circle's end, and offsets past the vector's. */
static uint64_t offset_of(const struct sn_phase *phase, uint32_t place)
{
    uint32_t size = phase->circle->size;
    return place / size * phase->blocks.total +
           sn_block_start(&phase->blocks, phase->by_rank ? rank_at(phase, place) : place % size);
}

/* The blocks of `count` members from a place on. They may wrap around the vector's end. */
static struct sn_range arc_of(const struct sn_phase *phase, uint32_t place, uint32_t count)
{
    uint64_t start = offset_of(phase, place);
    return (struct sn_range){start, offset_of(phase, place + count) - start};
}

/* The stretch of an arc after `done` bytes: up to `most`, and not across the vector's end. */
static struct sn_range stretch_of(const struct sn_phase *phase, struct sn_range arc, uint64_t done,
                                  uint64_t most)
{
    if (done == arc.size)
        return (struct sn_range){0, 0};
    uint64_t start = (arc.start + done) % phase->blocks.total;
    return (struct sn_range){start,
                             sn_min(sn_min(most, arc.size - done), phase->blocks.total - start)};
}

static void move_arc(struct sn_run *run, const struct sn_phase *phase, uint32_t place,
                     struct sn_range arc, bool sending)
{
    for (uint64_t done = 0; done < arc.size;) {
        struct sn_range stretch = stretch_of(phase, arc, done, UINT64_MAX);
        if (sending)
            sn_run_send(run, rank_at(phase, place), phase->output, stretch);
        else
            sn_run_recv(run, rank_at(phase, place), phase->output, stretch);
        done += stretch.size;
    }
}

/* ---- Reduce-scatter and all-gather ---- */

static char *piece_buffer(const struct sn_run *run, uint64_t round)
{
    return run->scratch[SN_FOR_PIECES].data + round % 2 * (run->scratch[SN_FOR_PIECES].size / 2);
}

/* Starts the next piece of this level in each direction. Returns the one that is to arrive. */
static struct sn_range shift_piece(struct sn_run *run, const struct sn_phase *phase)
{
    uint32_t size = phase->circle->size, own = phase->circle->own, level = run->shift.level;
    uint32_t skip = skip_at(size, level + 1), count = skip_at(size, level) - skip;
    struct sn_range out =
        stretch_of(phase, arc_of(phase, own + skip, count), run->shift.sent, SN_PIECE);
    struct sn_range in =
        stretch_of(phase, arc_of(phase, own, count), run->shift.received, SN_PIECE);
    sn_run_recv(run, rank_at(phase, own + size - skip), piece_buffer(run, run->round),
                (struct sn_range){0, in.size});
    sn_run_send(run, rank_at(phase, own + skip), phase->output, out);
    run->shift.sent += out.size;
    run->shift.received += in.size;
    return in;
}

/*
 * A member begins with all blocks, counted from its own. At each level it passes the far half on to
 * the member a skip ahead, and adds to the near half what it gets. It reduces one piece while the
 * next one moves.
 */
int32_t sn_hosts_reduce_scatter(struct sn_run *run, const struct sn_phase *phase)
{
    if (run->round == 0)
        memset(&run->shift, 0, sizeof run->shift);
    while (run->shift.level < levels_of(phase->circle->size)) {
        uint64_t moved = run->shift.sent + run->shift.received;
        struct sn_range arrived = run->shift.unreduced;
        char *at = phase->output + arrived.start;
        run->shift.unreduced = shift_piece(run, phase);
        sn_reduce(sn_run_reduction(run, false), at,
                  (const char *[]){at, piece_buffer(run, run->round - 1)}, 2, arrived.size);
        if (run->shift.sent + run->shift.received > moved)
            return SN_TRANSFER;
        run->shift.level++;
        run->shift.sent = run->shift.received = 0;
    }
    struct sn_reduction final = sn_run_reduction(run, true);
    struct sn_range own = arc_of(phase, phase->circle->own, 1);
    char *block = phase->output + own.start;
    if (final.divisor > 0)
        sn_reduce(final, block, (const char *[]){block}, 1, own.size);
    return SN_DONE;
}

/* The same moves, backwards. */
int32_t sn_hosts_all_gather(struct sn_run *run, const struct sn_phase *phase)
{
    uint32_t size = phase->circle->size, own = phase->circle->own;
    if (run->round == levels_of(size))
        return SN_DONE;
    uint32_t level = levels_of(size) - (uint32_t)run->round;
    uint32_t skip = skip_at(size, level), count = skip_at(size, level - 1) - skip;
    uint32_t behind = (own + size - skip) % size;
    if (own != phase->from)
        move_arc(run, phase, own + skip, arc_of(phase, own + skip, count), false);
    if (behind != phase->from)
        move_arc(run, phase, behind, arc_of(phase, own, count), true);
    return SN_TRANSFER;
}

/* ---- Trees ---- */

struct tree {
    uint32_t root;
    bool whole, upwards;
};

/*
 * The root stands for all members. At each level, whoever stands for more than a skip of them
 * leaves the rest to a child, a skip ahead. This moves the caller's data to or from its parent, or
 * else its children.
 */
static void move_in_tree(struct sn_run *run, const struct sn_phase *phase, struct tree tree,
                         bool with_parent)
{
    uint32_t size = phase->circle->size, own = (phase->circle->own + size - tree.root) % size;
    uint32_t head = 0, count = size;
    for (uint32_t level = 1; level <= levels_of(size); level++) {
        uint32_t skip = skip_at(size, level), child = head + skip;
        if (count <= skip)
            continue;
        struct sn_range arc = tree.whole ? (struct sn_range){0, phase->blocks.total}
                                         : arc_of(phase, tree.root + child, count - skip);
        if (own == (with_parent ? child : head))
            move_arc(run, phase, tree.root + (with_parent ? head : child), arc,
                     with_parent == tree.upwards);
        head = own >= child ? child : head;
        count = own >= child ? count - skip : skip;
    }
}

/* A member receives in one round, and sends in the next. */
static int32_t walk(struct sn_run *run, const struct sn_phase *phase, struct tree tree)
{
    if (run->round == 2)
        return SN_DONE;
    move_in_tree(run, phase, tree, (run->round == 1) == tree.upwards);
    return SN_TRANSFER;
}

int32_t sn_hosts_broadcast(struct sn_run *run, const struct sn_phase *phase)
{
    return walk(run, phase, (struct tree){.root = phase->from, .whole = true});
}

int32_t sn_hosts_scatter(struct sn_run *run, const struct sn_phase *phase)
{
    return walk(run, phase, (struct tree){.root = phase->from});
}

int32_t sn_hosts_gather(struct sn_run *run, const struct sn_phase *phase)
{
    return walk(run, phase, (struct tree){.root = phase->to, .upwards = true});
}

/* ---- Between all ranks ---- */

/* What the caller has for a rank, as a range of its input; and where what it gets from one goes. */
static struct sn_range range_for(const struct sn_task *task, uint32_t rank)
{
    if (task->terms.kind == SN_GATHER)
        return (struct sn_range){0, rank == task->terms.root ? task->in.size : 0};
    return task->in.size > 0 ? sn_block(&task->blocks, rank) : (struct sn_range){0, 0};
}

static struct sn_range range_from(const struct sn_task *task, uint32_t rank)
{
    if (task->terms.kind == SN_SCATTER)
        return (struct sn_range){0, rank == task->terms.root ? task->out.size : 0};
    if (task->out.size == 0)
        return (struct sn_range){0, 0};
    return sn_block(task->terms.kind == SN_GATHER ? &task->blocks : &task->output_blocks, rank);
}

int32_t sn_hosts_exchange(struct sn_run *run, const struct sn_phase *phase)
{
    const struct sn_task *task = run->task;
    uint32_t size = run->layout.all.size, own = run->layout.all.own;
    (void)phase;
    for (uint64_t first; run->awaited == 0 && (first = 1 + run->round * WINDOW) < size;) {
        for (uint32_t skip = (uint32_t)first; skip < sn_min(first + WINDOW, size); skip++) {
            uint32_t behind = (own + size - skip) % size, ahead = (own + skip) % size;
            sn_run_recv(run, behind, task->output, range_from(task, behind));
            sn_run_send(run, ahead, task->input, range_for(task, ahead));
        }
        run->round += run->awaited == 0;
    }
    if (run->awaited != 0)
        return SN_TRANSFER;
    struct sn_range kept = range_for(task, own), place = range_from(task, own);
    kept.size = sn_min(kept.size, place.size);
    sn_copy_range(task->output, place.start, task->input, kept);
    return SN_DONE;
}

/* Copies the blocks whose index has a bit to or from a message. Returns the size of that. */
static uint64_t sift(char *held, char *message, uint64_t each, uint32_t size, uint32_t bit,
                     bool packing)
{
    uint64_t at = 0;
    for (uint32_t index = bit; index < size; index = (index + 1) | bit, at += each) {
        if (packing)
            sn_copy(message + at, held + index * each, each);
        else
            sn_copy(held + index * each, message + at, each);
    }
    return at;
}

/* Bruck's algorithm: a block's index is how far it has to go, and each round sees to one bit. */
int32_t sn_hosts_forward(struct sn_run *run, const struct sn_phase *phase)
{
    const struct sn_task *task = run->task;
    uint32_t size = run->layout.all.size, own = run->layout.all.own, bit = 1U << run->round;
    uint64_t each = task->blocks.each;
    char *held = phase->output, *out = held + size * each, *in = out + size / 2 * each;
    for (uint32_t i = 0; bit == 1 && i < size; i++)
        sn_copy_range(held, i * each, task->input, sn_block(&task->blocks, (own + i) % size));
    if (bit > 1)
        sift(held, in, each, size, bit / 2, false);
    if (bit < size) {
        struct sn_range message = {0, sift(held, out, each, size, bit, true)};
        sn_run_recv(run, (own + size - bit) % size, in, message);
        sn_run_send(run, (own + bit) % size, out, message);
        return SN_TRANSFER;
    }
    for (uint32_t i = 0; i < size; i++)
        sn_copy_range(task->output, (own + size - i) % size * each, held,
                      sn_block(&task->blocks, i));
    return SN_DONE;
}
