/* SPDX-License-Identifier: MIT */

/* The pass that sends loans. */

#ifndef PERF_LOANS_H
#define PERF_LOANS_H

#include "run.h"

pass_function loan_ping_pong;

#endif
