/* Farewells between two real processes, which the soak plays beside its actors. */
#ifndef TESTS_STRESS_COUPLE_H
#define TESTS_STRESS_COUPLE_H

#include "farewell.h"

/*
 * Forks a receiver and a sender, waits for both, and checks the outcome. With NULL it draws the
 * transport. The caller must have made no worker, since a child would inherit its patience at exit.
 */
void couple_play(const char *transports, struct dice *dice, struct farewell_totals *totals);

#endif
