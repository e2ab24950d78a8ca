/*
 * Usage: faults TRANSPORTS VISITS
 *
 * Runs one session again and again. Each time another allocation or system call of the library
 * fails, up to VISITS different visits to each. A call may then fail and an endpoint may be lost,
 * but nothing may hang, leak or be corrupted, and the same workers must then work faultlessly.
 * A second session does the same to the calls that revoke, discard, close and abort.
 */
#include "actor.h"
#include "fault.h"
#include "host.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

enum {
    STEPS = 400,
    /* Enough to defeat the reserve of memory, and the first attempts to recover. */
    AFTERSHOCKS = 6
};

static struct actor actors[2];
static struct census census;
static char running[128];

static void name_the_fault(int signal_number)
{
    (void)signal_number;
    HOLDS(write(STDERR_FILENO, running, strlen(running)) >= 0);
}

static void sleep_on_both(void *argument)
{
    sennit_worker *workers[] = {actors[0].worker, actors[1].worker};
    (void)argument;
    EXPECT(sennit_worker_wait_any(workers, 2, 20 * SECOND) != SENNIT_ERR_TIMED_OUT,
           "The session hangs.");
}

static bool poll_both(void)
{
    bool first = actor_poll(&actors[0]), second = actor_poll(&actors[1]);
    return first || second;
}

static bool is_connecting(const struct actor *actor)
{
    for (const struct line *line = actor->lines; line < actor->lines + MOST_LINES; line++) {
        sennit_endpoint_info info = {.size = sizeof info};
        if (line->endpoint && sennit_endpoint_query(line->endpoint, &info) == SENNIT_OK &&
            info.state == SENNIT_STATE_CONNECTING)
            return true;
    }
    return false;
}

static void connect_every_way(void)
{
    actor_connect(&actors[0], actors[1].address, actors[1].address_length);
    actor_connect(&actors[0], actors[0].address, actors[0].address_length);
    if (actors[1].listener || actor_listen(&actors[1]))
        actor_dial(&actors[0], actors[1].port);
    for (bool worked = true; worked || is_connecting(&actors[0]); worked = poll_both()) {
        if (!worked)
            sleep_on_both(NULL);
    }
}

static void act(int steps)
{
    struct dice dice = {0};
    for (int step = 0; step < steps; step++) {
        actor_act(&actors[step % 2], &dice);
        actors[step % 2].sweeping = step % 200 > 120;
        if (step % 4 == 0)
            poll_both();
    }
}

static void work(int steps)
{
    act(steps);
    actors_finish(actors, 2, sleep_on_both, NULL);
}

static uint64_t losses(void)
{
    return actors[0].losses + actors[1].losses;
}

static void work_faultlessly_and_close(void)
{
    census = (struct census){0};
    uint64_t checked = actors[0].bytes_checked + actors[1].bytes_checked;
    actors[0].plan.excuses = actors[1].plan.excuses = 0;
    connect_every_way();
    HOLDS(actors[0].line_count == 3);
    work(STEPS / 10);
    census_check(&census);
    HOLDS(actors[0].bytes_checked + actors[1].bytes_checked > checked);
    actor_close(&actors[0]);
    actor_close(&actors[1]);
}

/* Each session arms this fault at the place that it is about. */
typedef void session(const char *transports, const struct site *site, unsigned visit,
                     unsigned aftershocks);

static void meet_and_work(const char *transports, const struct site *site, unsigned visit,
                          unsigned aftershocks)
{
    const struct plan plan = {.transports = transports,
                              .tight = true,
                              .largest = 20000,
                              .excuses = site ? EXCUSE_LOSS | EXCUSE_SHORTAGE : 0,
                              .census = &census};
    census = (struct census){0};
    fault_arm(site, visit, aftershocks);
    for (int i = 0; i < 2; i++) {
        while (!actor_open(&actors[i], &plan))
            HOLDS(fault_has_struck());
    }
    connect_every_way();
    bool struck_early = fault_has_struck();
    work(STEPS);
    fault_disarm();
    census_check(&census);
    if (site && site->allocates && aftershocks == 0 && !struck_early)
        EXPECT(losses() == 0, "One failed allocation has cost an open endpoint.");
    work_faultlessly_and_close();
}

static void part(const char *transports, const struct site *site, unsigned visit,
                 unsigned aftershocks)
{
    const struct plan plan = {.transports = transports,
                              .tight = true,
                              .largest = 20000,
                              .excuses = EXCUSE_LOSS | (site ? EXCUSE_SHORTAGE : 0),
                              .census = &census};
    census = (struct census){0};
    HOLDS(actor_open(&actors[0], &plan) && actor_open(&actors[1], &plan));
    connect_every_way();
    act(STEPS / 10);
    fault_arm(site, visit, aftershocks);
    line_revoke(&actors[1].lines[0]);
    actor_bind_bare(&actors[1], SENNIT_OP_DISCARD);
    act(STEPS / 10);
    actor_close_worker(&actors[0], SENNIT_FOREVER, SENNIT_LEVEL_DELIVERED);
    poll_both();
    actor_abort_worker(&actors[1]);
    work(0);
    fault_disarm();
    census_check(&census);
    actor_bind_bare(&actors[1], 0);
    work_faultlessly_and_close();
}

/* The first visits set things up, and each is different. The rest are spread out. */
static unsigned choose_visit(const struct site *site, unsigned turn, unsigned turns)
{
    unsigned early = (turns + 1) / 2;
    if (turn < early || site->most_visits <= turns)
        return turn + 1;
    return early + (turn - early + 1) * (site->most_visits - early) / (turns - early + 1);
}

static void strike_everywhere(session *play, const char *name, const char *transports,
                              unsigned turns)
{
    unsigned struck = 0;
    int descriptors = count_descriptors();
    site_count = 0;
    play(transports, NULL, 0, 0);
    size_t known = site_count;
    for (const struct site *site = sites; site < sites + known; site++) {
        for (unsigned turn = 0; turn < turns && turn < site->most_visits; turn++) {
            unsigned visit = choose_visit(site, turn, turns);
            for (unsigned shocks = 0; shocks <= site->allocates * AFTERSHOCKS;
                 shocks += AFTERSHOCKS) {
                snprintf(running, sizeof running,
                         "The fault was in %s at %p while %s, visit %u, with %u aftershocks.\n",
                         site->function, site->caller, name, visit, shocks);
                play(transports, site, visit, shocks);
                struck += fault_has_struck();
                HOLDS(count_descriptors() == descriptors);
            }
        }
    }
    printf("%s, %s: %u faults struck at %zu places.\n", transports, name, struck, known);
    HOLDS(struck >= known);
}

int main(int count, char **arguments)
{
    unsigned turns = count == 3 ? (unsigned)strtoul(arguments[2], NULL, 10) : 0;
    if (turns == 0) {
        fputs("Usage: faults TRANSPORTS VISITS\n", stderr);
        return 2;
    }
    sigaction(SIGABRT, &(struct sigaction){.sa_handler = name_the_fault}, NULL);
    strike_everywhere(meet_and_work, "working", arguments[1], turns);
    strike_everywhere(part, "parting", arguments[1], turns);
    return 0;
}
