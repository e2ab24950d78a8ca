/* SPDX-License-Identifier: MIT */

#include "engine.h"

#include <linux/futex.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    BATCH = 32,
    LOOKAHEAD = 64,
    NS_PER_MILLISECOND = 1000000,
    NS_PER_SECOND = 1000000000
};

/* ---- Slots -------------------------------------------------------------------------------- */

static void list_append(py_slot_list *list, py_slot *slot)
{
    slot->previous = list->last;
    slot->next = NULL;
    *(list->last ? &list->last->next : &list->first) = slot;
    list->last = slot;
}

static void list_remove(py_slot_list *list, py_slot *slot)
{
    *(slot->previous ? &slot->previous->next : &list->first) = slot->next;
    *(slot->next ? &slot->next->previous : &list->last) = slot->previous;
}

static py_slot *slot_of(uint64_t token)
{
    return (py_slot *)(uintptr_t)token;
}

uint64_t slot_prepare(py_slot *slot, uint32_t flags, uint32_t level, uint64_t immediate,
                      sennit_counter *counter, uint32_t notify_id)
{
    slot->operation = SLOT_UNPOSTED;
    slot->options[0] = (sennit_op_options){
        .size = sizeof(sennit_op_options),
        .flags = flags,
        .counter = counter,
        .operation = (uint64_t *)&slot->operation,
        .immediate = immediate,
        .level = level,
        .notify_id = notify_id,
    };
    return (uintptr_t)slot;
}

static void slot_drop_message(py_slot *slot)
{
    slot->completion = (sennit_completion){.status = SENNIT_ERR_CANCELLED};
}

void slot_clear(py_slot *slot)
{
    if (slot->completion.message) {
        sennit_message_release(slot->completion.message);
        slot_drop_message(slot);
    }
}

static void slot_put_back(py_slot *slot)
{
    sennit_message *message = slot->completion.message;
    if (message && !slot->copied && sennit_message_put_back(message) >= 0)
        slot_drop_message(slot);
}

static bool slot_in_flight(const py_slot *slot)
{
    return slot->state == SLOT_OPEN && slot->options[0].size && slot->operation != SLOT_UNPOSTED;
}

static void slot_end(py_engine *engine, py_slot *slot)
{
    slot->state = SLOT_ENDED;
    slot->listed = slot->waiters == 0;
    if (slot->listed)
        list_append(&engine->ended, slot);
}

static int32_t slot_collect(py_engine *engine, py_slot *slot)
{
    if (slot->state == SLOT_COLLECTED)
        return ENGINE_COLLECTED;
    if (!engine->worker) {
        if (slot->state < SLOT_ENDED)
            slot->completion.status = SENNIT_ERR_BAD_HANDLE;
    } else if (slot->state == SLOT_ENDED) {
        if (slot->listed)
            list_remove(&engine->ended, slot);
    } else {
        return 0;
    }
    slot->state = SLOT_COLLECTED;
    return ENGINE_COLLECTED | ENGINE_FIRST;
}

/* ---- Sends that need no slot -------------------------------------------------------------- */

static const sennit_op_options inject = {.size = sizeof inject, .flags = SENNIT_OP_INJECT};

int32_t endpoint_inject(sennit_endpoint *to, uint64_t tag, const void *data, uint64_t size)
{
    return sennit_tag_send(to, tag, data, size, &inject, 0);
}

int32_t endpoint_inject_at(sennit_endpoint *to, uint64_t tag, uintptr_t address, uint64_t size)
{
    return endpoint_inject(to, tag, (const void *)address, size);
}

int32_t loan_take(py_loan *loan, sennit_endpoint *from, uint64_t size)
{
    void *data = NULL;
    int32_t status = sennit_endpoint_loan(from, size, &loan->message, &data);
    loan->address = (uintptr_t)data;
    return status;
}

void loan_release(py_loan *loan)
{
    if (loan->message)
        sennit_message_release(loan->message);
}

int32_t loan_inject(py_loan *loan, uint64_t tag, uint64_t size)
{
    int32_t status = sennit_loan_tag_send(loan->message, tag, size, &inject, 0);
    if (status >= 0)
        loan->message = NULL;
    return status;
}

/* ---- Receives ----------------------------------------------------------------------------- */

static bool could_overtake(const py_engine *engine, const py_slot *slot, sennit_endpoint *source)
{
    for (const py_slot *held = engine->held.first; held && held != slot; held = held->next) {
        if ((!held->source || !source || held->source == source) &&
            ((held->tag ^ slot->tag) & held->mask & slot->mask) == 0)
            return true;
    }
    return false;
}

