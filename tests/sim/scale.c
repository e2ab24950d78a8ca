/*
 * One worker, with 8 initiators, talks to a great many peers over a lossy network, and its heap is
 * weighed when all are idle. Whole workers would not fit in memory, so each peer is a real pooled
 * link, on one of a few hosts, under a script that shakes hands and echoes every message.
 *
 * Usage: sim_scale [PEERS]
 */
#include "sim.h"

#include "connect/connect.h"
#include "transport/pooled/pooled.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    HOSTS = 4,
    STEPS_FOR_EACH_WALK = 5000,
    /* How many connect at once; and are spoken to at once, in the first run. */
    WAVE = 500,
    MOST_BYTES_FOR_AN_IDLE_ENDPOINT = 1536
};

struct peer {
    sennit_endpoint *endpoint;
    uint64_t echoes;
};

static struct sim_node *hub, *hosts[HOSTS];
static struct peer *peers;
static uint64_t peer_count = 100000, inbound, echoes, sends_ended;

/* ---- The peers ---- */

static void say_hello(struct sn_link *link)
{
    const struct sn_address *target = &hub->inside->address;
    struct sn_address own = {.identity = 1 + (uint64_t)((struct peer *)link->owner - peers)};
    struct sn_handshake hello;
    snprintf(own.name, sizeof own.name, "host%06" PRIu64 ":4242", own.identity);
    sn_handshake_start(&hello, SN_HELLO, &own, 0);
    hello.head.incarnation = 1;
    hello.head.proof = sn_handshake_proof(&own, target->identity);
    memcpy(hello.head.secret, target->secret, SN_SECRET_SIZE);
    SIM_CHECK(sn_handshake_send(link, &hello));
}

static void peer_received(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct iovec frame = {(void *)bytes, sn_header_length(header)};
    SIM_CHECK(sn_header_type(header) != SN_REFUSAL);
    if (sn_header_type(header) == SN_GREETING)
        say_hello(link);
    else if (sn_header_type(header) == SN_FRAME_TAG)
        SIM_CHECK(link->ops->send(link, header, &frame, 1, 0));
}

static void peer_failed(struct sn_link *link, int32_t status, const char *why)
{
    (void)link;
    sim_fail("a peer's link failed with %d: %s", status, why);
}

static void connect_peer(uint64_t index)
{
    static const struct sn_link_events events = {.connected = sn_handshake_ignore,
                                                 .received = peer_received,
                                                 .sent = sn_handshake_ignore,
                                                 .room = sn_handshake_ignore,
                                                 .failed = peer_failed};
    struct sn_link *link;
    sim_ok(sn_pooled_dial(&hosts[index % HOSTS]->port->port, &hub->port->ifaces[0]->route,
                          hub->inside->address.identity, &link));
    link->events = &events;
    link->owner = &peers[index];
}

static void remove_peers(struct sim_node *host)
{
    host->dying = true;
    for (uint32_t index = 0; index < host->port->links.count; index++) {
        struct sn_pooled_link *link = sn_ids_in_use(&host->port->links, index);
        if (link && !link->link.closed)
            link->link.ops->close(&link->link);
    }
    sim_kill(host);
}

/* ---- The hub ---- */

static void take_inbound(sennit_endpoint *endpoint)
{
    sennit_endpoint_info info = {.size = sizeof info};
    sim_ok(sennit_endpoint_query(endpoint, &info));
    SIM_CHECK(!peers[info.peer_identity - 1].endpoint);
    peers[info.peer_identity - 1].endpoint = endpoint;
    inbound++;
}

static void take(const sennit_completion *completion)
{
    SIM_CHECK(completion->status == SENNIT_OK);
    if (completion->kind == SENNIT_KIND_ENDPOINT_INBOUND) {
        take_inbound(completion->source);
    } else if (completion->kind == SENNIT_KIND_TAG_RECV) {
        SIM_CHECK(completion->source == peers[completion->tag].endpoint);
        peers[completion->tag].echoes++;
        echoes++;
    } else {
        sends_ended++;
    }
}

static void rest(uint64_t time)
{
    for (uint64_t deadline = sn_now() + time; sim_step(deadline);) {
    }
}

