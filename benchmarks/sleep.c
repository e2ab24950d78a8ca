/* Ping-pongs whose processes sleep, beside the same on blocking TCP sockets. */
#include "support.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

enum {
    ROUNDS = 21,
    ROUND_TRIPS = 1000
};

enum way {
    BLOCKING_SOCKET,
    /* As an event loop does: arm, and sleep on the descriptor. */
    DESCRIPTOR
};

struct player {
    struct partner partner;
    struct side side;
    sennit_endpoint *to;
};

static void await_on_descriptor(const struct side *side)
{
    struct pollfd ready = {.fd = side->descriptor, .events = POLLIN};
    for (sennit_completion done = {0}; done.kind != SENNIT_KIND_TAG_RECV;) {
        if (must(sennit_queue_poll(side->queue, &done, sizeof done, 1)) == 0 &&
            sennit_worker_arm(side->worker) == SENNIT_OK)
            poll(&ready, 1, -1);
    }
}

static void take_ball(const struct player *player, enum way way)
{
    uint64_t ball;
    if (way == BLOCKING_SOCKET) {
        if (recv(player->partner.socket, &ball, sizeof ball, MSG_WAITALL) != sizeof ball)
            die("recv");
        return;
    }
    must(sennit_tag_recv(player->side.worker, NULL, 1, UINT64_MAX, &ball, sizeof ball, NULL, 0));
    await_on_descriptor(&player->side);
}

static void hit_ball(const struct player *player, enum way way)
{
    if (way != BLOCKING_SOCKET) {
        must(sennit_tag_send(player->to, 1, "pingpong", 8, NULL, 0));
        finish(&player->side, 1);
    } else if (send(player->partner.socket, "pingpong", 8, MSG_NOSIGNAL) != 8) {
        die("send");
    }
}

static double play_ns(const struct player *player, enum way way, int round_trips)
{
    double start = now_ns();
    for (int i = 0; i < round_trips; i++) {
        if (player->partner.pid)
            hit_ball(player, way);
        take_ball(player, way);
        if (!player->partner.pid)
            hit_ball(player, way);
    }
    return (now_ns() - start) / round_trips / 2;
}

static struct player meet(const char *transport)
{
    struct player player = {.partner = fork_partner()};
    player.side = open_side(transport);
    player.to = connect_sides(player.partner, &player.side, 1);
    return player;
}

static void part(const struct player *player)
{
    join_partner(player->partner);
    must(sennit_worker_destroy(player->side.worker));
}

static void report_descriptor(const char *transport)
{
    double ours[ROUNDS], sockets[ROUNDS], ratios[ROUNDS];
    struct player player = meet(transport);
    pin_to_cpu(player.partner.pid != 0);
    for (int round = 0; round < ROUNDS; round++) {
        sockets[round] = play_ns(&player, BLOCKING_SOCKET, ROUND_TRIPS);
        ours[round] = play_ns(&player, DESCRIPTOR, ROUND_TRIPS);
        ratios[round] = ours[round] / sockets[round];
    }
    part(&player);
    printf("Asleep on the descriptor, %s: %.1f us one way, %.2f times a socket's %.1f us\n",
           transport, median(ours, ROUNDS) / 1e3, median(ratios, ROUNDS),
           median(sockets, ROUNDS) / 1e3);
}

int main(void)
{
    report_descriptor("shm");
    report_descriptor("tcp");
    return 0;
}
