/*
 * Plain loops of send and receive over a long way with one narrow link in it: how much of that link
 * one flow uses, with and without loss, and how evenly several share it. The times are simulated.
 */
#include "sim.h"

#include <stdio.h>

enum {
    MOST_FLOWS = 4,
    PACKET_SIZE = 1232,
    MESSAGE_SIZE = 256 * SN_KIB,
    LINK_RATE = 16 * SN_MIB
};

struct way {
    uint32_t milliseconds, loss;
    /* What the narrow link can queue, in hundredths of the round trip. */
    uint32_t queue_percent;
    uint32_t flows;
};

static struct sim_node *sink, *senders[MOST_FLOWS];
static sennit_endpoint *endpoints[MOST_FLOWS];
static uint64_t received[MOST_FLOWS];
static uint32_t started;

static void post_receive(uint64_t flow)
{
    static char buffer[MESSAGE_SIZE];
    sim_ok(
        sennit_tag_recv(sink->worker, NULL, flow, UINT64_MAX, buffer, sizeof buffer, NULL, flow));
}

static void post_send(uint64_t flow)
{
    static const char bytes[MESSAGE_SIZE];
    sim_ok(sennit_tag_send(endpoints[flow], flow, bytes, sizeof bytes, NULL, flow));
}

static void pass(uint64_t time)
{
    sennit_completion completion;
    for (uint64_t deadline = sn_now() + time; sim_step(deadline);) {
        while (sim_poll(sink, &completion)) {
            SIM_CHECK(completion.status == SENNIT_OK);
            if (completion.kind != SENNIT_KIND_TAG_RECV)
                continue;
            received[completion.token] += MESSAGE_SIZE;
            post_receive(completion.token);
        }
        for (uint32_t flow = 0; flow < started; flow++) {
            while (sim_poll(senders[flow], &completion)) {
                SIM_CHECK(completion.status == SENNIT_OK);
                post_send(flow);
            }
        }
    }
}

/* Each flow comes to a link that the earlier ones have filled. */
static void start_flows(struct way way)
{
    sim_network.routed = true;
    sim_network.packet_size = PACKET_SIZE;
    sim_network.delay = way.milliseconds * SN_MILLISECOND / 2;
    sim_network.loss = way.loss;
    sim_network.narrow_bytes_per_second = LINK_RATE;
    sim_network.narrow_queue = way.milliseconds * SN_MILLISECOND * way.queue_percent / 100;
    sink = sim_start("");
    for (started = 0; started < way.flows;) {
        senders[started] = sim_start("");
        endpoints[started] = sim_connect(senders[started], sink);
        post_receive(started);
        post_send(started++);
        pass(SN_SECOND / 2);
    }
}

/*
 * What may be sent again besides what the way drops by chance. A window that doubles learns of the
 * limit a round late, and so loses once what the way and its queue hold, as TCP's slow start does.
 * After that, to lose more than 2% is to overload the link: BBR's later versions draw that line.
 */
static double most_resent(struct way way, uint64_t sent)
{
    double held = LINK_RATE * (way.milliseconds / 1000.0) * (1 + way.queue_percent / 100.0);
    return held / PACKET_SIZE + (way.loss / 1000.0 + 0.02) * (double)sent;
}

static bool holds_on(struct way way, uint64_t seconds)
{
    uint64_t total = 0, least = UINT64_MAX, sent = 0, resent = 0;
    sim_begin(1);
    start_flows(way);
    pass((way.flows > 1 ? 200 : 20) * way.milliseconds * SN_MILLISECOND);
    memset(received, 0, sizeof received);
    pass(seconds * SN_SECOND);
    for (uint32_t flow = 0; flow < way.flows; flow++) {
        sennit_stats stats = {.size = sizeof stats};
        sim_ok(sennit_worker_stats(senders[flow]->worker, &stats));
        total += received[flow];
        least = sn_min(least, received[flow]);
        sent += senders[flow]->packets_sent;
        resent += stats.retransmissions;
        sim_kill(senders[flow]);
    }
    sim_kill(sink);
    sim_end();
    double used = (double)total / (double)(seconds * LINK_RATE);
    double share = (double)(least * way.flows) / (double)total,
           lost = (double)resent / (double)sent;
    printf("%6u %5.1f%% %5u%% %6u %5.0f%% %12.2f %9.1f%%\n", way.milliseconds, way.loss / 10.0,
           way.queue_percent, way.flows, 100 * used, share, 100 * lost);
    return used > 0.8 && share > 0.7 && (double)resent < most_resent(way, sent);
}

/* With an argument it tries every way, for longer. */
int main(int argc, char **argv)
{
    static const struct way ways[] = {
        {20, 10, 100, 1}, {20, 0, 100, 4},  {20, 0, 100, 1}, {1, 10, 400, 1}, {100, 10, 100, 1},
        {20, 0, 100, 2},  {20, 10, 100, 2}, {20, 0, 25, 2},  {20, 0, 400, 2}, {10, 0, 100, 2}};
    bool all = argc > 1, holds = true;
    (void)argv;
    puts("    ms   loss  queue  flows   used  least share     resent");
    for (size_t i = 0; i < (all ? SN_COUNT(ways) : 2); i++)
        holds &= holds_on(ways[i], all ? 8 : 2);
    return !holds;
}
