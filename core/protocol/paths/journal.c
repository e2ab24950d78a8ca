#include "protocol/paths/journal.h"

#include "base/reserve.h"

enum {
    LEAST_BLOCK = 4 * SN_KIB,
    USUAL_BLOCK = 256 * SN_KIB
};

struct sn_journal_block {
    struct sn_journal_block *next;
    uint32_t used, capacity;
    char bytes[];
};

static uint32_t footprint(uint32_t size)
{
    return (uint32_t)sn_align_up(sizeof(struct sn_record) + size, sizeof(uint64_t));
}

static void keep_spare(struct sn_journal *journal, struct sn_journal_block *block)
{
    block->next = journal->spares;
    journal->spares = block;
}

/* Blocks double while they fill up, so that a journal with little to keep stays small. */
static struct sn_journal_block *find_block(struct sn_journal *journal, uint32_t needed)
{
    struct sn_journal_block *block = journal->spares;
    if (block) {
        journal->spares = block->next;
        if (block->capacity >= needed)
            return block;
        free(block);
    }
    uint64_t wished = journal->newest ? 2 * (uint64_t)journal->newest->capacity : LEAST_BLOCK;
    uint32_t capacity = (uint32_t)sn_max(needed, sn_min(wished, USUAL_BLOCK));
    if ((block = sn_malloc(sizeof *block + capacity)))
        block->capacity = capacity;
    return block;
}

static bool grow(struct sn_journal *journal, uint32_t needed)
{
    struct sn_journal_block *block = find_block(journal, needed);
    if (!block)
        return false;
    block->next = NULL;
    block->used = 0;
    if (journal->newest)
        journal->newest->next = block;
    else
        journal->oldest = (struct sn_journal_place){block, 0};
    journal->newest = block;
    return true;
}

struct sn_record *sn_journal_reserve(struct sn_journal *journal, uint32_t size)
{
    const struct sn_journal_block *block = journal->newest;
    if ((!block || block->capacity - block->used < footprint(size)) &&
        !grow(journal, footprint(size)))
        return NULL;
    struct sn_record *record = (struct sn_record *)(journal->newest->bytes + journal->newest->used);
    record->size = size;
    return record;
}

void sn_journal_add(struct sn_journal *journal, const struct sn_record *record)
{
    assert(sn_journal_all_sent(journal));
    journal->newest->used += footprint(record->size);
    journal->bytes += SN_HEADER_SIZE + sn_header_length(record->header);
    journal->sent = ++journal->added;
}

static struct sn_record *record_at(struct sn_journal_place place)
{
    return (struct sn_record *)(place.block->bytes + place.offset);
}

/* Leaves `oldest` at a record, or else with no block. */
static void recycle(struct sn_journal *journal)
{
    struct sn_journal_block *block;
    while ((block = journal->oldest.block) && journal->oldest.offset == block->used) {
        journal->oldest = (struct sn_journal_place){block->next, 0};
        if (block == journal->newest)
            journal->newest = NULL;
        keep_spare(journal, block);
    }
}

const struct sn_record *sn_journal_confirm(struct sn_journal *journal)
{
    assert(!sn_journal_empty(journal));
    recycle(journal);
    const struct sn_record *record = record_at(journal->oldest);
    journal->oldest.offset += footprint(record->size);
    journal->bytes -= SN_HEADER_SIZE + sn_header_length(record->header);
    recycle(journal);
    if (++journal->confirmed >= journal->sent)
        sn_journal_rewind(journal);
    return record;
}

void sn_journal_rewind(struct sn_journal *journal)
{
    recycle(journal);
    journal->sent = journal->confirmed;
    journal->unsent = journal->oldest;
}

const struct sn_record *sn_journal_unsent(struct sn_journal *journal)
{
    struct sn_journal_place *place = &journal->unsent;
    if (sn_journal_all_sent(journal))
        return NULL;
    while (place->offset == place->block->used)
        *place = (struct sn_journal_place){place->block->next, 0};
    return record_at(*place);
}

void sn_journal_note_sent(struct sn_journal *journal)
{
    journal->unsent.offset += footprint(record_at(journal->unsent)->size);
    journal->sent++;
}

static void free_blocks(struct sn_journal_block *block)
{
    for (struct sn_journal_block *next; block; block = next) {
        next = block->next;
        free(block);
    }
}

void sn_journal_rest(struct sn_journal *journal)
{
    recycle(journal);
    free_blocks(journal->spares);
    journal->spares = NULL;
}

void sn_journal_free(struct sn_journal *journal)
{
    free_blocks(journal->oldest.block);
    free_blocks(journal->spares);
    *journal = (struct sn_journal){0};
}
