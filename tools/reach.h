/* SPDX-License-Identifier: MIT */

/* sennit-info --reach: tries each route to a peer, and says what became of it. */

#ifndef TOOLS_REACH_H
#define TOOLS_REACH_H

#include <stdbool.h>

/* Returns whether any route led to the peer. */
bool reach(const char *target, double seconds, bool as_json);

#endif
