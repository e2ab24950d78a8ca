/*
 * Measures the rate of each path, and says which should take the next stripe. Stated speeds are no
 * use for that: they know nothing of switches, shaping, other traffic or the far end.
 */
#ifndef SN_PROTOCOL_PATHS_RATE_H
#define SN_PROTOCOL_PATHS_RATE_H

#include "base/clock.h"

enum {
    /* The most stripes that a path has under way. */
    SN_STRIPES_MOST = 64
};

/* All zeros is a path that has carried nothing. */
struct sn_rate {
    /* Under way. */
    uint64_t bytes;
    uint32_t stripes;
    /* The latest stripe found the path idle. */
    bool alone;
    /* Recent stripes: how many, their bytes, and how long the path was busy with them. */
    uint32_t samples;
    uint64_t sampled_bytes, sampled_time;
    /* When it last became busy, or a stripe arrived. */
    uint64_t since;
    /* How long the stripes took that have gone elsewhere since its last. */
    uint64_t passed_over;
};

void sn_rate_depart(struct sn_rate *meter, uint64_t size, uint64_t now);
void sn_rate_arrive(struct sn_rate *meter, uint64_t size, uint64_t now);

/* For a path that has been down, whose record says nothing now. */
void sn_rate_forget(struct sn_rate *meter);

/* In bytes per second, or 0 before any stripe has arrived. */
uint64_t sn_rate_per_second(const struct sn_rate *meter);

/* Each path is a bit. */
struct sn_choice {
    /* Those that can serve the transfer, and those of them that have room now. */
    uint32_t usable, open;
    /* Of the next stripe, and of all that is left with it. */
    uint64_t size, left;
};

/* The place of the path to take, or -1 to wait: for room, or for a stripe to arrive. */
int sn_rates_choose(struct sn_rate *rates, const struct sn_choice *choice);

#endif
