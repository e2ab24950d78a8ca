/*
 * Messages that wait in the library's memory: making them, answering for them, freeing them.
 *
 * Every active message is stored, so that a payload which the user keeps holds no ring space, and
 * no peer can still write it, unless it was a loan.
 */
#include "protocol/message/internal.h"

#include "base/reserve.h"

#include <malloc.h>
#include <stdlib.h>

enum {
    MALLOC_ALIGNMENT = 16,
    MOST_SPARES = 256,
    LEAST_SPARE_BLOCK = 32 * SN_KIB,
    MOST_SPARE_BLOCK_BYTES = 4 * SN_MIB,
    /* A smaller payload would hold far more of a receive buffer than the budget counts. */
    WORTH_BORROWING = 4 * SN_KIB
};

void sn_message_taken(struct sn_take_hook *on_take, sennit_completion *completion, bool seen)
{
    sn_message_hand_over(SN_CONTAINER(on_take, struct sn_message, on_take), completion, seen);
}

/*
 * After a burst of large messages the allocator gives their pages back to the kernel, and faulting
 * them in for the next burst costs more than the copy does. So some are kept until an endpoint
 * ends.
 */
struct sn_spare_block {
    struct sn_spare_block *next;
};

static void *pop_block(struct sn_worker_messages *messages)
{
    struct sn_spare_block *block = messages->spare_blocks;
    messages->spare_blocks = block->next;
    messages->spare_block_bytes -= (uint32_t)malloc_usable_size(block);
    return block;
}

/* The budgets count only the payload, so a block that is much larger will not do. */
static void *get_block(struct sn_worker_messages *messages, size_t size)
{
    if (size < LEAST_SPARE_BLOCK || !messages->spare_blocks)
        return sn_malloc(size);
    void *block = pop_block(messages);
    size_t room = malloc_usable_size(block);
    if (size <= room && room <= size + size / 4)
        return block;
    free(block);
    return sn_malloc(size);
}

static bool keep_block(struct sn_worker_messages *messages, void *memory)
{
    struct sn_spare_block *block = memory;
    size_t size = malloc_usable_size(block);
    if (size < LEAST_SPARE_BLOCK || messages->spare_block_bytes + size > MOST_SPARE_BLOCK_BYTES)
        return false;
    block->next = messages->spare_blocks;
    messages->spare_blocks = block;
    messages->spare_block_bytes += (uint32_t)size;
    return true;
}

void sn_messages_free_blocks(struct sn_worker *worker)
{
    while (worker->messages.spare_blocks)
        free(pop_block(&worker->messages));
}

static struct sn_message *allocate(struct sn_worker *worker, uint32_t header_size, bool has_data,
                                   uint64_t size)
{
    size_t header_at = sn_align_up(sizeof(struct sn_message), MALLOC_ALIGNMENT);
    size_t data_at = sn_align_up(header_at + header_size, MALLOC_ALIGNMENT);
    char *block =
        get_block(&worker->messages,
                  data_at + (has_data ? worker->messages.alignment - MALLOC_ALIGNMENT + size : 0));
    struct sn_message *message = (struct sn_message *)block;
    if (!message || !sn_object_prepare(&message->object, worker->gate)) {
        free(block);
        return NULL;
    }
    data_at += -(uintptr_t)(block + data_at) & (worker->messages.alignment - 1);
    worker->messages.memory += malloc_usable_size(block);
    message->on_take.taken = sn_message_taken;
    message->worker = worker;
    message->data = has_data ? block + data_at : NULL;
    message->header = header_size > 0 ? block + header_at : NULL;
    message->header_size = (uint16_t)header_size;
    message->held = message->data_apart = message->prefetched = false;
    message->attachment = NULL;
    message->lease = NULL;
    message->landed = NULL;
    sn_list_init(&message->waiting.arrival);
    sn_list_init(&message->awaited);
    sn_list_append(&worker->messages.all, &message->member);
    return message;
}

static struct sn_message *fill(struct sn_message *message, const struct sn_envelope *envelope,
                               const void *header, bool small)
{
    message->small = small;
    message->envelope = *envelope;
    message->filled = 0;
    message->born = sn_stamp_now();
    if (header && message->header)
        memcpy(message->header, header, message->header_size);
    if (envelope->endpoint)
        envelope->endpoint->pins++;
    if (envelope->endpoint && envelope->operation != 0)
        sn_list_append(&envelope->endpoint->messages.awaited, &message->awaited);
    return message;
}

struct sn_message *sn_message_create_leased(struct sn_worker *worker,
                                            const struct sn_envelope *envelope, const void *header,
                                            uint32_t header_size, const void *payload,
                                            struct sn_lease *lease)
{
    struct sn_message *message = allocate(worker, header_size, false, 0);
    if (!message)
        return NULL;
    message->lease = lease;
    message->data = (char *)payload;
    return fill(message, envelope, header, false);
}