/* The source of the earliest match that would overtake nothing, or NULL. */
static sennit_endpoint *find_free_source(const py_engine *engine, const py_slot *slot)
{
    sennit_message *looked_at[LOOKAHEAD];
    sennit_endpoint *source = NULL;
    sennit_completion next;
    int count = 0;
    while (!source && count < LOOKAHEAD &&
           sennit_tag_probe(engine->worker, NULL, slot->tag, slot->mask, SENNIT_OP_CLAIM, &next,
                            sizeof next) == 1) {
        looked_at[count++] = next.message;
        if (!could_overtake(engine, slot, next.source))
            source = next.source;
    }
    while (count > 0)
        sennit_message_put_back(looked_at[--count]);
    return source;
}

/*
 * Order binds only within one endpoint. So a receive from any source need not wait if another
 * endpoint has a message for it, and is then directed at that one.
 */
static bool must_wait(const py_engine *engine, py_slot *slot)
{
    if (!could_overtake(engine, slot, slot->source))
        return false;
    if (slot->source)
        return true;
    slot->source = find_free_source(engine, slot);
    return !slot->source;
}

/* Ends a receive that the library never saw, as the library would. */
static void fail_deferred(py_engine *engine, py_slot *slot, int32_t status)
{
    slot->completion.status = status;
    if (slot->options[0].counter)
        sennit_counter_add(slot->options[0].counter, 0, 1);
    slot_end(engine, slot);
}

static int32_t post_receive(py_engine *engine, py_slot *slot)
{
    return sennit_tag_recv(engine->worker, slot->source, slot->tag, slot->mask, slot->buffer,
                           slot->size, slot->options, (uintptr_t)slot);
}

static void post_deferred(py_engine *engine)
{
    for (py_slot *slot = engine->held.first, *next; slot; slot = next) {
        next = slot->next;
        if (slot->state != SLOT_DEFERRED || must_wait(engine, slot))
            continue;
        list_remove(&engine->held, slot);
        slot->state = SLOT_OPEN;
        int32_t status = post_receive(engine, slot);
        if (status < 0)
            fail_deferred(engine, slot, status);
    }
}

static void set_filter(py_slot *slot, sennit_endpoint *source, uint64_t tag, uint64_t mask)
{
    slot->source = source;
    slot->tag = tag;
    slot->mask = mask;
}

int32_t engine_recv(py_engine *engine, sennit_endpoint *source, uint64_t tag, uint64_t mask,
                    void *buffer, uint64_t size, const sennit_op_options *options, uint64_t token)
{
    (void)options; /* They are the slot's. */
    py_slot *slot = slot_of(token);
    int32_t status = SENNIT_OK;
    set_filter(slot, source, tag, mask);
    slot->buffer = buffer;
    slot->size = size;

    pthread_mutex_lock(&engine->lock);
    slot->state = SLOT_OPEN;
    if (must_wait(engine, slot)) {
        slot->state = SLOT_DEFERRED;
        slot->operation = 0;
        list_append(&engine->held, slot);
    } else {
        status = post_receive(engine, slot);
    }
    if (status < 0)
        slot->operation = SLOT_UNPOSTED;
    pthread_mutex_unlock(&engine->lock);
    return status;
}

static bool ended_plainly(const py_slot *slot, int32_t outcome)
{
    return outcome == (ENGINE_COLLECTED | ENGINE_FIRST) && slot->completion.status == SENNIT_OK &&
           slot->completion.flags == 0;
}

int32_t engine_claim(py_engine *engine, py_slot *slot, sennit_endpoint *source, uint64_t tag,
                     uint64_t mask, bool fetches, int64_t timeout_ns)
{
    uint32_t flags = SENNIT_OP_CLAIM | (fetches ? SENNIT_OP_WHOLE : 0);
    uint64_t token = slot_prepare(slot, flags, 0, 0, NULL, 0);
    slot_clear(slot);
    slot->plain_data = 0;
    slot->copied = false;
    int32_t status = engine_recv(engine, source, tag, mask, NULL, 0, slot->options, token);
    if (status < 0)
        return status;
    int32_t outcome = engine_wait(engine, slot, timeout_ns);
    /* The claim stands even so, and the next wait reports the failure. */
    if (outcome < 0)
        return 0;
    if (ended_plainly(slot, outcome))
        slot->plain_data = (uintptr_t)slot->completion.data;
    return outcome;
}

