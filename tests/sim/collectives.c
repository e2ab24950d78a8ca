/*
 * The collectives' algorithms, for thousands of ranks in one process.
 *
 * Usage: sim_collectives [CASES [MOST_RANKS]]
 *
 * Time goes in steps. In each, every rank that is due runs until it must wait, and then each send
 * whose receive is posted is delivered. No send ends before that, so an algorithm that relied on
 * buffering would hang. The first part checks results on random layouts, with ranks that stall at
 * random. The second measures how steps, bytes and connections grow.
 */
#include "collective/run.h"
#include "dice.h"
#include "verdict.h"

struct transfer {
    uint32_t peer;
    bool sending;
    char *data;
    uint64_t least, most, order;
};

struct rank {
    struct sn_run run;
    struct sn_task task;
    struct sn_arguments arguments;
    int32_t outcome;
    bool over;
    uint64_t pending, posted, bytes_sent;
    struct transfer transfers[SN_TRANSFERS_MOST];
};

static struct {
    uint32_t size;
    struct rank *ranks;
    /* A bit for each pair that has exchanged a message. */
    uint8_t *connected;
    /* Messages carry no bytes, and all ranks have one buffer. */
    bool weightless;
} world;

static struct dice dice;

/* ---- The network ---- */

static uint64_t post(struct sn_run *run, struct transfer transfer)
{
    struct rank *rank = SN_CONTAINER(run, struct rank, run);
    size_t pair = (size_t)run->layout.all.own * world.size + transfer.peer;
    HOLDS(~rank->pending != 0 && transfer.peer < world.size &&
          transfer.peer != run->layout.all.own);
    int place = __builtin_ctzll(~rank->pending);
    transfer.order = rank->posted++;
    rank->transfers[place] = transfer;
    rank->pending |= UINT64_C(1) << place;
    rank->bytes_sent += transfer.sending ? transfer.most : 0;
    world.connected[pair / 8] |= 1 << pair % 8;
    return UINT64_C(1) << place;
}

static uint64_t send_to(struct sn_run *run, uint32_t peer, const char *data, uint64_t size)
{
    return post(run, (struct transfer){peer, true, (char *)data, size, size, 0});
}

static uint64_t recv_from(struct sn_run *run, uint32_t peer, char *buffer, uint64_t least,
                          uint64_t most)
{
    return post(run, (struct transfer){peer, false, buffer, least, most, 0});
}

static int earliest(const struct rank *rank, uint32_t peer, bool sending)
{
    int found = -1;
    for (uint64_t left = rank->pending; left; left &= left - 1) {
        const struct transfer *transfer = &rank->transfers[__builtin_ctzll(left)];
        if (transfer->peer == peer && transfer->sending == sending &&
            (found < 0 || transfer->order < rank->transfers[found].order))
            found = __builtin_ctzll(left);
    }
    return found;
}

static bool deliver(uint32_t from)
{
    struct rank *sender = &world.ranks[from];
    bool delivered = false;
    for (uint64_t left = sender->pending; left; left &= left - 1) {
        uint32_t to = sender->transfers[__builtin_ctzll(left)].peer;
        struct rank *receiver = &world.ranks[to];
        int out = earliest(sender, to, true), in = out < 0 ? -1 : earliest(receiver, from, false);
        if (in < 0)
            continue;
        const struct transfer *send = &sender->transfers[out], *recv = &receiver->transfers[in];
        HOLDS(recv->least <= send->most && send->most <= recv->most);
        memmove(recv->data, send->data,
                world.weightless ? sn_min(send->most, SN_CACHE_LINE) : send->most);
        sender->pending &= ~(UINT64_C(1) << out);
        receiver->pending &= ~(UINT64_C(1) << in);
        delivered = true;
    }
    return delivered;
}

/* ---- Running ---- */

static bool is_due(struct rank *rank)
{
    if (rank->over)
        return false;
    return rank->outcome == SN_MEET ? sn_board_has_met(&rank->run.board)
                                    : (rank->pending & rank->run.awaited) == 0;
}

