/*
 * Real workers on a simulated network and clock. Everything above the carrier is the library's own
 * code, and everything that varies comes from one seed, so a failure replays exactly.
 *
 * A workload starts nodes, uses the public API on them, and calls sim_step to let time pass. A node
 * progresses only when it would have been woken, so a lost wake-up shows as a workload that hangs.
 */
#ifndef TESTS_SIM_SIM_H
#define TESTS_SIM_SIM_H

#include "base/timer.h"

/* A workload may change any of this at any time, but for the first two once a node has started. */
struct sim_network {
    /* As a DC device: no loss, order within each queue, and a failure where a peer is away. */
    bool reliable;
    uint16_t packet_size;
    /* Chances in a thousand: of loss, of a copy, of a long delay, and of a fault in a send queue.
     */
    uint32_t loss, duplication, straggling, queue_faults;
    /* A packet takes `delay` and up to `jitter` more; a straggler up to a hundred times as long. */
    uint64_t delay, jitter;
    /* What each node can send. */
    uint64_t bytes_per_second;
    /* As IP: peers may be far away. It must be set before a node starts. */
    bool routed;
    /* Unless 0, datagrams to each node pass a link of this rate, which queues for at most so long.
     */
    uint64_t narrow_bytes_per_second, narrow_queue;
    /* The packets that each can have memory for, or 0 for any number. */
    uint32_t most_packets;
};

struct sim_node {
    sennit_context *context;
    /* NULL once it has been stopped or killed. */
    sennit_worker *worker;
    sennit_queue *queue;
    /* It does not progress, and what arrives for it waits. */
    bool paused;

    /* On a reliable network: its device turns control packets away, for want of receives. */
    bool full;
    /* Packets pass only between nodes on the same side. */
    uint32_t side;
    uint64_t packets_sent;

    /* The simulator's own. */
    uint32_t index;
    bool woken, dying;
    struct sn_worker *inside;
    struct sn_pooled_port *port;
    struct sim_path *path;
    char settings[400];
};

enum {
    SIM_NODES_MOST = 256
};

/* Reset for each seed to a perfect datagram network. */
extern struct sim_network sim_network;

/*
 * Runs the workload for each seed that the arguments name: "COUNT" is 1 to COUNT, "FIRST COUNT"
 * starts elsewhere, and none means `usual_count`. With one seed, it also prints the library's log.
 */
int sim_main(int argc, char **argv, void (*workload)(void), uint64_t usual_count);

/* The parts of that. Ending destroys the nodes that are left. */
void sim_begin(uint64_t seed);
void sim_end(void);

/* Each prints the seed and how to replay it, and ends the program. */
_Noreturn void sim_fail(const char *format, ...) SN_PRINTF(1);
#define SIM_CHECK(condition)                                                                       \
    ((condition) ? (void)0 : sim_fail("%s:%d: %s", __FILE__, __LINE__, #condition))
/* Passes a call's result through, unless it is an error. */
int32_t sim_ok(int32_t result);

uint64_t sim_seed(void);
uint64_t sim_below(uint64_t limit);
bool sim_chance(uint32_t in_a_thousand);

/* Draws the whole of sim_network; and settings for the pool, with every policy, often tight. */
void sim_draw_network(void);
const char *sim_draw_pool(void);

/* Settings are such as "pool_policy=rand peer_timeout=2s". Workers report inbound endpoints. */
struct sim_node *sim_start(const char *settings);
/*
 * Destroys the worker, and returns the status of that. While the worker waits for what it has sent,
 * time passes and the other nodes progress; `meanwhile`, if given, is called after each such step.
 */
int32_t sim_stop(struct sim_node *node, void (*meanwhile)(void));
/* Destroys it at once, and it says nothing more. */
void sim_kill(struct sim_node *node);
/* Gives such a node a new context and worker, at the same place in the network. */
void sim_restart(struct sim_node *node);

sennit_endpoint *sim_connect(struct sim_node *from, const struct sim_node *to);

/*
 * Goes on to the next moment at which a node has work, and progresses each that has, checking the
 * invariants. Returns false, with the clock at `deadline`, if that comes first. Use sn_now().
 */
bool sim_step(uint64_t deadline);

/* Takes one entry from the node's own queue, if it has any and is neither paused nor gone. */
bool sim_poll(struct sim_node *node, sennit_completion *completion);

/* A hash of every packet of this seed so far, and of when it was sent. */
uint64_t sim_trace(void);

/* ---- Between the simulator's files ---- */

extern const struct sn_transport sim_transport;
/* The one transport that new nodes have. It starts as that. */
extern const struct sn_transport *sim_transport_in_use;

/* NULL past the last. While a worker is being made, its node is `sim_starting`. */
struct sim_node *sim_node_at(uint64_t index);
extern struct sim_node *sim_starting;

/* Starts a timer of the network's own, which needs no node to progress. SN_NEVER stops it. */
void sim_network_at(struct sn_timer *timer, uint64_t time);
uint64_t sim_network_next_event(void);
void sim_network_run(void);
void sim_network_reset(void);

void sim_check_port(const struct sn_pooled_port *port);
/* The part of that which is left out for a port with many links. */
void sim_check_links(const struct sn_pooled_port *port);
/* Nothing is lent, in flight or held. */
void sim_check_idle(const struct sn_pooled_port *port);
struct sn_packet;
void sim_check_post(const struct sn_pooled_port *port, const struct sn_packet *packet);

#endif
