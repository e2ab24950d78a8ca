/*
 * The values of a counter. They are the sums of a Sennit counter on each worker that is bound to
 * it, of the writes to the regions that are bound to it, and of what the application has added.
 */
#ifndef SNF_TALLY_H
#define SNF_TALLY_H

#include "waitable.h"

struct snf_values {
    uint64_t successes, errors;
};

/* A region that is bound to a counter. */
struct snf_counted_region {
    sennit_region *region;
    struct snf_counter *counter;
    struct snf_counted_region *next;
};

/* The waitable's lock guards the rest. */
struct snf_counter {
    struct snf_waitable waitable;
    struct snf_values base;
    /* What the application was last told. */
    struct snf_values told;
    struct snf_counted_region *regions;
    /* The transfers that wait for it, by threshold; and the domain's next counter that has some. */
    struct snf_held *triggered, *last_triggered;
    struct snf_counter *next_triggering;
};

/* Progresses every worker that is bound to it. */
struct snf_values snf_tally(const struct snf_counter *counter);

/* Moves the part that a binding has counted to the base, before the binding goes. */
void snf_tally_keep(struct snf_waitable *waitable, const struct snf_binding *binding);

/* From the one to the other, the counter counts the writes to the region. */
int snf_tally_add_region(struct snf_counted_region *counted);
void snf_tally_remove_region(struct snf_counted_region *counted);

#endif