int32_t engine_call(py_engine *engine, py_slot *slot, sennit_endpoint *to, uint32_t id,
                    const void *header, uint32_t header_size, const void *data, uint64_t size,
                    uint32_t flags, int64_t timeout_ns)
{
    uint64_t token = slot_prepare(slot, flags, 0, 0, NULL, 0);
    slot->plain_data = 0;
    slot->state = SLOT_OPEN;
    int32_t status = sennit_call(to, id, header, header_size, data, size, slot->options, token);
    if (status < 0) {
        slot->operation = SLOT_UNPOSTED;
        return status;
    }
    /* The call stands even if the worker has failed, and the next wait reports that. */
    int32_t outcome = timeout_ns > 0 ? engine_wait(engine, slot, timeout_ns) : 0;
    return outcome < 0 ? 0 : outcome;
}

bool inbox_take(sennit_queue *queue, sennit_completion *arrival, int64_t timeout_ns)
{
    for (int i = 0; i < BATCH; i++) {
        if (sennit_queue_wait(queue, arrival, sizeof *arrival, 1, i == 0 ? timeout_ns : 0) != 1)
            return false;
        if (!(arrival->flags & SENNIT_COMPLETION_RENDEZVOUS) ||
            sennit_message_prefetch(arrival->message) < 0)
            return arrival->status == SENNIT_OK && arrival->data &&
                   (arrival->flags & ~SENNIT_COMPLETION_CALL) == 0;
        *arrival = (sennit_completion){0};
    }
    return false;
}

int32_t engine_probe(py_engine *engine, py_slot *slot, sennit_endpoint *source, uint64_t tag,
                     uint64_t mask)
{
    int32_t found = 0;
    set_filter(slot, source, tag, mask);
    pthread_mutex_lock(&engine->lock);
    if (!must_wait(engine, slot))
        found = sennit_tag_probe(engine->worker, slot->source, tag, mask, 0, &slot->completion,
                                 sizeof slot->completion);
    pthread_mutex_unlock(&engine->lock);
    return found;
}

/* ---- Progress ----------------------------------------------------------------------------- */

/* Without memory the event is lost, and the endpoint is only let go later than it could be. */
static void note_event(py_engine *engine, sennit_endpoint *endpoint)
{
    py_slot *event = calloc(1, sizeof *event);
    if (!event || sennit_endpoint_retain(endpoint) < 0) {
        free(event);
        return;
    }
    event->source = endpoint;
    list_append(&engine->events, event);
}

/* A failure may have left anything in a row, so only these say that bytes arrived. */
static bool has_bytes(int32_t status)
{
    return status >= 0 || status == SENNIT_ERR_TRUNCATED || status == SENNIT_ERR_PARTIAL;
}

static void end_operation(py_engine *engine, const sennit_completion *completion)
{
    py_slot *slot = slot_of(completion->token);
    slot->completion = *completion;
    if (completion->kind == SENNIT_KIND_CALL && completion->status == SENNIT_OK &&
        completion->flags == 0)
        slot->plain_data = (uintptr_t)completion->data;
    if (slot->staged && has_bytes(completion->status))
        layout_scatter(slot->staged, completion->size);
    if (slot->state == SLOT_ABANDONED) {
        list_remove(&engine->held, slot);
        slot_put_back(slot);
        post_deferred(engine);
    }
    slot_end(engine, slot);
}

static void deliver(py_engine *engine, const sennit_completion *completion)
{
    if (engine->worker && completion->kind < SENNIT_KIND_AM)
        end_operation(engine, completion);
    else if (completion->message)
        sennit_message_release(completion->message);
    else if (engine->worker && completion->kind >= SENNIT_KIND_ENDPOINT_INBOUND)
        note_event(engine, completion->source);
}

/* ---- Taking turns ------------------------------------------------------------------------- */

/* A thread that sleeps while another polls. With no slot, it waits for the end of that turn. */
struct py_follower {
    const py_slot *slot;
    uint32_t woken;
    bool is_heir;
    struct py_follower *next;
};

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

static bool has_ended(const py_slot *slot)
{
    return slot && slot->state >= SLOT_ENDED;
}

static bool has_news(const py_engine *engine)
{
    return engine->ended.first || engine->events.first || log_has_lines();
}

/* Takes off the list those whose wait is over and, if nobody polls, one to do that. */
static int choose_followers(py_engine *engine, uint32_t *words[BATCH])
{
    int count = 0;
    for (struct py_follower **at = &engine->followers, *each; count < BATCH && (each = *at);) {
        bool is_over = !engine->worker || !each->slot || has_ended(each->slot);
        /* The newest is likely to wait longest, so the role changes hands least often. */
        each->is_heir = !is_over && !engine->polling && !engine->has_heir;
        if (!is_over && !each->is_heir) {
            at = &each->next;
            continue;
        }
        engine->has_heir |= each->is_heir;
        __atomic_store_n(&each->woken, 1, __ATOMIC_RELAXED);
        words[count++] = &each->woken;
        *at = each->next;
    }
    return count;
}

