#include "collective/task.h"

#include "base/error.h"
#include "base/secret.h"
#include "base/text.h"

#include <stdlib.h>

static_assert(sizeof(struct sn_terms) == 24 && sizeof(struct sn_verdict) == 56, "no padding");

/* Far past any memory, and so low that a sum over all ranks cannot overflow. */
#define MOST_ELEMENTS (UINT64_C(1) << 44)

/* Which range of the vector a buffer stands for. */
enum extent {
    NOTHING,
    WHOLE,
    WHOLE_AT_ROOT,
    WHOLE_BUT_AT_ROOT,
    OWN_BLOCK
};

static const struct {
    const char *name;
    enum extent input, output;
    bool reduces, rooted, has_blocks;
} kinds[] = {
    [SN_BARRIER] = {"a barrier", .input = NOTHING, .output = NOTHING},
    [SN_BROADCAST] = {"a broadcast", WHOLE_AT_ROOT, WHOLE_BUT_AT_ROOT, .rooted = true},
    [SN_REDUCE] = {"a reduce", WHOLE, WHOLE_AT_ROOT, .reduces = true, .rooted = true},
    [SN_ALL_REDUCE] = {"an all-reduce", WHOLE, WHOLE, .reduces = true},
    [SN_GATHER] = {"a gather", OWN_BLOCK, WHOLE_AT_ROOT, .rooted = true, .has_blocks = true},
    [SN_SCATTER] = {"a scatter", WHOLE_AT_ROOT, OWN_BLOCK, .rooted = true, .has_blocks = true},
    [SN_ALL_GATHER] = {"an all-gather", OWN_BLOCK, WHOLE, .has_blocks = true},
    [SN_REDUCE_SCATTER] = {"a reduce-scatter", WHOLE, OWN_BLOCK, .reduces = true,
                           .has_blocks = true},
    [SN_ALL_TO_ALL] = {"an all-to-all", WHOLE, WHOLE, .has_blocks = true},
};

static const char *const type_names[] = {NULL,       "int8",    "int16",  "int32",  "int64",
                                         "uint8",    "uint16",  "uint32", "uint64", "float16",
                                         "bfloat16", "float32", "float64"};
static const char *const reduction_names[] = {NULL,      "sum", "product", "min", "max",
                                              "average", "and", "or",      "xor"};

/* ---- Arguments ---- */

static int32_t check_codes(const struct sn_arguments *arguments, uint32_t size)
{
    uint32_t type = arguments->type, code = arguments->reduction;
    if (arguments->kind != SN_BARRIER && sn_type_size(type) == 0)
        return SN_FAIL(SENNIT_ERR_INVALID, "%u is not a SENNIT_TYPE_ that collectives have.", type);
    if (kinds[arguments->kind].reduces && (code == 0 || code >= SN_COUNT(reduction_names)))
        return SN_FAIL(SENNIT_ERR_INVALID, "%u is not a SENNIT_OPERATOR_ that reductions have.",
                       code);
    if (code >= SENNIT_OPERATOR_AND && type > SENNIT_TYPE_UINT64)
        return SN_FAIL(SENNIT_ERR_INVALID, "The bitwise \"%s\" is for integers, and not for %s.",
                       reduction_names[code], type_names[type]);
    if (arguments->root >= size)
        return SN_FAIL(SENNIT_ERR_INVALID, "The root is %u, and the group's ranks end at %u.",
                       arguments->root, size - 1);
    return SENNIT_OK;
}

static int32_t cut(struct sn_blocks *blocks, uint64_t count, const uint64_t *counts, uint32_t size,
                   uint64_t width)
{
    uint64_t most = counts ? counts[0] : count, *starts;
    bool even = true;
    for (uint32_t i = 1; counts && i < size; i++) {
        even &= counts[i] == counts[0];
        most = sn_max(most, counts[i]);
    }
    if (most > MOST_ELEMENTS)
        return SN_FAIL(SENNIT_ERR_INVALID, "No buffer has %" PRIu64 " elements.", most);
    *blocks = (struct sn_blocks){.each = most * width, .total = most * width * size};
    if (even)
        return SENNIT_OK;
    if (!(starts = calloc((size_t)size + 1, sizeof *starts)))
        return sn_fail_memory();
    for (uint32_t i = 0; i < size; i++)
        starts[i + 1] = starts[i] + counts[i] * width;
    blocks->starts = starts;
    blocks->total = starts[size];
    return SENNIT_OK;
}

static struct sn_range range_of(const struct sn_blocks *blocks, enum extent extent, uint32_t rank,
                                bool is_root)
{
    if (extent == OWN_BLOCK)
        return sn_block(blocks, rank);
    bool whole = extent == WHOLE || extent == (is_root ? WHOLE_AT_ROOT : WHOLE_BUT_AT_ROOT);
    return (struct sn_range){0, whole ? blocks->total : 0};
}

/* Each rank passes the hash of its counts on to the next, around a circle. */
static uint64_t balance_of_shared_counts(const struct sn_blocks *blocks, uint32_t rank,
                                         uint32_t size)
{
    uint32_t next = (rank + 1) % size;
    size_t length = size * sizeof *blocks->starts;
    return sn_keyed_hash(&rank, sizeof rank, blocks->starts, length) -
           sn_keyed_hash(&next, sizeof next, blocks->starts, length);
}

static uint64_t weight(uint32_t from, uint32_t to, uint64_t size)
{
    uint64_t pair = (uint64_t)from << 32 | to;
    return sn_keyed_hash(&pair, sizeof pair, &size, sizeof size);
}

