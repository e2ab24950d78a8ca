/*
 * The algorithms. They know a layout, a board and a way to send and receive, and nothing of
 * workers, so the simulator runs them as they are.
 *
 * A collective is planned as a few *phases*. A phase is a function that is called once for each of
 * its *rounds*: it copies and reduces, starts transfers or writes its outbox, and says what must
 * happen before the next.
 *
 * Every collective begins in the same way, whatever its terms: a meeting of each team, and then
 * recursive doubling among the leaders. That brings all ranks to one verdict on their terms before
 * any output is written, so ranks that disagree cannot wait for each other. A small vector travels
 * with the terms, and needs no more rounds.
 */
#ifndef SN_COLLECTIVE_RUN_H
#define SN_COLLECTIVE_RUN_H

#include "collective/board.h"
#include "collective/layout.h"

/* What a round ends in. A phase may also return a status, which fails the group. */
enum sn_outcome {
    /* The phase is over, and has started nothing that is to be waited for. */
    SN_DONE,
    /* Wait for the transfers in `awaited`. */
    SN_TRANSFER,
    /* Arrive at a meeting, and wait for the rest of the team. */
    SN_MEET,
    /* Call again after anything has happened, or a moment has passed. */
    SN_POLL,
    /* The verdict is that the ranks disagree, and the collective is over. */
    SN_DISAGREE
};

enum {
    /* In place of one member: all of them. */
    SN_EVERYONE = INT32_MAX,
    SN_PHASES_MOST = 8,
    SN_TRANSFERS_MOST = 64
};

struct sn_run;

struct sn_phase {
    int32_t (*round)(struct sn_run *run, const struct sn_phase *phase);
    const char *input;
    char *output;
    struct sn_blocks blocks;
    /* Among hosts: who takes part. With `by_rank`, a member has the blocks of its whole team. */
    const struct sn_circle *circle;
    bool by_rank;
    /* Places in the team or the circle. */
    uint32_t from, to;
    struct sn_reduction reduction;
};

/* Memory that is kept from one collective to the next. */
struct sn_scratch {
    char *data;
    uint64_t size;
};

enum sn_scratch_use {
    /* The messages of the agreement, the whole vector, arriving pieces, and the input's copy. */
    SN_FOR_AGREEMENT,
    SN_FOR_VECTOR,
    SN_FOR_PIECES,
    SN_FOR_INPUT,
    SN_SCRATCH_COUNT
};

/* Each returns a bit that stands for the transfer until it ends. A failure fails the group. */
struct sn_transfer_ops {
    uint64_t (*send)(struct sn_run *run, uint32_t rank, const char *data, uint64_t size);
    /* The message must have from `least` to `most` bytes. */
    uint64_t (*recv)(struct sn_run *run, uint32_t rank, char *buffer, uint64_t least,
                     uint64_t most);
};

/* One rank's part in the collective that its group is at. */
struct sn_run {
    struct sn_task *task;
    struct sn_board board;
    uint32_t phase, phase_count;
    uint64_t round, awaited;
    /* Its team has compared terms. */
    bool compared;
    /* The type that it computes in. If that is wider than the task's, this is the real output. */
    uint8_t type;
    char *narrow_output;
    struct sn_verdict verdict;
    /* What a phase keeps between its rounds. */
    union {
        struct {
            uint64_t piece, pieces;
        } team;
        struct {
            uint32_t level;
            uint64_t sent, received;
            struct sn_range unreduced;
        } shift;
        uint64_t early_receives[18];
    };
    const struct sn_transfer_ops *ops;
    struct sn_phase phases[SN_PHASES_MOST];
    struct sn_layout layout;
    struct sn_scratch scratch[SN_SCRATCH_COUNT];
};

static inline struct sn_phase *sn_run_add(struct sn_run *run, struct sn_phase phase)
{
    assert(run->phase_count < SN_PHASES_MOST);
    run->phases[run->phase_count] = phase;
    return &run->phases[run->phase_count++];
}

/* These two move nothing for an empty range, and otherwise have the round wait. */
static inline void sn_run_send(struct sn_run *run, uint32_t rank, const char *base,
                               struct sn_range range)
{
    if (range.size > 0)
        run->awaited |= run->ops->send(run, rank, base + range.start, range.size);
}