/* Keeps the payload where the device put it, if the link will lend that buffer. */
static struct sn_lease *borrow(const struct sn_envelope *envelope, const char *payload)
{
    struct sn_link *link = envelope->endpoint ? envelope->endpoint->link : NULL;
    if (!payload || envelope->size < WORTH_BORROWING || !link || !link->ops->borrow ||
        (uintptr_t)payload % envelope->endpoint->worker->messages.alignment != 0)
        return NULL;
    return link->ops->borrow(link, payload, envelope->size);
}

struct sn_message *sn_message_create(struct sn_worker *worker, const struct sn_envelope *envelope,
                                     const void *header, uint32_t header_size, const void *payload)
{
    bool is_rts = envelope->flags & SN_MESSAGE_RTS;
    bool small = !is_rts && header_size == 0 && envelope->size <= SN_SMALL_PAYLOAD;
    struct sn_lease *lease = borrow(envelope, payload);
    struct sn_message *message;
    if (lease) {
        message = sn_message_create_leased(worker, envelope, header, header_size, payload, lease);
        if (!message)
            lease->end(lease, payload, true);
        return message;
    }
    if (small && worker->messages.spares)
        message = sn_message_take_spare(worker);
    else
        message = allocate(worker, header_size, !is_rts, small ? SN_SMALL_PAYLOAD : envelope->size);
    if (!message)
        return NULL;
    if (payload && message->data)
        sn_copy(message->data, payload, envelope->size);
    return fill(message, envelope, header, small);
}

bool sn_message_allocate_data(struct sn_message *message)
{
    void *data;
    if (posix_memalign(&data, message->worker->messages.alignment,
                       sn_max(1, message->envelope.size)) != 0)
        return false;
    message->data = data;
    message->data_apart = true;
    message->worker->messages.memory += malloc_usable_size(data);
    return true;
}

static int32_t refuse_size(const struct sn_message *message, const char *why)
{
    sn_note_cause("A message of %" PRIu64 " bytes from %s was refused: %s (the setting "
                  "message_limit is %" PRIu64 " bytes).",
                  message->envelope.size, sn_endpoint_name(message->envelope.endpoint), why,
                  message->worker->messages.limit);
    sn_log(message->worker->host.log, SENNIT_LOG_WARNING, "%s", sn_cause());
    return SENNIT_ERR_TOO_LARGE;
}

int32_t sn_message_check_size(const struct sn_message *message)
{
    return message->envelope.size > message->worker->messages.limit
               ? refuse_size(message, "it is too large to allocate")
               : SENNIT_OK;
}

int32_t sn_message_make_room(struct sn_message *message)
{
    int32_t status = sn_message_check_size(message);
    if (status < 0 || sn_message_allocate_data(message))
        return status;
    return message->envelope.size > message->worker->flow.budgets[SN_BYTES].limit
               ? refuse_size(message, "this process cannot get that much memory")
               : sn_fail_memory();
}

struct sn_message *sn_message_create_landed(const struct sn_envelope *envelope, uint64_t order,
                                            struct sn_buffer *buffer)
{
    struct sn_buffer *landed = malloc(sizeof *landed);
    struct sn_message *message = landed ? allocate(envelope->endpoint->worker, 0, false, 0) : NULL;
    if (!message) {
        free(landed);
        return NULL;
    }
    struct sn_envelope answered = *envelope;
    answered.operation = 0;
    answered.loaned = false;
    *landed = *buffer;
    buffer->scatter = NULL;
    message->landed = landed;
    message->data = landed->data;
    message->waiting.tag = envelope->tag;
    message->waiting.source = sn_envelope_source(envelope);
    message->waiting.order = order;
    return fill(message, &answered, NULL, false);
}

static void forget_landed(struct sn_message *message)
{
    if (message->landed)
        sn_buffer_free(message->landed);
    free(message->landed);
    message->landed = NULL;
}

int32_t sn_message_recover(struct sn_message *message)
{
    if (!message->landed)
        return SENNIT_OK;
    if (!sn_message_allocate_data(message))
        return sn_fail_memory();
    sn_buffer_read(message->landed, 0, message->data, message->envelope.size);
    forget_landed(message);
    return SENNIT_OK;
}

SN_HOT_INLINE void set_held(struct sn_message *message, bool held)
{
    struct sn_endpoint *ep = message->envelope.endpoint;
    if (message->held == held)
        return;
    message->held = held;
    uint64_t envelopes = sn_envelope_cost(message->header_size);
    uint64_t bytes = message->data && !message->envelope.loaned ? message->envelope.size : 0;
    if (held) {
        sn_credit_hold(ep, SN_ENVELOPES, envelopes);
        sn_credit_hold(ep, SN_BYTES, bytes);
    } else {
        sn_credit_let_go(ep, SN_ENVELOPES, envelopes);
        sn_credit_let_go(ep, SN_BYTES, bytes);
    }
}

