/*
 * The actors of protocols.c, on wires that are damaged, reset and mended at random. One wire at a
 * time is spared, for long enough that the others' paths could come back. In a calm seed nothing
 * may fail. A violent one spares no wire, and has aborts and revoked regions too.
 */
#include "actor.h"
#include "wires.h"

static struct actor actors[2];
static struct dice dice;
static uint32_t spared;

static void pass(uint64_t time)
{
    for (uint64_t end = sn_now() + time; sim_step(end);) {
        for (size_t index = 0; index < SN_COUNT(actors); index++) {
            if (!sim_node_at(index)->paused && sim_chance(500))
                actor_poll(&actors[index]);
        }
    }
}

static void resume_all(void)
{
    for (size_t index = 0; index < SN_COUNT(actors); index++)
        sim_node_at(index)->paused = false;
}

/* Whether each of the actors' endpoints has a path on the wire that works. */
static bool all_could_rely_on(uint32_t wire)
{
    for (size_t i = 0; i < SN_COUNT(actors) * MOST_LINES; i++) {
        const struct line *line = &actors[i / MOST_LINES].lines[i % MOST_LINES];
        sennit_path_info path = {.size = sizeof path};
        bool found = !line->endpoint;
        for (uint32_t n = 0; !found && sennit_endpoint_path(line->endpoint, n, &path) == 0; n++)
            found = path.device[1] == (char)('0' + wire) && !(path.flags & SENNIT_PATH_DOWN);
        if (!found)
            return false;
    }
    return true;
}

static void spare_another(void)
{
    uint32_t wire = (uint32_t)sim_below(sim_wires.count);
    sim_wires.damage[wire] = SIM_SOUND;
    resume_all();
    pass(12 * SN_SECOND);
    if (all_could_rely_on(wire))
        spared = wire;
}

static void damage_a_wire(bool violent)
{
    static const enum sim_damage damages[] = {SIM_SOUND,
                                              SIM_SOUND,
                                              SIM_CUT,
                                              SIM_LOSES_FROM_EVEN_NODES,
                                              SIM_LOSES_FROM_ODD_NODES,
                                              SIM_LOSES_LARGE_PACKETS};
    uint32_t wire = (uint32_t)sim_below(sim_wires.count);
    if (wire == spared && !(violent && sim_chance(200)))
        return;
    if (sim_chance(200))
        sim_wire_reset(wire);
    else
        sim_wires.damage[wire] = damages[sim_below(SN_COUNT(damages))];
}

static void befall(size_t index, bool violent)
{
    struct sim_node *node = sim_node_at(index);
    struct line *line = node->paused ? NULL : actor_pick_line(&actors[index], &dice);
    uint64_t choice = sim_below(violent ? 12 : 10);
    if (choice == 0)
        node->paused = !node->paused;
    else if (choice < 3)
        actors[index].sweeping = !actors[index].sweeping;
    else if (choice < 5)
        spare_another();
    else if (choice < 10)
        damage_a_wire(violent);
    else if (choice == 10 && line && sim_chance(200))
        actor_abort_line(&actors[index], line);
    else if (choice == 11 && line)
        line_revoke(line);
}

static void take_turn(bool violent)
{
    size_t index = sim_below(SN_COUNT(actors));
    if (sim_chance(150))
        befall(index, violent);
    else if (!sim_node_at(index)->paused)
        actor_act(&actors[index], &dice);
    if (sim_chance(400))
        pass(sim_below(sim_chance(30) ? 3 * SN_SECOND : 200 * SN_MICROSECOND));
}

static void step_until(void *deadline)
{
    SIM_CHECK(sim_step(*(uint64_t *)deadline));
}

static void run(void)
{
    static struct census census;
    bool violent = sim_chance(300);
    census = (struct census){0};
    dice.state = sim_below(UINT64_MAX);
    spared = 0;
    sim_wires_begin(2 + (uint32_t)sim_below(SIM_WIRES_MOST - 1), sim_chance(500));
    for (uint32_t wire = 0; wire < sim_wires.count; wire++)
        sim_wires.delay[wire] = (1 + sim_below(100)) * SN_MICROSECOND;
    for (size_t index = 0; index < SN_COUNT(actors); index++) {
        struct plan plan = {.tight = sim_chance(500),
                            .largest = 40000,
                            .excuses = violent ? EXCUSE_LOSS : 0,
                            .census = &census};
        const struct sim_node *node =
            sim_start(plan.tight ? "stripe_threshold=4k receive_budget=64k envelope_limit=8"
                                 : "stripe_threshold=4k max_eager=6000");
        SIM_CHECK(actor_adopt(&actors[index], &plan, node->context, node->worker));
    }
    actor_connect(&actors[0], actors[1].address, actors[1].address_length);
    for (uint64_t turns = 50 + sim_below(250); turns > 0; turns--)
        take_turn(violent);

    resume_all();
    uint64_t deadline = sn_now() + 120 * SN_SECOND;
    actors_finish(actors, SN_COUNT(actors), step_until, &deadline);
    SIM_CHECK(violent || !census.lossy);
    census_check(&census);
    for (size_t index = 0; index < SN_COUNT(actors); index++) {
        sim_ok(sim_stop(sim_node_at(index), NULL));
        actor_forget(&actors[index]);
    }
    sim_wires_end();
}

int main(int argc, char **argv)
{
    return sim_main(argc, argv, run, 100);
}
