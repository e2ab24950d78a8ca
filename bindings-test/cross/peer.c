/* SPDX-License-Identifier: MIT */

/* The C peer. test_cross.py describes what it does. */

#include <inttypes.h>
#include <sennit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TAG_KEY = 1,
    TAG_PAYLOAD,
    TAG_DONE
};
enum {
    ACTIVE_ID = 4,
    MAX_BLOB = 4096,
    MAX_PAYLOAD = 2 << 20
};
enum token {
    SEND_KEY,
    SEND_TAGGED,
    SEND_ACTIVE,
    SEND_DONE,
    ARRIVAL,
    RECEIVE,
    PUT,
    CLOSE,
    TOKENS
};

static sennit_worker *worker;
static sennit_queue *queue;
static sennit_completion ended[TOKENS];
static const sennit_op_options allocate = {.size = sizeof allocate, .flags = SENNIT_OP_ALLOCATE};

static void fail(const char *why)
{
    fprintf(stderr, "peer.c: %s\n", why);
    exit(1);
}

static int32_t check(int32_t status)
{
    char text[512];
    if (status < 0) {
        sennit_last_error(text, sizeof text);
        fail(text);
    }
    return status;
}

static sennit_completion await_any_status(enum token token)
{
    while (ended[token].kind == 0) {
        sennit_completion entry;
        check(sennit_queue_wait(queue, &entry, sizeof entry, 1, SENNIT_FOREVER));
        if (entry.kind != SENNIT_KIND_ENDPOINT_DOWN) {
            ended[entry.token] = entry;
        }
    }
    sennit_completion entry = ended[token];
    ended[token].kind = 0;
    return entry;
}

static sennit_completion await(enum token token)
{
    char text[512];
    sennit_completion entry = await_any_status(token);
    if (entry.status < 0) {
        sennit_worker_explain(worker, entry.status, entry.detail, text, sizeof text);
        fail(text);
    }
    return entry;
}

static sennit_completion receive(uint64_t tag)
{
    check(sennit_tag_recv(worker, NULL, tag, UINT64_MAX, NULL, 0, &allocate, RECEIVE));
    return await(RECEIVE);
}

static size_t load(const char *name, void *data, size_t capacity)
{
    FILE *file = fopen(name, "rb");
    if (file == NULL) {
        fail("cannot read the payload");
    }
    size_t size = fread(data, 1, capacity, file);
    fclose(file);
    return size;
}

static void save(const char *name, const void *data, size_t size)
{
    FILE *file = fopen(name, "wb");
    if (file == NULL || fwrite(data, 1, size, file) != size || fclose(file) != 0) {
        fail("cannot write a result");
    }
}

static sennit_endpoint *exchange_addresses(void)
{
    unsigned char address[MAX_BLOB];
    int32_t length = check(sennit_worker_address(worker, SENNIT_ADDRESS_FULL, address, MAX_BLOB));
    for (int32_t i = 0; i < length; i++) {
        printf("%02x", address[i]);
    }
    printf("\n");
    fflush(stdout);

    char digits[3];
    uint32_t size = 0;
    while (size < MAX_BLOB && fgets(digits, sizeof digits, stdin) != NULL && digits[0] != '\n') {
        address[size++] = (unsigned char)strtoul(digits, NULL, 16);
    }
    sennit_endpoint *peer;
    check(sennit_endpoint_connect(worker, address, size, NULL, &peer));
    return peer;
}

static void save_messages(void)
{
    char number[32];
    sennit_completion tagged = receive(TAG_PAYLOAD);
    snprintf(number, sizeof number, "%" PRIu64, tagged.immediate);
    save("immediate", number, strlen(number));
    save("tagged", tagged.data, tagged.size);
    check(sennit_message_release(tagged.message));

    check(sennit_message_recv(await(ARRIVAL).message, NULL, 0, &allocate, RECEIVE));
    sennit_completion active = await(RECEIVE);
    save("header", active.header, active.header_size);
    save("active", active.data, active.size);
    check(sennit_message_release(active.message));
}

static void converse(sennit_endpoint *peer, sennit_region *region, const void *payload, size_t size)
{
    char packed[MAX_BLOB];
    int32_t length = check(sennit_region_pack_key(region, SENNIT_RIGHT_WRITE, packed, MAX_BLOB));
    sennit_op_options sized = {
        .size = sizeof sized, .flags = SENNIT_OP_IMMEDIATE, .immediate = size};
    check(sennit_tag_send(peer, TAG_KEY, packed, (uint64_t)length, NULL, SEND_KEY));
    check(sennit_tag_send(peer, TAG_PAYLOAD, payload, size, &sized, SEND_TAGGED));
    check(sennit_am_send(peer, ACTIVE_ID, "c", 1, payload, size, NULL, SEND_ACTIVE));

    sennit_key *key;
    sennit_completion theirs = receive(TAG_KEY);
    check(sennit_key_unpack(peer, theirs.data, (uint32_t)theirs.size, &key));
    check(sennit_message_release(theirs.message));
    save_messages();
    check(sennit_put(key, 0, payload, size, NULL, PUT));
    await(PUT);
    await(SEND_KEY);
    await(SEND_TAGGED);
    await(SEND_ACTIVE);
    check(sennit_tag_send(peer, TAG_DONE, NULL, 0, NULL, SEND_DONE));
    await(SEND_DONE);
    check(sennit_message_release(receive(TAG_DONE).message));
}

int main(int argc, char **argv)
{
    static char payload[MAX_PAYLOAD];
    if (argc != 2 || chdir(argv[1]) != 0) {
        fail("usage: peer FOLDER");
    }
    size_t size = load("payload", payload, sizeof payload);

    sennit_context *context;
    sennit_region *region;
    sennit_worker_info worker_info = {.size = sizeof worker_info};
    sennit_binding_options binding = {.size = sizeof binding, .token = ARRIVAL};
    check(sennit_context_create(NULL, &context));
    check(sennit_worker_create(context, NULL, &worker));
    check(sennit_worker_query(worker, &worker_info));
    queue = worker_info.queue;
    check(sennit_worker_bind(worker, SENNIT_KIND_AM, ACTIVE_ID, &binding));
    check(sennit_region_allocate(context, size, NULL, &region));

    sennit_endpoint *peer = exchange_addresses();
    converse(peer, region, payload, size);

    sennit_region_info region_info = {.size = sizeof region_info};
    sennit_endpoint_info peer_info = {.size = sizeof peer_info};
    check(sennit_region_query(region, &region_info));
    check(sennit_endpoint_query(peer, &peer_info));
    save("put", region_info.data, size);
    save("transport", peer_info.transport, strlen(peer_info.transport));

    /* The peer may have closed first. */
    if (sennit_endpoint_close(peer, 0, NULL, CLOSE) == SENNIT_OK) {
        await_any_status(CLOSE);
    }
    check(sennit_worker_destroy(worker));
    check(sennit_region_release(region));
    check(sennit_context_release(context));
    return 0;
}
