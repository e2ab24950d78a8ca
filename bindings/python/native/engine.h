/* SPDX-License-Identifier: MIT */

/*
 * The steps of the Python package that must not be torn apart by Ctrl-C or by another thread:
 * moving each completion into its operation, and keeping abandoned receives in order. cffi reads
 * this header too, so it keeps to the rules of sennit.h.
 */

#ifndef SENNIT_PYTHON_ENGINE_H
#define SENNIT_PYTHON_ENGINE_H

#include "layout.h"
#include "log.h"

#include <pthread.h>
#include <sennit.h>
#include <stdbool.h>

enum slot_state {
    /* Not yet posted, or posted and not yet ended. */
    SLOT_OPEN = 0,
    /* A receive that waits for an abandoned one to give its message back. */
    SLOT_DEFERRED = 1,
    /* A receive that is under way, and whose message nobody wants. */
    SLOT_ABANDONED = 2,
    /* Ended, and listed for engine_next_ended unless a thread waits for it. */
    SLOT_ENDED = 3,
    /* Ended, and the engine keeps no pointer to it. */
    SLOT_COLLECTED = 4
};

enum slot_constant {
    /* The value of `operation` until the library has accepted it. */
    SLOT_UNPOSTED = -1
};

/* One operation. Its address is its token. Python owns it, and keeps it until it is collected. */
typedef struct py_slot {
    sennit_completion completion;
    sennit_op_options options[1];
    int64_t operation;
    /* For a tagged receive: what it may match, and its buffer. */
    sennit_endpoint *source;
    uint64_t tag;
    uint64_t mask;
    void *buffer;
    uint64_t size;
    /* If the buffer is a row, the array that gets its bytes before the slot ends. */
    const py_layout *staged;
    /* The payload in the commonest case: a whole message with no immediate value. */
    uintptr_t plain_data;
    /* Set by Python once the user has a copy of that message, which must then not be put back. */
    uint32_t copied;
    uint32_t state;
    /* The threads that are in engine_wait for it, and whether it is among the engine's `ended`. */
    uint32_t waiters;
    bool listed;
    struct py_slot *previous;
    struct py_slot *next;
} py_slot;

typedef struct py_slot_list {
    py_slot *first;
    py_slot *last;
} py_slot_list;

typedef struct py_engine {
    pthread_mutex_t lock;
    /* NULL once the engine is closed. */
    sennit_worker *worker;
    sennit_queue *queue;
    /* One thread polls the queue, and counts its turns. The others sleep, newest first. */
    uint32_t polling;
    uint32_t turn;
    struct py_follower *followers;
    /* A follower has been woken to poll, and has not run yet. */
    bool has_heir;
    py_slot_list ended;
    /* Abandoned and deferred receives, oldest first. */
    py_slot_list held;
    /* Retained endpoints that have come or gone. */
    py_slot_list events;
} py_engine;

enum engine_outcome {
    /* The slot has ended and is now collected. */
    ENGINE_COLLECTED = 1 << 0,
    /* There are ended slots, events or lines of the log for Python to take. */
    ENGINE_NEWS = 1 << 1,
    /* This very call collected it, so no other thread will. */
    ENGINE_FIRST = 1 << 2
};

/* Fills the slot's options and returns its token. */
uint64_t slot_prepare(py_slot *slot, uint32_t flags, uint32_t level, uint64_t immediate,
                      sennit_counter *counter, uint32_t notify_id);

/* Releases the message that the slot holds, if any. */
void slot_clear(py_slot *slot);

/* Sends a small tagged message with no completion. */
int32_t endpoint_inject(sennit_endpoint *to, uint64_t tag, const void *data, uint64_t size);
int32_t endpoint_inject_at(sennit_endpoint *to, uint64_t tag, uintptr_t address, uint64_t size);

/*
 * Takes the next arrival from an inbox's queue, if one comes in time. One whose payload is still at
 * the sender is left to come again once it is whole. Returns whether it has taken a whole message
 * with no immediate value.
 */
bool inbox_take(sennit_queue *queue, sennit_completion *arrival, int64_t timeout_ns);

typedef struct py_loan {
    sennit_message *message;
    uintptr_t address;
} py_loan;

int32_t loan_take(py_loan *loan, sennit_endpoint *from, uint64_t size);

/* Harmless for a loan that has been sent, whose handle is stale. */
void loan_release(py_loan *loan);

/* Hands the loan to the peer now, with no completion. */
int32_t loan_inject(py_loan *loan, uint64_t tag, uint64_t size);

int32_t engine_open(py_engine *engine, sennit_context *context,
                    const sennit_worker_options *options);

/*
 * When any call of this returns, the worker is gone and every slot counts as ended. The call that
 * destroys the worker gives the status of that.
 */
int32_t engine_close(py_engine *engine);

/* The same after an abort, whose completions no waiting thread then sees. */
void engine_abort(py_engine *engine);

/* For the child of a fork, where the worker is stale and the lock's holder may not exist. */
void engine_disown(py_engine *engine);

/*
 * Progresses until `slot` has ended or there is news; with NULL, for one turn. It may return early.
 * Returns ENGINE_ bits, or a status if the worker has failed.
 */
int32_t engine_wait(py_engine *engine, py_slot *slot, int64_t timeout_ns);

/*
 * Ends the slot of every operation that the library has ended by now, even while another thread
 * polls. Returns a status.
 */
int32_t engine_catch_up(py_engine *engine);

/* Ends and collects a slot that was never posted, and so the waits for it. */
void engine_end(py_engine *engine, py_slot *slot);

/* Forgets the slot if it has ended. Returns 1 to the first call that does so. */
int32_t engine_collect(py_engine *engine, py_slot *slot);

/* The oldest slot that has ended and is not collected, or NULL. */
py_slot *engine_next_ended(py_engine *engine);

/* An endpoint that has come or gone, with a reference for the caller, or NULL. */
sennit_endpoint *engine_next_event(py_engine *engine);

/* sennit_tag_recv into a prepared slot, behind the abandoned receives that it could overtake. */
int32_t engine_recv(py_engine *engine, sennit_endpoint *source, uint64_t tag, uint64_t mask,
                    void *buffer, uint64_t size, const sennit_op_options *options, uint64_t token);

/*
 * Prepares, posts and waits for a claim in one foreign call. If it `fetches`, the claim ends only
 * once the payload is here. The slot is new, or collected and holding a message that is no longer
 * needed. Returns a refusal, or as a wait does.
 */
int32_t engine_claim(py_engine *engine, py_slot *slot, sennit_endpoint *source, uint64_t tag,
                     uint64_t mask, bool fetches, int64_t timeout_ns);

/* The same for a call, with a slot that holds no message. */
int32_t engine_call(py_engine *engine, py_slot *slot, sennit_endpoint *to, uint32_t id,
                    const void *header, uint32_t header_size, const void *data, uint64_t size,
                    uint32_t flags, int64_t timeout_ns);

/* sennit_tag_probe, which finds nothing while an abandoned receive may hold an earlier match. */
int32_t engine_probe(py_engine *engine, py_slot *slot, sennit_endpoint *source, uint64_t tag,
                     uint64_t mask);

/* Cancels the operation. Returns 1 if it is now certain to end without any more work. */
int32_t engine_cancel(py_engine *engine, py_slot *slot);

/* Cancels a claim or a receive with SENNIT_OP_WHOLE, and puts back its message, now or when it
 * ends. */
void engine_abandon(py_engine *engine, py_slot *slot);

#endif
