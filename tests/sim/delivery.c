/*
 * A few workers send each other numbered messages and atomics, on a drawn network with drawn pools,
 * through pauses, partitions, aborts and restarts. Each message must arrive once, intact and in
 * order, and no atomic may be applied twice. Where nothing was ended, nothing may be missing.
 */
#include "sim.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_MEMBERS = 6,
    MOST_FLOWS = 512,
    LARGEST_MESSAGE = 100000,
    PATTERN_SHIFTS = 251
};

/* What one member has sent through one endpoint. */
struct flow {
    sennit_endpoint *endpoint;
    sennit_key *key;
    uint32_t sent, received;
    uint64_t atomics, atomics_succeeded;
    /* The target's word, which this flow alone adds to. */
    uint64_t word;
};

struct member {
    struct sim_node *node;
    sennit_region *region;
    struct flow *flows[MOST_MEMBERS];
    uint64_t unfinished;
};

static struct member members[MOST_MEMBERS];
static struct flow flows[MOST_FLOWS];
static uint32_t member_count, flow_count;
/* Endpoints may fail in this run. */
static bool violent;
static char pattern[LARGEST_MESSAGE + PATTERN_SHIFTS];

/* ---- Receiving ---- */

static void post_receive(struct member *member)
{
    sennit_op_options options = {.size = sizeof options, .flags = SENNIT_OP_ALLOCATE};
    sim_ok(sennit_tag_recv(member->node->worker, NULL, 0, 0, NULL, 0, &options, 0));
}

/* There is one receive at a time, so the messages of a flow end in their order. */
static void take_message(struct member *member, const sennit_completion *message)
{
    post_receive(member);
    if (message->status != SENNIT_OK) {
        SIM_CHECK(violent);
        return;
    }
    struct flow *flow = &flows[message->tag >> 48];
    uint32_t number = (uint16_t)(message->tag >> 32);
    /* A message whose payload was still at the sender is lost with its endpoint. */
    SIM_CHECK(number == flow->received || (violent && number > flow->received));
    flow->received = number + 1;
    SIM_CHECK(message->size == (uint32_t)message->tag);
    SIM_CHECK(message->size == 0 ||
              memcmp(message->data, pattern + number % PATTERN_SHIFTS, message->size) == 0);
    sim_ok(sennit_message_release(message->message));
}

static void take_ending(struct member *member, const sennit_completion *ending)
{
    struct flow *flow = &flows[ending->token];
    SIM_CHECK(member->unfinished-- > 0 && (ending->status == SENNIT_OK || violent));
    if (ending->status == SENNIT_OK && ending->kind == SENNIT_KIND_ATOMIC)
        SIM_CHECK(ending->immediate == flow->atomics_succeeded++);
}

static void take_completions(struct member *member)
{
    sennit_completion completion;
    while (sim_poll(member->node, &completion)) {
        if (completion.kind == SENNIT_KIND_TAG_RECV)
            take_message(member, &completion);
        else if (completion.kind == SENNIT_KIND_ENDPOINT_DOWN)
            SIM_CHECK(violent);
        else if (completion.kind != SENNIT_KIND_ENDPOINT_INBOUND)
            take_ending(member, &completion);
    }
}

static void pass(uint64_t time)
{
    for (uint64_t deadline = sn_now() + time; sim_step(deadline);) {
        for (uint32_t i = 0; i < member_count; i++)
            take_completions(&members[i]);
    }
}

/* ---- Sending ---- */

static bool is_usable(const struct flow *flow)
{
    sennit_endpoint_info info = {.size = sizeof info};
    return flow && sennit_endpoint_query(flow->endpoint, &info) == SENNIT_OK &&
           info.state <= SENNIT_STATE_OPEN;
}

static struct flow *flow_between(struct member *from, const struct member *to)
{
    struct flow **flow = &from->flows[to - members];
    uint8_t key[256];
    if (is_usable(*flow))
        return *flow;
    SIM_CHECK(flow_count < MOST_FLOWS);
    *flow = &flows[flow_count++];
    **flow = (struct flow){.endpoint = sim_connect(from->node, to->node)};
    int32_t length = sim_ok(sennit_region_pack_key(to->region, 0, key, sizeof key));
    sim_ok(sennit_key_unpack((*flow)->endpoint, key, (uint32_t)length, &(*flow)->key));
    return *flow;
}

static void send_message(struct member *from, struct flow *flow)
{
    static const uint32_t limits[] = {16, 16, 200, 200, 2048, 2048, 9000, LARGEST_MESSAGE};
    uint64_t size = sim_below(limits[sim_below(SN_COUNT(limits))]), index = flow - flows;
    sennit_op_options options = {.size = sizeof options};
    if (size <= 2048 && sim_chance(300))
        options.flags = SENNIT_OP_INJECT;
    else if (sim_chance(200))
        options.flags = SENNIT_OP_MORE;
    int32_t status =
        sennit_tag_send(flow->endpoint, index << 48 | (uint64_t)flow->sent << 32 | size,
                        pattern + flow->sent % PATTERN_SHIFTS, size, &options, index);
    if (status == SENNIT_ERR_AGAIN)
        return;
    sim_ok(status);
    flow->sent++;
    from->unfinished += options.flags != SENNIT_OP_INJECT;
}

