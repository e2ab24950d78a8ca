#include "base/timer.h"

static void hold(struct sn_timer **at, struct sn_timer *timer)
{
    *at = timer;
    if (timer)
        timer->held_at = at;
}

/* Joins two heaps. The result's sibling and held_at are left for the caller to set. */
static struct sn_timer *meld(struct sn_timer *a, struct sn_timer *b)
{
    if (!a || !b)
        return a ? a : b;
    struct sn_timer *early = b->deadline < a->deadline ? b : a;
    struct sn_timer *late = early == a ? b : a;
    hold(&late->sibling, early->child);
    hold(&early->child, late);
    return early;
}

static struct sn_timer *meld_siblings(struct sn_timer *first)
{
    struct sn_timer *pairs = NULL, *heap = NULL;
    while (first) {
        struct sn_timer *second = first->sibling;
        struct sn_timer *rest = second ? second->sibling : NULL;
        struct sn_timer *pair = meld(first, second);
        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }
    while (pairs) {
        struct sn_timer *pair = pairs;
        pairs = pair->sibling;
        heap = meld(heap, pair);
    }
    return heap;
}

static void add_heap(struct sn_timers *timers, struct sn_timer *heap)
{
    hold(&timers->earliest, meld(timers->earliest, heap));
    if (timers->earliest)
        timers->earliest->sibling = NULL;
}

void sn_timers_stop(struct sn_timers *timers, struct sn_timer *timer)
{
    if (!sn_timer_running(timer))
        return;
    hold(timer->held_at, timer->sibling);
    timer->held_at = NULL;
    add_heap(timers, meld_siblings(timer->child));
}

void sn_timers_start(struct sn_timers *timers, struct sn_timer *timer, uint64_t deadline)
{
    sn_timers_stop(timers, timer);
    if (deadline == SN_NEVER)
        return;
    timer->deadline = deadline;
    timer->child = NULL;
    add_heap(timers, timer);
}

void sn_timers_expire(struct sn_timers *timers, uint64_t now)
{
    while (timers->earliest && timers->earliest->deadline <= now) {
        struct sn_timer *timer = timers->earliest;
        sn_timers_stop(timers, timer);
        timer->expire(timer);
    }
}
