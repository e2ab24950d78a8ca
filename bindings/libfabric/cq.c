#include "cq.h"

#include "av.h"
#include "chores.h"
#include "peers.h"
#include "waitable.h"

#include <stdlib.h>
#include <string.h>

struct cq {
    struct snf_waitable waitable;
    /* Each format is a prefix of the tagged one. */
    size_t entry_size;
    /* Calls of fi_cq_signal, and how many of them a waiter has been told of. */
    atomic_uint signals, signals_told;
    char error_text[SNF_ERROR_TEXT_SIZE];
};

static inline void enter(const struct cq *cq)
{
    if (cq->waitable.domain->threaded)
        pthread_mutex_lock(cq->waitable.lock);
}

static inline void leave(struct cq *cq)
{
    if (cq->waitable.domain->threaded)
        snf_waitable_unlock(&cq->waitable);
}

/* ---- Translating ---- */

static inline uint64_t flags_of(const sennit_completion *completion)
{
    bool marked = completion->flags & SENNIT_COMPLETION_MARKED;
    uint64_t data = completion->flags & SENNIT_COMPLETION_IMMEDIATE ? FI_REMOTE_CQ_DATA : 0;
    switch (__builtin_expect(completion->kind, SENNIT_KIND_TAG_RECV)) {
    case SENNIT_KIND_TAG_SEND:
        return FI_SEND | (marked ? FI_MSG : FI_TAGGED);
    case SENNIT_KIND_MULTI_RECV:
        return FI_MULTI_RECV;
    case SENNIT_KIND_PUT:
        return FI_RMA | FI_WRITE;
    case SENNIT_KIND_GET:
        return FI_RMA | FI_READ;
    case SENNIT_KIND_ATOMIC:
        return FI_ATOMIC | (marked ? FI_READ : FI_WRITE);
    case SENNIT_KIND_NOTIFICATION:
        return (completion->tag == SNF_ATOMIC_DATA_ID ? FI_ATOMIC : FI_RMA) | FI_REMOTE_WRITE |
               data;
    default:
        return FI_RECV | (marked ? FI_MSG : FI_TAGGED) | data;
    }
}

__attribute__((always_inline)) static inline void
translate(const sennit_completion *completion, struct fi_cq_tagged_entry *entry, size_t entry_size)
{
    entry->op_context = (void *)completion->token;
    if (entry_size < sizeof(struct fi_cq_msg_entry))
        return;
    entry->flags = flags_of(completion);
    entry->len =
        completion->kind == SENNIT_KIND_MULTI_RECV ? 0 : completion->size - completion->excess;
    if (entry_size < sizeof(struct fi_cq_data_entry))
        return;
    entry->buf = completion->data;
    entry->data = completion->flags & SENNIT_COMPLETION_IMMEDIATE ? completion->immediate : 0;
    if (entry_size == sizeof *entry)
        entry->tag = completion->tag;
}

static fi_addr_t source_of(const struct snf_binding *binding, const sennit_completion *completion)
{
    if (!(flags_of(completion) & (FI_RECV | FI_REMOTE_WRITE)))
        return FI_ADDR_NOTAVAIL;
    return snf_peers_source(binding->worker, completion);
}

/* With FI_SOURCE_ERR, what came from a peer with no index is reported with that peer's name. */
static bool is_from_stranger(const struct snf_binding *binding, const sennit_completion *completion,
                             union snf_name *name)
{
    return (flags_of(completion) & (FI_RECV | FI_REMOTE_WRITE)) && completion->source &&
           snf_peers_name(binding->worker, completion->source, name) &&
           snf_peers_source(binding->worker, completion) == FI_ADDR_NOTAVAIL;
}

static inline bool is_failure(const struct snf_binding *binding,
                              const sennit_completion *completion)
{
    union snf_name name;
    return completion->status < 0 ||
           (binding->worker->reports_strangers && completion->source_value == 0 &&
            is_from_stranger(binding, completion, &name));
}

/* ---- Reading ---- */

/* Closing an endpoint on a shared worker ends its operations, of which nobody is to hear. */
static inline void skip_discarded(struct snf_binding *binding)
{
    while (binding->first < binding->end &&
           binding->batch[binding->first].source_value == SNF_CLOSED_LINK)
        binding->first++;
}

/* Fills the batch with no more than the reader has room for. Returns how many, or an error. */
static inline int32_t poll_binding(struct snf_binding *binding, size_t room)
{
    snf_tend(binding->worker);
    return sennit_queue_poll(binding->queue, binding->batch, sizeof *binding->batch,
                             room < SNF_BATCH ? (uint32_t)room : SNF_BATCH);
}