static void add_one(struct member *from, struct flow *flow)
{
    sim_ok(sennit_atomic(flow->key, (char *)&flow->word - (char *)flows, SENNIT_ATOMIC_ADD, 1, 0,
                         NULL, NULL, flow - flows));
    flow->atomics++;
    from->unfinished++;
}

static void send_burst(struct member *from, const struct member *to)
{
    struct flow *flow = flow_between(from, to);
    for (uint64_t count = 1 + sim_below(sim_chance(100) ? 60 : 4); count > 0; count--) {
        if (sim_chance(200))
            add_one(from, flow);
        else
            send_message(from, flow);
    }
}

/* ---- Mishaps ---- */

static void join(struct member *member, struct sim_node *node)
{
    *member = (struct member){.node = node};
    sim_ok(sennit_region_register(node->context, flows, sizeof flows, NULL, &member->region));
    post_receive(member);
}

/* A member that stops may give up on a peer that is paused, cut off or gone. */
static void restart(struct member *member)
{
    int32_t status = SENNIT_OK;
    if (sim_chance(500))
        sim_kill(member->node);
    else
        status = sim_stop(member->node, NULL);
    SIM_CHECK(status == SENNIT_OK || status == SENNIT_ERR_TIMED_OUT ||
              status == SENNIT_ERR_PEER_LOST);
    sim_ok(sennit_region_release(member->region));
    sim_restart(member->node);
    join(member, member->node);
}

/* A reliable carrier gives up on a peer that it cannot reach; a datagram one waits a while. */
static void befall(struct member *member, struct flow *flow)
{
    uint64_t choice = sim_below(violent ? 5 : 2);
    if (choice == 0)
        member->node->paused = !member->node->paused;
    else if (choice == 1 && (violent || !sim_network.reliable))
        member->node->side = !member->node->side;
    else if (choice == 2)
        restart(member);
    else if (choice == 3 && is_usable(flow))
        sim_ok(sennit_endpoint_abort(flow->endpoint));
    else if (choice == 4)
        pass(sim_below(3 * SN_SECOND));
}

/* ---- A run ---- */

static bool is_finished(void)
{
    for (uint32_t i = 0; i < member_count; i++) {
        if (members[i].unfinished > 0)
            return false;
    }
    for (uint32_t i = 0; i < flow_count && !violent; i++) {
        if (flows[i].received < flows[i].sent)
            return false;
    }
    return true;
}

static void finish(void)
{
    uint64_t deadline = sn_now() + 60 * SN_SECOND;
    for (uint32_t i = 0; i < member_count; i++) {
        members[i].node->paused = false;
        members[i].node->side = 0;
        take_completions(&members[i]);
    }
    while (!is_finished()) {
        SIM_CHECK(sn_now() < deadline);
        pass(10 * SN_MILLISECOND);
    }
    sim_network.loss = sim_network.queue_faults = sim_network.straggling = 0;
    pass((violent ? 8 : 2) * SN_SECOND);
    for (uint32_t i = 0; i < flow_count; i++) {
        SIM_CHECK(flows[i].word >= flows[i].atomics_succeeded && flows[i].word <= flows[i].atomics);
        SIM_CHECK(flows[i].received <= flows[i].sent);
    }
    for (uint32_t i = 0; i < member_count; i++)
        sim_check_idle(members[i].node->port);
    for (uint32_t i = 0; i < member_count; i++)
        sim_ok(sennit_region_release(members[i].region));
}

static void run(void)
{
    char settings[300];
    sim_draw_network();
    violent = sim_chance(400);
    member_count = 2 + (uint32_t)sim_below(MOST_MEMBERS - 1);
    flow_count = 0;
    for (uint32_t i = 0; i < member_count; i++) {
        snprintf(settings, sizeof settings, "%s %s", sim_draw_pool(),
                 violent ? "peer_timeout=1s connect_timeout=3s" : "");
        join(&members[i], sim_start(settings));
    }
    for (uint64_t turns = 10 + sim_below(60); turns > 0; turns--) {
        /* The first member talks most, so that its pool is contended. */
        uint64_t from = sim_chance(500) ? 0 : sim_below(member_count);
        uint64_t to = (from + 1 + sim_below(member_count - 1)) % member_count;
        if (sim_chance(100))
            befall(&members[to], members[to].flows[from]);
        else if (!members[from].node->paused)
            send_burst(&members[from], &members[to]);
        if (sim_chance(400))
            pass(sim_below(sim_chance(100) ? 20 * SN_MILLISECOND : 300 * SN_MICROSECOND));
    }
    finish();
}

static uint64_t trace_of(uint64_t seed)
{
    sim_begin(seed);
    run();
    uint64_t trace = sim_trace();
    sim_end();
    return trace;
}

int main(int argc, char **argv)
{
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (char)(i * i * 2654435761U >> 13);
    int status = sim_main(argc, argv, run, 300);
    /* A seed replays exactly, whatever ran before it. */
    for (uint64_t seed = 1; status == 0 && argc < 3 && seed <= 5; seed++) {
        uint64_t first = trace_of(seed), other = trace_of(seed + 1);
        SIM_CHECK(trace_of(seed) == first && other != first);
    }
    return status;
}
