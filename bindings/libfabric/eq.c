#include "eq.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct snf_event {
    struct snf_event *next;
    struct fid *about;
    uint32_t kind;
    /* Negative for a failure, whose bytes are its data. */
    int32_t status;
    /* It is the queue's until the event has been read. */
    struct fi_info *info;
    /* A reader must have room for `least` of the bytes. */
    size_t least, size;
    char bytes[];
};

static void free_event(struct snf_event *event)
{
    if (event && event->info)
        fi_freeinfo(event->info);
    free(event);
}

/* ---- Adding ---- */

static int add(struct snf_eq *eq, const struct snf_event *draft, const void *head, const void *data,
               size_t size)
{
    struct snf_event *event = malloc(sizeof *event + draft->least + size);
    if (!event) {
        FI_WARN(&snf_provider, FI_LOG_EQ, "An event is lost, for lack of memory.\n");
        if (draft->info)
            fi_freeinfo(draft->info);
        return -FI_ENOMEM;
    }
    *event = *draft;
    event->size = draft->least + size;
    if (head)
        memcpy(event->bytes, head, draft->least);
    if (size > 0)
        memcpy(event->bytes + draft->least, data, size);
    pthread_mutex_lock(eq->waitable.lock);
    *eq->end = event;
    eq->end = &event->next;
    snf_waitable_wake(&eq->waitable);
    pthread_mutex_unlock(eq->waitable.lock);
    return 0;
}

int snf_eq_report_connection(struct snf_eq *eq, uint32_t kind, struct fid *about,
                             struct fi_info *info, const void *data, size_t size)
{
    const struct fi_eq_cm_entry head = {about, info};
    return add(
        eq, &(struct snf_event){.about = about, .kind = kind, .info = info, .least = sizeof head},
        &head, data, size);
}

int snf_eq_report_done(struct snf_eq *eq, uint32_t kind, struct fid *about)
{
    const struct fi_eq_entry head = {about, about->context, 0};
    return add(eq, &(struct snf_event){.about = about, .kind = kind, .least = sizeof head}, &head,
               NULL, 0);
}

int snf_eq_report_failure(struct snf_eq *eq, struct fid *about, int32_t status, const void *data,
                          size_t size)
{
    return add(eq, &(struct snf_event){.about = about, .status = status}, NULL, data, size);
}

static ssize_t eq_write(struct fid_eq *eq, uint32_t kind, const void *buffer, size_t size,
                        uint64_t flags)
{
    if (flags != 0)
        return -FI_EBADFLAGS;
    if ((size > 0 && !buffer) || size > INT32_MAX)
        return -FI_EINVAL;
    int result =
        add((struct snf_eq *)eq, &(struct snf_event){.kind = kind, .least = size}, buffer, NULL, 0);
    return result < 0 ? result : (ssize_t)size;
}

void snf_eq_forget(struct snf_eq *eq, const struct fid *about)
{
    if (!eq)
        return;
    pthread_mutex_lock(eq->waitable.lock);
    eq->end = &eq->first;
    for (struct snf_event *event; (event = *eq->end);) {
        if (event->about == about) {
            *eq->end = event->next;
            free_event(event);
        } else {
            eq->end = &event->next;
        }
    }
    pthread_mutex_unlock(eq->waitable.lock);
}

/* ---- Reading ---- */

static struct snf_event *take_first(struct snf_eq *eq)
{
    struct snf_event *event = eq->first;
    if (!(eq->first = event->next))
        eq->end = &eq->first;
    return event;
}

static ssize_t read_first(struct snf_eq *eq, uint32_t *kind, void *buffer, size_t room,
                          uint64_t flags)
{
    const struct snf_event *event = eq->first;
    if (!event || event->status < 0)
        return event ? -FI_EAVAIL : -FI_EAGAIN;
    if (!buffer || room < event->least)
        return -FI_ETOOSMALL;
    const size_t size = event->size < room ? event->size : room;
    memcpy(buffer, event->bytes, size);
    if (kind)
        *kind = event->kind;
    if (!(flags & FI_PEEK))
        free(take_first(eq));
    return (ssize_t)size;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t room,
                       uint64_t flags)
{
    struct snf_eq *eq = (struct snf_eq *)fid;
    pthread_mutex_lock(eq->waitable.lock);
    ssize_t result = read_first(eq, kind, buffer, room, flags);
    pthread_mutex_unlock(eq->waitable.lock);
    return result;
}

