/*
 * Sequences of calls with handles that may be stale, null, made up or of the wrong kind, and with
 * any flags, sizes and strides. Only pointers are honest. Nothing may crash, each refusal must have
 * a sentence, a released handle must stay stale, and no operation may end twice.
 */
#include "fuzz.h"
#include "ledger.h"

#include <string.h>

enum kind {
    CONTEXT,
    WORKER,
    ENDPOINT,
    LISTENER,
    QUEUE,
    COUNTER,
    MESSAGE,
    REGION,
    KEY,
    KINDS
};

enum {
    MOST_STEPS = 400,
    MOST_HANDLES = 64,
    REGION_SIZE = 50000
};

/* Every handle that this input has been given, with nothing ever taken out. */
static struct {
    void *at[MOST_HANDLES];
    bool ended[MOST_HANDLES];
    size_t count;
} handles[KINDS];

static struct dice dice;
static struct ledger ledger;
static uint64_t recent_ids[8], memory[REGION_SIZE / 8];
/* The call under way was given a first handle that cannot be valid. */
static bool doomed;

static int32_t release(enum kind kind, void *handle)
{
    switch (kind) {
    case CONTEXT:
        return sennit_context_release(handle);
    case WORKER:
        return sennit_worker_destroy(handle);
    case ENDPOINT:
        return sennit_endpoint_release(handle);
    case LISTENER:
        return sennit_listener_release(handle);
    case QUEUE:
        return sennit_queue_release(handle);
    case COUNTER:
        return sennit_counter_release(handle);
    case MESSAGE:
        return sennit_message_release(handle);
    case REGION:
        return sennit_region_release(handle);
    default:
        return sennit_key_release(handle);
    }
}

static void keep(enum kind kind, void *handle)
{
    if (!handle)
        return;
    if (handles[kind].count < MOST_HANDLES)
        handles[kind].at[handles[kind].count++] = handle;
    else
        release(kind, handle);
}

/* The newest is the likeliest. */
static void *pick_and_judge(enum kind kind, bool *is_bad)
{
    uint64_t choice = roll(&dice, 256);
    enum kind from = choice >= 248 ? (enum kind)roll(&dice, KINDS) : kind;
    *is_bad = true;
    if (choice == 247 || handles[from].count == 0)
        return choice == 247 ? (void *)(roll(&dice, 0) & ~(UINT64_C(15) << 24)) : NULL;
    size_t place = handles[from].count - 1 - choice % handles[from].count;
    *is_bad = from != kind || handles[from].ended[place];
    return handles[from].at[place];
}

static void *first(enum kind kind)
{
    return pick_and_judge(kind, &doomed);
}

static void *maybe(enum kind kind)
{
    bool is_bad;
    return one_in(&dice, 4) ? pick_and_judge(kind, &is_bad) : NULL;
}

static bool succeeds(int32_t status)
{
    EXPECT(!doomed || status == SENNIT_ERR_BAD_HANDLE, "A bad handle gave %d.", status);
    doomed = false;
    HOLDS(status >= 0 ||
          (sennit_last_error(NULL, 0) > 0 && sennit_status_name(status, NULL, 0) > 0));
    return status >= 0;
}

static uint64_t number(void)
{
    static const uint64_t odd[] = {65535, 65536, UINT32_MAX, INT64_MAX, UINT64_MAX, 4096, 1025};
    uint64_t choice = roll(&dice, 256);
    return choice < 240 ? choice % 4 : odd[choice % LENGTH(odd)];
}

/* It never cuts a field in two: half of a pointer is not an honest one. */
static uint32_t struct_size(uint32_t right)
{
    return one_in(&dice, 32) ? (uint32_t)roll(&dice, right) / 8 * 8 : right;
}

/* ---- Making and ending ---- */

static void make_context(void)
{
    static const char *const transports[] = {"self,shm", "self,tcp", "shm", "tcp"};
    bool tight = one_in(&dice, 2);
    /* The close_timeout is short because no peer receives while a destruction waits. */
    const sennit_setting settings[] = {{"transports", PICK(&dice, transports)},
                                       {"spin_time", "off"},
                                       {"shm_ring_size", "16k"},
                                       {"close_timeout", "1ms"},
                                       {"receive_budget", tight ? "0" : ""},
                                       {"envelope_limit", tight ? "0" : ""}};
    const sennit_context_options options = {.size = sizeof options,
                                            .flags = SENNIT_CONTEXT_NO_ENVIRONMENT,
                                            .settings = settings,
                                            .setting_count = LENGTH(settings)};
    sennit_context *context = NULL;
    if (handles[CONTEXT].count < 2 && succeeds(sennit_context_create(&options, &context)))
        keep(CONTEXT, context);
}

