/* Pairs of processes that share CPUs and block when they wait, beside the same on plain sockets. */
#include "support.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    ROUNDS = 5,
    MOST_PAIRS = 32,
    /* A run has about this many round trips in all, and moves at most about this much. */
    ROUND_TRIPS = 30000,
    BYTES = 200 << 20
};

struct crowd {
    const char *transport;
    int cpus, pairs;
    size_t size;
};

struct player {
    /* -1 for one that uses Sennit. */
    int socket;
    struct side side;
    sennit_endpoint *to;
    char *ball;
    size_t size;
};

static int round_trips(struct crowd crowd)
{
    return 1 + (int)(BYTES / (crowd.size + BYTES / ROUND_TRIPS)) / crowd.pairs;
}

static void take_ball(const struct player *player)
{
    if (player->socket < 0) {
        must(sennit_tag_recv(player->side.worker, NULL, 1, UINT64_MAX, player->ball, player->size,
                             NULL, 0));
        finish(&player->side, 1);
    } else if (recv(player->socket, player->ball, player->size, MSG_WAITALL) !=
               (ssize_t)player->size) {
        die("recv");
    }
}

static void hit_ball(const struct player *player)
{
    if (player->socket < 0) {
        must(sennit_tag_send(player->to, 1, player->ball, player->size, NULL, 0));
        finish(&player->side, 1);
    } else if (send(player->socket, player->ball, player->size, MSG_NOSIGNAL) !=
               (ssize_t)player->size) {
        die("send");
    }
}

static void play(const struct player *player, bool serves, int count)
{
    for (int i = 0; i < count; i++) {
        if (serves)
            hit_ball(player);
        take_ball(player);
        if (!serves)
            hit_ball(player);
    }
}

/* The rival of shm is a Unix socket. */
static void run_pair(struct crowd crowd, bool on_sockets, struct partner umpire)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
        die("socketpair");
    struct partner partner = fork_partner();
    bool serves = partner.pid != 0;
    struct player player = {.socket = -1, .ball = calloc(1, crowd.size), .size = crowd.size};
    if (on_sockets) {
        player.socket = strcmp(crowd.transport, "tcp") == 0 ? partner.socket : ends[serves];
    } else {
        player.side = open_side(crowd.transport);
        player.to = connect_sides(partner, &player.side, 1);
    }
    play(&player, serves, 2);
    if (serves) {
        trade(umpire, 0);
        trade(umpire, 0);
    }
    play(&player, serves, round_trips(crowd));
    if (serves)
        trade(umpire, 0);
    free(player.ball);
    join_partner(partner);
    join_partner(umpire);
}

static void hear_from_all(const struct partner *pairs, int count)
{
    for (int i = 0; i < count; i++)
        trade(pairs[i], 0);
}

/* Messages a second, in all. */
static double rate(struct crowd crowd, bool on_sockets)
{
    struct partner pairs[MOST_PAIRS] = {0};
    for (int i = 0; i < crowd.pairs; i++) {
        if ((pairs[i] = fork_partner()).pid == 0)
            run_pair(crowd, on_sockets, pairs[i]);
    }
    hear_from_all(pairs, crowd.pairs);
    double start = now_ns();
    hear_from_all(pairs, crowd.pairs);
    hear_from_all(pairs, crowd.pairs);
    double elapsed = now_ns() - start;
    for (int i = 0; i < crowd.pairs; i++)
        join_partner(pairs[i]);
    return 2e9 * crowd.pairs * round_trips(crowd) / elapsed;
}

static void report(struct crowd crowd)
{
    double ours[ROUNDS], ratios[ROUNDS];
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int cpu = 0; cpu < crowd.cpus; cpu++)
        CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) < 0)
        die("sched_setaffinity");
    for (int round = 0; round < ROUNDS; round++) {
        ours[round] = rate(crowd, false);
        ratios[round] = ours[round] / rate(crowd, true);
    }
    printf(
        "%s, %2d processes on %d CPUs, %7zu bytes: %7.0f messages a second, %.2f times sockets'\n",
        crowd.transport, 2 * crowd.pairs, crowd.cpus, crowd.size, median(ours, ROUNDS),
        median(ratios, ROUNDS));
    (void)fflush(stdout);
}

int main(void)
{
    static const size_t sizes[] = {8, 4096, 65536, 1 << 20};
    static const struct crowd crowds[] = {
        {"shm", 1, 1, 0}, {"shm", 2, 8, 0}, {"shm", 2, MOST_PAIRS, 0}, {"tcp", 2, 8, 0}};
    for (size_t i = 0; i < sizeof crowds / sizeof *crowds; i++) {
        struct crowd crowd = crowds[i];
        for (size_t j = 0; j < sizeof sizes / sizeof *sizes; j++) {
            crowd.size = sizes[j];
            report(crowd);
        }
    }
    return 0;
}