/* What the sender of a block adds, its receiver subtracts. */
static uint64_t balance_of_exchange(const struct sn_task *task, uint32_t rank, uint32_t size)
{
    uint64_t balance = 0;
    for (uint32_t peer = 0; peer < size; peer++)
        balance += weight(rank, peer, sn_block(&task->blocks, peer).size) -
                   weight(peer, rank, sn_block(&task->output_blocks, peer).size);
    return balance;
}

static int32_t cut_vectors(struct sn_task *task, const struct sn_arguments *arguments,
                           uint32_t rank, uint32_t size)
{
    uint32_t width = sn_type_size(arguments->type);
    struct sn_terms *terms = &task->terms;
    bool has_blocks = kinds[arguments->kind].has_blocks;
    int32_t status =
        cut(&task->blocks, arguments->count, arguments->counts, has_blocks ? size : 1, width);
    if (status < 0)
        return status;
    terms->uneven = task->blocks.starts != NULL;
    if (arguments->kind != SN_ALL_TO_ALL) {
        terms->count = has_blocks ? task->blocks.total / width : arguments->count;
        terms->balance = terms->uneven ? balance_of_shared_counts(&task->blocks, rank, size) : 0;
        return SENNIT_OK;
    }
    status = cut(&task->output_blocks, arguments->count, arguments->output_counts, size, width);
    terms->uneven |= task->output_blocks.starts || task->output_blocks.each != task->blocks.each;
    terms->count = terms->uneven ? 0 : task->blocks.each / width;
    terms->balance = balance_of_exchange(task, rank, size);
    return status;
}

int32_t sn_task_init(struct sn_task *task, const struct sn_arguments *arguments, uint32_t rank,
                     uint32_t size)
{
    enum sn_collective kind = arguments->kind;
    task->terms = (struct sn_terms){.kind = (uint8_t)kind,
                                    .type = (uint8_t)arguments->type,
                                    .reduction = (uint8_t)arguments->reduction,
                                    .root = arguments->root};
    task->input = arguments->input;
    task->output = arguments->output;
    task->blocks = task->output_blocks = (struct sn_blocks){0};
    int32_t status = check_codes(arguments, size);
    if (status >= 0 && (status = cut_vectors(task, arguments, rank, size)) >= 0) {
        bool is_root = rank == arguments->root;
        task->in = range_of(&task->blocks, kinds[kind].input, rank, is_root);
        task->out = range_of(kind == SN_ALL_TO_ALL ? &task->output_blocks : &task->blocks,
                             kinds[kind].output, rank, is_root);
        if ((!task->input && task->in.size > 0) || (!task->output && task->out.size > 0))
            status = SN_FAIL(SENNIT_ERR_INVALID, "A buffer that rank %u needs for %s is NULL.",
                             rank, kinds[kind].name);
    }
    if (status < 0)
        sn_task_free(task);
    return status;
}

void sn_task_free(struct sn_task *task)
{
    if (task->terms.uneven) {
        free(task->blocks.starts);
        free(task->output_blocks.starts);
    }
}

/* ---- Verdicts ---- */

void sn_verdict_merge(struct sn_verdict *verdict, const struct sn_verdict *later)
{
    sn_verdict_add(verdict, &later->terms, later->rank);
    if (verdict->other.kind != 0 || later->other.kind == 0)
        return;
    verdict->other = later->other;
    verdict->other_rank = later->other_rank;
}

/* The terms may be a peer's, and so anything at all. */
static void describe(struct sn_text *text, const struct sn_terms *terms, uint32_t rank)
{
    bool known = terms->kind > 0 && terms->kind < SN_COUNT(kinds) &&
                 terms->type < SN_COUNT(type_names) && terms->reduction < SN_COUNT(reduction_names);
    sn_text_add(text, "rank %u has posted %s", rank,
                known ? kinds[terms->kind].name : "what this library does not know");
    if (!known || terms->type == 0)
        return;
    if (terms->reduction != 0)
        sn_text_add(text, " (%s)", reduction_names[terms->reduction]);
    if (terms->kind == SN_ALL_TO_ALL && terms->count == 0)
        sn_text_add(text, " of %s", type_names[terms->type]);
    else
        sn_text_add(text, " of %" PRIu64 " %s%s", terms->count, type_names[terms->type],
                    terms->kind == SN_ALL_TO_ALL    ? " for each rank"
                    : kinds[terms->kind].has_blocks ? " in all"
                                                    : "");
    if (kinds[terms->kind].rooted)
        sn_text_add(text, " with root %u", terms->root);
}

int32_t sn_verdict_refuse(const struct sn_verdict *verdict)
{
    const struct sn_terms *one = &verdict->terms, *other = &verdict->other;
    char buffer[SN_ERROR_TEXT_SIZE];
    struct sn_text text = sn_text_on(buffer, sizeof buffer);
    if (other->kind == 0)
        return SN_FAIL(SENNIT_ERR_MISMATCH, "The ranks disagree on the counts: %s.",
                       one->kind == SN_ALL_TO_ALL
                           ? "what one sends is not what its receiver expects"
                           : "each must give the same list");
    describe(&text, one, verdict->rank);
    sn_text_add(&text, ", and ");
    describe(&text, other, verdict->other_rank);
    return SN_FAIL(SENNIT_ERR_MISMATCH, "The ranks disagree on the %s: %s.",
                   one->kind != other->kind             ? "operation"
                   : one->type != other->type           ? "type"
                   : one->reduction != other->reduction ? "reduction operation"
                   : one->root != other->root           ? "root"
                                                        : "count",
                   buffer);
}