static void make_worker(void)
{
    const sennit_worker_options options = {.size = struct_size(sizeof options),
                                           .flags = (uint32_t)roll(&dice, 4),
                                           .mode = (uint32_t)roll(&dice, 2),
                                           .alignment = (uint32_t)number()};
    sennit_worker_info info = {.size = sizeof info};
    sennit_worker *worker = NULL;
    if (handles[WORKER].count == 4 ||
        !succeeds(sennit_worker_create(first(CONTEXT), &options, &worker)))
        return;
    HOLDS(sennit_worker_query(worker, &info) == SENNIT_OK);
    keep(WORKER, worker);
    keep(QUEUE, info.queue);
}

static void make_small_object(void)
{
    const sennit_region_options region = {.size = struct_size(sizeof region),
                                          .flags = one_in(&dice, 16) |
                                                   one_in(&dice, 16) * SENNIT_REGION_INHERITABLE,
                                          .rights = (uint32_t)roll(&dice, 9)};
    const sennit_listener_options listener = {.size = struct_size(sizeof listener),
                                              .queue = maybe(QUEUE)};
    static const enum kind kinds[] = {QUEUE, COUNTER, LISTENER, REGION, REGION};
    uint64_t way = roll(&dice, LENGTH(kinds)), skip = roll(&dice, 9);
    void *owner = first(kinds[way] == REGION ? CONTEXT : WORKER), *made = NULL, *out = &made;
    succeeds(way == 0   ? sennit_queue_create(owner, out)
             : way == 1 ? sennit_counter_create(owner, out)
             : way == 2 ? sennit_listener_create(owner, "127.0.0.1", 0, &listener, out)
             : way == 3 ? sennit_region_allocate(owner, REGION_SIZE, &region, out)
                        : sennit_region_register(owner, (char *)memory + skip, REGION_SIZE - skip,
                                                 &region, out));
    keep(kinds[way], made);
}

static void make_endpoint(void)
{
    const sennit_endpoint_options options = {.size = struct_size(sizeof options),
                                             .value = number(),
                                             .queue = maybe(QUEUE),
                                             .private_data = memory,
                                             .private_size = one_in(&dice, 4) ? number() : 0,
                                             .timeout_ns = one_in(&dice, 8)};
    sennit_listener_info listener = {.size = sizeof listener};
    sennit_endpoint *endpoint = NULL;
    uint8_t address[2048];
    uint64_t way = roll(&dice, 4);
    int32_t length;
    if (way < 2 && succeeds(length = sennit_worker_address(first(WORKER), (uint32_t)way, address,
                                                           sizeof address)))
        succeeds(
            sennit_endpoint_connect(first(WORKER), address, (uint32_t)length, &options, &endpoint));
    else if (way == 2 && succeeds(sennit_listener_query(first(LISTENER), &listener)))
        succeeds(
            sennit_endpoint_dial(first(WORKER), "127.0.0.1", listener.port, &options, &endpoint));
    else if (way == 3)
        succeeds(sennit_listener_accept(first(MESSAGE), &options, &endpoint));
    keep(ENDPOINT, endpoint);
}

static void make_key(void)
{
    uint8_t packed[1024];
    sennit_key *key = NULL;
    uint32_t rights = (uint32_t)roll(&dice, 9);
    int32_t length = sennit_region_pack_key(first(REGION), rights, packed, sizeof packed);
    if (succeeds(length) &&
        succeeds(sennit_key_unpack(first(ENDPOINT), packed, (uint32_t)length, &key)))
        keep(KEY, key);
}