static inline void sn_run_recv(struct sn_run *run, uint32_t rank, char *base, struct sn_range range)
{
    if (range.size > 0)
        run->awaited |= run->ops->recv(run, rank, base + range.start, range.size, range.size);
}

/* A copy from one place in `from` to another in `to`, either of which may be NULL for no bytes. */
static inline void sn_copy_range(char *to, uint64_t at, const char *from, struct sn_range range)
{
    if (range.size > 0 && to + at != from + range.start)
        sn_copy(to + at, from + range.start, range.size);
}

/* The task's reduction, for a step after which it is final, or is not. */
static inline struct sn_reduction sn_run_reduction(const struct sn_run *run, bool final)
{
    const struct sn_terms *terms = &run->task->terms;
    bool divides = final && terms->reduction == SENNIT_OPERATOR_AVERAGE;
    return (struct sn_reduction){run->type, terms->reduction, divides ? run->layout.all.size : 0};
}

/* ---- team.c: phases on the board. A vector's blocks are by rank. ---- */

/* Only meets. */
int32_t sn_team_meet(struct sn_run *run, const struct sn_phase *phase);

/* The whole `input` of the member `from` goes to the `output` of `to`. */
int32_t sn_team_broadcast(struct sn_run *run, const struct sn_phase *phase);

/* Each member's `input` is its block, and goes to its place in the `output` of `to`. */
int32_t sn_team_gather(struct sn_run *run, const struct sn_phase *phase);

/*
 * Each block of the `input` of `from` goes to its member's `output`. From everyone, those that meet
 * there are reduced, or without a reduction are laid out by the task's output blocks.
 */
int32_t sn_team_scatter(struct sn_run *run, const struct sn_phase *phase);

/* Reduces every `input` into the `output` of `to`. */
int32_t sn_team_reduce(struct sn_run *run, const struct sn_phase *phase);

/* ---- agree.c: the beginning of a collective on several hosts ---- */

/* The largest vector that can travel with the terms. It must not depend on them. */
static inline uint64_t sn_agreement_room(const struct sn_layout *layout)
{
    return sn_min(sn_max(64 * SN_KIB, UINT64_C(16) * layout->all.size), SN_BOARD_ROOM / 2);
}

/* The scratch that the agreement needs. */
uint64_t sn_agreement_scratch(const struct sn_layout *layout);

/* Adds its phases. If it `carries` the vector, they are the whole collective. */
void sn_agreement_plan(struct sn_run *run, bool carries);

/* ---- hosts.c: phases by messages. All but the last two work in place, on `output`. ---- */

enum {
    /* What arrives to be reduced does so in pieces, of which the scratch holds two. */
    SN_PIECE = SN_MIB
};

/* Leaves each member's block reduced. */
int32_t sn_hosts_reduce_scatter(struct sn_run *run, const struct sn_phase *phase);

/* Brings each member's block to all the others, but for `from`, which has them already. */
int32_t sn_hosts_all_gather(struct sn_run *run, const struct sn_phase *phase);

/* Down a tree from `from`: the whole vector, or each member's block. And the blocks up to `to`. */
int32_t sn_hosts_broadcast(struct sn_run *run, const struct sn_phase *phase);
int32_t sn_hosts_scatter(struct sn_run *run, const struct sn_phase *phase);
int32_t sn_hosts_gather(struct sn_run *run, const struct sn_phase *phase);

/* The task's gather, scatter or all-to-all, by a message from each source to each destination. */
int32_t sn_hosts_exchange(struct sn_run *run, const struct sn_phase *phase);

/* The task's even all-to-all, in few messages. Its scratch is twice the vector. */
int32_t sn_hosts_forward(struct sn_run *run, const struct sn_phase *phase);

/* ---- plan.c ---- */

/* Forgets the last plan. With a task, plans that. */
int32_t sn_run_begin(struct sn_run *run, struct sn_task *task);

/* Runs the next round. Returns SN_DONE only after the last phase. */
int32_t sn_run_step(struct sn_run *run);

/* Frees the scratch that is larger than `kept`. */
void sn_run_trim(struct sn_run *run, uint64_t kept);

#endif
