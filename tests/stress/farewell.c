#include "farewell.h"

#include "host.h"
#include "script.h"

#include <inttypes.h>
#include <string.h>

/* Longer than peer_timeout, and than three times close_timeout. */
#define LONG_PAUSE (1400 * MILLISECOND)

void farewell_draw(struct farewell *farewell, struct dice *dice, bool may_exit)
{
    static const int64_t pauses[] = {0, 0, 50 * MILLISECOND, 500 * MILLISECOND, LONG_PAUSE};
    static const int64_t stays[] = {1, 1, MILLISECOND, 20 * MILLISECOND, 800 * MILLISECOND};
    static const uint32_t ceilings[] = {16, 2048, 2048, 2048, 9000, 9000, 30000, 300000};
    *farewell = (struct farewell){.seed = roll(dice, 0)};
    farewell->gesture = (enum gesture)roll(dice, GESTURES);
    farewell->stay = (int64_t)roll(dice, (uint64_t)PICK(dice, stays));
    farewell->exits = may_exit && one_in(dice, 2);
    farewell->letter_count = 1 + (uint32_t)roll(dice, one_in(dice, 4) ? 8 : MOST_LETTERS);
    farewell->pause = PICK(dice, pauses);
    farewell->pauses_after = (uint32_t)roll(dice, 1 + farewell->letter_count / 8);
    farewell->progresses_in_pause = one_in(dice, 4);
    farewell->answers = one_in(dice, 2);
    for (uint32_t i = 0; i < farewell->letter_count; i++)
        farewell->letters[i].size = (uint32_t)roll(dice, PICK(dice, ceilings));
}

void farewell_make_harsh(struct farewell *farewell, enum gesture gesture, bool exits)
{
    *farewell = (struct farewell){.seed = farewell->seed,
                                  .gesture = gesture,
                                  .stay = (gesture == NO_GESTURE ? 100 : 800) * MILLISECOND,
                                  .exits = exits,
                                  .pause = 1000 * MILLISECOND,
                                  .pauses_after = 2,
                                  .answers = true,
                                  .letter_count = MOST_LETTERS};
    for (uint32_t i = 0; i < MOST_LETTERS; i++)
        farewell->letters[i].size = 2000;
}

static uint64_t count_missing(const struct farewell *farewell)
{
    uint64_t missing = farewell->stream_received < farewell->stream_sent;
    for (uint32_t i = 0; i < farewell->letter_count; i++)
        missing += farewell->letters[i].sent && !farewell->letters[i].received;
    return missing;
}

void farewell_check(const struct farewell *farewell, struct farewell_totals *totals)
{
    static const char *const gestures[] = {"did nothing", "closed its endpoint",
                                           "released its endpoint", "closed its worker"};
    uint64_t missing = count_missing(farewell);
    EXPECT(missing == 0 || farewell->was_told,
           "%" PRIu64 " sends were lost in silence. The sender %s and %s; the receiver paused for "
           "%" PRId64 " ms.",
           missing, gestures[farewell->gesture], farewell->exits ? "exited" : "was destroyed",
           farewell->pause / MILLISECOND);
    /* Otherwise a library could pass by always reporting a loss. */
    EXPECT(farewell->pause > 0 || !farewell->saw_failure,
           "The sender %s and saw a failure, though the receiver never paused.",
           gestures[farewell->gesture]);
    totals->farewells++;
    totals->reported_losses += missing > 0;
    for (uint32_t i = 0; i < farewell->letter_count; i++)
        totals->received += farewell->letters[i].received;
}

static sennit_queue *queue_of(sennit_worker *worker)
{
    sennit_worker_info info = {.size = sizeof info};
    HOLDS(sennit_worker_query(worker, &info) == SENNIT_OK);
    return info.queue;
}

/* ---- The sender ---- */

struct sender {
    struct farewell *farewell;
    sennit_worker *worker;
    sennit_queue *queue;
    sennit_endpoint *endpoint;
    void (*wait)(sennit_worker *worker, int64_t time);
    struct dice dice;
    uint64_t stream_posted;
    bool has_closed;
};

static void take_ending(struct sender *sender, const sennit_completion *ending)
{
    struct farewell *farewell = sender->farewell;
    bool failed = ending->status != SENNIT_OK;
    farewell->saw_failure |= failed;
    if (ending->kind == SENNIT_KIND_CLOSE) {
        HOLDS(failed || ending->size == 0);
        farewell->was_told |= ending->size > 0;
        sender->has_closed = true;
    } else if (ending->kind == SENNIT_KIND_ENDPOINT_DOWN) {
        farewell->was_told |= ending->status != SENNIT_ERR_CLOSED;
    } else if (ending->kind == SENNIT_KIND_STREAM_SEND) {
        farewell->stream_sent += failed ? 0 : ending->size;
    } else if (ending->kind != SENNIT_KIND_ENDPOINT_INBOUND) {
        farewell->letters[ending->token].sent = !failed;
    }
}