/* An endpoint is counted, so it may outlast a release. */
static void end_object(void)
{
    enum kind kind = (enum kind)roll(&dice, KINDS);
    void *handle = first(kind);
    int32_t status = release(kind, handle);
    /* A worker that reports a loss is destroyed all the same. */
    bool has_ended = succeeds(status) || (kind == WORKER && status != SENNIT_ERR_INVALID &&
                                          status != SENNIT_ERR_BAD_HANDLE);
    if (!has_ended || kind == ENDPOINT)
        return;
    for (size_t place = 0; place < handles[kind].count; place++)
        handles[kind].ended[place] |= handles[kind].at[place] == handle;
}

/* ---- Operations ---- */

static sennit_op_options pick_options(void)
{
    sennit_op_options options = {.size = struct_size(sizeof options),
                                 .queue = maybe(QUEUE),
                                 .counter = maybe(COUNTER),
                                 .operation = &recent_ids[ledger.opened % LENGTH(recent_ids)]};
    while (one_in(&dice, 2))
        options.flags |= 1U << roll(&dice, 18);
    if (one_in(&dice, 4)) {
        options.level = (uint32_t)number();
        options.min_free = number();
        options.notify_id = (uint32_t)number();
    }
    return options;
}

static int32_t post_batch(const sennit_op *op)
{
    sennit_extent extents[3];
    for (size_t i = 0; i < LENGTH(extents); i++)
        extents[i] = (sennit_extent){number(), number(), number()};
    if (op->kind == SENNIT_KIND_GET)
        return sennit_get_batch(op->key, op->data, op->size, extents, 3, op->options, op->token);
    return sennit_put_batch(op->key, op->data, op->size, extents, 3, op->options, op->token);
}

static int32_t post_alone(const sennit_op *op)
{
    const sennit_op_options *options = op->options;
    switch (op->kind) {
    case SENNIT_KIND_TAG_SEND:
        return sennit_tag_send(op->endpoint, op->tag, op->data, op->size, options, op->token);
    case SENNIT_KIND_TAG_RECV:
        return sennit_tag_recv(first(WORKER), op->endpoint, op->tag, op->mask, op->data, op->size,
                               options, op->token);
    case SENNIT_KIND_AM_SEND:
        return sennit_am_send(op->endpoint, op->code, op->header, (uint32_t)op->header_size,
                              op->data, op->size, options, op->token);
    case SENNIT_KIND_MESSAGE_RECV:
        return sennit_message_recv(first(MESSAGE), op->data, op->size, options, op->token);
    case SENNIT_KIND_STREAM_SEND:
        return sennit_stream_send(op->endpoint, op->data, op->size, options, op->token);
    case SENNIT_KIND_STREAM_RECV:
        return sennit_stream_recv(op->endpoint, op->data, op->size, options, op->token);
    case SENNIT_KIND_PUT:
    case SENNIT_KIND_GET:
        if (one_in(&dice, 4))
            return post_batch(op);
        return op->kind == SENNIT_KIND_PUT
                   ? sennit_put(op->key, op->offset, op->data, op->size, options, op->token)
                   : sennit_get(op->key, op->offset, op->data, op->size, options, op->token);
    case SENNIT_KIND_ATOMIC:
        return sennit_atomic(op->key, op->offset, op->code, 1, 0, op->data, options, op->token);
    case SENNIT_KIND_FLUSH:
        return op->tag ? sennit_worker_flush(first(WORKER), options, op->token)
                       : sennit_endpoint_flush(op->endpoint, options, op->token);
    case SENNIT_KIND_CHECK:
        return sennit_endpoint_check(op->endpoint, options, op->token);
    default:
        return one_in(&dice, 3)
                   ? sennit_worker_close(first(WORKER), (int64_t)op->tag, options, op->token)
                   : sennit_endpoint_close(op->endpoint, (int64_t)op->tag, options, op->token);
    }
}

