/*
 * One collective as one rank has asked for it, and the verdict on whether all ranks asked for the
 * same.
 *
 * Every collective but the all-to-all concerns one *vector*, which may be cut into a block for each
 * rank. A rank's input and its output each stand for a range of that vector.
 */
#ifndef SN_COLLECTIVE_TASK_H
#define SN_COLLECTIVE_TASK_H

#include "collective/reduce.h"

/* These numbers go on the wire. */
enum sn_collective {
    SN_BARRIER = 1,
    SN_BROADCAST,
    SN_REDUCE,
    SN_ALL_REDUCE,
    SN_GATHER,
    SN_SCATTER,
    SN_ALL_GATHER,
    SN_REDUCE_SCATTER,
    SN_ALL_TO_ALL
};

/* The arguments of the public calls. Those that a call lacks are zero. */
struct sn_arguments {
    enum sn_collective kind;
    uint32_t type, reduction, root;
    const void *input;
    void *output;
    uint64_t count;
    const uint64_t *counts, *output_counts;
};

/* What the ranks must agree on. This is its form on the wire too. */
struct sn_terms {
    uint8_t kind, type, reduction;
    /* The blocks are not all of one size. */
    uint8_t uneven;
    uint32_t root;
    /* The elements of the whole vector, or of each block of an even all-to-all. */
    uint64_t count;
    /* Hashes of uneven counts, with such signs that those of all ranks add up to 0 if they fit. */
    uint64_t balance;
};

/* What is known of the terms of some ranks. It goes on the wire too. */
struct sn_verdict {
    /* Those of one rank, but with the balance of all, and uneven if any is. */
    struct sn_terms terms;
    /* Those of a rank that differs. The kind is 0 if none does. */
    struct sn_terms other;
    uint32_t rank, other_rank;
};

struct sn_range {
    uint64_t start, size;
};

/* How a vector of `total` bytes is cut: at `starts`, or with NULL into blocks of `each` bytes. */
struct sn_blocks {
    uint64_t *starts;
    uint64_t each, total;
};

struct sn_task {
    struct sn_terms terms;
    const char *input;
    char *output;
    struct sn_range in, out;
    /* An all-to-all cuts its input by the first and its output by the second. */
    struct sn_blocks blocks, output_blocks;
};

static inline uint64_t sn_block_start(const struct sn_blocks *blocks, uint32_t index)
{
    return blocks->starts ? blocks->starts[index] : sn_min(index * blocks->each, blocks->total);
}

static inline struct sn_range sn_block(const struct sn_blocks *blocks, uint32_t index)
{
    uint64_t start = sn_block_start(blocks, index);
    return (struct sn_range){start, sn_block_start(blocks, index + 1) - start};
}

/*
 * The `index`th piece of a range that is cut into pieces of `each` bytes. It is empty past the end.
 */
static inline struct sn_range sn_piece(struct sn_range range, uint64_t each, uint64_t index)
{
    uint64_t skipped = sn_min(index * each, range.size);
    return (struct sn_range){range.start + skipped, sn_min(each, range.size - skipped)};
}

/* Checks the arguments, and copies the counts. */
int32_t sn_task_init(struct sn_task *task, const struct sn_arguments *arguments, uint32_t rank,
                     uint32_t size);
void sn_task_free(struct sn_task *task);

static inline struct sn_verdict sn_verdict_of(const struct sn_terms *terms, uint32_t rank)
{
    return (struct sn_verdict){.terms = *terms, .rank = rank};
}

/* The counts of an uneven all-to-all are each rank's own, and only the balance checks them. */
static inline bool sn_terms_match(const struct sn_terms *a, const struct sn_terms *b)
{
    return a->kind == b->kind && a->type == b->type && a->reduction == b->reduction &&
           a->root == b->root &&
           (a->count == b->count || (a->kind == SN_ALL_TO_ALL && (a->uneven || b->uneven)));
}

/* Adds the terms of one more rank, or what is known of several. */
static inline void sn_verdict_add(struct sn_verdict *verdict, const struct sn_terms *terms,
                                  uint32_t rank)
{
    if (SN_UNLIKELY(!sn_terms_match(&verdict->terms, terms)) && verdict->other.kind == 0) {
        verdict->other = *terms;
        verdict->other_rank = rank;
    }
    verdict->terms.uneven |= terms->uneven;
    verdict->terms.balance += terms->balance;
}

void sn_verdict_merge(struct sn_verdict *verdict, const struct sn_verdict *later);

/* For the verdict on all ranks. */
static inline bool sn_verdict_agrees(const struct sn_verdict *verdict)
{
    return verdict->other.kind == 0 && verdict->terms.balance == 0;
}

/* Fails with a sentence that says how they disagree. */
int32_t sn_verdict_refuse(const struct sn_verdict *verdict);

#endif
