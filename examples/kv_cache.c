/* SPDX-License-Identifier: MIT */

/*
 * Moves one request's KV cache from a prefill process to a decode process.
 *
 * Each keeps its cache as fixed-size pages in a pool, with a block table that lists the request's
 * pages. Decode sends its table and a key to its pool. Prefill writes every page into place with
 * one batch, whose notification tells decode that all of them are visible.
 */

#include <sennit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    LAYERS = 16,
    PAGES_PER_LAYER = 256,
    PAGE_BYTES = 16 << 10,
    POOL_BYTES = LAYERS * PAGES_PER_LAYER * PAGE_BYTES,
    REQUEST_PAGES = 100,
    EXTENTS = LAYERS * REQUEST_PAGES,
    INVITATION_TAG = 1,
    CACHE_READY = 2
};

/* Where decode wants a request's pages. */
struct invitation {
    uint32_t request;
    uint32_t pages[REQUEST_PAGES];
    uint32_t key_length;
    unsigned char key[256];
};

struct node {
    sennit_context *context;
    sennit_worker *worker;
    sennit_queue *queue;
};

static _Noreturn void fail(const char *why)
{
    fprintf(stderr, "kv_cache: %s\n", why);
    exit(1);
}

static int32_t check(int32_t result)
{
    char why[256];
    if (result >= 0)
        return result;
    sennit_last_error(why, sizeof why);
    fail(why);
}

static struct node start_node(void)
{
    struct node node;
    sennit_worker_info info = {.size = sizeof info};
    check(sennit_context_create(NULL, &node.context));
    check(sennit_worker_create(node.context, NULL, &node.worker));
    check(sennit_worker_query(node.worker, &info));
    node.queue = info.queue;
    return node;
}

static void stop_node(const struct node *node)
{
    check(sennit_worker_destroy(node->worker));
    check(sennit_context_release(node->context));
}

/* Progresses the worker until a completion of this kind comes. */
static sennit_completion await(const struct node *node, uint16_t kind)
{
    for (;;) {
        sennit_completion done;
        char why[256];
        check(sennit_queue_wait(node->queue, &done, sizeof done, 1, 30 * 1000000000LL));
        if (done.kind == kind && (done.status == SENNIT_OK || kind == SENNIT_KIND_ENDPOINT_DOWN))
            return done;
        if (done.status < 0) {
            sennit_worker_explain(node->worker, done.status, done.detail, why, sizeof why);
            fail(why);
        }
    }
}

static uint64_t page_offset(uint32_t layer, uint32_t page)
{
    return ((uint64_t)layer * PAGES_PER_LAYER + page) * PAGE_BYTES;
}

/* Stands for a page allocator that has long been in use. Any odd stride gives distinct pages. */
static uint32_t scattered_page(uint32_t block, uint32_t stride)
{
    return block * stride % PAGES_PER_LAYER;
}

/* Stands for the model. */
static void compute_page(uint32_t *page, uint32_t layer, uint32_t block)
{
    for (uint32_t i = 0; i < PAGE_BYTES / sizeof *page; i++)
        page[i] = layer << 24 | block << 16 | i;
}

static void prefill(const struct node *node)
{
    struct invitation invitation;
    check(sennit_tag_recv(node->worker, NULL, INVITATION_TAG, UINT64_MAX, &invitation,
                          sizeof invitation, NULL, 0));
    sennit_completion invited = await(node, SENNIT_KIND_TAG_RECV);
    if (invited.size != sizeof invitation || invitation.key_length > sizeof invitation.key)
        fail("the invitation is malformed");
    sennit_key *key;
    check(sennit_key_unpack(invited.source, invitation.key, invitation.key_length, &key));

    /* The source of a put is ordinary memory. The library checks the remote offsets. */
    static uint32_t pool[POOL_BYTES / sizeof(uint32_t)];
    static sennit_extent extents[EXTENTS];
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        for (uint32_t block = 0; block < REQUEST_PAGES; block++) {
            uint64_t here = page_offset(layer, scattered_page(block, 37));
            uint64_t there = page_offset(layer, invitation.pages[block]);
            compute_page(&pool[here / sizeof *pool], layer, block);
            extents[layer * REQUEST_PAGES + block] = (sennit_extent){here, there, PAGE_BYTES};
        }
    }

    sennit_op_options notify = {.size = sizeof notify,
                                .flags = SENNIT_OP_NOTIFY,
                                .notify_id = CACHE_READY,
                                .immediate = invitation.request};
    check(sennit_put_batch(key, pool, sizeof pool, extents, EXTENTS, &notify, 0));
    await(node, SENNIT_KIND_PUT);
    check(sennit_key_release(key));
    await(node, SENNIT_KIND_ENDPOINT_DOWN);
}

static void check_pages(const unsigned char *pool, const uint32_t *pages)
{
    uint32_t expected[PAGE_BYTES / sizeof(uint32_t)];
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        for (uint32_t block = 0; block < REQUEST_PAGES; block++) {
            compute_page(expected, layer, block);
            if (memcmp(pool + page_offset(layer, pages[block]), expected, PAGE_BYTES) != 0)
                fail("a page is wrong");
        }
    }
}

static void decode(const struct node *node, const char *prefill_address)
{
    /* On one host, prefill maps a pool that the library allocated, and copies straight into it. */
    sennit_region *region;
    sennit_region_info pool = {.size = sizeof pool};
    check(sennit_region_allocate(node->context, POOL_BYTES, NULL, &region));
    check(sennit_region_query(region, &pool));

    struct invitation invitation = {.request = 42};
    for (uint32_t block = 0; block < REQUEST_PAGES; block++)
        invitation.pages[block] = scattered_page(block, 101);
    invitation.key_length = check(
        sennit_region_pack_key(region, SENNIT_RIGHT_WRITE, invitation.key, sizeof invitation.key));

    sennit_endpoint *peer;
    check(sennit_endpoint_connect(node->worker, prefill_address, SENNIT_COMPACT_ADDRESS_SIZE, NULL,
                                  &peer));
    check(sennit_tag_send(peer, INVITATION_TAG, &invitation, sizeof invitation, NULL, 0));
    sennit_completion ready = await(node, SENNIT_KIND_NOTIFICATION);
    check_pages(pool.data, invitation.pages);

    sennit_endpoint_info info = {.size = sizeof info};
    check(sennit_endpoint_query(peer, &info));
    printf("request %d: %d pages (%d MiB) arrived intact over %s\n", (int)ready.immediate, EXTENTS,
           EXTENTS * PAGE_BYTES >> 20, info.transport);

    check(sennit_endpoint_close(peer, 0, NULL, 0));
    await(node, SENNIT_KIND_CLOSE);
    check(sennit_region_release(region));
}

int main(void)
{
    char address[SENNIT_COMPACT_ADDRESS_SIZE];
    struct node node = start_node();
    check(sennit_worker_address(node.worker, SENNIT_ADDRESS_COMPACT, address, sizeof address));

    if (fork() == 0) {
        node = start_node(); /* Handles do not survive a fork. */
        decode(&node, address);
        stop_node(&node);
        return 0;
    }
    prefill(&node);

    int status;
    int decode_failed = wait(&status) < 0 || status != 0;
    stop_node(&node);
    return decode_failed;
}
