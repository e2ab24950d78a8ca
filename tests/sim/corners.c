/* Sequences that drawn runs meet too seldom. */
#include "sim.h"

#include "transport/pooled/pooled.h"

static struct sim_node *a, *b;
static sennit_endpoint *endpoint;

static void pass(uint64_t time)
{
    for (uint64_t deadline = sn_now() + time; sim_step(deadline);) {
    }
}

static void start_pair(bool reliable, const char *settings)
{
    sim_network.reliable = reliable;
    a = sim_start(settings);
    b = sim_start(settings);
    endpoint = sim_connect(a, b);
    pass(100 * SN_MILLISECOND);
}

static int32_t status_of_endpoint(void)
{
    sennit_endpoint_info info = {.size = sizeof info};
    sim_ok(sennit_endpoint_query(endpoint, &info));
    return info.status;
}

static struct sn_pooled_link *link_of(const struct sim_node *node)
{
    struct sn_pooled_link *link = sn_ids_in_use(&node->port->links, 0);
    for (uint32_t index = 1; !link; index++)
        link = sn_ids_in_use(&node->port->links, index);
    return link;
}

static void exchange(uint64_t count)
{
    static char sent[3000], received[sizeof sent];
    sennit_completion completion;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t deadline = sn_now() + 10 * SN_SECOND;
        memset(sent, (int)i, sizeof sent);
        sim_ok(sennit_tag_recv(b->worker, NULL, i, UINT64_MAX, received, sizeof sent, NULL, 0));
        sim_ok(sennit_tag_send(endpoint, i, sent, sizeof sent, NULL, 0));
        while (!sim_poll(b, &completion) || completion.kind != SENNIT_KIND_TAG_RECV)
            SIM_CHECK(sim_step(deadline));
        SIM_CHECK(completion.status == SENNIT_OK && memcmp(sent, received, sizeof sent) == 0);
    }
}

static void a_busy_peer_is_not_dead_but_its_successor_says_that_it_is(void)
{
    start_pair(true, "");
    b->paused = true;
    pass(20 * SN_SECOND);
    SIM_CHECK(status_of_endpoint() == SENNIT_OK);
    sim_kill(b);
    sim_restart(b);
    pass(20 * SN_SECOND);
    SIM_CHECK(status_of_endpoint() == SENNIT_ERR_PEER_LOST);
}

static void a_workers_own_absence_is_not_its_peers_silence(void)
{
    start_pair(false, "keepalive_interval=off");
    sim_network.loss = 1000;
    sim_ok(sennit_tag_send(endpoint, UINT64_MAX, "lost", 4, NULL, 0));
    pass(SN_MILLISECOND);
    a->paused = true;
    pass(60 * SN_SECOND);
    a->paused = false;
    sim_network.loss = 0;
    exchange(1);
}

static void numbers_and_stamps_wrap(void)
{
    start_pair(false, "pool_window=32");
    link_of(a)->next_to_send = link_of(b)->next_to_receive = UINT32_MAX - 50;
    link_of(a)->stamp = link_of(b)->echo = UINT16_MAX - 50;
    link_of(a)->borrower.request = UINT8_MAX - 1;
    sim_network.loss = sim_network.duplication = 200;
    exchange(200);
    SIM_CHECK(link_of(a)->next_to_send < 1000 && a->port->retransmissions > 0);
}

static void a_keepalive_round_probes_only_its_batch(void)
{
    enum {
        PEERS = 5
    };
    a = sim_start("keepalive_batch=2");
    for (int i = 0; i < PEERS; i++)
        sim_connect(a, sim_start("keepalive_interval=off"));
    pass(1500 * SN_MILLISECOND);
    a->side = 1;
    for (uint32_t round = 1; round <= 3; round++) {
        uint32_t probing = 0;
        pass(SN_SECOND);
        for (uint32_t index = 0; index < a->port->links.count; index++) {
            const struct sn_pooled_link *link = sn_ids_in_use(&a->port->links, index);
            probing += link && link->activity && link->activity->probing;
        }
        SIM_CHECK(probing == sn_min(2 * round, PEERS));
    }
}

