/* SPDX-License-Identifier: MIT */

/* The command line of sennit-perf. */

#ifndef PERF_OPTIONS_H
#define PERF_OPTIONS_H

#include "run.h"

enum {
    MAX_SIZES = 256
};

enum role {
    BOTH_SIDES,
    SERVER,
    CLIENT
};

struct options {
    enum role role;
    /* Where a server listens, or where a client finds it. */
    const char *host;
    uint32_t port;
    /* NULL for a server, which does what its client asks, and for the check. */
    const struct test *test;
    bool check;
    /* NULL for the library's choice. */
    const char *transport;
    uint64_t sizes[MAX_SIZES];
    uint32_t size_count;
    /* 0 to choose by the size. */
    uint64_t iterations;
    /* Of this process, and of the server that it starts; negative for any. */
    int cpus[2];
    bool json;
    bool verify;
    bool cuda;
    bool regions;
};

/* Exits after --help, and for a command line that is wrong. */
void parse_options(struct options *options, int argc, char **argv);

#endif