/* The binding's next completion, or NULL. */
static inline const sennit_completion *next_completion(struct snf_binding *binding, size_t room)
{
    if (binding->first == binding->end) {
        int32_t count = poll_binding(binding, room);
        binding->first = 0;
        binding->end = count > 0 ? (uint32_t)count : 0;
    }
    skip_discarded(binding);
    return binding->first < binding->end ? &binding->batch[binding->first] : NULL;
}

struct reading {
    char *entries;
    fi_addr_t *sources;
    size_t capacity, count;
    bool has_failure;
};

static inline void read_binding(const struct cq *cq, struct snf_binding *binding,
                                struct reading *reading)
{
    if (!next_completion(binding, reading->capacity - reading->count))
        return;
    for (; binding->first < binding->end && reading->count < reading->capacity; binding->first++) {
        const sennit_completion *completion = &binding->batch[binding->first];
        if (completion->source_value == SNF_CLOSED_LINK)
            continue;
        if (is_failure(binding, completion)) {
            reading->has_failure = true;
            return;
        }
        translate(completion, (void *)(reading->entries + reading->count * cq->entry_size),
                  cq->entry_size);
        if (reading->sources)
            reading->sources[reading->count] = source_of(binding, completion);
        reading->count++;
    }
}

/* Moves the first binding to the end, so that a busy endpoint cannot starve the others. */
static void rotate(struct snf_waitable *waitable)
{
    struct snf_binding *first = waitable->bindings, *last = first;
    while (last->next)
        last = last->next;
    last->next = first;
    waitable->bindings = first->next;
    first->next = NULL;
}

/* A read of nothing progresses every endpoint, and says what a real one would find. */
static ssize_t read_nothing(const struct cq *cq)
{
    ssize_t result = -FI_EAGAIN;
    for (struct snf_binding *binding = cq->waitable.bindings; binding; binding = binding->next) {
        if (binding->first < binding->end)
            sennit_worker_progress(binding->worker->handle);
        const sennit_completion *completion = next_completion(binding, 1);
        if (completion && result != -FI_EAVAIL)
            result = is_failure(binding, completion) ? -FI_EAVAIL : 0;
    }
    return result;
}

__attribute__((noinline)) static ssize_t read_some(struct cq *cq, void *entries, size_t capacity,
                                                   fi_addr_t *sources)
{
    struct reading reading = {.entries = entries, .sources = sources, .capacity = capacity};
    /* Failures come first, since a busy endpoint could otherwise hide that of another for ever. */
    for (struct snf_binding *binding = cq->waitable.bindings; binding; binding = binding->next) {
        skip_discarded(binding);
        if (binding->first < binding->end && is_failure(binding, &binding->batch[binding->first]))
            return -FI_EAVAIL;
    }
    for (struct snf_binding *binding = cq->waitable.bindings;
         binding && reading.count < reading.capacity; binding = binding->next)
        read_binding(cq, binding, &reading);
    if (reading.count == 0)
        return reading.has_failure ? -FI_EAVAIL : -FI_EAGAIN;
    if (cq->waitable.bindings->next)
        rotate(&cq->waitable);
    return (ssize_t)reading.count;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
    struct cq *cq = (struct cq *)fid;
    if (!entries && count > 0)
        return -FI_EINVAL;
    enter(cq);
    ssize_t result = count == 0 ? read_nothing(cq) : read_some(cq, entries, count, sources);
    leave(cq);
    return result;
}

/* Gives the successes that a fresh batch begins with, and leaves the rest to later reads. */
static inline ssize_t read_batch(struct cq *cq, struct snf_binding *binding, char *entries,
                                 uint32_t polled)
{
    uint32_t count = 0;
    for (const sennit_completion *each = binding->batch;
         count < polled && each->status >= 0 && each->source_value != SNF_CLOSED_LINK;
         each++, count++, entries += cq->entry_size)
        translate(each, (void *)entries, cq->entry_size);
    binding->first = count;
    binding->end = polled;
    return count > 0 ? (ssize_t)count : read_some(cq, entries, polled, NULL);
}

/*
 * Callers such as Open MPI read until they get nothing, and only then act on what they got. Looking
 * again just after a lone completion would keep them waiting for a line in the peer's cache. So
 * that one read finds nothing, as if the next message had come a moment later.
 */
