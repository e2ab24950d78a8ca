#include "peek.h"

#include "transfer.h"

#include <search.h>
#include <stdlib.h>

/* A claim is the completion that described its message. */
static sennit_completion *note_claim(struct snf_worker *worker, const sennit_completion *found)
{
    sennit_completion *claim = malloc(sizeof *claim);
    if (!claim || !tsearch(claim, &worker->claims, snf_compare_handles)) {
        free(claim);
        return NULL;
    }
    *claim = *found;
    /* The source may have another index by the time that the message is discarded. */
    claim->source_value = 0;
    return claim;
}

static void drop_claim(struct snf_worker *worker, sennit_completion *claim)
{
    tdelete(claim, &worker->claims, snf_compare_handles);
    free(claim);
}

void snf_claim_free(void *claim)
{
    sennit_message_release(((sennit_completion *)claim)->message);
    free(claim);
}

/* For the sender a discarded message counts as matched, so it is received into nothing. */
static void discard(const struct snf_worker *worker, sennit_message *message)
{
    const sennit_op_options options = {
        .size = sizeof options, .flags = SENNIT_OP_COUNTER_ONLY, .counter = worker->spare_counter};
    if (sennit_message_recv(message, NULL, 0, &options, 0) < 0)
        sennit_message_release(message);
}

static int report(const sennit_op_options *options, sennit_completion entry, void *context)
{
    if (entry.status == SENNIT_OK && (options->flags & SENNIT_OP_ERRORS_ONLY))
        return 0;
    entry.token = (uintptr_t)context;
    entry.kind = SNF_KIND_PEEK;
    entry.data = entry.message = NULL;
    return snf_result(sennit_queue_add(options->queue, &entry, sizeof entry));
}

static int report_claim(struct snf_worker *worker, const sennit_op_options *options,
                        sennit_completion found, struct fi_context *context)
{
    sennit_completion *claim = context->internal[0] = note_claim(worker, &found);
    int result = claim ? report(options, found, context) : -FI_ENOMEM;
    if (result < 0) {
        drop_claim(worker, claim);
        sennit_message_put_back(found.message);
    }
    return result;
}

/* No message will come from a peer that has ended, unless it has connected again. */
static void note_if_ended(struct snf_worker *worker, fi_addr_t index, sennit_endpoint *from,
                          sennit_completion *miss)
{
    const sennit_endpoint_info info = snf_link_info(from);
    if (info.status < 0 && !snf_peers_renew(worker, index)) {
        miss->status = info.status;
        miss->detail = info.detail;
    }
}

static int peek(struct snf_endpoint *endpoint, const struct fi_msg_tagged *msg, uint64_t flags,
                const sennit_op_options *options)
{
    struct snf_worker *worker = endpoint->worker;
    sennit_completion found = {.status = SENNIT_ERR_NOT_FOUND, .tag = msg->tag};
    sennit_endpoint *from;
    int result = snf_source_for(endpoint, msg->addr, 0, &from);
    if (result != 0)
        return result == SNF_NOT_YET ? report(options, found, msg->context) : result;
    int32_t status = sennit_tag_probe(worker->handle, from, msg->tag, ~msg->ignore,
                                      flags & (FI_CLAIM | FI_DISCARD) ? SENNIT_OP_CLAIM : 0, &found,
                                      sizeof found);
    if (status < 0)
        return snf_fail(status);
    if (status == 0 && from)
        note_if_ended(worker, msg->addr, from, &found);
    if (found.message && !(flags & FI_DISCARD))
        return report_claim(worker, options, found, msg->context);
    if (found.message)
        discard(worker, found.message);
    return report(options, found, msg->context);
}

static int receive_claim(struct snf_worker *worker, const struct fi_msg_tagged *msg, uint64_t flags,
                         sennit_op_options *options)
{
    sennit_completion *claim = ((struct fi_context *)msg->context)->internal[0];
    int result;
    if (!tfind(claim, &worker->claims, snf_compare_handles))
        return -FI_EINVAL;
    if (flags & FI_DISCARD) {
        if ((result = report(options, *claim, msg->context)) == 0)
            discard(worker, claim->message);
    } else {
        const struct snf_buffer buffer = snf_vector(msg->msg_iov, msg->iov_count, msg->desc);
        options->flags |= buffer.flags;
        result = snf_result(sennit_message_recv(claim->message, buffer.data, buffer.size, options,
                                                (uintptr_t)msg->context));
    }
    if (result == 0)
        drop_claim(worker, claim);
    return result;
}

static ssize_t post(struct snf_endpoint *endpoint, const struct fi_msg_tagged *msg, uint64_t flags)
{
    sennit_op_options options;
    int result = snf_options(endpoint, SNF_RECV_COUNTER, flags, &options);
    if (result < 0)
        return result;
    if (!(flags & (FI_PEEK | FI_CLAIM)) || (flags & (FI_MULTI_RECV | FI_TRIGGER)))
        return -FI_EBADFLAGS;
    if ((flags & FI_CLAIM) && !msg->context)
        return -FI_EINVAL;
    return flags & FI_PEEK ? peek(endpoint, msg, flags, &options)
                           : receive_claim(endpoint->worker, msg, flags, &options);
}

ssize_t snf_peek_or_claim(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
    struct snf_endpoint *endpoint = snf_enter(ep);
    return snf_leave(endpoint, post(endpoint, msg, flags));
}