/* A job whose end goes to no queue, or to one that is released, keeps its buffer to the last. */
static void post(void)
{
    static const uint64_t sizes[] = {8, 0, 100, 2048, 5000, 40000};
    bool is_bad;
    sennit_op_options options = pick_options();
    uint32_t flags = options.flags;
    sennit_op op = {.kind = 1 + (uint32_t)roll(&dice, SENNIT_KIND_CLOSE), .options = &options};
    bool is_atomic = op.kind == SENNIT_KIND_ATOMIC;
    struct job *job =
        ledger_open(&ledger, flags & SENNIT_OP_MULTI ? SENNIT_KIND_MULTI_RECV : op.kind,
                    is_atomic ? 8 : PICK(&dice, sizes));
    if (!job)
        return;
    sennit_iovec vector[] = {{job->buffer + job->size / 2, job->size / 2},
                             {job->buffer, job->size / 2}};
    op.token = job->token;
    op.data = flags & SENNIT_OP_VECTOR ? (void *)vector : job->buffer;
    op.size = flags & SENNIT_OP_VECTOR ? LENGTH(vector) : job->size;
    if (flags & (SENNIT_OP_ALLOCATE | SENNIT_OP_CLAIM) || one_in(&dice, 64))
        op.data = NULL;
    op.endpoint =
        op.kind == SENNIT_KIND_TAG_RECV ? maybe(ENDPOINT) : pick_and_judge(ENDPOINT, &is_bad);
    op.key = pick_and_judge(KEY, &is_bad);
    op.code = is_atomic ? (uint32_t)roll(&dice, 512) : (uint32_t)number();
    op.tag = op.mask = number();
    op.offset = op.header_size = number() * 4;
    op.header = memory;
    int32_t status =
        one_in(&dice, 8) ? sennit_worker_post(first(WORKER), &op, sizeof op, 1) : post_alone(&op);
    if (!succeeds(status) || (flags & SENNIT_OP_INJECT))
        ledger_close(&ledger, job);
}

static void take(const sennit_completion *completion)
{
    keep(MESSAGE, completion->message);
    if (completion->kind == SENNIT_KIND_ENDPOINT_INBOUND)
        keep(ENDPOINT, completion->source);
    if (completion->kind >= SENNIT_KIND_AM)
        return;
    struct job *job = ledger_find(&ledger, completion);
    if (!(completion->flags & SENNIT_COMPLETION_MORE))
        ledger_close(&ledger, job);
}

static void poll_queue(void)
{
    const uint32_t strides[] = {
        sizeof(sennit_completion), sizeof(sennit_completion), 16, 40, 12, 104};
    uint32_t stride = PICK(&dice, strides), capacity = (uint32_t)roll(&dice, 9);
    char *out = test_memory((size_t)stride * capacity);
    int32_t count = one_in(&dice, 4)
                        ? sennit_queue_wait(first(QUEUE), (void *)out, stride, capacity, 0)
                        : sennit_queue_poll(first(QUEUE), (void *)out, stride, capacity);
    succeeds(count);
    for (int32_t i = 0; i < count; i++) {
        sennit_completion completion = {0};
        memcpy(&completion, out + (size_t)i * stride,
               stride < sizeof completion ? stride : sizeof completion);
        take(&completion);
    }
    free(out);
}

static void progress_all(void)
{
    for (size_t turn = 0; turn < 8 * handles[WORKER].count; turn++)
        sennit_worker_progress(handles[WORKER].at[turn % handles[WORKER].count]);
}

/* ---- The rest ---- */

static void make_a_call(void);

static int32_t called_back(void *argument, const sennit_completion *arrival)
{
    /* The call that is making progress has its own verdict. */
    bool outer = doomed;
    (void)argument;
    doomed = false;
    keep(MESSAGE, arrival->message);
    make_a_call();
    doomed = outer;
    return (int32_t)roll(&dice, 2);
}

static void bind_id(void)
{
    uint32_t flags = one_in(&dice, 8) ? SENNIT_OP_COUNTER_ONLY : 0;
    flags |= one_in(&dice, 4) ? SENNIT_OP_DISCARD : 0;
    const sennit_binding_options options = {.size = sizeof options,
                                            .flags = flags,
                                            .queue = maybe(QUEUE),
                                            .callback = one_in(&dice, 2) ? called_back : NULL,
                                            .counter = maybe(COUNTER)};
    uint32_t kind = SENNIT_KIND_AM + (uint32_t)roll(&dice, 3), id = (uint32_t)number();
    succeeds(one_in(&dice, 4) ? sennit_worker_unbind(first(WORKER), kind, id)
                              : sennit_worker_bind(first(WORKER), kind, id, &options));
}

