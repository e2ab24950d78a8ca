/* SPDX-License-Identifier: MIT */

/* sennit-perf check: verified transfers through every transport, device and kind of memory. */

#ifndef PERF_CHECK_H
#define PERF_CHECK_H

#include "options.h"

/* The client's part, which prints the report. Returns whether all went well. */
bool check_lead(struct link *link, const struct options *options);

/* The server's, once the client has asked for it. */
void check_follow(struct link *link, const struct options *options);

#endif
