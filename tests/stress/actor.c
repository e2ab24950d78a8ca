/* An actor's life, and that of its lines. */
#include "script.h"

#include <string.h>

const char *pattern_at(uint64_t position)
{
    /* A prime, so that no block of a power-of-two size can stand in for another. */
    enum {
        PERIOD = 65537
    };
    static char table[PERIOD + LARGEST_POSSIBLE];
    static uint64_t state;
    if (state == 0) {
        for (size_t at = 0; at < sizeof table; at++)
            table[at] = at < PERIOD ? (char)next_random(&state) : table[at - PERIOD];
    }
    return table + position % PERIOD;
}

static int32_t create_context(const struct plan *plan, sennit_context **context)
{
    const sennit_setting settings[] = {
        {"interfaces", "lo"},
        {"spin_time", "off"},
        {"transports", plan->transports},
        {"max_eager", plan->largest < 65536 ? "6000" : ""},
        {"shm_ring_size", plan->tight ? "16k" : ""},
        {"tcp_buffer_size", plan->tight ? "32k" : ""},
        {"receive_budget", plan->tight ? "64k" : ""},
        {"envelope_limit", plan->tight ? "8" : ""},
    };
    const sennit_context_options options = {.size = sizeof options,
                                            .flags = SENNIT_CONTEXT_NO_ENVIRONMENT,
                                            .settings = settings,
                                            .setting_count = LENGTH(settings)};
    return sennit_context_create(&options, context);
}

bool actor_open(struct actor *actor, const struct plan *plan)
{
    /* A receive that parts with its message leaves it held, which check_budgets could not see. */
    const sennit_worker_options options = {.size = sizeof options,
                                           .flags = SENNIT_WORKER_REPORT_INBOUND |
                                                    (plan->tight ? SENNIT_WORKER_KEEP_MATCHES : 0)};
    *actor = (struct actor){.plan = *plan};
    if (judge(actor, create_context(plan, &actor->context), 0) &&
        judge(actor, sennit_worker_create(actor->context, &options, &actor->worker), 0) &&
        actor_adopt(actor, plan, actor->context, actor->worker))
        return true;
    actor_close(actor);
    return false;
}

bool actor_adopt(struct actor *actor, const struct plan *plan, sennit_context *context,
                 sennit_worker *worker)
{
    sennit_worker_info info = {.size = sizeof info};
    *actor = (struct actor){.plan = *plan, .context = context, .worker = worker};
    for (uint32_t id = AM_TAGGED; id <= AM_KEY; id++) {
        if (!judge(actor, sennit_worker_bind(worker, SENNIT_KIND_AM, id, NULL), 0))
            return false;
    }
    HOLDS(sennit_worker_query(actor->worker, &info) == SENNIT_OK);
    actor->queue = info.queue;
    int32_t length = sennit_worker_address(actor->worker, SENNIT_ADDRESS_FULL, actor->address,
                                           sizeof actor->address);
    actor->address_length = (uint32_t)length;
    return judge(actor, length, 0);
}

bool actor_listen(struct actor *actor)
{
    sennit_listener_info info = {.size = sizeof info};
    if (!judge(actor, sennit_listener_create(actor->worker, "127.0.0.1", 0, NULL, &actor->listener),
               0))
        return false;
    HOLDS(sennit_listener_query(actor->listener, &info) == SENNIT_OK);
    actor->port = info.port;
    return true;
}

/* ---- Lines ---- */

struct line *find_line(struct actor *actor, const sennit_endpoint *endpoint)
{
    for (struct line *line = actor->lines; line < actor->lines + MOST_LINES; line++) {
        if (line->endpoint == endpoint)
            return line;
    }
    return NULL;
}

struct line *actor_pick_line(struct actor *actor, struct dice *dice)
{
    uint64_t skip = actor->line_count > 1 ? roll(dice, actor->line_count) : 0;
    for (struct line *line = actor->lines; line < actor->lines + MOST_LINES; line++) {
        if (line->endpoint && skip-- == 0)
            return line;
    }
    return NULL;
}

/* A line that gets no region goes without. */
static void make_region(struct actor *actor, struct line *line, bool allocated)
{
    sennit_region_info info = {.size = sizeof info};
    uint64_t size = region_size(actor);
    line->memory = allocated ? NULL : test_memory(size);
    if (!judge(actor,
               allocated ? sennit_region_allocate(actor->context, size, NULL, &line->region)
                         : sennit_region_register(actor->context, line->memory, size, NULL,
                                                  &line->region),
               0))
        return;
    HOLDS(sennit_region_query(line->region, &info) == SENNIT_OK);
    memcpy(info.data, pattern_at(0), actor->plan.largest);
    memset((char *)info.data + size - sizeof(uint64_t), 0, sizeof(uint64_t));
}

