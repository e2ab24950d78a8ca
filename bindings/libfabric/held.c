#include "held.h"

#include <stdlib.h>
#include <string.h>

sennit_completion snf_transfer_end(const struct snf_transfer *transfer)
{
    return (sennit_completion){
        .token = (uintptr_t)transfer->context,
        .kind = transfer->kind,
        .flags = transfer->op_flags & SENNIT_OP_MARK ? SENNIT_COMPLETION_MARKED : 0};
}

uint64_t snf_buffer_bytes(const struct snf_buffer *buffer)
{
    const sennit_iovec *pieces = buffer->data;
    uint64_t bytes = 0;
    if (!(buffer->flags & SENNIT_OP_VECTOR))
        return buffer->size;
    for (size_t i = 0; pieces && i < buffer->size; i++) {
        if (__builtin_add_overflow(bytes, pieces[i].size, &bytes))
            return UINT64_MAX;
    }
    return bytes;
}

static size_t list_size(const struct snf_buffer *buffer)
{
    return buffer->flags & SENNIT_OP_VECTOR ? buffer->size * sizeof(sennit_iovec) : 0;
}

static bool is_sound(const struct snf_buffer *buffer)
{
    const sennit_iovec *pieces = buffer->data;
    if (!(buffer->flags & SENNIT_OP_VECTOR))
        return buffer->data || buffer->size == 0;
    bool sound = pieces && buffer->size <= 2 * SNF_MOST_PIECES;
    for (size_t i = 0; sound && i < buffer->size; i++)
        sound = pieces[i].data || pieces[i].size == 0;
    return sound;
}

/* Returns where the copy is, and moves `end` past it. */
static void *append(char **end, const void *bytes, size_t size)
{
    char *copy = *end;
    *end += size;
    return size > 0 ? memcpy(copy, bytes, size) : copy;
}

static void keep_list(char **end, struct snf_buffer *buffer)
{
    if (buffer->flags & SENNIT_OP_VECTOR)
        buffer->data = append(end, buffer->data, list_size(buffer));
}

static void keep_bytes(char *end, struct snf_buffer *buffer)
{
    const sennit_iovec whole = {buffer->data, buffer->size};
    const bool vector = buffer->flags & SENNIT_OP_VECTOR;
    const sennit_iovec *pieces = vector ? buffer->data : &whole;
    char *start = end;
    for (size_t i = 0; i < (vector ? buffer->size : 1); i++)
        append(&end, pieces[i].data, pieces[i].size);
    *buffer = (struct snf_buffer){start, (uint64_t)(end - start), 0};
}

int snf_held_create(struct snf_endpoint *endpoint, const struct snf_transfer *transfer,
                    struct snf_held **result)
{
    const bool injected = (transfer->flags & FI_INJECT) && transfer->kind != SENNIT_KIND_GET &&
                          transfer->kind != SENNIT_KIND_TAG_RECV;
    if (!is_sound(&transfer->buffer) || !is_sound(&transfer->results))
        return -FI_EINVAL;
    /* An inject counts as sent, and only what Sennit has is seen to when the process ends. */
    if (injected && !(transfer->flags & (FI_TRIGGER | SNF_HELD)))
        return -FI_EAGAIN;
    /* Only Sennit can copy from a GPU. */
    if (injected && ((transfer->buffer.flags | endpoint->memory_flags) & SENNIT_OP_DETECT_MEMORY))
        return -FI_EBADFLAGS;
    const uint64_t bytes = injected ? snf_buffer_bytes(&transfer->buffer) : 0;
    if (bytes > SNF_INJECT_SIZE && transfer->kind != SENNIT_KIND_ATOMIC)
        return -FI_EMSGSIZE;
    const size_t remote_size = transfer->remote_count * sizeof *transfer->remote;
    struct snf_held *held = malloc(sizeof *held + remote_size + list_size(&transfer->buffer) +
                                   list_size(&transfer->results) + bytes);
    if (!held)
        return -FI_ENOMEM;
    *held = (struct snf_held){.endpoint = endpoint, .transfer = *transfer};
    char *end = held->copies;
    held->transfer.remote = append(&end, transfer->remote, remote_size);
    keep_list(&end, &held->transfer.buffer);
    keep_list(&end, &held->transfer.results);
    if (injected)
        keep_bytes(end, &held->transfer.buffer);
    *result = held;
    return 0;
}

void snf_held_fail(struct snf_held *held, int32_t status, uint32_t detail)
{
    const struct snf_transfer *transfer = &held->transfer;
    const struct snf_endpoint *endpoint = held->endpoint;
    sennit_completion entry = snf_transfer_end(transfer);
    entry.status = status;
    entry.detail = detail;
    sennit_queue_add(transfer->role == SNF_RECV_COUNTER ? endpoint->rx.queue : endpoint->tx.queue,
                     &entry, sizeof entry);
    if (endpoint->counters[transfer->role])
        sennit_counter_add(endpoint->counters[transfer->role], 0, 1);
    free(held);
}

void snf_held_post(struct snf_held *held)
{
    held->transfer.flags = (held->transfer.flags & ~FI_TRIGGER) | SNF_HELD;
    ssize_t result = held->transfer.post(held->endpoint, &held->transfer);
    /* The peer has just connected again. */
    if (result == -FI_EAGAIN)
        result = held->transfer.post(held->endpoint, &held->transfer);
    if (result < 0)
        snf_held_fail(held, snf_status_of((int)-result), 0);
    else
        free(held);
}

bool snf_held_withdraw(struct snf_held **list, const struct snf_endpoint *endpoint,
                       const void *context)
{
    for (struct snf_held *held; (held = *list);) {
        if (held->endpoint != endpoint || (context && held->transfer.context != context)) {
            list = &held->next;
            continue;
        }
        *list = held->next;
        if (context) {
            snf_held_fail(held, SENNIT_ERR_CANCELLED, 0);
            return true;
        }
        free(held);
    }
    return false;
}