/* Runs the collective that each rank has arguments for. Returns its steps. */
static uint32_t run_all(bool stalling)
{
    uint32_t steps = 0, running = world.size;
    for (uint32_t i = 0; i < world.size; i++) {
        struct rank *rank = &world.ranks[i];
        HOLDS(sn_task_init(&rank->task, &rank->arguments, i, world.size) >= 0);
        HOLDS(sn_run_begin(&rank->run, &rank->task) >= 0);
        rank->over = false;
        rank->outcome = SN_TRANSFER;
        rank->bytes_sent = 0;
    }
    for (bool moved = true; running > 0; steps++) {
        EXPECT(moved, "%u of %u ranks hang.", running, world.size);
        moved = false;
        for (struct rank *rank = world.ranks; rank < world.ranks + world.size; rank++) {
            while (is_due(rank) && (moved = true) && !(stalling && one_in(&dice, 2))) {
                rank->outcome = sn_run_step(&rank->run);
                HOLDS(rank->outcome >= 0);
                if (rank->outcome == SN_MEET)
                    sn_board_arrive(&rank->run.board);
                rank->over = rank->outcome == SN_DONE || rank->outcome == SN_DISAGREE;
                running -= rank->over;
            }
        }
        for (uint32_t i = 0; i < world.size; i++)
            moved |= deliver(i);
    }
    for (uint32_t i = 0; i < world.size; i++) {
        HOLDS(world.ranks[i].pending == 0);
        sn_task_free(&world.ranks[i].task);
    }
    return steps;
}

static void create_world(uint32_t size, const uint64_t *places)
{
    static const struct sn_transfer_ops ops = {send_to, recv_from};
    world.size = size;
    world.ranks = calloc(size, sizeof *world.ranks);
    world.connected = calloc((size_t)size * size / 8 + 1, 1);
    for (uint32_t i = 0; i < size; i++) {
        struct sn_run *run = &world.ranks[i].run;
        const struct sn_circle *team = &run->layout.team;
        run->ops = &ops;
        sn_layout_init(&run->layout, i, size);
        HOLDS(sn_layout_arrange(&run->layout, places) >= 0);
        if (team->size > 1)
            run->board = (struct sn_board){
                .base = team->own == 0 ? aligned_alloc(SN_BOARD_GAP, sn_board_size(team->size))
                                       : world.ranks[team->ranks[0]].run.board.base,
                .size = team->size,
                .own = team->own};
        for (uint32_t slot = 0; team->size > 1 && slot < 2; slot++) {
            memset(run->board.base, 0, SN_BOARD_GAP);
            sn_board_slot(&run->board, team->own, slot)->meeting = 0;
        }
    }
}

static void destroy_world(void)
{
    for (uint32_t i = 0; i < world.size; i++) {
        struct sn_run *run = &world.ranks[i].run;
        if (run->layout.team.own == 0)
            free(run->board.base);
        sn_run_trim(run, 0);
        sn_layout_free(&run->layout);
    }
    free(world.ranks);
    free(world.connected);
}

/* ---- Results ---- */

enum {
    MOST_CHECKED = 70
};

struct trial {
    enum sn_collective kind;
    uint32_t root;
    /* counts[from][to]. Only an all-to-all has rows that differ. */
    uint64_t counts[MOST_CHECKED][MOST_CHECKED], columns[MOST_CHECKED][MOST_CHECKED];
    uint64_t starts[MOST_CHECKED + 1];
};

static uint32_t value_at(uint32_t rank, uint64_t index)
{
    return (uint32_t)((index * 0x9e3779b1 + 1) * (2 * rank + 1));
}

static uint64_t sum_of(const uint64_t *counts, uint32_t size)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < size; i++)
        sum += counts[i];
    return sum;
}

/* The odd numbers up to 2n add up to n squared. */
static uint32_t reduced_at(uint64_t index)
{
    return value_at(0, index) * world.size * world.size;
}

static void check_output(const struct trial *trial, uint32_t own, const uint32_t *output)
{
    const uint64_t *starts = trial->starts;
    bool is_root = own == trial->root;
    for (uint32_t from = 0; from < world.size; from++) {
        uint64_t count = trial->counts[from][trial->kind == SN_ALL_TO_ALL ? own : from];
        uint64_t skipped = sum_of(trial->counts[from], own);
        for (uint64_t i = 0, at = starts[from]; i < count; i++, at++) {
            if (trial->kind == SN_BROADCAST)
                HOLDS(output[at] == value_at(trial->root, at));
            else if (trial->kind == SN_ALL_REDUCE || (trial->kind == SN_REDUCE && is_root))
                HOLDS(output[at] == reduced_at(at));
            else if (trial->kind == SN_ALL_GATHER || (trial->kind == SN_GATHER && is_root))
                HOLDS(output[at] == value_at(from, i));
            else if (trial->kind == SN_SCATTER && from == own)
                HOLDS(output[i] == value_at(trial->root, at));
            else if (trial->kind == SN_REDUCE_SCATTER && from == own)
                HOLDS(output[i] == reduced_at(at));
            else if (trial->kind == SN_ALL_TO_ALL)
                HOLDS(*output++ == value_at(from, skipped + i));
        }
    }
}

