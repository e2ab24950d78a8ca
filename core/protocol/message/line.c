/*
 * Keeps one endpoint from holding up the others in the queue of an active message's id.
 *
 * An endpoint's arrivals for that id then wait in a *line* of their own: while the payload of the
 * first is fetched ahead, or because it has sent far more than the program takes. A line passes
 * them on to the queue a few at a time. The last of those is its *gate*, and the next few follow
 * when the program has taken that. A line that is empty ends.
 */
#include "protocol/message/internal.h"

enum {
    /* How long a fair queue, and how many of its messages an endpoint, must have to take turns. */
    BACKLOG = 64
};

struct line {
    struct sn_request request;
    /* Its places in the endpoint's lines, in the worker's, and in those that wait for memory. */
    struct sn_list by_endpoint, member, waiting;
    struct sn_list messages;
    struct sn_message *gate;
    uint16_t id;
    /* The payload of a message that comes before all of those is on its way. */
    bool fetching;
};
static_assert(sizeof(struct line) <= SN_REQUEST_SIZE, "a line is a request");

static struct line *find_line(const struct sn_message *message)
{
    SN_LIST_EACH (node, &message->envelope.endpoint->messages.lines) {
        struct line *line = SN_CONTAINER(node, struct line, by_endpoint);
        if (line->id == message->envelope.tag)
            return line;
    }
    return NULL;
}

/* NULL unless arrivals go to a queue alone. A counter would count them late, or twice. */
static struct sn_queue *queue_for(const struct sn_worker *worker, uint16_t id)
{
    const struct sn_binding *binding = sn_binding_of_am(worker, id);
    return binding && !binding->ending.counter ? binding->ending.queue : NULL;
}

/* A queue must hold still while it is polled, so a line moves only in its endpoint's turn. */
static void schedule(struct line *line)
{
    sn_list_remove(&line->waiting);
    if (!sn_list_linked(&line->request.lane))
        sn_request_enqueue(&line->request, SN_LANE_UNAIDED);
}

/* ---- Memory. What is fetched for one id and not yet taken stays within receive_budget. ---- */

static void wake_next(struct sn_worker *worker, uint16_t id)
{
    SN_LIST_EACH (node, &worker->messages.lines_waiting) {
        struct line *line = SN_CONTAINER(node, struct line, waiting);
        if (line->id == id) {
            schedule(line);
            return;
        }
    }
}

static void wake_all(struct sn_timer *timer)
{
    struct sn_worker *worker = SN_CONTAINER(timer, struct sn_worker, messages.lines_timer);
    struct line *woken = NULL;
    SN_LIST_EACH (node, &worker->messages.lines_waiting) {
        struct line *line = SN_CONTAINER(node, struct line, waiting);
        /* Each that can go on wakes the next of its id. */
        if (!woken || woken->id != line->id)
            schedule(woken = line);
    }
}

/* A payload that has stalled takes no more memory. Nothing says when one does, so a timer looks. */
static uint64_t bytes_moving(struct sn_worker *worker, uint16_t id)
{
    uint64_t bytes = 0, now = sn_now();
    SN_LIST_EACH (node, &worker->messages.ahead) {
        struct sn_transit *transit = SN_CONTAINER(node, struct sn_transit, member);
        if (!transit->is_tagged && transit->recv->fetch.envelope.tag == id &&
            sn_transit_is_moving(transit, now))
            bytes += transit->size;
    }
    worker->messages.lines_timer.expire = wake_all;
    if (bytes > 0 && !sn_timer_running(&worker->messages.lines_timer))
        sn_reactor_start_timer(&worker->host.reactor, &worker->messages.lines_timer,
                               now + SN_STALL_TIME);
    return bytes;
}

static bool may_fetch(const struct sn_message *message)
{
    struct sn_worker *worker = message->worker;
    uint16_t id = (uint16_t)message->envelope.tag;
    if (sn_transit_fits(worker, message->envelope.size))
        return true;
    uint64_t bytes = bytes_moving(worker, id);
    SN_LIST_EACH (node, &worker->messages.lines) {
        const struct line *line = SN_CONTAINER(node, struct line, member);
        if (line->id == id && line->gate && line->gate->prefetched)
            bytes += line->gate->envelope.size;
    }
    return bytes == 0 || bytes + message->envelope.size <= worker->flow.budgets[SN_BYTES].limit;
}

