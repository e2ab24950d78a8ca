/* Contexts, streams, events and copies; and the calls by which a test steers the stand-in. */
#include "standin.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_CONTEXTS = 8,
    MOST_STREAMS = 16,
    NON_BLOCKING = 1,
    RELAXED = 2,
    TYPE_UNIFIED = 4,
    DMA_BUF_SUPPORTED = 124
};

struct context {
    int references;
};

struct copy {
    struct copy *next;
    char *to;
    /* NULL to set `value`. */
    const char *from;
    size_t size;
    unsigned char value;
    /* What a source on the host held at the start. */
    char *witness;
};

struct stream {
    struct context *context;
    struct copy *first, *last;
    uint64_t started, done;
};

struct event {
    struct context *context;
    struct stream *stream;
    uint64_t position;
};

uint64_t counts[COUNTS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t started_in;
static struct context contexts[DEVICES];
/* The first are the default streams of the contexts. */
static struct stream streams[MOST_STREAMS];
static bool capturing;
static _Thread_local unsigned capture_mode;
static _Thread_local struct context *stack[MOST_CONTEXTS];
static _Thread_local int depth;

static struct {
    char function[64];
    int64_t after;
    result outcome;
} plan;

/* ---- For tests ---- */

EXPORT uint64_t standin_count(enum count which)
{
    pthread_mutex_lock(&lock);
    uint64_t count = counts[which];
    pthread_mutex_unlock(&lock);
    return count;
}

/* After so many more calls, every call of this function fails. The name "" ends that. */
EXPORT void standin_fail(const char *function, int64_t after, result outcome)
{
    pthread_mutex_lock(&lock);
    (void)snprintf(plan.function, sizeof plan.function, "%s", function);
    plan.after = after;
    plan.outcome = outcome;
    pthread_mutex_unlock(&lock);
}

/* As if another thread had begun, or ended, to capture a graph in the global mode. */
EXPORT void standin_capture(bool under_way)
{
    capturing = under_way;
}

/* ---- Entering ---- */

_Noreturn void undefined(const char *what)
{
    (void)fprintf(stderr, "CUDA stand-in: %s\n", what);
    abort();
}

result enter(const char *function, enum need need)
{
    pthread_mutex_lock(&lock);
    if (started_in != getpid())
        return NOT_INITIALIZED;
    if (need >= CONTEXT && (depth == 0 || stack[depth - 1]->references == 0))
        return INVALID_CONTEXT;
    if (need == NO_CAPTURE && capturing && capture_mode != RELAXED)
        return CAPTURE_UNSUPPORTED;
    return strcmp(function, plan.function) == 0 && plan.after-- <= 0 ? plan.outcome : SUCCESS;
}

void leave(const result *refusal)
{
    (void)refusal;
    pthread_mutex_unlock(&lock);
}

int current_device(void)
{
    return (int)(stack[depth - 1] - contexts);
}

void *context_of(int device)
{
    return &contexts[device];
}

/* A child that was forked after the start can never use the driver. */
EXPORT result cuInit(unsigned flags)
{
    pthread_mutex_lock(&lock);
    if (started_in == 0)
        started_in = getpid();
    pthread_mutex_unlock(&lock);
    ENTER(STARTED);
    return flags == 0 ? SUCCESS : INVALID_VALUE;
}

EXPORT result cuGetErrorString(result error, const char **text)
{
    *text = error == OUT_OF_MEMORY     ? "out of memory"
            : error == ILLEGAL_ADDRESS ? "an illegal memory access was encountered"
            : error == NOT_SUPPORTED   ? "operation not supported"
                                       : NULL;
    return *text ? SUCCESS : INVALID_VALUE;
}

/* ---- Devices and contexts ---- */

EXPORT result cuDeviceGetCount(int *count)
{
    ENTER(STARTED);
    *count = DEVICES;
    return SUCCESS;
}

EXPORT result cuDeviceGet(int *device, int ordinal)
{
    ENTER(STARTED);
    *device = ordinal;
    return ordinal >= 0 && ordinal < DEVICES ? SUCCESS : INVALID_DEVICE;
}

EXPORT result cuDeviceGetAttribute(int *value, unsigned attribute, int device)
{
    ENTER(STARTED);
    *value = has_dmabuf();
    return attribute == DMA_BUF_SUPPORTED && device < DEVICES ? SUCCESS : INVALID_VALUE;
}

EXPORT result cuDevicePrimaryCtxRetain(struct context **context, int device)
{
    ENTER(STARTED);
    if (device < 0 || device >= DEVICES)
        return INVALID_DEVICE;
    *context = &contexts[device];
    contexts[device].references++;
    counts[CONTEXT_REFERENCES]++;
    return SUCCESS;
}

EXPORT result cuDevicePrimaryCtxRelease_v2(int device)
{
    ENTER(STARTED);
    if (device < 0 || device >= DEVICES || contexts[device].references == 0)
        return INVALID_CONTEXT;
    contexts[device].references--;
    counts[CONTEXT_REFERENCES]--;
    return SUCCESS;
}

EXPORT result cuCtxPushCurrent_v2(struct context *context)
{
    ENTER(STARTED);
    if (!context || context->references == 0)
        return INVALID_CONTEXT;
    if (depth == MOST_CONTEXTS)
        undefined("contexts are pushed and never popped");
    stack[depth++] = context;
    return SUCCESS;
}

EXPORT result cuCtxPopCurrent_v2(struct context **context)
{
    ENTER(CONTEXT);
    depth--;
    if (context)
        *context = stack[depth];
    return SUCCESS;
}

EXPORT result cuCtxGetCurrent(struct context **context)
{
    ENTER(STARTED);
    *context = depth > 0 ? stack[depth - 1] : NULL;
    return SUCCESS;
}

EXPORT result cuCtxGetDevice(int *device)
{
    ENTER(CONTEXT);
    *device = (int)(stack[depth - 1] - contexts);
    return SUCCESS;
}

EXPORT result cuDeviceGetPCIBusId(char *text, int capacity, int device)
{
    ENTER(STARTED);
    if (device < 0 || device >= DEVICES)
        return INVALID_DEVICE;
    (void)snprintf(text, (size_t)capacity, "0000:%02X:00.0", 0xAB + device);
    return SUCCESS;
}

EXPORT result cuThreadExchangeStreamCaptureMode(unsigned *mode)
{
    ENTER(STARTED);
    unsigned before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return SUCCESS;
}

/* ---- Streams ---- */

static void carry_out(const struct copy *copy)
{
    if (copy->witness && memcmp(copy->witness, copy->from, copy->size) != 0)
        undefined("the source of a copy was changed while the copy was under way");
    if (copy->from)
        memmove(copy->to, copy->from, copy->size);
    else
        memset(copy->to, copy->value, copy->size);
}

static void run_until(struct stream *stream, uint64_t position)
{
    for (; stream->done < position; stream->done++) {
        struct copy *copy = stream->first;
        carry_out(copy);
        stream->first = copy->next;
        counts[PENDING_COPIES]--;
        free(copy->witness);
        free(copy);
    }
}

static bool overlaps(const char *a, size_t a_size, const char *b, size_t b_size)
{
    return a && (uintptr_t)a < (uintptr_t)b + b_size && (uintptr_t)b < (uintptr_t)a + a_size;
}

void require_idle(const char *bytes, size_t size)
{
    for (size_t i = 0; i < MOST_STREAMS; i++) {
        for (const struct copy *copy = streams[i].first; copy; copy = copy->next) {
            if (overlaps(copy->to, copy->size, bytes, size) ||
                overlaps(copy->from, copy->size, bytes, size))
                undefined("memory was freed while a copy was under way");
        }
    }
}

/* The default streams are those of the user's kernels, and nobody else should wait there. */
static bool is_current(const struct stream *stream)
{
    return (uintptr_t)stream - (uintptr_t)streams < sizeof streams &&
           stream->context == stack[depth - 1];
}

/* 0, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD name the default one. NULL if it is not valid. */
static struct stream *users_stream(struct stream *stream)
{
    if ((uintptr_t)stream <= 2)
        return &streams[current_device()];
    return is_current(stream) ? stream : NULL;
}

EXPORT result cuStreamCreate(struct stream **made, unsigned flags)
{
    ENTER(CONTEXT);
    if (flags != NON_BLOCKING)
        undefined("this stream would wait for the kernels in the default stream");
    for (size_t i = DEVICES; i < MOST_STREAMS; i++) {
        if (!streams[i].context) {
            streams[i].context = stack[depth - 1];
            counts[STREAMS_AND_EVENTS]++;
            *made = &streams[i];
            return SUCCESS;
        }
    }
    return OUT_OF_MEMORY;
}

EXPORT result cuStreamSynchronize(struct stream *stream)
{
    ENTER(NO_CAPTURE);
    if (!(stream = users_stream(stream)))
        return INVALID_HANDLE;
    run_until(stream, stream->started);
    return SUCCESS;
}

EXPORT result cuStreamDestroy_v2(struct stream *stream)
{
    ENTER(CONTEXT);
    if (!is_current(stream))
        return INVALID_HANDLE;
    if (stream->first)
        undefined("a stream was destroyed, so nobody can know when its copies end");
    stream->context = NULL;
    counts[STREAMS_AND_EVENTS]--;
    return SUCCESS;
}

/* ---- Events ---- */

EXPORT result cuEventCreate(struct event **event, unsigned flags)
{
    ENTER(CONTEXT);
    if (flags > 3)
        return INVALID_VALUE;
    if (!(*event = calloc(1, sizeof **event)))
        return OUT_OF_MEMORY;
    (*event)->context = stack[depth - 1];
    counts[STREAMS_AND_EVENTS]++;
    return SUCCESS;
}

EXPORT result cuEventRecord(struct event *event, struct stream *stream)
{
    ENTER(CONTEXT);
    if (!is_current(stream) || event->context != stream->context)
        return INVALID_HANDLE;
    event->stream = stream;
    event->position = stream->started;
    return SUCCESS;
}

EXPORT result cuEventSynchronize(struct event *event)
{
    ENTER(NO_CAPTURE);
    if (event->stream)
        run_until(event->stream, event->position);
    return SUCCESS;
}

EXPORT result cuEventDestroy_v2(struct event *event)
{
    ENTER(CONTEXT);
    free(event);
    counts[STREAMS_AND_EVENTS]--;
    return SUCCESS;
}

/* ---- Copies ---- */

static result enqueue(struct stream *stream, struct copy draft)
{
    struct copy *copy = malloc(sizeof *copy);
    if (!copy) {
        free(draft.witness);
        return OUT_OF_MEMORY;
    }
    *copy = draft;
    *(stream->first ? &stream->last->next : &stream->first) = copy;
    stream->last = copy;
    stream->started++;
    counts[PENDING_COPIES]++;
    return SUCCESS;
}

static result resolve_both(address to, address from, size_t size, struct place places[2])
{
    result outcome = resolve(to, size, WRITE, &places[0]);
    return outcome != SUCCESS ? outcome : resolve(from, size, READ, &places[1]);
}

static result start_copy(address to, address from, size_t size, struct stream *stream)
{
    struct place places[2], *target = &places[0], *source = &places[1];
    result outcome = is_current(stream) ? resolve_both(to, from, size, places) : INVALID_HANDLE;
    if (outcome != SUCCESS || target->foreign || source->foreign)
        return outcome != SUCCESS ? outcome : INVALID_VALUE;
    counts[!source->on_device ? TO_DEVICE : target->on_device ? BETWEEN_DEVICES : TO_HOST] += size;
    struct copy copy = {.to = target->bytes, .from = source->bytes, .size = size};
    if (!source->on_device) {
        if (!(copy.witness = malloc(size + 1)))
            return OUT_OF_MEMORY;
        memcpy(copy.witness, copy.from, size);
    }
    if (!target->on_device)
        memset(copy.to, JUNK, size);
    return enqueue(stream, copy);
}

EXPORT result cuMemcpyAsync(address to, address from, size_t size, struct stream *stream)
{
    ENTER(CONTEXT);
    counts[COPY_CALLS]++;
    return start_copy(to, from, size, stream);
}

struct copy_2d {
    struct {
        size_t x, y;
        unsigned memory_type;
        void *host;
        address device;
        void *array;
        size_t pitch;
    } from, to;
    size_t width, height;
};

EXPORT result cuMemcpy2DAsync_v2(const struct copy_2d *copy, struct stream *stream)
{
    ENTER(CONTEXT);
    struct place places[2];
    if (copy->from.memory_type != TYPE_UNIFIED || copy->to.memory_type != TYPE_UNIFIED ||
        copy->from.x || copy->from.y || copy->to.x || copy->to.y ||
        copy->from.pitch < copy->width || copy->to.pitch < copy->width ||
        copy->from.pitch > INT32_MAX || copy->to.pitch > INT32_MAX)
        undefined("a copy of rows has arguments that a driver may refuse");
    result outcome = resolve_both(copy->to.device, copy->from.device, copy->width, places);
    if (outcome == SUCCESS && places[0].on_device && places[1].on_device)
        undefined("rows were copied within devices, at a pitch that the driver did not choose");
    counts[COPY_CALLS]++;
    for (size_t row = 0; outcome == SUCCESS && row < copy->height; row++)
        outcome = start_copy(copy->to.device + row * copy->to.pitch,
                             copy->from.device + row * copy->from.pitch, copy->width, stream);
    return outcome;
}

EXPORT result cuMemsetD8Async(address to, unsigned char value, size_t size, struct stream *stream)
{
    ENTER(CONTEXT);
    struct place target;
    stream = users_stream(stream);
    result outcome = stream ? resolve(to, size, WRITE, &target) : INVALID_HANDLE;
    if (outcome != SUCCESS || !target.on_device)
        return outcome != SUCCESS ? outcome : INVALID_VALUE;
    return enqueue(stream, (struct copy){.to = target.bytes, .size = size, .value = value});
}

/* This is in the default stream, and so waits for no other. It is not counted. */
EXPORT result cuMemcpy(address to, address from, size_t size)
{
    ENTER(CONTEXT);
    struct place places[2];
    result outcome = resolve_both(to, from, size, places);
    if (outcome == SUCCESS)
        memmove(places[0].bytes, places[1].bytes, size);
    return outcome;
}
