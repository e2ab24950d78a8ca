#include "message.h"

#include "operation.h"

#include <sched.h>

struct sn_message *sn_enter_message(sennit_message *handle)
{
    struct sn_gate *gate = NULL;
    bool shared = (uint64_t)handle & SN_HANDLE_SHARED;
    if (shared && !sn_gate_enter_shared((uint64_t)handle, SN_HANDLE_MESSAGE, &gate))
        return NULL;
    struct sn_gate *locked = gate;
    struct sn_message *message = sn_gate_open_mailbox((uint64_t)handle, SN_HANDLE_MESSAGE, &gate);
    if (message) {
        bool orphan = !gate->owner;
        if (orphan) {
            sn_note_cause("The message's worker was destroyed: it can only be released.");
        } else {
            atomic_store_explicit(&gate->borrowed, (uint64_t)handle, memory_order_relaxed);
            sn_slot_invalidate(message->object.slot);
        }
        sn_latch_unlock(&gate->mailbox);
        if (!orphan)
            return message;
    }
    if (locked)
        pthread_mutex_unlock(&locked->lock);
    return NULL;
}

static void revive(sennit_message *handle, struct sn_message *message)
{
    atomic_store_explicit(&message->object.slot->handle, (uint64_t)handle, memory_order_release);
}

int32_t sn_leave_message(sennit_message *handle, struct sn_message *message,
                         struct sn_worker *worker, int32_t status)
{
    if (status < 0)
        revive(handle, message);
    atomic_store_explicit(&worker->gate->borrowed, 0, memory_order_release);
    return sn_leave(handle, worker, status);
}

int32_t sn_return_message(sennit_message *handle, struct sn_message *message, int32_t result)
{
    struct sn_worker *worker = message->worker;
    if (result >= 0)
        revive(handle, message);
    return sn_leave_message(handle, message, worker, result);
}

int32_t sennit_message_recv(sennit_message *handle, void *buffer, uint64_t size,
                            const sennit_op_options *options, uint64_t token)
{
    struct sn_message *message = sn_enter_message(handle);
    struct sn_posting posting;
    if (!message)
        return sn_bad_handle();
    struct sn_worker *worker = message->worker;
    int32_t status = sn_posting_begin(&posting, worker, SENNIT_KIND_MESSAGE_RECV, options,
                                      SN_LAYOUT_FLAGS | SENNIT_OP_ALLOCATE | SENNIT_OP_KEEP, token);
    if (status >= 0 && (status = sn_posting_set_buffer(&posting, buffer, size)) >= 0)
        status = sn_recv_message(message, &posting.buffer, &posting.op);
    if (posting.op.ending.flags & SENNIT_OP_KEEP)
        return sn_return_message(handle, message, sn_posting_end(&posting, worker, status));
    return sn_leave_message(handle, message, worker, sn_posting_end(&posting, worker, status));
}

int32_t sennit_message_put_back(sennit_message *handle)
{
    struct sn_message *message = sn_enter_message(handle);
    if (!message)
        return sn_bad_handle();
    struct sn_worker *worker = message->worker;
    return sn_leave_message(handle, message, worker, sn_tag_put_back(message));
}

int32_t sennit_message_prefetch(sennit_message *handle)
{
    struct sn_message *message = sn_enter_message(handle);
    if (!message)
        return sn_bad_handle();
    struct sn_worker *worker = message->worker;
    return sn_leave_message(handle, message, worker, sn_line_prefetch(message));
}

/*
 * Another thread's call has taken the message, and gives it back if that call is refused. A release
 * waits to see which.
 */
SN_COLD static struct sn_message *await_borrower(uint64_t handle, struct sn_gate **gate)
{
    *gate = handle ? sn_handle_gate(handle) : NULL;
    for (bool borrowed = *gate; borrowed;) {
        sn_latch_lock(&(*gate)->mailbox);
        borrowed = (*gate)->borrowed == handle;
        struct sn_slot *slot = sn_slot_find(handle, SN_HANDLE_MESSAGE);
        if (slot && slot->gate == *gate)
            return slot->object;
        sn_latch_unlock(&(*gate)->mailbox);
        if (borrowed)
            sched_yield();
    }
    return NULL;
}

int32_t sennit_message_release(sennit_message *handle)
{
    struct sn_gate *gate;
    struct sn_message *message = sn_gate_open_mailbox((uint64_t)handle, SN_HANDLE_MESSAGE, &gate);
    if (SN_UNLIKELY(!message) && !(message = await_borrower((uint64_t)handle, &gate)))
        return sn_bad_handle();
    if (gate->owner) {
        sn_gate_post_release(gate, &message->object, message->release_is_urgent);
        sn_latch_unlock(&gate->mailbox);
        return SENNIT_OK;
    }
    sn_slot_invalidate(message->object.slot);
    sn_slot_free(message->object.slot);
    sn_message_free_memory(message);
    sn_gate_unreference_and_unlock(gate);
    return SENNIT_OK;
}
