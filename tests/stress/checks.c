/* What an actor demands of all that comes back. */
#include "script.h"

#include <inttypes.h>
#include <string.h>

static bool is_deceived(const struct actor *actor)
{
    return actor->plan.excuses & EXCUSE_ANYTHING;
}

static bool is_excused(const struct actor *actor, int32_t status)
{
    switch (status) {
    case SENNIT_ERR_AGAIN:
    case SENNIT_ERR_CANCELLED:
    case SENNIT_ERR_PARTIAL:
    case SENNIT_ERR_TRUNCATED:
    case SENNIT_ERR_DECLINED:
    case SENNIT_ERR_CLOSED:
        return true;
    case SENNIT_ERR_ABORTED:
    case SENNIT_ERR_PEER_LOST:
    case SENNIT_ERR_UNREACHABLE:
    case SENNIT_ERR_BAD_KEY:
        return actor->plan.excuses & EXCUSE_LOSS;
    case SENNIT_ERR_TIMED_OUT:
    case SENNIT_ERR_REJECTED:
        return (actor->plan.excuses & EXCUSE_LOSS) && !actor->plan.is_mortal;
    case SENNIT_ERR_NO_MEMORY:
    case SENNIT_ERR_NO_RESOURCE:
        return actor->plan.excuses & EXCUSE_SHORTAGE;
    default:
        return false;
    }
}

bool judge(struct actor *actor, int32_t status, uint32_t detail)
{
    char sentence[512] = "";
    if (status >= 0)
        return true;
    if (!is_excused(actor, status) && !is_deceived(actor)) {
        if (detail != 0)
            sennit_worker_explain(actor->worker, status, detail, sentence, sizeof sentence);
        EXPECT(false, "Nothing excuses the status %d: %s", status, sentence);
    }
    actor->failures++;
    return false;
}

void check_bytes(struct actor *actor, const void *bytes, uint64_t size, uint64_t position)
{
    if (is_deceived(actor))
        return;
    EXPECT(size == 0 || memcmp(bytes, pattern_at(position), size) == 0,
           "A payload of %" PRIu64 " bytes is corrupt.", size);
    actor->bytes_checked += size;
}

/* ---- The census ---- */

void note_fate(struct actor *actor, uint64_t tag, enum fate fate)
{
    struct census *census = actor->plan.census;
    uint64_t number = tag_number(tag);
    if (!census || is_deceived(actor) || number == 0)
        return;
    HOLDS(number <= census->messages && number < sizeof census->fates);
    EXPECT(!(census->fates[number] & fate), "Message %" PRIu64 " came twice.", number);
    census->fates[number] |= fate;
}

void census_check(const struct census *census)
{
    for (uint64_t number = 1; number <= census->messages; number++) {
        uint8_t fate = census->fates[number];
        bool promised =
            ((fate & FATE_PROVEN) && !census->has_deaths) || ((fate & FATE_SENT) && !census->lossy);
        EXPECT(!promised || (fate & FATE_SEEN), "Message %" PRIu64 " was lost.", number);
        EXPECT(!(fate & FATE_CANCELLED) || !(fate & FATE_SEEN),
               "Message %" PRIu64 " was cancelled, and came.", number);
    }
    HOLDS(census->lossy || census->stream_received >= census->stream_sent);
}

/* ---- Messages ---- */

/* Of two messages that the same receives would take, the earlier goes to the earlier receive. */
static void check_order(struct actor *actor, const sennit_completion *message, uint64_t channel,
                        uint64_t place)
{
    struct line *line = find_line(actor, message->source);
    uint64_t number = tag_number(message->tag);
    if (!line || number == 0 || is_deceived(actor))
        return;
    EXPECT(number != line->latest[channel].number &&
               (number > line->latest[channel].number) == (place > line->latest[channel].place),
           "Messages %" PRIu64 " and %" PRIu64 " matched out of order.", number,
           line->latest[channel].number);
    if (number > line->latest[channel].number) {
        line->latest[channel].number = number;
        line->latest[channel].place = place;
    }
}