static void take_endings(struct sender *sender)
{
    sennit_completion ending;
    while (sennit_queue_poll(sender->queue, &ending, sizeof ending, 1) == 1)
        take_ending(sender, &ending);
}

static void pass(struct sender *sender, int64_t time)
{
    for (int64_t end = now() + time, left = time; left > 0 && !sender->has_closed;
         left = end - now()) {
        sender->wait(sender->worker, left);
        take_endings(sender);
    }
}

static int32_t post_stream(struct sender *sender, uint64_t size)
{
    int32_t status =
        sennit_stream_send(sender->endpoint, pattern_at(sender->stream_posted), size, NULL, 0);
    sender->stream_posted += status < 0 ? 0 : size;
    return status;
}

/* A send that is flagged to wait for more is in the worker's hands, which an exit never reaches. */
static int32_t post_letter(struct sender *sender, uint32_t number)
{
    static const uint32_t ways[] = {0, 0, SENNIT_OP_INJECT, SENNIT_OP_MORE};
    struct letter *letter = &sender->farewell->letters[number];
    sennit_op_options options = {
        .size = sizeof options, .flags = PICK(&sender->dice, ways), .immediate = number};
    if (options.flags == SENNIT_OP_MORE ? sender->farewell->exits : letter->size > 2048)
        options.flags = 0;
    bool injects = options.flags == SENNIT_OP_INJECT, is_active = one_in(&sender->dice, 4);
    options.flags |= is_active ? SENNIT_OP_IMMEDIATE : 0;
    int32_t status = is_active ? sennit_am_send(sender->endpoint, AM_TAGGED, NULL, 0,
                                                pattern_at(number), letter->size, &options, number)
                               : sennit_tag_send(sender->endpoint, number, pattern_at(number),
                                                 letter->size, &options, number);
    letter->sent = injects && status >= 0;
    return status;
}

static void make_gesture(struct sender *sender)
{
    const sennit_op_options options = {
        .size = sizeof options, .level = one_in(&sender->dice, 2) ? SENNIT_LEVEL_DELIVERED : 0};
    enum gesture gesture = sender->farewell->gesture;
    if (gesture == CLOSE_ENDPOINT)
        HOLDS(sennit_endpoint_close(sender->endpoint, 0, NULL, 0) >= 0 ||
              sender->farewell->was_told);
    else if (gesture == RELEASE_ENDPOINT)
        HOLDS(sennit_endpoint_release(sender->endpoint) == SENNIT_OK);
    else if (gesture == CLOSE_WORKER)
        HOLDS(sennit_worker_close(sender->worker, 0, &options, 0) >= 0);
}

static void await_connection(struct sender *sender)
{
    sennit_endpoint_info info = {.size = sizeof info};
    do {
        pass(sender, MILLISECOND);
        HOLDS(sennit_endpoint_query(sender->endpoint, &info) == SENNIT_OK);
    } while (info.state == SENNIT_STATE_CONNECTING);
}

void farewell_send(struct farewell *farewell, sennit_worker *worker, sennit_endpoint *endpoint,
                   void (*wait)(sennit_worker *worker, int64_t time))
{
    struct sender sender = {.farewell = farewell,
                            .worker = worker,
                            .queue = queue_of(worker),
                            .endpoint = endpoint,
                            .wait = wait,
                            .dice.state = farewell->seed};
    struct dice *dice = &sender.dice;
    if (!one_in(dice, 8))
        await_connection(&sender);
    for (uint32_t number = 0; number < farewell->letter_count; number++) {
        int32_t status = one_in(dice, 8) ? post_stream(&sender, farewell->letters[number].size)
                                         : post_letter(&sender, number);
        take_endings(&sender);
        HOLDS(status >= 0 || status == SENNIT_ERR_AGAIN || farewell->was_told);
        if (one_in(dice, 16))
            pass(&sender, (int64_t)roll(dice, MILLISECOND));
    }
    make_gesture(&sender);
    pass(&sender, farewell->stay);
}

void farewell_destroyed(struct farewell *farewell, int32_t status)
{
    char sentence[1024];
    if (status == SENNIT_OK)
        return;
    sennit_last_error(sentence, sizeof sentence);
    EXPECT(strstr(sentence, " bytes"), "A failed destruction does not say how much it lost.");
    farewell->saw_failure = farewell->was_told = true;
}

/* ---- The receiver ---- */

