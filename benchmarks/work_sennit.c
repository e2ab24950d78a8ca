#include "work.h"

#include <sennit.h>

enum {
    TAG = 1,
    BATCH = 16
};

static sennit_context *context;
static sennit_worker *worker;
static sennit_queue *queue;
static sennit_endpoint *peer;
static sennit_key *key;
static bool waits_asleep;

static int32_t must(int32_t result)
{
    if (result < 0) {
        char cause[512];
        sennit_last_error(cause, sizeof cause);
        require(false, cause);
    }
    return result;
}

void join(trade_function *trade, bool sleeps)
{
    char mine[BLOB_SIZE], theirs[BLOB_SIZE];
    sennit_worker_info info = {.size = sizeof info};
    must(sennit_context_create(NULL, &context));
    must(sennit_worker_create(context, NULL, &worker));
    must(sennit_worker_query(worker, &info));
    queue = info.queue;
    waits_asleep = sleeps;
    size_t size =
        trade(mine, (size_t)must(sennit_worker_address(worker, 0, mine, BLOB_SIZE)), theirs);
    must(sennit_endpoint_connect(worker, theirs, (uint32_t)size, NULL, &peer));
}

void expose(trade_function *trade, void *memory, size_t size)
{
    char mine[BLOB_SIZE], theirs[BLOB_SIZE];
    sennit_region *region;
    must(sennit_region_register(context, memory, size, NULL, &region));
    size = trade(mine, (size_t)must(sennit_region_pack_key(region, 0, mine, BLOB_SIZE)), theirs);
    must(sennit_key_unpack(peer, theirs, (uint32_t)size, &key));
}

static uint64_t token_for(request *posted)
{
    *posted = posted;
    return (uintptr_t)posted;
}

void post_send(request *posted, void *data, size_t size)
{
    must(sennit_tag_send(peer, TAG, data, size, NULL, token_for(posted)));
}

void post_recv(request *posted, void *data, size_t size)
{
    must(sennit_tag_recv(worker, NULL, TAG, UINT64_MAX, data, size, NULL, token_for(posted)));
}

void post_get(request *posted, size_t offset, void *data, size_t size)
{
    must(sennit_get(key, offset, data, size, NULL, token_for(posted)));
}

void finish(request *posted)
{
    sennit_completion done[BATCH];
    while (*posted) {
        int32_t count =
            must(waits_asleep ? sennit_queue_wait(queue, done, sizeof *done, BATCH, SENNIT_FOREVER)
                              : sennit_queue_poll(queue, done, sizeof *done, BATCH));
        for (int32_t i = 0; i < count; i++) {
            if (done[i].token == 0)
                continue;
            require(done[i].status == SENNIT_OK, "an operation failed");
            *(request *)(uintptr_t)done[i].token = NULL;
        }
    }
}
