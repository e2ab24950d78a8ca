/*
 * Messages that are posted while their endpoint connects, so that the first travels early. The
 * peer may dial at the same time, or abort at its first message and dial again. Whatever the
 * network does, no message arrives twice or out of order.
 */
#include "sim.h"

#include <sennit.h>

enum {
    MESSAGES = 3,
    /* Enough for a second batch, and for one too many. */
    RECEIVES = 2 * MESSAGES + 1
};

struct side {
    struct sim_node *node;
    uint64_t posted, sent, received, latest_tag, first_arrival;
    bool starts_afresh;
};

static void dial_and_send(struct side *from, const struct side *to)
{
    static const char payload[400];
    sennit_endpoint *endpoint = sim_connect(from->node, to->node);
    for (int i = 0; i < MESSAGES; i++) {
        const sennit_op_options options = {.size = sizeof options,
                                           .level = sim_chance(300) ? SENNIT_LEVEL_DELIVERED : 0};
        uint64_t size = sim_below(from->posted == 0 ? 200 : sizeof payload);
        /* The endpoint may be one that has just ended. */
        sennit_tag_send(endpoint, ++from->posted, payload, size, &options, 0);
    }
}

static void take_completions(struct side *side, const struct side *peer)
{
    sennit_completion done;
    while (sim_poll(side->node, &done)) {
        side->sent += done.kind == SENNIT_KIND_TAG_SEND && done.status == SENNIT_OK;
        if (done.kind != SENNIT_KIND_TAG_RECV || done.status != SENNIT_OK)
            continue;
        SIM_CHECK(done.tag > side->latest_tag);
        side->latest_tag = done.tag;
        if (side->received++ > 0)
            continue;
        side->first_arrival = sn_now();
        if (side->starts_afresh) {
            sennit_endpoint_abort(done.source);
            if (sim_chance(500))
                dial_and_send(side, peer);
        }
    }
}

static void run(void)
{
    static char sink[400];
    bool is_perfect = sim_chance(100), both_dial = !is_perfect && sim_chance(400);
    if (is_perfect)
        sim_network.delay = SN_MILLISECOND;
    else
        sim_draw_network();
    struct side a = {.node = sim_start(sim_draw_pool())}, b = {.node = sim_start(sim_draw_pool())};
    b.starts_afresh = !both_dial && sim_chance(400);
    for (int i = 0; i < 2 * RECEIVES; i++)
        sim_ok(
            sennit_tag_recv((i % 2 ? a : b).node->worker, NULL, 0, 0, sink, sizeof sink, NULL, 0));

    uint64_t start = sn_now(), deadline = start + 40 * SN_SECOND;
    uint64_t second_dial = both_dial ? start + sim_below(3 * sim_network.delay + 1) : SN_NEVER;
    dial_and_send(&a, &b);
    while (sn_now() < deadline) {
        sim_step(sn_min(deadline, second_dial));
        if (sn_now() >= second_dial) {
            second_dial = SN_NEVER;
            dial_and_send(&b, &a);
        }
        take_completions(&a, &b);
        take_completions(&b, &a);
    }
    SIM_CHECK(b.starts_afresh || (a.sent == a.posted && b.received == a.posted &&
                                  b.sent == b.posted && a.received == b.posted));
    SIM_CHECK(!is_perfect || (b.received > 0 && b.first_arrival - start < 2 * sim_network.delay));
}

int main(int argc, char **argv)
{
    return sim_main(argc, argv, run, 500);
}
