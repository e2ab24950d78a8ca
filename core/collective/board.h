/*
 * The memory that a team shares, and the one way in which it is used: the *meeting*.
 *
 * Each member writes its outbox and arrives. Once all have arrived, each may read what any has
 * written. A member has two slots, which take turns as its outbox. So it can write for the next
 * meeting while the others still read from the last, and that they arrive at the next shows that
 * they are done with the last.
 *
 *     | sleepers | member 0, slot 0 | member 0, slot 1 | member 1, slot 0 | ...
 *     slot:  | struct sn_slot_head | SN_BOARD_ROOM bytes |
 *
 * No wake-up is lost because both sides write first and look second, with a full fence between: a
 * sleeper sets its bit and looks who has arrived, and a member that arrives last looks who sleeps.
 */
#ifndef SN_COLLECTIVE_BOARD_H
#define SN_COLLECTIVE_BOARD_H

#include "base/copier.h"
#include "collective/task.h"

#include <stdatomic.h>

enum {
    SN_BOARD_ROOM = 512 * SN_KIB,
    /* Processors fetch lines in pairs. */
    SN_BOARD_GAP = 2 * SN_CACHE_LINE,
    SN_BOARD_STRIDE = SN_BOARD_ROOM + SN_BOARD_GAP
};

/* It takes half a line, so that the smallest payloads come with the news of them. */
struct sn_slot_head {
    /* The number of the latest meeting that was held in this slot. */
    _Atomic uint32_t meeting;
    /* The member has more to give than it has brought so far. */
    uint32_t more;
    /* Only at the first meeting of a collective. */
    struct sn_terms terms;
};

struct sn_board {
    char *base;
    uint32_t size, own;
    /* The latest meeting that this member has arrived at, and how many are known to be there. */
    uint32_t meeting, present;
    bool asleep;
    struct sn_copier copier;
};

static inline uint64_t sn_board_size(uint32_t members)
{
    return SN_BOARD_GAP + UINT64_C(2) * members * SN_BOARD_STRIDE;
}

static inline struct sn_slot_head *sn_board_slot(const struct sn_board *board, uint32_t member,
                                                 uint32_t meeting)
{
    size_t slot = 2 * member + meeting % 2;
    return (struct sn_slot_head *)(board->base + SN_BOARD_GAP + slot * SN_BOARD_STRIDE);
}

/* What this member brings to the next meeting. */
static inline struct sn_slot_head *sn_board_next(const struct sn_board *board)
{
    return sn_board_slot(board, board->own, board->meeting + 1);
}

static inline char *sn_board_outbox(const struct sn_board *board)
{
    return (char *)(sn_board_next(board) + 1);
}

/* Copies a range of `from`, which may be NULL if that is empty, to a place in the outbox. */
static inline void sn_board_write(struct sn_board *board, uint64_t at, const char *from,
                                  struct sn_range range)
{
    if (range.size > 0)
        sn_copier_copy(&board->copier, sn_board_outbox(board) + at, from + range.start, range.size);
}

/* What a member brought to the last. */
static inline const struct sn_slot_head *sn_board_last(const struct sn_board *board,
                                                       uint32_t member)
{
    return sn_board_slot(board, member, board->meeting);
}

static inline const char *sn_board_inbox(const struct sn_board *board, uint32_t member)
{
    return (const char *)(sn_board_last(board, member) + 1);
}

static inline bool sn_board_has_met(struct sn_board *board)
{
    for (; board->present < board->size; board->present++) {
        const struct sn_slot_head *head = sn_board_last(board, board->present);
        if (board->present != board->own &&
            atomic_load_explicit(&head->meeting, memory_order_acquire) != board->meeting)
            return false;
    }
    return true;
}

/* Returns a bit for each member that the caller must wake. */
uint32_t sn_board_arrive(struct sn_board *board);

/* Asks to be woken when all have arrived. Returns false if they have. */
bool sn_board_sleep(struct sn_board *board);
void sn_board_wake(struct sn_board *board);

#endif
