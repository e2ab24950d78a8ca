/* A sender leaves at a random moment, on a drawn network with drawn pools. See farewell.h. */
#include "farewell.h"
#include "sim.h"

static struct farewell farewell;
static struct farewell_totals totals;
static struct receiver receiver;
static struct sim_node *receiving;

static void let_receiver_work(void)
{
    while (receiver_poll(&receiver)) {
    }
    receiving->paused = receiver_is_paused(&receiver) && !farewell.progresses_in_pause;
}

/* The end of a pause wakes no node, so a step must not pass it. */
static void step(sennit_worker *worker, int64_t time)
{
    uint64_t end = sn_now() + (uint64_t)time;
    (void)worker;
    sim_step(receiver_is_paused(&receiver) ? sn_min(end, (uint64_t)receiver.resumes_at) : end);
    let_receiver_work();
}

/* Nothing may fail where the receiver never pauses, so there the timeouts are the usual ones. */
static struct sim_node *start(void)
{
    char settings[300];
    const char *pool = sim_draw_pool();
    snprintf(settings, sizeof settings, "%s%s%s", pool,
             sim_chance(300) ? " receive_budget=64k envelope_limit=8" : "",
             farewell.pause > 0 ? " peer_timeout=" FAREWELL_PEER_TIMEOUT
                                  " close_timeout=" FAREWELL_CLOSE_TIMEOUT
                                : "");
    return sim_start(settings);
}

static void run(void)
{
    struct dice dice = {.state = sim_below(UINT64_MAX)};
    farewell_draw(&farewell, &dice, false);
    if (sim_chance(100))
        farewell_make_harsh(&farewell, farewell.gesture, false);
    sim_draw_network();
    struct sim_node *sending = start();
    receiving = start();
    receiver = (struct receiver){.farewell = &farewell, .worker = receiving->worker};
    farewell_send(&farewell, sending->worker, sim_connect(sending, receiving), step);
    farewell_destroyed(&farewell, sim_stop(sending, let_receiver_work));
    let_receiver_work();
    for (uint64_t deadline = sn_now() + 60 * SN_SECOND; !receiver_is_done(&receiver);) {
        SIM_CHECK(sn_now() < deadline);
        step(NULL, SN_SECOND);
    }
    farewell_check(&farewell, &totals);
}

int main(int argc, char **argv)
{
    int status = sim_main(argc, argv, run, 400);
    printf("%" PRIu64 " messages were received, and %" PRIu64 " senders were told of a loss.\n",
           totals.received, totals.reported_losses);
    SIM_CHECK(totals.farewells < 50 || (totals.received > 0 && totals.reported_losses > 0));
    return status;
}
