/*
 * An actor is a worker that makes random calls of every kind, and checks all that comes back:
 * each operation ends once, payloads are right, messages match in order, and the budgets hold.
 * A message's tag says what its bytes must be, so its peers may be in other processes.
 * The soak, the injected faults, the simulation and the fuzzing of the wire all run on actors.
 */
#ifndef TESTS_STRESS_ACTOR_H
#define TESTS_STRESS_ACTOR_H

#include "ledger.h"

enum {
    MOST_LINES = 32,
    MOST_HELD = 8,
    /* The low bits of a tag. Messages of the last channel may be put back, so they have no order.
     */
    CHANNELS = 4,
    LARGEST_POSSIBLE = 1 << 19
};

/* Which failures a run can explain, besides those that a cancel or a close causes. */
enum excuse {
    EXCUSE_LOSS = 1 << 0,
    EXCUSE_SHORTAGE = 1 << 1,
    /* A peer lies: any status and any bytes may come. */
    EXCUSE_ANYTHING = 1 << 2
};

/* What the actors of one process know together about the fate of each message. */
struct census {
    uint8_t fates[1 << 12];
    uint64_t messages, stream_sent, stream_received;
    /* An endpoint has ended other than by a close; and an actor has been killed. */
    bool lossy, has_deaths;
};

/* Actors that meet must have the same `largest` and `census`. */
struct plan {
    const char *transports;
    /* Makes the rings, buffers and budgets so small that ordinary traffic fills them. */
    bool tight;
    /* Of a payload: a multiple of 8, from 4096 to LARGEST_POSSIBLE. */
    uint32_t largest;
    uint32_t excuses;
    struct census *census;
    /* If set, only a peer for which it is true may be lost, and none may be late or refuse. */
    bool (*is_mortal)(uint64_t identity);
};

/* An endpoint, with a region for its peer and a key to the peer's. */
struct line {
    sennit_endpoint *endpoint;
    sennit_region *region;
    char *memory;
    sennit_key *key;
    uint32_t jobs, stream_receives;
    bool key_sent, down, closed_here, aborted, probing;
    uint64_t stream_sent, stream_received, atomics;
    /* For each channel and for active messages: the latest message, and the receive that took it.
     */
    struct {
        uint64_t number, place;
    } latest[CHANNELS];
};

struct actor {
    struct plan plan;
    sennit_context *context;
    sennit_worker *worker;
    sennit_queue *queue;
    sennit_listener *listener;
    uint8_t address[2048];
    uint32_t address_length, port;
    struct ledger ledger;
    struct line lines[MOST_LINES];
    uint32_t line_count;
    /* Messages that it owns and has not yet dealt with. */
    sennit_completion held[MOST_HELD];
    uint32_t held_count;
    /* It takes whatever is sent, so that no peer waits for ever; and a receive for that is posted.
     */
    bool sweeping, has_broom;
    uint64_t messages_sent, lines_opened;
    /* Since nothing was last held: what may still hold a share beyond the budgets. */
    uint64_t lines_gone, put_back;
    /* Totals, by which a run shows that it did something. */
    uint64_t successes, failures, bytes_checked, losses;
};

/* ---- actor.c ---- */

/* Each fails only for what the plan excuses. An actor that fails to open is closed. */
bool actor_open(struct actor *actor, const struct plan *plan);
bool actor_listen(struct actor *actor);
struct line *actor_connect(struct actor *actor, const void *address, uint32_t length);
struct line *actor_dial(struct actor *actor, uint32_t port);

void actor_close_line(struct actor *actor, struct line *line, int64_t timeout);
void actor_abort_line(struct actor *actor, struct line *line);

/* Each ends all of its lines, and it may then open new ones. The plan must excuse losses. */
void actor_close_worker(struct actor *actor, int64_t timeout, uint32_t level);
void actor_abort_worker(struct actor *actor);

/* The peer's accesses fail from now on, so its plan must excuse losses. */
void line_revoke(struct line *line);

/* Binds the id of the active messages that no census counts, with these flags. */
void actor_bind_bare(struct actor *actor, uint32_t flags);

/* NULL if it has none. */
struct line *actor_pick_line(struct actor *actor, struct dice *dice);

/* Progresses, and checks what has ended. Returns whether anything happened. */
bool actor_poll(struct actor *actor);

/*
 * Closes every line, and polls until all have ended and all that arrived has been received. `idle`
 * is called whenever nothing happens, and must end the program if that goes on for too long.
 */
void actors_finish(struct actor *actors, size_t count, void (*idle)(void *), void *argument);

/* After actors_finish: nothing that was promised to arrive is missing. */
void census_check(const struct census *census);

void actor_close(struct actor *actor);

/* In place of opening and closing, for a worker that another makes and has destroyed. */
bool actor_adopt(struct actor *actor, const struct plan *plan, sennit_context *context,
                 sennit_worker *worker);
void actor_forget(struct actor *actor);

/* ---- acts.c ---- */

/* Makes one random call. */
void actor_act(struct actor *actor, struct dice *dice);

#endif