static inline ssize_t read_afresh(struct cq *cq, struct snf_binding *binding, void *entries,
                                  size_t count)
{
    struct snf_worker *worker = binding->worker;
    if (worker->emptied == binding) {
        worker->emptied = NULL;
        return -FI_EAGAIN;
    }
    const int32_t polled = poll_binding(binding, count);
    if (polled <= 0)
        return -FI_EAGAIN;
    if (polled == 1 && count > 1 && worker->domain->mode == SENNIT_MODE_SINGLE)
        worker->emptied = binding;
    return read_batch(cq, binding, entries, (uint32_t)polled);
}

/* The usual queue serves one endpoint, and has nothing left over from its last read. */
static ssize_t cq_read(struct fid_cq *fid, void *entries, size_t count)
{
    struct cq *cq = (struct cq *)fid;
    if (__builtin_expect(!entries || count == 0, 0))
        return cq_readfrom(fid, entries, count, NULL);
    enter(cq);
    struct snf_binding *binding = cq->waitable.bindings;
    ssize_t result;
    if (__builtin_expect(!binding || binding->next || binding->first != binding->end ||
                             binding->worker->reports_strangers,
                         0))
        result = read_some(cq, entries, count, NULL);
    else
        result = read_afresh(cq, binding, entries, count);
    leave(cq);
    return result;
}

/* ---- Failures ---- */

/* From API 1.20 on, an error entry ends with its source, which older headers do not have. */
static void write_error_source(const struct cq *cq, struct fi_cq_err_entry *entry, fi_addr_t source)
{
    size_t offset = offsetof(struct fi_cq_err_entry, err_data_size) + sizeof entry->err_data_size;
    if (FI_VERSION_GE(cq->waitable.domain->fabric->fid.api_version, FI_VERSION(1, 20)))
        memcpy((char *)entry + offset, &source, sizeof source);
}

/* Says where the error's data goes, and returns how much room there is. */
static size_t find_room(struct cq *cq, struct fi_cq_err_entry *entry)
{
    if (entry->err_data_size > 0 && entry->err_data)
        return entry->err_data_size < sizeof cq->error_text ? entry->err_data_size
                                                            : sizeof cq->error_text;
    entry->err_data = cq->error_text;
    return sizeof cq->error_text;
}

/* The error's data is the sentence that explains it. */
static void explain(struct cq *cq, const struct snf_worker *worker,
                    const sennit_completion *completion, struct fi_cq_err_entry *entry)
{
    /* As on a device, the end of a connection flushes what was left on it. */
    bool flushed = !worker->av && completion->status == SENNIT_ERR_CLOSED;
    entry->len = completion->status == SENNIT_ERR_TRUNCATED ? entry->len : 0;
    entry->err = flushed ? FI_ECANCELED : snf_errno(completion->status);
    /* A peek that misses has none. Programs read those in a loop, some into an unset entry. */
    if (completion->status == SENNIT_ERR_NOT_FOUND) {
        entry->err_data = entry->err_data_size == 0 ? NULL : entry->err_data;
        entry->err_data_size = 0;
        return;
    }
    const size_t room = find_room(cq, entry);
    *(char *)entry->err_data = '\0';
    sennit_worker_explain(worker->handle, completion->status, completion->detail, entry->err_data,
                          (uint32_t)room);
    entry->err_data_size = strlen(entry->err_data) + 1;
}

static void give_name(const struct snf_worker *worker, const union snf_name *name,
                      struct fi_cq_err_entry *entry, size_t room)
{
    size_t size = room;
    entry->err = FI_EADDRNOTAVAIL;
    entry->err_data_size =
        snf_name_write(name, worker->av->format, entry->err_data, &size) ? size : room;
}

static bool read_failure(struct cq *cq, struct snf_binding *binding, struct fi_cq_err_entry *entry)
{
    const sennit_completion *completion = next_completion(binding, 1);
    struct fi_cq_tagged_entry prefix;
    union snf_name name;
    if (!completion || (completion->status >= 0 && !(binding->worker->reports_strangers &&
                                                     is_from_stranger(binding, completion, &name))))
        return false;
    translate(completion, &prefix, sizeof prefix);
    memcpy(entry, &prefix, sizeof prefix);
    entry->olen = completion->excess;
    entry->prov_errno = completion->status;
    if (completion->status < 0)
        explain(cq, binding->worker, completion, entry);
    else
        give_name(binding->worker, &name, entry, find_room(cq, entry));
    write_error_source(cq, entry, source_of(binding, completion));
    binding->first++;
    return true;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct cq *cq = (struct cq *)fid;
    (void)flags;
    if (!entry)
        return -FI_EINVAL;
    enter(cq);
    struct snf_binding *binding = cq->waitable.bindings;
    while (binding && !read_failure(cq, binding, entry))
        binding = binding->next;
    leave(cq);
    return binding ? 1 : -FI_EAGAIN;
}

