#include "collective/board.h"

#include "base/cpu.h"

static_assert(sizeof(struct sn_slot_head) == SN_CACHE_LINE / 2, "a head is half a line");

/*
 * A word for each of the two slots. With only one, the last to arrive at a meeting could take the
 * bit of a member that already sleeps at the next.
 */
static _Atomic uint32_t *sleepers(const struct sn_board *board)
{
    return (_Atomic uint32_t *)board->base + board->meeting % 2;
}

uint32_t sn_board_arrive(struct sn_board *board)
{
    struct sn_slot_head *head = sn_board_next(board);
    board->present = 0;
    atomic_store_explicit(&head->meeting, ++board->meeting, memory_order_release);
    sn_full_fence();
    /* One that has yet to come will see to the sleepers. */
    if (atomic_load_explicit(sleepers(board), memory_order_relaxed) == 0 ||
        !sn_board_has_met(board))
        return 0;
    return atomic_exchange(sleepers(board), 0);
}

bool sn_board_sleep(struct sn_board *board)
{
    board->asleep = true;
    atomic_fetch_or(sleepers(board), UINT32_C(1) << board->own);
    sn_full_fence();
    return !sn_board_has_met(board);
}

void sn_board_wake(struct sn_board *board)
{
    uint32_t bit = UINT32_C(1) << board->own;
    if (atomic_load_explicit(sleepers(board), memory_order_relaxed) & bit)
        atomic_fetch_and(sleepers(board), ~bit);
    board->asleep = false;
}
