/*
 * A strict stand-in for libmlx5's DC queue pairs, to be preloaded over Soft-RoCE. It ends the
 * process at the first breach of the documented rules, and moves real data: an initiator has a
 * hidden RC queue pair to each target that it has used, which a thread, playing the card's
 * firmware, connects through a Unix socket. Completions go to the caller's own queues.
 *
 * An address handle is opaque, so a target is found by its number alone.
 */
#ifndef TESTS_DC_DOUBLE_H
#define TESTS_DC_DOUBLE_H

#include <infiniband/mlx5dv.h>
#include <stdbool.h>

enum {
    MOST_PIECES = 8,
    MOST_INLINE = 128
};

/* For tests, which set the first and read the rest. */
extern struct dc_double_facts {
    uint64_t bonded_ports;
    /* Requests that were inline, and the most pieces that one has had. */
    uint64_t inline_sends, inline_writes, most_pieces;
    /* The requests that left by each port of the bond. Place 0 is for initiators that have none. */
    uint64_t by_port[9];
} dc_double_facts;

/* One hidden queue pair, at an initiator's end or a target's. */
struct wire {
    struct wire *next;
    struct dc_qp *owner;
    /* Its socket, which says when the far end has gone; -1 after that. */
    int fd;
    /* At an initiator: where it leads. */
    uint32_t target_number;
    uint64_t key;
    struct ibv_qp *qp;
    enum {
        WIRE_CONNECTING,
        WIRE_UP,
        WIRE_GONE
    } state;
};

struct work {
    uint64_t id;
    struct ibv_send_wr request;
    struct ibv_sge pieces[MOST_PIECES];
    char bytes[MOST_INLINE];
    uint32_t target_number;
    uint64_t key;
    /* If it is not IBV_WC_SUCCESS, this is how it ends, and nothing is sent. */
    enum ibv_wc_status verdict;
};

struct dc_qp {
    struct ibv_qp_ex builder;
    struct mlx5dv_qp_ex addresser;
    struct dc_qp *next;
    bool is_target;
    uint64_t key, operations;
    struct ibv_qp_cap limits;
    uint8_t bonded_port;
    union ibv_gid gid;
    /* All that has been set by modifying it. */
    struct ibv_qp_attr attributes;
    /* A target's listening socket. */
    int fd;
    struct wire *wires;

    /* A ring of requests. These count those that were polled, given to a wire, and posted. */
    struct work *works;
    uint64_t slots, polled, issued, posted, built;
    /* Where the issued ones are; with NULL they are on `echo`, which only makes completions. */
    struct wire *current;
    struct ibv_qp *echo;
    bool has_failed;
    enum {
        OUTSIDE,
        NEEDS_BUILDER,
        NEEDS_ADDRESS,
        NEEDS_DATA
    } step;
};

#define EXPORTED __attribute__((visibility("default")))
#define REQUIRE(condition, rule) ((condition) ? (void)0 : breach(rule))
_Noreturn void breach(const char *rule);

/* The functions of libibverbs that this library hides. */
int real_modify(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask);
int real_destroy(struct ibv_qp *qp);

/* fabric.c. One lock guards everything. */
void lock(void);
void unlock(void);
extern struct dc_qp *all_qps;
/* These three are called without the lock. Removing destroys its wires. */
bool fabric_add(struct dc_qp *dc);
void fabric_remove(struct dc_qp *dc);
bool fabric_listen(struct dc_qp *target);
struct wire *wire_for(struct dc_qp *initiator, const struct work *work);
void wire_stop(struct wire *wire);
void wire_destroy(struct wire *wire);
struct ibv_qp *make_echo(struct dc_qp *initiator);

/* initiator.c */
void initiator_init(struct dc_qp *initiator);
void initiator_advance(struct dc_qp *initiator);
void initiator_halt(struct dc_qp *initiator);
void initiator_reset(struct dc_qp *initiator);
/* Frees it. As on the card, its completions that were not polled go with it. */
void initiator_free(struct dc_qp *initiator);
/* For tests: a card that is stuck begins no request and heeds no halt, until it is freed again. */
void dc_double_stick(bool stuck);

#endif