static const char *cq_strerror(struct fid_cq *cq, int status, const void *data, char *text,
                               size_t capacity)
{
    (void)cq;
    if (status == SENNIT_OK)
        data = "The source is not in the address vector.";
    if (status == SENNIT_ERR_NOT_FOUND)
        data = "No message matches the peek.";
    return snf_error_text(status, data, text, capacity);
}

/* ---- Waiting ---- */

struct blocking_read {
    struct snf_wait wait;
    struct cq *cq;
    void *entries;
    size_t count;
    fi_addr_t *sources;
    unsigned known_signals;
};

static ssize_t look(struct snf_wait *wait)
{
    const struct blocking_read *read = (struct blocking_read *)wait;
    struct cq *cq = read->cq;
    ssize_t result = cq_readfrom(&cq->waitable.fid.cq, read->entries, read->count, read->sources);
    unsigned signals = cq->signals;
    if (result != -FI_EAGAIN || signals == read->known_signals)
        return result;
    cq->signals_told = signals;
    return -FI_EINTR;
}

/* A threshold is only a hint, and any entry ends the wait. */
static ssize_t cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
                            const void *threshold, int timeout)
{
    struct cq *cq = (struct cq *)fid;
    struct blocking_read read = {{.look = look, .timeout = timeout, .ends_on_signal = true},
                                 cq,
                                 entries,
                                 count,
                                 sources,
                                 cq->signals_told};
    (void)threshold;
    if (cq->waitable.wait_obj == FI_WAIT_NONE)
        return -FI_ENOSYS;
    ssize_t result = snf_waitable_wait(&cq->waitable, &read.wait);
    return result == -FI_ETIMEDOUT || result == -FI_EINTR ? -FI_EAGAIN : result;
}

static ssize_t cq_sread(struct fid_cq *cq, void *entries, size_t count, const void *threshold,
                        int timeout)
{
    return cq_sreadfrom(cq, entries, count, NULL, threshold, timeout);
}

/* Ends every wait under way, or else the next one. */
static int cq_signal(struct fid_cq *fid)
{
    struct cq *cq = (struct cq *)fid;
    if (cq->waitable.wait_obj == FI_WAIT_NONE)
        return -FI_ENOSYS;
    cq->signals++;
    snf_waitable_wake(&cq->waitable);
    return 0;
}

static bool take_unreported(struct snf_waitable *waitable)
{
    struct cq *cq = container_of(waitable, struct cq, waitable);
    unsigned signals = cq->signals;
    return read_nothing(cq) != -FI_EAGAIN || atomic_exchange(&cq->signals_told, signals) != signals;
}

/* ---- Opening and closing ---- */

static int cq_close(struct fid *fid)
{
    struct cq *cq = (struct cq *)fid;
    int result = snf_waitable_close(&cq->waitable);
    if (result == 0) {
        cq->waitable.domain->users--;
        free(cq);
    }
    return result;
}

static struct fi_ops fid_ops = {SNF_FID_OPS, .close = cq_close, .control = snf_waitable_control,
                                SNF_UNSUPPORTED(fi_ops, bind)};

static struct fi_ops_cq ops = {
    .size = sizeof ops,
    .read = cq_read,
    .readfrom = cq_readfrom,
    .readerr = cq_readerr,
    .sread = cq_sread,
    .sreadfrom = cq_sreadfrom,
    .signal = cq_signal,
    .strerror = cq_strerror,
};

int snf_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result,
                void *context)
{
    static const struct snf_waitable_ops waitable_ops = {.take_unreported = take_unreported};
    static const size_t entry_sizes[] = {
        [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
        [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
        [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
    };
    if (!attr || !result)
        return -FI_EINVAL;
    if (attr->format > FI_CQ_FORMAT_TAGGED || (attr->flags & ~FI_AFFINITY))
        return -FI_ENOSYS;
    struct cq *cq = calloc(1, sizeof *cq);
    int error = cq ? snf_waitable_open(&cq->waitable, &waitable_ops, (struct snf_domain *)domain,
                                       attr->wait_obj)
                   : -FI_ENOMEM;
    if (error < 0) {
        free(cq);
        return error;
    }
    if (attr->format == FI_CQ_FORMAT_UNSPEC)
        attr->format = FI_CQ_FORMAT_CONTEXT;
    cq->waitable.fid.cq = (struct fid_cq){{FI_CLASS_CQ, context, &fid_ops}, &ops};
    cq->entry_size = entry_sizes[attr->format];
    cq->waitable.domain->users++;
    *result = &cq->waitable.fid.cq;
    return 0;
}