/* `room` is that of the buffer which it came into, if any. */
void check_message(struct actor *actor, const sennit_completion *message, uint64_t room)
{
    HOLDS(message->size == tag_size(message->tag) || is_deceived(actor));
    if (message->data)
        check_bytes(actor, message->data,
                    message->message || message->size < room ? message->size : room, message->tag);
    if (message->message && actor->held_count < MOST_HELD) {
        actor->held[actor->held_count++] = *message;
        return;
    }
    note_fate(actor, message->tag, FATE_SEEN);
    if (message->message)
        HOLDS(sennit_message_release(message->message) == SENNIT_OK);
}

static void take_key(struct actor *actor, const sennit_completion *arrival)
{
    struct line *line = find_line(actor, arrival->source);
    if (line && !line->key)
        judge(actor,
              sennit_key_unpack(line->endpoint, arrival->header, arrival->header_size, &line->key),
              0);
    HOLDS(sennit_message_release(arrival->message) == SENNIT_OK);
}

static void take_active_message(struct actor *actor, sennit_completion arrival)
{
    if (arrival.tag == AM_KEY) {
        take_key(actor, &arrival);
        return;
    }
    arrival.tag = arrival.tag == AM_BARE ? make_tag(0, arrival.size, 0) : arrival.immediate;
    if (arrival.header_size >= sizeof arrival.tag)
        memcpy(&arrival.tag, arrival.header, sizeof arrival.tag);
    /* They have one order, which is kept where the loose channel's would be. */
    check_order(actor, &arrival, LOOSE_CHANNEL, actor->successes);
    check_message(actor, &arrival, 0);
}

/* ---- Events ---- */

static void take_request(struct actor *actor, const sennit_completion *request)
{
    const sennit_endpoint_options options = {
        .size = sizeof options, .private_data = request->data, .private_size = request->size};
    sennit_endpoint *endpoint;
    check_bytes(actor, request->data, request->size, 0);
    if (judge(actor, sennit_listener_accept(request->message, &options, &endpoint), 0))
        add_line(actor, endpoint);
    else
        HOLDS(sennit_message_release(request->message) == SENNIT_OK);
}

static void take_event(struct actor *actor, const sennit_completion *event)
{
    struct line *line = event->source ? find_line(actor, event->source) : NULL;
    if (event->kind == SENNIT_KIND_AM) {
        take_active_message(actor, *event);
    } else if (event->kind == SENNIT_KIND_CONNECTION_REQUEST) {
        take_request(actor, event);
    } else if (event->kind == SENNIT_KIND_ENDPOINT_INBOUND) {
        HOLDS(sennit_endpoint_retain(event->source) == SENNIT_OK);
        add_line(actor, event->source);
    } else if (event->kind == SENNIT_KIND_ENDPOINT_DOWN && line) {
        HOLDS(event->status < 0 && !line->down && (!line->closed_here || line->aborted));
        line->down = true;
    }
}

/* ---- Operations ---- */

static void end_receive(struct actor *actor, const struct job *job, const sennit_completion *end)
{
    uint64_t offset = end->flags & SENNIT_COMPLETION_MORE ? (char *)end->data - job->buffer : 0;
    HOLDS(offset <= job->size);
    if (end->status != SENNIT_OK && end->status != SENNIT_ERR_TRUNCATED)
        return;
    HOLDS(end->message || (end->status == SENNIT_OK) == (end->size <= job->size - offset) ||
          is_deceived(actor));
    if (end->tag % CHANNELS != LOOSE_CHANNEL)
        check_order(actor, end, end->tag % CHANNELS, job->token * 2 * LARGEST_POSSIBLE + offset);
    check_message(actor, end, job->size - offset);
}

static void end_fetch(struct actor *actor, const struct job *job, const sennit_completion *end)
{
    if (end->status == SENNIT_OK) {
        HOLDS(end->size == tag_size(job->detail) || is_deceived(actor));
        check_bytes(actor, end->data, end->size, job->detail);
    }
    if (end->message)
        HOLDS(sennit_message_release(end->message) == SENNIT_OK);
}