static void draw_counts(struct trial *trial)
{
    static const uint64_t totals[] = {0, 1, 100, 3000, 20000, 90000, 700000};
    uint32_t size = world.size;
    uint64_t most = PICK(&dice, totals) / (size > 9 ? 2 * size : size) + 1;
    uint64_t even = one_in(&dice, 2) ? roll(&dice, most + 1) : UINT64_MAX;
    for (uint32_t from = 0; from < size; from++) {
        for (uint32_t to = 0; to < size; to++) {
            uint64_t drawn = one_in(&dice, 4) ? 0 : roll(&dice, most + 1);
            if (from > 0 && trial->kind != SN_ALL_TO_ALL)
                drawn = trial->counts[0][to];
            trial->counts[from][to] = trial->columns[to][from] = even != UINT64_MAX ? even : drawn;
        }
        trial->starts[from + 1] = trial->starts[from] + trial->counts[0][from];
    }
}

/* The output is apart from the input, is the input itself, or is one vector with it. */
static uint32_t *prepare(const struct trial *trial, uint32_t own, struct sn_arguments *arguments)
{
    enum sn_collective kind = trial->kind;
    uint64_t total = trial->starts[world.size];
    uint64_t room = sn_max(total, sn_max(sum_of(trial->counts[own], world.size),
                                         sum_of(trial->columns[own], world.size)));
    uint32_t *memory = malloc((2 * room + 1) * sizeof *memory), *input = memory;
    uint32_t *output = kind == SN_BROADCAST || one_in(&dice, 2) ? memory : memory + room;
    if (output == memory && one_in(&dice, 2)) {
        input += kind == SN_GATHER || kind == SN_ALL_GATHER ? trial->starts[own] : 0;
        output += kind == SN_SCATTER || kind == SN_REDUCE_SCATTER ? trial->starts[own] : 0;
    }
    for (uint64_t i = 0; input + i < memory + room; i++)
        input[i] = value_at(own, i);
    bool reduces = kind == SN_REDUCE || kind == SN_ALL_REDUCE || kind == SN_REDUCE_SCATTER;
    *arguments = (struct sn_arguments){.kind = kind,
                                       .type = SENNIT_TYPE_UINT32,
                                       .reduction = reduces ? SENNIT_OPERATOR_SUM : 0,
                                       .root = trial->root,
                                       .input = input,
                                       .output = output,
                                       .count = total,
                                       .counts = kind > SN_ALL_REDUCE ? trial->counts[own] : NULL,
                                       .output_counts = trial->columns[own]};
    return memory;
}

/* One rank gets a term wrong. Returns false if it has none to get wrong. */
static bool spoil(struct sn_arguments *arguments, uint64_t *counts)
{
    uint32_t place = (uint32_t)roll(&dice, world.size);
    if (one_in(&dice, 3))
        *arguments = (struct sn_arguments){.kind = SN_BARRIER};
    else if (one_in(&dice, 2))
        arguments->type = SENNIT_TYPE_INT32;
    else if (!arguments->counts && arguments->count > 0)
        arguments->count--;
    else if (arguments->counts && arguments->counts[place] > 0) {
        arguments->counts = memcpy(counts, arguments->counts, world.size * sizeof *counts);
        counts[place]--;
        /* The total alone would give it away. */
        counts[(place + 1) % world.size] += arguments->kind == SN_REDUCE_SCATTER;
    } else
        return false;
    return true;
}

static void try_collective(void)
{
    static struct trial trial;
    uint32_t *memories[MOST_CHECKED];
    uint64_t spoilt_counts[MOST_CHECKED];
    const uint32_t size = world.size;
    trial.kind = SN_BROADCAST + roll(&dice, SN_ALL_TO_ALL - SN_BARRIER);
    trial.root = (uint32_t)roll(&dice, size);
    draw_counts(&trial);
    for (uint32_t i = 0; i < size; i++)
        memories[i] = prepare(&trial, i, &world.ranks[i].arguments);
    bool spoilt = size > 1 && one_in(&dice, 5) &&
                  spoil(&world.ranks[roll(&dice, size)].arguments, spoilt_counts);
    run_all(true);
    for (uint32_t i = 0; i < size; i++) {
        HOLDS(world.ranks[i].outcome == (spoilt ? SN_DISAGREE : SN_DONE));
        if (!spoilt)
            check_output(&trial, i, world.ranks[i].arguments.output);
        free(memories[i]);
    }
}