static void a_stale_grant_is_ignored(void)
{
    start_pair(false, "");
    struct sn_borrower *borrower = &link_of(a)->borrower;
    uint16_t credits = borrower->credits;
    SIM_CHECK(!sn_scheduler_grant(&a->port->scheduler, borrower, borrower->request, 100));
    sn_scheduler_ask(borrower);
    SIM_CHECK(!sn_scheduler_grant(&a->port->scheduler, borrower, borrower->request - 1, 100));
    SIM_CHECK(borrower->credits == credits);
    SIM_CHECK(sn_scheduler_grant(&a->port->scheduler, borrower, borrower->request, 100));
    SIM_CHECK(borrower->credits == 100);
}

static void unequal_windows_fall_quiet(void)
{
    a = sim_start("keepalive_interval=off pool_window=512");
    b = sim_start("keepalive_interval=off pool_window=32");
    endpoint = sim_connect(a, b);
    exchange(500);
    pass(SN_SECOND);
    uint64_t sent = a->packets_sent;
    pass(SN_SECOND);
    SIM_CHECK(a->packets_sent == sent && link_of(a)->borrower.request > 1);
}

static void a_very_old_duplicate_does_not_pass_for_the_newest(void)
{
    start_pair(false, "");
    struct sn_packet_head head = sn_pooled_head(link_of(a), SN_PACKET_DATA);
    uint16_t echo = link_of(b)->echo;
    head.sequence -= 40000;
    head.stamp -= 40000;
    sn_iface_receive(b->port->ifaces[0], (const char *)&head, sizeof head, NULL);
    SIM_CHECK(link_of(b)->echo == echo);
    exchange(1);
}

static void a_shortage_of_packets_only_stalls(void)
{
    static char bytes[SN_MIB];
    sennit_completion completion;
    sim_network.most_packets = 8;
    start_pair(false, "");
    sim_ok(sennit_tag_recv(b->worker, NULL, 0, 0, bytes, sizeof bytes, NULL, 0));
    sim_ok(sennit_tag_send(endpoint, 0, bytes, sizeof bytes, NULL, 0));
    pass(SN_SECOND);
    SIM_CHECK(sim_poll(a, &completion) && completion.kind == SENNIT_KIND_TAG_SEND);
    SIM_CHECK(completion.status == SENNIT_OK);
}

static void waiting_for_a_dead_peers_grant_needs_no_keepalive(void)
{
    static char bytes[3000];
    start_pair(true, "keepalive_interval=off pool_window=32");
    b->paused = true;
    for (int i = 0; i < 40; i++)
        sim_ok(sennit_tag_send(endpoint, 0, bytes, sizeof bytes, NULL, 0));
    pass(SN_SECOND);
    SIM_CHECK(link_of(a)->borrower.credits == 0 && status_of_endpoint() == SENNIT_OK);
    sim_kill(b);
    pass(2 * SN_SECOND);
    SIM_CHECK(status_of_endpoint() == SENNIT_ERR_PEER_LOST);
}

static void a_busy_peer_hides_no_others_death(void)
{
    sim_network.reliable = true;
    for (int victim = 0; victim < 2; victim++) {
        struct sim_node *peers[] = {sim_start("keepalive_interval=off"),
                                    sim_start("keepalive_interval=off")};
        a = sim_start("");
        sennit_endpoint *endpoints[] = {sim_connect(a, peers[0]), sim_connect(a, peers[1])};
        pass(100 * SN_MILLISECOND);
        peers[!victim]->paused = peers[!victim]->full = true;
        sim_kill(peers[victim]);
        pass(2500 * SN_MILLISECOND);
        for (int i = 0; i < 2; i++) {
            endpoint = endpoints[i];
            SIM_CHECK(status_of_endpoint() == (i == victim ? SENNIT_ERR_PEER_LOST : SENNIT_OK));
        }
    }
}

int main(void)
{
    static void (*const cases[])(void) = {
        a_busy_peer_is_not_dead_but_its_successor_says_that_it_is,
        a_workers_own_absence_is_not_its_peers_silence,
        numbers_and_stamps_wrap,
        a_keepalive_round_probes_only_its_batch,
        a_stale_grant_is_ignored,
        unequal_windows_fall_quiet,
        a_very_old_duplicate_does_not_pass_for_the_newest,
        a_shortage_of_packets_only_stalls,
        waiting_for_a_dead_peers_grant_needs_no_keepalive,
        a_busy_peer_hides_no_others_death,
    };
    for (size_t i = 0; i < SN_COUNT(cases); i++) {
        sim_begin(1);
        cases[i]();
        sim_end();
    }
    return 0;
}
