/*
 * Every protocol at once, over a network that loses, copies and reorders. The actors check that
 * each operation ends once, that messages match in order and that the budgets hold; the census
 * then checks that nothing is missing. A calm seed may have no failure at all. A violent one has
 * aborts, hasty closes, closed workers, revoked regions, partitions and kills.
 */
#include "actor.h"
#include "sim.h"

enum {
    MOST_ACTORS = 4
};

static struct actor actors[MOST_ACTORS];
static size_t actor_count;
static struct dice dice;
/* Only the first actor acts, and only towards the second, which so fills up to its budgets. */
static bool lopsided;

static void adopt(size_t index, const struct plan *plan)
{
    const struct sim_node *node = sim_node_at(index);
    SIM_CHECK(actor_adopt(&actors[index], plan, node->context, node->worker));
}

static void start(size_t index, struct plan plan)
{
    char settings[300];
    plan.tight = sim_chance(700);
    snprintf(settings, sizeof settings, "%s max_eager=%d%s%s", sim_draw_pool(),
             sim_chance(500) ? 500 : 6000, plan.tight ? " receive_budget=64k envelope_limit=8" : "",
             plan.excuses ? " peer_timeout=1s connect_timeout=3s" : "");
    sim_start(settings);
    adopt(index, &plan);
}

/* What a killed actor had been sent is lost with it, whatever its senders were told. */
static void kill_and_replace(size_t index)
{
    struct plan plan = actors[index].plan;
    plan.census->lossy = plan.census->has_deaths = true;
    sim_kill(sim_node_at(index));
    actor_forget(&actors[index]);
    sim_restart(sim_node_at(index));
    adopt(index, &plan);
}

static void befall(size_t index, bool violent)
{
    struct sim_node *node = sim_node_at(index);
    struct actor *actor = &actors[index];
    struct line *line = node->paused ? NULL : actor_pick_line(actor, &dice);
    uint64_t choice = sim_below(violent ? 11 : 4);
    if (choice == 0)
        node->paused = !node->paused;
    else if (choice < 3)
        actor->sweeping = !actor->sweeping;
    else if (choice == 3 && line)
        actor_close_line(actor, line, SENNIT_FOREVER);
    else if (choice == 4 && line)
        actor_close_line(actor, line, 1 + (int64_t)sim_below(SN_MILLISECOND));
    else if (choice == 5 && line)
        actor_abort_line(actor, line);
    else if (choice == 6)
        node->side = !node->side;
    else if (choice == 7)
        kill_and_replace(index);
    else if (choice == 8 && line)
        line_revoke(line);
    else if (choice == 9 && line)
        actor_close_worker(actor, 0, (uint32_t)sim_below(2));
    else if (choice == 10 && line)
        actor_abort_worker(actor);
}

static void pass(uint64_t time)
{
    for (uint64_t end = sn_now() + time; sim_step(end);) {
        for (size_t index = 0; index < actor_count; index++) {
            if (!sim_node_at(index)->paused && sim_chance(500))
                actor_poll(&actors[index]);
        }
    }
}

static void take_turn(bool violent)
{
    size_t index = lopsided ? 0 : sim_below(actor_count);
    struct actor *actor = &actors[index];
    const struct actor *other = &actors[lopsided ? 1 : sim_below(actor_count)];
    if (sim_chance(60))
        befall(index, violent);
    else if (sim_node_at(index)->paused)
        return;
    else if (sim_chance(actor->line_count == 0 ? 1000 : 30))
        actor_connect(actor, other->address, other->address_length);
    else
        actor_act(actor, &dice);
    if (sim_chance(300))
        pass(sim_below(violent && sim_chance(10) ? 2 * SN_SECOND : SN_MILLISECOND));
}

static void step_until(void *deadline)
{
    SIM_CHECK(sim_step(*(uint64_t *)deadline));
}

static void run(void)
{
    static struct census census;
    bool violent = sim_chance(400);
    lopsided = sim_chance(200);
    census = (struct census){0};
    dice.state = sim_below(UINT64_MAX);
    sim_draw_network();
    actor_count = 2 + sim_below(MOST_ACTORS - 1);
    for (size_t index = 0; index < actor_count; index++)
        start(index, (struct plan){.largest = 12000,
                                   .excuses = violent ? EXCUSE_LOSS : 0,
                                   .census = &census});
    for (uint64_t turns = 20 + sim_below(200); turns > 0; turns--)
        take_turn(violent);

    for (size_t index = 0; index < actor_count; index++) {
        sim_node_at(index)->paused = false;
        sim_node_at(index)->side = 0;
    }
    uint64_t deadline = sn_now() + 120 * SN_SECOND;
    actors_finish(actors, actor_count, step_until, &deadline);
    SIM_CHECK(violent || !census.lossy);
    census_check(&census);
    for (size_t index = 0; index < actor_count; index++) {
        sim_ok(sim_stop(sim_node_at(index), NULL));
        actor_forget(&actors[index]);
    }
}

int main(int argc, char **argv)
{
    return sim_main(argc, argv, run, 300);
}