static void try_layout(uint64_t seed)
{
    uint64_t places[MOST_CHECKED];
    dice = (struct dice){.state = seed};
    uint32_t size = 1 + (uint32_t)roll(&dice, one_in(&dice, 6) ? MOST_CHECKED : 12);
    uint64_t hosts = 1 + roll(&dice, one_in(&dice, 2) ? size : 3);
    bool in_order = one_in(&dice, 2);
    for (uint32_t i = 0; i < size; i++)
        places[i] = in_order ? 1 + i * hosts / size : roll(&dice, hosts + 1);
    create_world(size, places);
    for (int i = 0; i < 4; i++)
        try_collective();
    destroy_world();
}

/* ---- Growth ---- */

struct cost {
    uint32_t steps, connections;
    uint64_t bytes;
};

/* `total` is the size of the whole vector. The bytes and connections are the most of any rank. */
static struct cost measure(enum sn_collective kind, uint64_t total)
{
    char *buffer = calloc(2, total + 1);
    bool reduces = kind == SN_ALL_REDUCE || kind == SN_REDUCE_SCATTER;
    for (uint32_t i = 0; i < world.size; i++)
        world.ranks[i].arguments =
            (struct sn_arguments){.kind = kind,
                                  .type = SENNIT_TYPE_UINT8,
                                  .reduction = reduces ? SENNIT_OPERATOR_SUM : 0,
                                  .input = buffer,
                                  .output = kind > SN_ALL_REDUCE ? buffer + total : buffer,
                                  .count = kind > SN_ALL_REDUCE ? total / world.size : total};
    struct cost cost = {.steps = run_all(false)};
    for (size_t i = 0; i < world.size; i++) {
        uint32_t connections = world.ranks[i].run.layout.team.size - 1;
        for (size_t pair = i * world.size; pair < (i + 1) * world.size; pair += 8)
            connections += (uint32_t)__builtin_popcount(world.connected[pair / 8]);
        cost.connections = (uint32_t)sn_max(cost.connections, connections);
        cost.bytes = sn_max(cost.bytes, world.ranks[i].bytes_sent);
    }
    free(buffer);
    return cost;
}

static void measure_growth(uint32_t size, uint32_t per_host)
{
    const uint64_t large = 288 * SN_KIB;
    const uint32_t levels = 32 - (uint32_t)__builtin_clz(size - 1);
    uint64_t *places = calloc(size, sizeof *places);
    for (uint32_t i = 0; i < size; i++)
        places[i] = 1 + i / per_host;
    create_world(size, places);
    struct cost barrier = measure(SN_BARRIER, 0), small = measure(SN_ALL_REDUCE, 8);
    struct cost spread = measure(SN_BROADCAST, large), reduced = measure(SN_ALL_REDUCE, large / 4);
    printf("| %5u | %8u | %7u | %14u | %14.2f | %13.2f | %11u |\n", size, per_host, barrier.steps,
           small.steps, (double)reduced.bytes * 4 / (double)large,
           (double)spread.bytes / (double)large, reduced.connections);
    HOLDS(barrier.steps <= levels + 4 && small.steps <= levels + 4);
    HOLDS(reduced.bytes <= 2.1 * (double)large / 4 && spread.bytes <= 2.1 * (double)large);
    HOLDS(reduced.connections <= 3 * levels + per_host);
    for (enum sn_collective kind = SN_GATHER; kind <= SN_ALL_TO_ALL && size <= 1024; kind++)
        HOLDS(measure(kind, size).steps <= 2 * levels + 4);
    destroy_world();
    free(places);
}

int main(int argc, char **argv)
{
    static const uint32_t sizes[] = {8, 24, 64, 200, 1000, 4096};
    uint64_t cases = argc > 1 ? strtoull(argv[1], NULL, 10) : 300;
    uint64_t most_ranks = argc > 2 ? strtoull(argv[2], NULL, 10) : 4096;
    for (uint64_t seed = 0; seed < cases; seed++)
        try_layout(seed);
    world.weightless = true;
    puts("| Ranks | Per host | Barrier | 8 B all-reduce | Sent, reducing | Broadcasting | "
         "Connections |");
    for (size_t i = 0; i < LENGTH(sizes) && sizes[i] <= most_ranks; i++) {
        measure_growth(sizes[i], 1);
        if (sizes[i] > 8)
            measure_growth(sizes[i], 8);
    }
    return 0;
}