static void describe_failure(struct snf_event *event, struct fi_eq_err_entry *entry)
{
    entry->fid = event->about;
    entry->context = event->about->context;
    entry->data = 0;
    /* Programs expect of a port with no listener what a socket would tell them. */
    entry->err =
        event->status == SENNIT_ERR_UNREACHABLE ? FI_ECONNREFUSED : snf_errno(event->status);
    entry->prov_errno = event->status;
    if (entry->err_data_size == 0 || !entry->err_data) {
        entry->err_data = event->size > 0 ? event->bytes : NULL;
        entry->err_data_size = event->size;
        return;
    }
    entry->err_data_size = event->size < entry->err_data_size ? event->size : entry->err_data_size;
    memcpy(entry->err_data, event->bytes, entry->err_data_size);
    if (event->status != SENNIT_ERR_REJECTED)
        ((char *)entry->err_data)[entry->err_data_size - 1] = '\0';
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
    struct snf_eq *eq = (struct snf_eq *)fid;
    if (!entry)
        return -FI_EINVAL;
    pthread_mutex_lock(eq->waitable.lock);
    const bool found = eq->first && eq->first->status < 0;
    if (found)
        describe_failure(eq->first, entry);
    if (found && !(flags & FI_PEEK)) {
        free_event(eq->reported);
        eq->reported = take_first(eq);
    }
    pthread_mutex_unlock(eq->waitable.lock);
    return found ? (ssize_t)sizeof *entry : -FI_EAGAIN;
}

struct blocking_read {
    struct snf_wait wait;
    struct fid_eq *eq;
    uint32_t *kind;
    void *buffer;
    size_t room;
    uint64_t flags;
};

static ssize_t look(struct snf_wait *wait)
{
    const struct blocking_read *read = (struct blocking_read *)wait;
    return eq_read(read->eq, read->kind, read->buffer, read->room, read->flags);
}

static ssize_t eq_sread(struct fid_eq *eq, uint32_t *kind, void *buffer, size_t room, int timeout,
                        uint64_t flags)
{
    struct blocking_read read = {
        {.look = look, .timeout = timeout, .ends_on_signal = true}, eq, kind, buffer, room, flags};
    struct snf_waitable *waitable = snf_waitable_of(&eq->fid);
    ssize_t result =
        waitable->wait_obj == FI_WAIT_NONE ? -FI_ENOSYS : snf_waitable_wait(waitable, &read.wait);
    return result == -FI_ETIMEDOUT || result == -FI_EINTR ? -FI_EAGAIN : result;
}

static const char *eq_strerror(struct fid_eq *eq, int status, const void *data, char *text,
                               size_t capacity)
{
    (void)eq;
    return snf_error_text(status, status == SENNIT_ERR_REJECTED ? NULL : data, text, capacity);
}

static bool has_events(struct snf_waitable *waitable)
{
    return container_of(waitable, struct snf_eq, waitable)->first;
}

/* ---- Opening, binding and closing ---- */

int snf_eq_bind(struct snf_eq **place, struct fid *eq)
{
    if (!eq || eq->fclass != FI_CLASS_EQ || *place)
        return -FI_EINVAL;
    *place = (struct snf_eq *)eq;
    (*place)->waitable.users++;
    return 0;
}

void snf_eq_unbind(struct snf_eq *eq)
{
    if (eq)
        eq->waitable.users--;
}

static int eq_close(struct fid *fid)
{
    struct snf_eq *eq = (struct snf_eq *)fid;
    int result = snf_waitable_close(&eq->waitable);
    if (result < 0)
        return result;
    while (eq->first)
        free_event(take_first(eq));
    free_event(eq->reported);
    eq->fabric->users--;
    free(eq);
    return 0;
}

int snf_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
                void *context)
{
    static const struct snf_waitable_ops waitable_ops = {.take_unreported = has_events};
    static struct fi_ops fid_ops = {SNF_FID_OPS, .close = eq_close, .control = snf_waitable_control,
                                    SNF_UNSUPPORTED(fi_ops, bind)};
    static struct fi_ops_eq ops = {.size = sizeof ops,
                                   .read = eq_read,
                                   .readerr = eq_readerr,
                                   .write = eq_write,
                                   .sread = eq_sread,
                                   .strerror = eq_strerror};
    if (!attr || !result)
        return -FI_EINVAL;
    if (attr->flags & ~(FI_AFFINITY | FI_WRITE))
        return -FI_ENOSYS;
    struct snf_eq *eq = calloc(1, sizeof *eq);
    int error =
        eq ? snf_waitable_open(&eq->waitable, &waitable_ops, NULL, attr->wait_obj) : -FI_ENOMEM;
    if (error < 0) {
        free(eq);
        return error;
    }
    eq->waitable.fid.eq = (struct fid_eq){{FI_CLASS_EQ, context, &fid_ops}, &ops};
    eq->end = &eq->first;
    eq->fabric = (struct snf_fabric *)fabric;
    eq->fabric->users++;
    *result = &eq->waitable.fid.eq;
    return 0;
}