static void take_letter(struct receiver *receiver, uint64_t number, const sennit_completion *end)
{
    if (end->status == SENNIT_OK) {
        HOLDS(number < receiver->farewell->letter_count);
        struct letter *letter = &receiver->farewell->letters[number];
        HOLDS(!letter->received && end->size == letter->size);
        HOLDS(end->size == 0 || memcmp(end->data, pattern_at(number), end->size) == 0);
        letter->received = true;
    }
    if (end->message)
        HOLDS(sennit_message_release(end->message) == SENNIT_OK);
}

static void take_active_message(struct receiver *receiver, const sennit_completion *arrival)
{
    const sennit_op_options options = {.size = sizeof options, .flags = SENNIT_OP_ALLOCATE};
    if (!(arrival->flags & SENNIT_COMPLETION_RENDEZVOUS))
        take_letter(receiver, arrival->immediate, arrival);
    else if (sennit_message_recv(arrival->message, NULL, 0, &options, arrival->immediate) >= 0)
        receiver->fetches++;
    else
        HOLDS(sennit_message_release(arrival->message) == SENNIT_OK);
}

static void take_stream(struct receiver *receiver, const sennit_completion *end)
{
    uint64_t *position = &receiver->farewell->stream_received;
    HOLDS(memcmp(receiver->stream, pattern_at(*position), end->size) == 0);
    *position += end->size;
    receiver->awaits_stream = false;
}

static void take_arrival(struct receiver *receiver, const sennit_completion *arrival)
{
    if (arrival->kind == SENNIT_KIND_ENDPOINT_INBOUND) {
        HOLDS(!receiver->endpoint && sennit_endpoint_retain(arrival->source) == SENNIT_OK);
        receiver->endpoint = arrival->source;
    } else if (arrival->kind == SENNIT_KIND_ENDPOINT_DOWN) {
        receiver->is_down = true;
    } else if (arrival->kind == SENNIT_KIND_AM) {
        take_active_message(receiver, arrival);
    } else if (arrival->kind == SENNIT_KIND_STREAM_RECV) {
        take_stream(receiver, arrival);
    } else if (arrival->kind == SENNIT_KIND_MESSAGE_RECV) {
        receiver->fetches--;
        take_letter(receiver, arrival->token, arrival);
    } else {
        HOLDS(arrival->kind == SENNIT_KIND_TAG_RECV);
        receiver->awaits_message = false;
        take_letter(receiver, arrival->tag, arrival);
    }
}

/* The id is bound late, so the first active messages must have been held for it. */
static void post_receives(struct receiver *receiver)
{
    const sennit_op_options options = {.size = sizeof options, .flags = SENNIT_OP_ALLOCATE};
    if (!receiver->awaits_message)
        HOLDS(sennit_tag_recv(receiver->worker, NULL, 0, 0, NULL, 0, &options, 0) >= 0);
    receiver->awaits_message = true;
    if (!receiver->endpoint)
        return;
    if (!receiver->is_bound)
        HOLDS(sennit_worker_bind(receiver->worker, SENNIT_KIND_AM, AM_TAGGED, NULL) >= 0);
    receiver->is_bound = true;
    if (!receiver->awaits_stream && !receiver->stream_has_ended) {
        receiver->awaits_stream = sennit_stream_recv(receiver->endpoint, receiver->stream,
                                                     sizeof receiver->stream, NULL, 0) >= 0;
        receiver->stream_has_ended = !receiver->awaits_stream;
    }
}

bool receiver_is_paused(const struct receiver *receiver)
{
    return now() < receiver->resumes_at;
}

/* An answer may be refused, since the sender never receives and may have gone. */
static void answer(const struct receiver *receiver)
{
    const sennit_op_options inject = {.size = sizeof inject, .flags = SENNIT_OP_INJECT};
    if (receiver->farewell->answers && receiver->endpoint)
        (void)sennit_tag_send(receiver->endpoint, 0, pattern_at(0), 8, &inject, 0);
}

bool receiver_poll(struct receiver *receiver)
{
    const struct farewell *farewell = receiver->farewell;
    sennit_completion arrival;
    if (receiver_is_paused(receiver))
        return farewell->progresses_in_pause && sennit_worker_progress(receiver->worker) > 0;
    if (!receiver->queue)
        receiver->queue = queue_of(receiver->worker);
    post_receives(receiver);
    if (sennit_queue_poll(receiver->queue, &arrival, sizeof arrival, 1) != 1)
        return false;
    answer(receiver);
    take_arrival(receiver, &arrival);
    if (receiver->arrivals++ == farewell->pauses_after)
        receiver->resumes_at = now() + farewell->pause;
    return true;
}

bool receiver_is_done(const struct receiver *receiver)
{
    return count_missing(receiver->farewell) == 0 ||
           (receiver->is_down && receiver->fetches == 0 && !receiver_is_paused(receiver));
}