/* ---- Gates ---- */

static void open_gate(struct line *line)
{
    if (!line->gate)
        return;
    if (line->gate->prefetched)
        wake_next(line->request.worker, line->id);
    line->gate->on_take.taken = sn_message_taken;
    line->gate = NULL;
    schedule(line);
}

static void gate_taken(struct sn_take_hook *on_take, sennit_completion *completion, bool seen)
{
    open_gate(find_line(SN_CONTAINER(on_take, struct sn_message, on_take)));
    sn_message_taken(on_take, completion, seen);
}

void sn_lines_open_gates(struct sn_worker *worker)
{
    SN_LIST_EACH (node, &worker->messages.lines) {
        open_gate(SN_CONTAINER(node, struct line, member));
        schedule(SN_CONTAINER(node, struct line, member));
    }
}

/* ---- Moving on ---- */

static void put_first(struct line *line, struct sn_message *message)
{
    sn_message_set_held(message, true);
    sn_list_append(line->messages.next, &message->waiting.arrival);
}

static void put_last(struct line *line, struct sn_message *message)
{
    sn_message_set_held(message, true);
    sn_list_append(&line->messages, &message->waiting.arrival);
}

/* A fetch fails if its call is given up; or with its endpoint, and the line may have ended then. */
static void fetched(struct sn_transit *transit, struct sn_message *message, int32_t status)
{
    struct line *line = find_line(message);
    assert(line || status < 0);
    sn_transit_free(transit);
    if (line) {
        line->fetching = false;
        schedule(line);
    }
    if (status >= 0) {
        put_first(line, message);
        return;
    }
    message->envelope.endpoint->stats[SN_STAT_DROPPED]++;
    sn_message_free(message);
}

static int32_t fetch(struct line *line, struct sn_message *message)
{
    line->fetching = true;
    int32_t status = sn_transit_fetch_ahead(message, fetched);
    line->fetching &= status >= 0;
    return status;
}

static void free_line(struct line *line)
{
    line->request.endpoint->messages.detours--;
    sn_list_remove(&line->by_endpoint);
    sn_list_remove(&line->member);
    sn_list_remove(&line->waiting);
    wake_next(line->request.worker, line->id);
    sn_request_free(&line->request);
}

/* Returns false if the message must wait. One that cannot be fetched comes again as it is. */
static bool fetch_or_pass_on(struct line *line, struct sn_queue *queue, bool ends_turn)
{
    struct sn_worker *worker = line->request.worker;
    struct sn_message *message = sn_message_at(line->messages.next);
    bool wanted = queue && message->prefetched && !message->data && !sn_message_is_void(message);
    if (wanted && !may_fetch(message)) {
        sn_list_enlist(&worker->messages.lines_waiting, &line->waiting);
        return false;
    }
    sn_list_remove(&message->waiting.arrival);
    if (wanted) {
        wake_next(worker, line->id);
        if (fetch(line, message) >= 0)
            return true;
    }
    /* The program may ask for the payload of an RTS, and what followed would have to come back. */
    bool is_gate = queue && (ends_turn || message->prefetched || !message->data);
    uint64_t count = queue ? queue->count : 0;
    sn_binding_redeliver(message);
    if (is_gate && queue->count > count) {
        message->on_take.taken = gate_taken;
        line->gate = message;
    }
    return true;
}

static enum sn_step resume(struct sn_request *request)
{
    struct line *line = (struct line *)request;
    const struct sn_list *endpoints = &request->worker->endpoints.all;
    struct sn_queue *queue = queue_for(request->worker, line->id);
    uint64_t turn = !queue || !queue->fair               ? UINT64_MAX
                    : endpoints->next == endpoints->prev ? BACKLOG
                                                         : 1;
    sn_list_remove(&request->lane);
    for (uint64_t passed = 1; !line->gate && !line->fetching; passed++) {
        if (sn_list_empty(&line->messages)) {
            free_line(line);
            break;
        }
        if (!fetch_or_pass_on(line, queue, passed >= turn))
            break;
    }
    return SN_STEP_DONE;
}