static void run_until(const uint64_t *count, uint64_t wanted)
{
    uint64_t deadline = sn_now() + 600 * SN_SECOND;
    sennit_completion completion;
    while (*count < wanted) {
        SIM_CHECK(sim_step(deadline));
        if (sim_below(STEPS_FOR_EACH_WALK) == 0)
            sim_check_links(hub->port);
        while (sim_poll(hub, &completion))
            take(&completion);
    }
}

/* Returns how long it took. */
static uint64_t speak_to_all(uint64_t wave)
{
    static uint64_t word;
    uint64_t start = sn_now(), before = echoes;
    for (uint64_t i = 0; i < peer_count; i++) {
        sim_ok(sennit_tag_recv(hub->worker, NULL, i, UINT64_MAX, &word, sizeof word, NULL, 0));
        sim_ok(sennit_tag_send(peers[i].endpoint, i, "greetings", sizeof word, NULL, 0));
        if ((i + 1) % wave == 0 || i + 1 == peer_count)
            run_until(&echoes, before + i + 1);
    }
    run_until(&sends_ended, echoes);
    for (uint64_t i = 0; i < peer_count; i++)
        SIM_CHECK(peers[i].echoes == echoes / peer_count);
    return sn_now() - start;
}

static size_t heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void report_traffic(uint64_t wave, uint64_t time)
{
    sennit_stats stats = {.size = sizeof stats};
    uint32_t used = hub->port->scheduler.rules.initiators;
    sim_ok(sennit_worker_stats(hub->worker, &stats));
    SIM_CHECK(stats.endpoints == peer_count && used == 8);
    SIM_CHECK(stats.stalls_initiator > 0 && stats.retransmissions > 0);
    printf("%" PRIu64 " peers on %u initiators, %" PRIu64 " at a time: all echoed in %.0f ms of "
           "simulated time, with %" PRIu64 " retransmissions.\n",
           peer_count, used, wave, (double)time / SN_MILLISECOND, stats.retransmissions);
}

/* Returns the hub's heap for each endpoint, once the peers' own has gone. */
static size_t run(uint64_t wave)
{
    sim_begin(1);
    sim_network.loss = 10;
    sim_network.duplication = 10;
    sim_network.jitter = 5 * SN_MICROSECOND;
    memset(peers, 0, peer_count * sizeof *peers);
    inbound = echoes = sends_ended = 0;
    hub = sim_start("pool_initiators=8");
    sim_ok(sn_connect_open_address(hub->inside));
    size_t before = heap_in_use();
    for (size_t i = 0; i < HOSTS; i++)
        hosts[i] = sim_start("keepalive_interval=off");
    for (uint64_t i = 0; i < peer_count; i++) {
        connect_peer(i);
        if ((i + 1) % WAVE == 0 || i + 1 == peer_count)
            run_until(&inbound, i + 1);
    }
    report_traffic(wave, speak_to_all(wave));
    /* Long enough for every link to fall idle. */
    rest(12 * SN_SECOND);
    sim_check_idle(hub->port);
    for (size_t i = 0; i < HOSTS; i++)
        remove_peers(hosts[i]);
    size_t bytes = (heap_in_use() - before) / peer_count;
    if (bytes > 0) /* A sanitizer's heap cannot be weighed. */
        printf("  Each idle endpoint then takes %zu bytes of heap, of which its link is %zu.\n",
               bytes, sizeof(struct sn_pooled_link));
    sim_end();
    return bytes;
}

int main(int argc, char **argv)
{
    if (argc > 2 || (argc == 2 && !sn_parse_size(sn_span_of(argv[1]), &peer_count)) ||
        peer_count < WAVE) {
        fprintf(stderr, "Usage: %s [PEERS, at least %d]\n", argv[0], WAVE);
        return 2;
    }
    SIM_CHECK(peers = calloc(peer_count, sizeof *peers));
    size_t bytes = run(WAVE);
    run(peer_count);
    free(peers);
    /* With fewer peers, what the worker needs only once weighs too much. */
    SIM_CHECK(peer_count < 100000 || bytes <= MOST_BYTES_FOR_AN_IDLE_ENDPOINT);
    return 0;
}
