/* SPDX-License-Identifier: MIT */

/* The passes that send tagged and active messages. */

#ifndef PERF_TWO_SIDED_H
#define PERF_TWO_SIDED_H

#include "run.h"

pass_function tag_ping_pong, tag_stream, am_ping_pong, am_stream;

#endif