/* What has wholly arrived stays receivable, and comes before the event of the endpoint's end. */
static void abort_line(struct sn_request *request, int32_t status)
{
    struct line *line = (struct line *)request;
    (void)status;
    open_gate(line);
    while (!sn_list_empty(&line->messages)) {
        struct sn_message *message = sn_message_at(line->messages.next);
        if (!message->data)
            sn_message_answer(message, SENNIT_ERR_CLOSED);
        sn_binding_redeliver(message);
    }
    free_line(line);
}

static struct line *create_line(const struct sn_message *message)
{
    static const struct sn_request_ops ops = {.resume = resume, .abort = abort_line};
    struct sn_endpoint *ep = message->envelope.endpoint;
    struct line *line = sn_request_create_member(ep, &ops);
    if (!line)
        return NULL;
    line->id = (uint16_t)message->envelope.tag;
    sn_list_init(&line->messages);
    sn_list_init(&line->waiting);
    sn_list_append(&ep->messages.lines, &line->by_endpoint);
    sn_list_append(&ep->worker->messages.lines, &line->member);
    ep->messages.detours++;
    schedule(line);
    return line;
}

/* ---- Joining a line ---- */

static bool is_flooding(const struct sn_message *message)
{
    const struct sn_queue *queue = queue_for(message->worker, (uint16_t)message->envelope.tag);
    return queue && queue->fair && queue->count >= BACKLOG &&
           message->envelope.endpoint->flow.accounts[SN_ENVELOPES].held >= BACKLOG;
}

int32_t sn_line_admit(struct sn_message *message)
{
    struct line *line = find_line(message);
    if (!line && !(is_flooding(message) && (line = create_line(message))))
        return sn_binding_deliver(message);
    if (message->data && (message->envelope.flags & SN_MESSAGE_DELIVERED))
        sn_message_answer(message, SENNIT_OK);
    put_last(line, message);
    return SENNIT_OK;
}

/* Calls keep no order, and take their turns in serve.c. */
static bool take_back(const struct sn_entry *entry, void *to_line)
{
    struct line *line = to_line;
    const sennit_completion *completion = &entry->completion;
    if ((uint64_t)completion->source != line->request.endpoint->object.handle ||
        completion->kind != SENNIT_KIND_AM || completion->tag != line->id || !entry->on_take)
        return false;
    struct sn_message *message = sn_binding_arrival_of(entry);
    if (message->envelope.role != SN_ROLE_NONE)
        return false;
    put_first(line, message);
    return true;
}

int32_t sn_line_prefetch(struct sn_message *message)
{
    struct sn_endpoint *ep = message->envelope.endpoint;
    if (message->envelope.kind != SENNIT_KIND_AM || message->data)
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "Only an active message whose payload is at its sender can be prefetched.");
    struct sn_queue *queue = queue_for(message->worker, (uint16_t)message->envelope.tag);
    if (!queue)
        return SN_FAIL(SENNIT_ERR_INVALID, "The message's id is not bound to a queue alone.");
    if (sn_message_is_void(message)) {
        ep->stats[SN_STAT_DROPPED]++;
        sn_message_free(message);
        return SENNIT_OK;
    }
    int32_t status = sn_message_check_size(message);
    if (status < 0)
        return status;
    struct line *line = find_line(message);
    if (!line && !(line = create_line(message)))
        return sn_fail_memory();
    bool is_call = message->envelope.role == SN_ROLE_CALL;
    if (is_call) {
        sn_service_keep_place(message);
    } else if (ep->flow.accounts[SN_ENVELOPES].held > 0) {
        open_gate(line);
        sn_queue_extract(queue, take_back, line);
    }
    schedule(line);
    message->prefetched = true;
    if (!line->fetching && !line->gate && (!is_call || sn_list_empty(&line->messages)) &&
        may_fetch(message))
        return fetch(line, message);
    if (is_call)
        put_last(line, message);
    else
        put_first(line, message);
    return SENNIT_OK;
}
