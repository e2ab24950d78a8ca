/*
 * Usage: soak SECONDS [TRANSPORTS]
 *
 * Sixteen actors, each a process, connect, work, close and abort at random. Half of them are also
 * stopped, killed and replaced. After each round all close their endpoints and rest; then each must
 * have the descriptors that it began with, and those that are never killed must not have grown.
 * A close waits for every operation, so one that hangs between two of those holds up the rest.
 *
 * Beside them, couples of processes play one farewell after another; see farewell.h.
 */
#include "actor.h"
#include "couple.h"
#include "host.h"

#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* If no operation of any actor ends for this long, they hang, even on a loaded machine. */
#define PATIENCE (90 * SECOND)

enum {
    PROCESSES = 16,
    ELDERS = 8,
    /* So even the shortest soak has every harsh farewell. */
    COUPLES = WAYS_TO_LEAVE,
    ROUNDS = 6,
    /* Pools and tables keep their largest size, which a later round may still raise a little. */
    HEAP_SLACK = 256 * 1024
};

struct seat {
    /* Odd while the address is being written, or its process is being replaced. */
    _Atomic uint32_t edition;
    uint8_t address[sizeof((struct actor){0}.address)];
    uint32_t address_length, port;
    /* The latest rounds after which it has closed everything, and has been measured. */
    _Atomic int finished, measured;
    uint64_t heap[ROUNDS + 1], resident[ROUNDS + 1];
    _Atomic uint64_t identity;
    pid_t process;
};

static struct board {
    /* The round that is being played; the latest that is over; and the latest that all finished. */
    _Atomic int round, over, finished;
    _Atomic uint64_t successes, failures, bytes_checked, connections;
    struct seat seats[PROCESSES];
    struct farewell_totals couples[COUPLES];
} * board;

static const char *transports;
static bool is_elder;

/* ---- An actor's process ---- */