static void end_stream(struct actor *actor, const struct job *job, const sennit_completion *end)
{
    struct census *census = actor->plan.census;
    struct line *line = job->owner;
    HOLDS(end->size <= job->size);
    if (job->kind == SENNIT_KIND_STREAM_RECV) {
        check_bytes(actor, job->buffer, end->size, line->stream_received);
        line->stream_received += end->size;
        line->stream_receives--;
    }
    if (census)
        *(job->kind == SENNIT_KIND_STREAM_RECV ? &census->stream_received : &census->stream_sent) +=
            end->size;
}

static void take_success(struct actor *actor, const struct job *job, const sennit_completion *end)
{
    struct line *line = job->owner;
    if (job->purpose == SEND || job->purpose == PROVEN_SEND)
        note_fate(actor, job->detail, job->purpose == SEND ? FATE_SENT : FATE_PROVEN);
    if (job->purpose == READ || job->purpose == PROBE_GET)
        check_bytes(actor, job->buffer, job->size, job->detail);
    if (job->purpose == PROBE_PUT || job->purpose == PROBE_GET)
        act_probe_step(actor, line, job->purpose + 1, job->detail);
    if (job->purpose == PROBE_ATOMIC) {
        HOLDS(memcmp(job->buffer, &end->immediate, sizeof end->immediate) == 0);
        HOLDS(end->immediate == line->atomics || is_deceived(actor));
        line->atomics++;
        line->probing = false;
    }
}

static void end_job(struct actor *actor, struct job *job, const sennit_completion *end)
{
    struct line *line = job->owner;
    if (end->kind == SENNIT_KIND_TAG_RECV)
        end_receive(actor, job, end);
    else if (end->kind == SENNIT_KIND_MESSAGE_RECV)
        end_fetch(actor, job, end);
    else if (end->kind == SENNIT_KIND_STREAM_RECV || end->kind == SENNIT_KIND_STREAM_SEND)
        end_stream(actor, job, end);
    else if (end->status == SENNIT_OK)
        take_success(actor, job, end);
    else if (end->status == SENNIT_ERR_CANCELLED &&
             (job->purpose == SEND || job->purpose == PROVEN_SEND))
        note_fate(actor, job->detail, FATE_CANCELLED);
    if (end->flags & SENNIT_COMPLETION_MORE)
        return;
    actor->has_broom &= job->purpose != BROOM;
    if (line)
        line->jobs--;
    ledger_close(&actor->ledger, job);
}

void check_completion(struct actor *actor, const sennit_completion *completion)
{
    actor->successes += judge(actor, completion->status, completion->detail);
    if (completion->kind >= SENNIT_KIND_AM)
        take_event(actor, completion);
    else
        end_job(actor, ledger_find(&actor->ledger, completion), completion);
}

/*
 * Each endpoint has its minimum besides, and what the user puts back is held whatever the budget.
 * Several endpoints have half as much again to share, and those that have ended a budget of their
 * own.
 */
void check_budgets(struct actor *actor)
{
    sennit_stats stats = {.size = sizeof stats};
    if (!actor->plan.tight)
        return;
    HOLDS(sennit_worker_stats(actor->worker, &stats) == SENNIT_OK);
    if (stats.held_messages == 0 && stats.held_bytes == 0)
        actor->put_back = actor->lines_gone = 0;
    uint64_t endpoints = actor->line_count + actor->lines_gone;
    uint64_t halves = 2 + (endpoints > 1) + 2 * (stats.endpoints < endpoints);
    HOLDS(stats.held_messages <= TIGHT_ENVELOPES * halves / 2 + 32 * endpoints + actor->put_back);
    HOLDS(stats.held_bytes <=
          TIGHT_BYTES * halves / 2 + 2 * 16384 * endpoints + actor->plan.largest * actor->put_back);
}