void sn_message_set_held(struct sn_message *message, bool held)
{
    set_held(message, held);
}

struct sn_envelope sn_message_take_envelope(struct sn_message *message)
{
    struct sn_envelope envelope = message->envelope;
    message->envelope.operation = 0;
    sn_list_remove(&message->awaited);
    return envelope;
}

void sn_message_answer(struct sn_message *message, int32_t status)
{
    if (message->envelope.operation != 0)
        sn_control_ack(message->envelope.endpoint, sn_message_take_envelope(message).operation,
                       status, 0);
}

void sn_message_free_memory(struct sn_message *message)
{
    if (message->lease)
        message->lease->end(message->lease, message->data, false);
    if (message->data_apart)
        free(message->data);
    forget_landed(message);
    free(message);
}

static void discard(struct sn_message *message, bool more_may_come)
{
    if (message->lease)
        message->lease->end(message->lease, message->data, true);
    message->lease = NULL;
    sn_list_remove(&message->member);
    message->worker->messages.memory -=
        malloc_usable_size(message) + (message->data_apart ? malloc_usable_size(message->data) : 0);
    sn_object_finish(&message->object, message->worker->gate);
    if (!more_may_come || message->data_apart || message->landed ||
        !keep_block(&message->worker->messages, message))
        sn_message_free_memory(message);
}

void sn_message_free(struct sn_message *message)
{
    struct sn_worker *worker = message->worker;
    struct sn_endpoint *ep = message->envelope.endpoint;
    if (message->attachment)
        message->attachment->drop(message->attachment);
    sn_message_answer(message, SENNIT_ERR_DECLINED);
    set_held(message, false);
    message->envelope.endpoint = NULL;
    if (message->small && ep && worker->messages.spare_count < MOST_SPARES) {
        message->object.next_released = worker->messages.spares;
        worker->messages.spares = &message->object;
        worker->messages.spare_count++;
    } else {
        discard(message, ep && !ep->ended);
    }
    if (ep)
        sn_endpoint_unpin(ep);
}

void sn_messages_free_spares(struct sn_worker *worker)
{
    while (worker->messages.spares)
        discard(sn_message_take_spare(worker), false);
    sn_messages_free_blocks(worker);
}

void sn_message_describe(const struct sn_message *message, sennit_completion *completion)
{
    sn_envelope_describe(&message->envelope, completion);
    if (message->envelope.kind == SENNIT_KIND_NOTIFICATION)
        completion->size = message->envelope.notified_size;
    if (!message->data)
        completion->flags |= SENNIT_COMPLETION_RENDEZVOUS;
}

void sn_message_hand_over(struct sn_message *message, sennit_completion *completion, bool seen)
{
    if (!seen || message->envelope.kind == SENNIT_KIND_NOTIFICATION) {
        sn_message_free(message);
        return;
    }
    set_held(message, false);
    if (SN_UNLIKELY(message->envelope.operation != 0) && message->data) {
        if (message->envelope.kind == SENNIT_KIND_AM)
            sn_message_answer(message, SENNIT_OK);
        else
            completion->flags |= SENNIT_COMPLETION_AWAITED;
    }
    message->release_is_urgent = message->envelope.operation != 0 || message->attachment;
    if (SN_UNLIKELY(message->envelope.role == SN_ROLE_CALL)) {
        completion->flags |= SENNIT_COMPLETION_CALL;
        if (message->attachment)
            message->attachment->taken(message->attachment);
    }
    completion->data = message->data;
    completion->header = message->header;
    completion->header_size = message->header_size;
    completion->message =
        sn_object_publish(&message->object, message->worker->gate, SN_HANDLE_MESSAGE);
}

void sn_message_give_up(struct sn_message *message, int32_t status)
{
    sn_message_answer(message, status);
    bool unmatched =
        message->envelope.kind == SENNIT_KIND_TAG_RECV && sn_list_linked(&message->waiting.arrival);
    if (!unmatched || (message->data && status != SENNIT_ERR_CANCELLED))
        return;
    if (status != SENNIT_ERR_CANCELLED)
        message->envelope.endpoint->stats[SN_STAT_DROPPED]++;
    sn_matcher_remove(&message->worker->messages.matcher, &message->waiting);
    sn_message_free(message);
}

void sn_messages_give_up_awaited(struct sn_endpoint *ep, int32_t status)
{
    SN_LIST_EACH (node, &ep->messages.awaited)
        sn_message_give_up(SN_CONTAINER(node, struct sn_message, awaited), status);
}