static void note_loss(struct actor *actor)
{
    actor->losses++;
    if (actor->plan.census)
        actor->plan.census->lossy = true;
}

struct line *add_line(struct actor *actor, sennit_endpoint *endpoint)
{
    struct line *line = find_line(actor, endpoint);
    if (line) {
        HOLDS(sennit_endpoint_release(endpoint) == SENNIT_OK);
        return line;
    }
    actor->lines_opened++;
    if (!(line = find_line(actor, NULL))) {
        note_loss(actor);
        actor->lines_gone++;
        HOLDS(sennit_endpoint_abort(endpoint) == SENNIT_OK);
        HOLDS(sennit_endpoint_release(endpoint) == SENNIT_OK);
        return NULL;
    }
    line->endpoint = endpoint;
    actor->line_count++;
    make_region(actor, line, (actor->lines_opened + (actor->port != 0)) % 2);
    act_send_key(actor, line);
    return line;
}

static void free_line(struct actor *actor, struct line *line)
{
    if (line->region)
        HOLDS(sennit_region_release(line->region) == SENNIT_OK);
    free(line->memory);
    *line = (struct line){0};
    actor->line_count--;
    actor->lines_gone++;
}

struct line *actor_connect(struct actor *actor, const void *address, uint32_t length)
{
    sennit_endpoint *endpoint;
    int32_t status = sennit_endpoint_connect(actor->worker, address, length, NULL, &endpoint);
    return judge(actor, status, 0) ? add_line(actor, endpoint) : NULL;
}

struct line *actor_dial(struct actor *actor, uint32_t port)
{
    const sennit_endpoint_options options = {
        .size = sizeof options, .private_data = pattern_at(0), .private_size = 100};
    sennit_endpoint *endpoint;
    int32_t status = sennit_endpoint_dial(actor->worker, "127.0.0.1", port, &options, &endpoint);
    return judge(actor, status, 0) ? add_line(actor, endpoint) : NULL;
}

void actor_close_line(struct actor *actor, struct line *line, int64_t timeout)
{
    struct job *job =
        line->closed_here || line->down ? NULL : ledger_open(&actor->ledger, SENNIT_KIND_CLOSE, 0);
    if (job)
        line->closed_here = job_posted(
            actor, job, line, sennit_endpoint_close(line->endpoint, timeout, NULL, job->token));
}

void actor_abort_line(struct actor *actor, struct line *line)
{
    HOLDS(sennit_endpoint_abort(line->endpoint) == SENNIT_OK);
    line->closed_here = line->aborted = true;
    note_loss(actor);
}

/* With the queue empty, each endpoint has its line, and each that has ended has said so. */
static void catch_up(struct actor *actor)
{
    while (actor_poll(actor)) {
    }
}

void actor_close_worker(struct actor *actor, int64_t timeout, uint32_t level)
{
    const sennit_op_options options = {.size = sizeof options, .level = level};
    catch_up(actor);
    struct job *job = ledger_open(&actor->ledger, SENNIT_KIND_CLOSE, 0);
    if (!job || !job_posted(actor, job, NULL,
                            sennit_worker_close(actor->worker, timeout, &options, job->token)))
        return;
    /* At the lower level it does not stay for what its peers have sent. */
    if (level == SENNIT_LEVEL_REUSABLE)
        note_loss(actor);
    for (struct line *line = actor->lines; line < actor->lines + MOST_LINES; line++)
        line->closed_here = line->endpoint != NULL;
}

void actor_abort_worker(struct actor *actor)
{
    catch_up(actor);
    HOLDS(sennit_worker_abort(actor->worker) == SENNIT_OK);
    note_loss(actor);
    for (struct line *line = actor->lines; line < actor->lines + MOST_LINES; line++)
        line->closed_here = line->aborted = line->endpoint != NULL;
}

void line_revoke(struct line *line)
{
    uint8_t key[1024];
    if (!line->region)
        return;
    HOLDS(sennit_region_revoke(line->region) == SENNIT_OK);
    HOLDS(sennit_region_pack_key(line->region, 0, key, sizeof key) == SENNIT_ERR_CLOSED);
}

void actor_bind_bare(struct actor *actor, uint32_t flags)
{
    const sennit_binding_options options = {.size = sizeof options, .flags = flags};
    judge(actor, sennit_worker_bind(actor->worker, SENNIT_KIND_AM, AM_BARE, &options), 0);
}

