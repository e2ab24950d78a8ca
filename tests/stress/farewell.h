/*
 * A farewell is one sender that leaves at a random moment, and one receiver that may pause. Each
 * send that succeeded must then have been received, or the sender must have been told of a loss.
 * The soak plays it between processes, and the simulator between nodes.
 */
#ifndef TESTS_STRESS_FAREWELL_H
#define TESTS_STRESS_FAREWELL_H

#include "dice.h"
#include "verdict.h"

/* The settings under which a pause is long. A close waits up to three times its timeout. */
#define FAREWELL_PEER_TIMEOUT "1s"
#define FAREWELL_CLOSE_TIMEOUT "100ms"

enum {
    MOST_LETTERS = 300
};

/* The sender does one of these, stays a while, and then destroys its worker or exits. */
enum gesture {
    NO_GESTURE,
    CLOSE_ENDPOINT,
    RELEASE_ENDPOINT,
    CLOSE_WORKER,
    GESTURES
};

struct letter {
    uint32_t size;
    bool sent, received;
};

/* It has no pointers, so that two processes can share it. */
struct farewell {
    uint64_t seed;
    enum gesture gesture;
    int64_t stay;
    bool exits;
    /* The receiver pauses once, after so many arrivals. Its worker may progress meanwhile. */
    int64_t pause;
    uint32_t pauses_after;
    bool progresses_in_pause;
    /* The receiver sends too, which makes a kernel reset a connection that the sender has left. */
    bool answers;
    uint32_t letter_count;
    struct letter letters[MOST_LETTERS];
    uint64_t stream_sent, stream_received;
    /* The sender saw something fail; and that failure said or implied that sends may be lost. */
    bool saw_failure, was_told;
};

/* By these a run shows that it met each outcome. */
struct farewell_totals {
    uint64_t farewells, received, reported_losses;
};

void farewell_draw(struct farewell *farewell, struct dice *dice, bool may_exit);

/*
 * Changes a drawn farewell to one that chance seldom gives: much is on its way, the sender stays
 * until a close has given up, and the receiver then comes back and answers.
 */
void farewell_make_harsh(struct farewell *farewell, enum gesture gesture, bool exits);

/* Ends the program if the promise was broken. */
void farewell_check(const struct farewell *farewell, struct farewell_totals *totals);

/*
 * All of the sender's part but its last step. `wait` lets up to so much time pass, and may return
 * early if the worker has work.
 */
void farewell_send(struct farewell *farewell, sennit_worker *worker, sennit_endpoint *endpoint,
                   void (*wait)(sennit_worker *worker, int64_t time));

/* Takes what sennit_worker_destroy returned. */
void farewell_destroyed(struct farewell *farewell, int32_t status);

struct receiver {
    struct farewell *farewell;
    /* It must report inbound endpoints. */
    sennit_worker *worker;
    /* The rest begins as zeros. */
    sennit_queue *queue;
    sennit_endpoint *endpoint;
    uint32_t arrivals, fetches;
    int64_t resumes_at;
    bool is_bound, awaits_message, awaits_stream, stream_has_ended, is_down;
    char stream[1 << 16];
};

/* Returns whether anything happened. In a pause it does not receive. */
bool receiver_poll(struct receiver *receiver);
bool receiver_is_paused(const struct receiver *receiver);

/* For when the sender has gone and a poll has found nothing: whether there is no more to await. */
bool receiver_is_done(const struct receiver *receiver);

#endif
