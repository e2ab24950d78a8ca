/* How long an 8-byte get or atomic takes while a 1 GiB transfer moves on the same endpoint. */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    SIZE = 1 << 30,
    KEY_ROOM = 1024,
    MOST_SAMPLES = 1 << 20,
    LARGE = 1,
    SMALL = 2
};

enum transfer {
    PUT,
    GET,
    RECEIVE,
    TRANSFERS
};

struct rig {
    struct side side;
    sennit_endpoint *to;
    sennit_key *key;
    char *memory;
};

static void trade_keys(struct rig *rig, struct partner partner)
{
    char blob[KEY_ROOM];
    sennit_region *region;
    must(sennit_region_register(rig->side.context, rig->memory, SIZE, NULL, &region));
    ssize_t length = must(sennit_region_pack_key(region, 0, blob, sizeof blob));
    if (send(partner.socket, blob, (size_t)length, 0) != length ||
        recv(partner.socket, blob, (size_t)length, MSG_WAITALL) != length)
        die("trading keys");
    must(sennit_key_unpack(rig->to, blob, (uint32_t)length, &rig->key));
}

static void start_large(const struct rig *rig, enum transfer transfer)
{
    if (transfer == PUT)
        must(sennit_put(rig->key, 0, rig->memory, SIZE, NULL, LARGE));
    else if (transfer == GET)
        must(sennit_get(rig->key, 0, rig->memory, SIZE, NULL, LARGE));
    else
        must(
            sennit_tag_recv(rig->side.worker, NULL, 1, UINT64_MAX, rig->memory, SIZE, NULL, LARGE));
}

static void measure(const struct rig *rig, const char *transport, enum transfer transfer)
{
    static const char *const names[] = {"put", "get", "message"};
    static double samples[MOST_SAMPLES];
    size_t count = 0;
    uint64_t word;
    double began = now_ns();
    start_large(rig, transfer);
    for (bool ended = false; !ended && count < MOST_SAMPLES; count++) {
        double start = now_ns();
        must(count % 2 ? sennit_get(rig->key, 0, &word, sizeof word, NULL, SMALL)
                       : sennit_atomic(rig->key, 0, SENNIT_ATOMIC_ADD, 0, 0, &word, NULL, SMALL));
        while (finish(&rig->side, 1).token == LARGE)
            ended = true;
        samples[count] = now_ns() - start;
    }
    double middle = median(samples, count);
    printf("%s, beside a %s that took %.0f ms: median %.0f us, 99th percentile %.0f us\n",
           transport, names[transfer], (now_ns() - began) / 1e6, middle / 1e3,
           samples[count * 99 / 100] / 1e3);
    (void)fflush(stdout);
}

static void run(const char *transport)
{
    struct partner partner = fork_partner();
    struct rig rig = {.side = open_side(transport), .memory = malloc(SIZE)};
    if (!rig.memory)
        die("malloc");
    pin_to_cpu(partner.pid != 0);
    memset(rig.memory, 1, SIZE);
    rig.to = connect_sides(partner, &rig.side, 1);
    trade_keys(&rig, partner);
    if (partner.pid == 0) {
        must(sennit_tag_send(rig.to, 1, rig.memory, SIZE, NULL, 0));
        must(sennit_tag_recv(rig.side.worker, NULL, 1, UINT64_MAX, rig.memory, 1, NULL, 0));
        finish(&rig.side, 2);
    } else {
        for (enum transfer transfer = 0; transfer < TRANSFERS; transfer++)
            measure(&rig, transport, transfer);
        must(sennit_tag_send(rig.to, 1, "x", 1, NULL, 0));
        finish(&rig.side, 1);
    }
    join_partner(partner);
    must(sennit_worker_destroy(rig.side.worker));
    free(rig.memory);
}

int main(void)
{
    run("shm");
    run("tcp");
    return 0;
}