/* With the queue empty, an endpoint that has ended can have no operation left. */
static bool retire_if_ended(struct actor *actor, struct line *line)
{
    sennit_endpoint_info info = {.size = sizeof info};
    if (!line->down && !line->closed_here)
        return false;
    HOLDS(sennit_endpoint_query(line->endpoint, &info) == SENNIT_OK);
    HOLDS(info.state == SENNIT_STATE_ENDED || !line->down);
    if (info.state != SENNIT_STATE_ENDED)
        return false;
    EXPECT(line->jobs == 0, "%u operations have outlived their endpoint.", line->jobs);
    if (act_read_stream(actor, line, actor->plan.largest, 0))
        return line->jobs > 0;
    if (info.status != SENNIT_ERR_CLOSED) {
        EXPECT(line->aborted || !actor->plan.is_mortal || actor->plan.is_mortal(info.peer_identity),
               "An endpoint ended with the status %d, though neither side failed.", info.status);
        note_loss(actor);
    }
    if (line->key)
        HOLDS(sennit_key_release(line->key) == SENNIT_OK);
    HOLDS(sennit_endpoint_release(line->endpoint) == SENNIT_OK);
    free_line(actor, line);
    return true;
}

/* ---- Progress ---- */

bool actor_poll(struct actor *actor)
{
    sennit_completion entries[32];
    if (actor->sweeping)
        act_sweep(actor);
    uint64_t opened = actor->ledger.opened;
    bool worked = sennit_worker_progress(actor->worker) > 0;
    int32_t count = sennit_queue_poll(actor->queue, entries, sizeof *entries, LENGTH(entries));
    HOLDS(count >= 0);
    for (int32_t i = 0; i < count; i++)
        check_completion(actor, &entries[i]);
    if (count < (int32_t)LENGTH(entries))
        check_budgets(actor);

    bool is_empty = count < (int32_t)LENGTH(entries) && actor->ledger.opened == opened;
    for (struct line *line = actor->lines; line < actor->lines + MOST_LINES; line++) {
        if (line->endpoint && is_empty)
            worked |= retire_if_ended(actor, line);
        if (line->endpoint && !line->key_sent)
            act_send_key(actor, line);
    }
    return worked || count > 0;
}

static bool is_finished(struct actor *actor)
{
    sennit_stats stats = {.size = sizeof stats};
    HOLDS(sennit_worker_stats(actor->worker, &stats) == SENNIT_OK);
    return stats.endpoints == 0 && actor->line_count == 0 && stats.held_messages == 0 &&
           stats.held_bytes == 0 && actor->held_count == 0;
}

/* Only receives that nothing matches can be left, and those end when they are cancelled. */
static void cancel_receives(struct actor *actor)
{
    actor->sweeping = false;
    for (struct job *job = actor->ledger.jobs; job < actor->ledger.jobs + MOST_JOBS; job++)
        HOLDS(sennit_worker_cancel(actor->worker, job->id) >= 0);
    while (actor_poll(actor)) {
    }
    EXPECT(actor->ledger.count == 0, "%u operations never ended.", actor->ledger.count);
}

void actors_finish(struct actor *actors, size_t count, void (*idle)(void *), void *argument)
{
    for (bool finished = false; !finished;) {
        bool worked = false;
        finished = true;
        for (struct actor *actor = actors; actor < actors + count; actor++) {
            actor->sweeping = true;
            for (struct line *line = actor->lines; line < actor->lines + MOST_LINES; line++) {
                if (line->endpoint)
                    actor_close_line(actor, line, SENNIT_FOREVER);
            }
            worked |= actor_poll(actor);
            finished = finished && !worked && is_finished(actor);
        }
        if (!worked && !finished)
            idle(argument);
    }
    for (size_t i = 0; i < count; i++)
        cancel_receives(&actors[i]);
}

void actor_forget(struct actor *actor)
{
    ledger_close_all(&actor->ledger);
    while (actor->held_count > 0)
        HOLDS(sennit_message_release(actor->held[--actor->held_count].message) == SENNIT_OK);
    for (struct line *line = actor->lines; line < actor->lines + MOST_LINES; line++) {
        if (line->endpoint)
            free_line(actor, line);
    }
}

void actor_close(struct actor *actor)
{
    if (actor->worker)
        HOLDS(sennit_worker_destroy(actor->worker) == SENNIT_OK);
    actor_forget(actor);
    if (actor->context)
        HOLDS(sennit_context_release(actor->context) == SENNIT_OK);
    actor->worker = NULL;
    actor->context = NULL;
}