/*
 * Waking all followers for each completion would cost more than the operations do. They are woken
 * after the unlock, which is the first thing that they need. One that has left by then is not
 * harmed, since any sleeper on a futex must allow for a stray wake.
 */
static void unlock_and_wake(py_engine *engine)
{
    for (;;) {
        uint32_t *words[BATCH];
        int count = choose_followers(engine, words);
        pthread_mutex_unlock(&engine->lock);
        for (int i = 0; i < count; i++)
            syscall(SYS_futex, words[i], FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
        if (count < BATCH)
            return;
        pthread_mutex_lock(&engine->lock);
    }
}

/*
 * Returns whether it was woken. It uses a futex, because a signal does not end the wait on a
 * condition variable.
 */
static bool follow(py_engine *engine, const py_slot *slot, int64_t timeout_ns)
{
    struct timespec timeout = {timeout_ns / NS_PER_SECOND, timeout_ns % NS_PER_SECOND};
    struct py_follower self = {.slot = slot, .next = engine->followers};
    engine->followers = &self;
    pthread_mutex_unlock(&engine->lock);
    syscall(SYS_futex, &self.woken, FUTEX_WAIT_PRIVATE, 0, &timeout, NULL, 0);
    pthread_mutex_lock(&engine->lock);
    if (self.is_heir)
        engine->has_heir = false;
    struct py_follower **at = &engine->followers;
    while (!self.woken && *at != &self)
        at = &(*at)->next;
    if (!self.woken)
        *at = self.next;
    return self.woken;
}

/* Takes one turn at the queue. Returns the size of its last batch, or the status of that call. */
static int32_t lead(py_engine *engine, int64_t timeout_ns)
{
    sennit_completion batch[BATCH];
    int32_t count;
    engine->polling = true;
    do {
        unlock_and_wake(engine);
        count = timeout_ns > 0
                    ? sennit_queue_wait(engine->queue, batch, sizeof *batch, BATCH, timeout_ns)
                    : sennit_queue_poll(engine->queue, batch, sizeof *batch, BATCH);
        pthread_mutex_lock(&engine->lock);
        for (int32_t i = 0; i < count; i++)
            deliver(engine, &batch[i]);
        timeout_ns = 0;
    } while (count == BATCH);
    engine->polling = false;
    engine->turn++;
    post_deferred(engine);
    return count;
}

/* The worker's failure, if that is what ended a turn. */
static int32_t failure_of(const py_engine *engine, int32_t count)
{
    bool ordinary = count >= 0 || count == SENNIT_ERR_TIMED_OUT || count == SENNIT_ERR_WOKEN ||
                    count == SENNIT_ERR_INTERRUPTED;
    return ordinary || !engine->worker ? SENNIT_OK : count;
}

/* It stays here while it serves other threads, since going back to Python would need the GIL. */
static int32_t take_turns(py_engine *engine, const py_slot *slot, int64_t timeout_ns)
{
    int64_t deadline = 0;
    while (engine->worker && !has_ended(slot)) {
        int32_t count = 0;
        if (engine->polling || engine->followers)
            deadline = deadline ? deadline : now_ns() + timeout_ns;
        if (!engine->polling)
            count = lead(engine, timeout_ns);
        else if (timeout_ns <= 0 || !follow(engine, slot, timeout_ns))
            break;
        if (count < 0)
            return failure_of(engine, count);
        if (!slot || !deadline || has_news(engine) || (timeout_ns = deadline - now_ns()) <= 0)
            break;
    }
    return SENNIT_OK;
}

int32_t engine_wait(py_engine *engine, py_slot *slot, int64_t timeout_ns)
{
    int32_t outcome = 0;
    pthread_mutex_lock(&engine->lock);
    if (slot)
        slot->waiters++;
    int32_t status = take_turns(engine, slot, timeout_ns);
    if (slot) {
        slot->waiters--;
        outcome = slot_collect(engine, slot);
    }
    if (has_news(engine))
        outcome |= ENGINE_NEWS;
    unlock_and_wake(engine);
    return outcome ? outcome : status;
}

int32_t engine_catch_up(py_engine *engine)
{
    int32_t status = SENNIT_OK;
    pthread_mutex_lock(&engine->lock);
    /* The turn under way may have polled too early, but the one after it cannot have. */
    uint32_t first = engine->turn;
    while (engine->worker && engine->polling && engine->turn - first < 2) {
        sennit_worker_wake(engine->worker);
        follow(engine, NULL, NS_PER_MILLISECOND);
    }
    if (engine->worker && !engine->polling)
        status = failure_of(engine, lead(engine, 0));
    if (!engine->worker)
        status = SENNIT_ERR_BAD_HANDLE;
    unlock_and_wake(engine);
    return status;
}

void engine_end(py_engine *engine, py_slot *slot)
{
    pthread_mutex_lock(&engine->lock);
    slot->state = SLOT_COLLECTED;
    if (engine->worker && slot->waiters > 0)
        sennit_worker_wake(engine->worker);
    unlock_and_wake(engine);
}

int32_t engine_collect(py_engine *engine, py_slot *slot)
{
    pthread_mutex_lock(&engine->lock);
    bool collected = slot_collect(engine, slot) & ENGINE_FIRST;
    pthread_mutex_unlock(&engine->lock);
    return collected;
}

py_slot *engine_next_ended(py_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    py_slot *slot = engine->ended.first;
    pthread_mutex_unlock(&engine->lock);
    return slot;
}

sennit_endpoint *engine_next_event(py_engine *engine)
{
    sennit_endpoint *endpoint = NULL;
    pthread_mutex_lock(&engine->lock);
    py_slot *event = engine->events.first;
    if (event) {
        list_remove(&engine->events, event);
        endpoint = event->source;
        free(event);
    }
    pthread_mutex_unlock(&engine->lock);
    return endpoint;
}

/* ---- Cancelling --------------------------------------------------------------------------- */

static bool cancel(py_engine *engine, py_slot *slot)
{
    if (!engine->worker || slot->state >= SLOT_ENDED)
        return true;
    if (slot->state == SLOT_DEFERRED) {
        list_remove(&engine->held, slot);
        fail_deferred(engine, slot, SENNIT_ERR_CANCELLED);
        post_deferred(engine);
        /* Another thread may be waiting for this slot, as the poller or behind it. */
        sennit_worker_wake(engine->worker);
        return true;
    }
    return slot_in_flight(slot) &&
           (slot->operation == 0 ||
            sennit_worker_cancel(engine->worker, (uint64_t)slot->operation) == 1);
}

int32_t engine_cancel(py_engine *engine, py_slot *slot)
{
    pthread_mutex_lock(&engine->lock);
    bool ended = cancel(engine, slot);
    pthread_mutex_unlock(&engine->lock);
    return ended;
}

void engine_abandon(py_engine *engine, py_slot *slot)
{
    pthread_mutex_lock(&engine->lock);
    if (!cancel(engine, slot) && slot_in_flight(slot))
        sennit_tag_abandon(engine->worker, (uint64_t)slot->operation);
    if (slot->state >= SLOT_ENDED) {
        slot_put_back(slot);
    } else if (engine->worker && slot_in_flight(slot)) {
        /* It matched before any deferred receive could, so it goes ahead of them. */
        slot->state = SLOT_ABANDONED;
        slot->previous = NULL;
        slot->next = engine->held.first;
        *(slot->next ? &slot->next->previous : &engine->held.last) = slot;
        engine->held.first = slot;
    }
    pthread_mutex_unlock(&engine->lock);
}

/* ---- Lifetime ----------------------------------------------------------------------------- */

int32_t engine_open(py_engine *engine, sennit_context *context,
                    const sennit_worker_options *options)
{
    sennit_worker_info info = {.size = sizeof info};
    pthread_mutex_init(&engine->lock, NULL);
    int32_t status = sennit_worker_create(context, options, &engine->worker);
    if (status >= 0)
        status = sennit_worker_query(engine->worker, &info);
    engine->queue = info.queue;
    return status;
}

static void forget_all(py_engine *engine)
{
    for (py_slot *event = engine->events.first, *next; event; event = next) {
        next = event->next;
        free(event);
    }
    engine->events = engine->ended = engine->held = (py_slot_list){0};
    engine->worker = NULL;
}

static int32_t destroy(py_engine *engine, bool aborts)
{
    int32_t status = SENNIT_OK;
    pthread_mutex_lock(&engine->lock);
    if (engine->worker) {
        if (aborts)
            sennit_worker_abort(engine->worker);
        status = sennit_worker_destroy(engine->worker);
        forget_all(engine);
    }
    unlock_and_wake(engine);
    return status;
}

int32_t engine_close(py_engine *engine)
{
    return destroy(engine, false);
}

void engine_abort(py_engine *engine)
{
    destroy(engine, true);
}

void engine_disown(py_engine *engine)
{
    /* The lists may be half changed, so their few events are leaked. */
    *engine = (py_engine){.lock = PTHREAD_MUTEX_INITIALIZER};
}