static uint64_t resident_bytes(void)
{
    char line[256], *rest;
    FILE *file = fopen("/proc/self/statm", "r");
    HOLDS(file && fgets(line, sizeof line, file) && (rest = strchr(line, ' ')));
    fclose(file);
    return strtoull(rest, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static void call_someone(struct actor *actor, struct dice *dice)
{
    const struct seat *seat = &PICK(dice, board->seats);
    uint8_t address[sizeof seat->address];
    uint32_t edition = seat->edition, length = seat->address_length, port = seat->port;
    memcpy(address, seat->address, sizeof address);
    atomic_thread_fence(memory_order_acquire);
    if (length == 0 || edition % 2 != 0 || edition != seat->edition)
        return;
    if (one_in(dice, 3))
        actor_dial(actor, port);
    else
        actor_connect(actor, address, length);
}

/* The elders are never killed, and never abort. */
static bool is_mortal(uint64_t identity)
{
    for (const struct seat *seat = board->seats; seat < board->seats + ELDERS; seat++) {
        if (identity != 0 && identity == seat->identity)
            return false;
    }
    return true;
}

static void take_turn(struct actor *actor, struct dice *dice)
{
    struct line *line = actor_pick_line(actor, dice);
    if (actor->line_count < 4 && one_in(dice, 4))
        call_someone(actor, dice);
    else if (line && one_in(dice, 100))
        actor_close_line(actor, line, SENNIT_FOREVER);
    else if (line && !is_elder && one_in(dice, 200))
        actor_abort_line(actor, line);
    else if (line && !is_elder && one_in(dice, 200))
        line_revoke(line);
    actor->sweeping = actor->sweeping ? !one_in(dice, 100) : one_in(dice, 10);
    for (int i = 0; i < 4; i++)
        actor_act(actor, dice);
}

static void play(struct actor *actor, struct dice *dice, int round)
{
    int64_t next_turn = 0;
    while (board->over < round) {
        if (now() >= next_turn) {
            take_turn(actor, dice);
            next_turn = now() + (int64_t)roll(dice, 40 * MILLISECOND);
        }
        int64_t left = next_turn - now();
        if (!actor_poll(actor) && left > 0)
            sennit_worker_wait(actor->worker, left);
    }
}

static void doze(void *argument)
{
    struct actor *actor = argument;
    static uint64_t reported;
    board->successes += actor->successes - reported;
    reported = actor->successes;
    sennit_worker_wait(actor->worker, 20 * MILLISECOND);
}

/* Peers may still be connecting, until all have finished. The parent notices a hang. */
static void rest(struct actor *actor, struct seat *seat, int round, int descriptors)
{
    while (board->round == round) {
        bool all_finished = board->finished == round;
        doze(actor);
        actors_finish(actor, 1, doze, actor);
        seat->finished = round;
        if (all_finished && seat->measured != round && count_descriptors() == descriptors) {
            seat->heap[round] = heap_in_use();
            seat->resident[round] = resident_bytes();
            seat->measured = round;
        }
    }
}

static int run_actor(int place, uint64_t seed)
{
    static struct actor actor;
    struct seat *seat = &board->seats[place];
    struct dice dice = {.state = seed};
    const struct plan plan = {.transports = transports       ? transports
                                            : place % 3 == 0 ? "tcp"
                                                             : "self,shm,tcp",
                              .tight = place % 2,
                              .largest = 300000,
                              .excuses = EXCUSE_LOSS,
                              .is_mortal = is_mortal};
    sennit_worker_info info = {.size = sizeof info};
    HOLDS(actor_open(&actor, &plan) && actor_listen(&actor));
    HOLDS(sennit_worker_query(actor.worker, &info) == SENNIT_OK);
    seat->identity = info.identity;
    is_elder = place < ELDERS;
    int descriptors = count_descriptors();
    memcpy(seat->address, actor.address, actor.address_length);
    seat->address_length = actor.address_length;
    seat->port = actor.port;
    seat->edition++;
    for (int round = board->round; round <= ROUNDS; round++) {
        play(&actor, &dice, round);
        rest(&actor, seat, round, descriptors);
    }
    board->failures += actor.failures;
    board->bytes_checked += actor.bytes_checked;
    board->connections += actor.lines_opened;
    actor_close(&actor);
    return 0;
}

/* ---- A couple's process ---- */

/* It lives as long as the actors, since the parent takes an earlier end for a failure. */
static int run_couple(int place, uint64_t seed)
{
    struct dice dice = {.state = seed};
    for (uint64_t number = (uint64_t)place; number < COUPLES || board->over < ROUNDS;
         number += COUPLES)
        couple_play(number, transports, &dice, &board->couples[place]);
    while (board->round <= ROUNDS)
        nanosleep(&(struct timespec){.tv_nsec = 10 * MILLISECOND}, NULL);
    return 0;
}

/* ---- The parent ---- */

static void start(int place, struct dice *dice)
{
    uint64_t seed = roll(dice, 0);
    board->seats[place].edition |= 1;
    pid_t child = fork_bound_child();
    if (child == 0)
        exit(run_actor(place, seed));
    board->seats[place].process = child;
}

static void start_couples(struct dice *dice)
{
    for (int place = 0; place < COUPLES; place++) {
        uint64_t seed = roll(dice, 0);
        if (fork_bound_child() == 0)
            exit(run_couple(place, seed));
    }
}

static void watch_for(int64_t time)
{
    nanosleep(&(struct timespec){time / SECOND, time % SECOND}, NULL);
    EXPECT(waitpid(-1, NULL, WNOHANG) == 0, "An actor or a couple has ended by itself.");
}

/* Returns whether it killed one. */
static bool strike(struct dice *dice)
{
    int place = ELDERS + (int)roll(dice, PROCESSES - ELDERS), status;
    pid_t victim = board->seats[place].process;
    if (one_in(dice, 3)) {
        kill(victim, SIGSTOP);
        watch_for((int64_t)roll(dice, 200 * MILLISECOND));
    }
    if (one_in(dice, 4))
        return kill(victim, SIGCONT) != 0;
    kill(victim, SIGKILL);
    HOLDS(waitpid(victim, &status, 0) == victim && WIFSIGNALED(status) &&
          WTERMSIG(status) == SIGKILL);
    start(place, dice);
    return true;
}

static void await_all(int round, bool measured)
{
    int64_t deadline = now() + PATIENCE;
    uint64_t successes = 0;
    for (int place = 0; place < PROCESSES; place++) {
        const struct seat *seat = &board->seats[place];
        while ((measured ? seat->measured : seat->finished) != round) {
            if (board->successes != successes)
                deadline = now() + PATIENCE;
            successes = board->successes;
            EXPECT(now() < deadline, "Actor %d %s.", place,
                   measured ? "has leaked descriptors" : "hangs while it closes");
            watch_for(10 * MILLISECOND);
        }
    }
}

static void report_round(int round, uint64_t kills)
{
    uint64_t heap = 0, resident = 0;
    for (const struct seat *seat = board->seats; seat < board->seats + ELDERS; seat++) {
        heap += seat->heap[round];
        resident += seat->resident[round];
        EXPECT(round <= ROUNDS / 2 || seat->heap[round] <= seat->heap[ROUNDS / 2] + HEAP_SLACK,
               "A heap has grown from %" PRIu64 " to %" PRIu64 " bytes.", seat->heap[ROUNDS / 2],
               seat->heap[round]);
    }
    printf("round %d: %" PRIu64 " kills so far; a survivor has on average %" PRIu64
           " KiB of heap in use and %" PRIu64 " KiB resident\n",
           round, kills, heap / ELDERS / 1024, resident / ELDERS / 1024);
    fflush(stdout);
}

static void report_couples(void)
{
    struct farewell_totals sum = {0};
    for (int place = 0; place < COUPLES; place++) {
        sum.farewells += board->couples[place].farewells;
        sum.received += board->couples[place].received;
        sum.reported_losses += board->couples[place].reported_losses;
    }
    printf("%" PRIu64 " senders left: %" PRIu64 " messages were received, and %" PRIu64
           " senders were told of a loss.\n",
           sum.farewells, sum.received, sum.reported_losses);
    HOLDS(sum.received > 0);
}

int main(int count, char **arguments)
{
    struct dice dice = {0};
    uint64_t kills = 0;
    int64_t seconds = count > 1 ? strtol(arguments[1], NULL, 10) : 0;
    if (seconds <= 0 || count > 3) {
        fputs("Usage: soak SECONDS [TRANSPORTS]\n", stderr);
        return 2;
    }
    transports = arguments[2];
    enter_private_network();
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    HOLDS(board != MAP_FAILED);
    board->round = 1;
    for (int place = 0; place < PROCESSES; place++)
        start(place, &dice);
    start_couples(&dice);
    for (int round = 1; round <= ROUNDS; board->round = ++round) {
        for (int64_t end = now() + seconds * SECOND / ROUNDS; now() < end; kills += strike(&dice))
            watch_for((int64_t)roll(&dice, 400 * MILLISECOND));
        board->over = round;
        await_all(round, false);
        board->finished = round;
        await_all(round, true);
        report_round(round, kills);
    }
    for (int status; wait(&status) > 0;)
        HOLDS(WIFEXITED(status) && WEXITSTATUS(status) == 0);
    printf("At least %" PRIu64 " endpoints, %" PRIu64 " successes, %" PRIu64
           " explained failures and %" PRIu64 " MiB checked.\n",
           board->connections, board->successes, board->failures, board->bytes_checked >> 20);
    report_couples();
    HOLDS(kills > 0 && board->successes > 0 && board->bytes_checked > 0);
    return 0;
}
