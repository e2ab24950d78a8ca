/* What work.c needs of a library. work_sennit.c and work_ucx.c each provide it. */
#ifndef BENCH_WORK_H
#define BENCH_WORK_H

#include <stdbool.h>
#include <stddef.h>

enum {
    BLOB_SIZE = 8192
};

/* The library's own note of an operation that is under way, or NULL. */
typedef void *request;

/* Gives a blob to the other process, outside the library. Returns the length of the other's. */
typedef size_t trade_function(const void *mine, size_t size, void *theirs);

/* Connects the two processes. With `sleeps`, a wait blocks in the kernel and does not poll. */
void join(trade_function *trade, bool sleeps);

/* Registers the memory, and takes the key to the other's. */
void expose(trade_function *trade, void *memory, size_t size);

void post_send(request *posted, void *data, size_t size);
void post_recv(request *posted, void *data, size_t size);
void post_get(request *posted, size_t offset, void *data, size_t size);
void finish(request *posted);

/* Ends the process unless `holds`. */
void require(bool holds, const char *what);

#endif