static void probe(void)
{
    sennit_completion found = {0};
    sennit_endpoint *from = maybe(ENDPOINT);
    uint32_t flags = (uint32_t)roll(&dice, 4) * SENNIT_OP_CLAIM;
    succeeds(sennit_tag_probe(first(WORKER), from, 0, 0, flags, &found, sizeof found));
    keep(MESSAGE, found.message);
}

static int32_t steer(uint64_t value)
{
    switch (roll(&dice, 18)) {
    case 0:
        return sennit_worker_cancel(first(WORKER), recent_ids[value % LENGTH(recent_ids)]);
    case 1:
        return sennit_worker_arm(first(WORKER));
    case 2:
        return sennit_worker_wake(first(WORKER));
    case 3:
        return sennit_worker_wait(first(WORKER), 0);
    case 4:
        return sennit_worker_wait_any((sennit_worker *[]){maybe(WORKER), maybe(WORKER)}, 2, 0);
    case 5:
        return sennit_endpoint_abort(first(ENDPOINT));
    case 6:
        return sennit_endpoint_retain(first(ENDPOINT));
    case 7:
        return sennit_endpoint_fence(first(ENDPOINT));
    case 8:
        return sennit_endpoint_set_value(first(ENDPOINT), value);
    case 9:
        return sennit_message_put_back(first(MESSAGE));
    case 10:
        return sennit_listener_reject(first(MESSAGE), memory, (uint32_t)value);
    case 11:
        return sennit_queue_set_flags(first(QUEUE), (uint32_t)value);
    case 12:
        return sennit_counter_add(first(COUNTER), value, value / 2);
    case 13:
        return sennit_counter_set(first(COUNTER), &value, NULL);
    case 14:
        return sennit_counter_wait(first(COUNTER), value, 0);
    case 15:
        return sennit_worker_abort(first(WORKER));
    case 16:
        return sennit_region_revoke(first(REGION));
    default:
        return sennit_counter_read(first(COUNTER), &value, NULL);
    }
}

/* `out` has `size` bytes, and begins with that number. */
static int32_t ask(void *out, uint32_t size, uint32_t value)
{
    void *pointer;
    switch (roll(&dice, 13)) {
    case 0:
        return sennit_context_setting(first(CONTEXT), value, out);
    case 1:
        return sennit_context_transport(first(CONTEXT), value, out);
    case 2:
        return sennit_context_device(first(CONTEXT), value, out);
    case 3:
        return sennit_context_warnings(first(CONTEXT), out, size);
    case 4:
        return sennit_worker_stats(first(WORKER), out);
    case 5:
        return sennit_worker_explain(first(WORKER), (int32_t)-value, value, out, size);
    case 6:
        return sennit_endpoint_query(first(ENDPOINT), out);
    case 7:
        return sennit_endpoint_describe(first(ENDPOINT), out, size);
    case 8:
        return sennit_endpoint_private_data(first(ENDPOINT), out, size);
    case 9:
        return sennit_endpoint_stats(first(ENDPOINT), out);
    case 10:
        return sennit_region_query(first(REGION), out);
    case 11:
        return sennit_key_query(first(KEY), out);
    default:
        return sennit_key_pointer(first(KEY), &pointer);
    }
}

static void steer_something(void)
{
    succeeds(steer(number()));
}

static void ask_something(void)
{
    uint32_t size = sizeof size + (uint32_t)roll(&dice, 200);
    void *out = memcpy(test_memory(size), &size, sizeof size);
    succeeds(ask(out, size, (uint32_t)number()));
    free(out);
}

static void make_a_call(void)
{
    static void (*const calls[])(void) = {
        post,          post,        post,        poll_queue,        progress_all,  steer_something,
        make_endpoint, make_key,    bind_id,     make_small_object, ask_something, probe,
        end_object,    make_worker, make_context};
    PICK(&dice, calls)();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    dice = (struct dice){.bytes = bytes, .left = size};
    memset(handles, 0, sizeof handles);
    make_context();
    make_worker();
    make_endpoint();
    progress_all();
    for (int step = 0; step < MOST_STEPS && dice.left > 0; step++)
        make_a_call();
    for (enum kind kind = 0; kind < KINDS; kind++) {
        for (size_t place = 0; place < handles[kind].count; place++)
            release(kind, handles[kind].at[place]);
    }
    ledger_close_all(&ledger);
    return 0;
}
