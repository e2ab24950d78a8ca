/* Farewells between two real processes, which the soak plays beside its actors. */
#ifndef TESTS_STRESS_COUPLE_H
#define TESTS_STRESS_COUPLE_H

#include "farewell.h"

enum {
    /* Each gesture before a destruction, and before an exit. */
    WAYS_TO_LEAVE = 2 * GESTURES
};

/*
 * Forks a receiver and a sender, waits for both, and checks the outcome. With NULL it draws the
 * transport. The first WAYS_TO_LEAVE numbers are the harsh farewells, and the rest are drawn. The
 * caller must have made no worker, since a child would inherit its patience at exit.
 */
void couple_play(uint64_t number, const char *transports, struct dice *dice,
                 struct farewell_totals *totals);

#endif
