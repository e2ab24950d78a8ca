/*
 * Frames that were sent and that the peer has not confirmed, oldest first. They are numbered from
 * 0. The memory comes in blocks, which are used again until the journal is told to rest.
 */
#ifndef SN_PROTOCOL_PATHS_JOURNAL_H
#define SN_PROTOCOL_PATHS_JOURNAL_H

#include "transport/frame.h"

struct sn_record {
    uint64_t header;
    /* How much of the frame is in `bytes`. A stripe's body may stay in its request's buffer. */
    uint32_t size;

    /* The rest is for a stripe: the path whose rate it counts for, and where its body lies. */
    uint8_t path;
    /* The request's `finished` is to be called when it has arrived. */
    bool is_awaited;
    uint64_t operation, offset;
    char bytes[];
};

struct sn_journal_place {
    struct sn_journal_block *block;
    uint32_t offset;
};

/* All zeros is an empty journal. */
struct sn_journal {
    /* The numbers of the oldest frame, of the next to send again, and of the next to be added. */
    uint64_t confirmed, sent, added;
    /* The sizes on the wire of the frames that it has. */
    uint64_t bytes;
    struct sn_journal_place oldest, unsent;
    struct sn_journal_block *newest, *spares;
};

static inline bool sn_journal_empty(const struct sn_journal *journal)
{
    return journal->confirmed == journal->added;
}

static inline bool sn_journal_all_sent(const struct sn_journal *journal)
{
    return journal->sent == journal->added;
}

/* Room for a record that keeps `size` bytes, or NULL without memory. */
struct sn_record *sn_journal_reserve(struct sn_journal *journal, uint32_t size);
/* Adds the record that was reserved last, as one that has been sent. Its header must be set. */
void sn_journal_add(struct sn_journal *journal, const struct sn_record *record);

/* Takes the oldest out. There must be one. It can be read until the journal is next changed. */
const struct sn_record *sn_journal_confirm(struct sn_journal *journal);

/* Has all that it holds count as unsent. */
void sn_journal_rewind(struct sn_journal *journal);
/* The next to send again, or NULL. It stays the next until sn_journal_note_sent. */
const struct sn_record *sn_journal_unsent(struct sn_journal *journal);
void sn_journal_note_sent(struct sn_journal *journal);

/* Frees the memory that is not in use; and all of it. */
void sn_journal_rest(struct sn_journal *journal);
void sn_journal_free(struct sn_journal *journal);

#endif
