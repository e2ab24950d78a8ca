/* The target's side of an array atomic: applies each ARRAY frame as it arrives, and answers it. */
#include "protocol/rma/internal.h"

#include "memory/elements.h"
#include "memory/stager.h"
#include "protocol/flow/flow.h"

#include <stdlib.h>

/* A copy, since the peer could otherwise change the frame after it was checked. */
struct array_frame {
    struct sn_array_head head;
    char inputs[SN_ARRAY_FRAME_MOST];
};

struct results_frame {
    struct sn_results_head head;
    char results[SN_ARRAY_FRAME_MOST];
};

static bool read_frame(struct array_frame *frame, uint64_t header, const char *bytes)
{
    const struct sn_array_head *head = &frame->head;
    const uint32_t code = sn_header_id(header), length = sn_header_length(header);
    if (length < sizeof *head || length > sizeof *frame)
        return false;
    memcpy(frame, bytes, length);
    const uint32_t width = sn_element_width(head->element, code);
    return width != 0 && head->length <= SN_ARRAY_FRAME_MOST &&
           (head->start | head->length) % width == 0 &&
           sn_fits(head->start, head->length, head->size) &&
           length == sizeof *head + sn_array_inputs(code) * head->length;
}

/* ---- Applying ---- */

static int32_t apply_on_gpu(struct sn_gpu *gpu, char *elements, uint32_t code,
                            const struct array_frame *frame, char *results)
{
    _Alignas(uint64_t) char copy[SN_ARRAY_FRAME_MOST];
    const struct sn_block load = {copy, elements, frame->head.length};
    const struct sn_block store = {elements, copy, load.size};
    pthread_mutex_lock(&gpu->atomics);
    int32_t status = sn_gpu_copy(gpu, SN_GPU_INBOUND, &load, 1);
    if (status >= 0) {
        sn_elements_apply(frame->head.element, code, copy, frame->inputs, results,
                          frame->head.length);
        /* One that only looks must not undo a kernel's store. */
        if (memcmp(copy, results, load.size) != 0)
            status = sn_gpu_copy(gpu, SN_GPU_INBOUND, &store, 1);
    }
    pthread_mutex_unlock(&gpu->atomics);
    return status;
}

static int32_t apply(struct sn_endpoint *ep, uint32_t code, const struct array_frame *frame,
                     char *results)
{
    const struct sn_array_head *head = &frame->head;
    const struct sn_extents whole = {.current = {head->offset, head->size}};
    struct sn_target_memory memory;
    int32_t status = sn_target_pin(ep, &head->access.ticket, sn_array_right(code), whole, &memory);
    if (status < 0)
        return status;
    char *elements = (char *)((uintptr_t)memory.data + head->offset + head->start);
    if ((uintptr_t)elements % sn_element_alignment(head->element) != 0)
        status = SENNIT_ERR_MISALIGNED;
    else if (head->length > 0 && memory.stager)
        status = apply_on_gpu(memory.stager->gpu, elements, code, frame, results);
    else if (head->length > 0)
        sn_elements_apply(head->element, code, elements, frame->inputs, results, head->length);
    sn_regions_unpin(&ep->worker->context->regions);
    return status;
}

/* ---- Answering. Results that find the link full wait in a request, whose buffer is a copy. ----
 */

static bool try_results(struct sn_endpoint *ep, const struct sn_buffer *frame)
{
    struct iovec piece;
    uint64_t size = frame->size;
    sn_buffer_slice(frame, 0, &size, &piece, 1);
    return sn_endpoint_send(ep, sn_header(SN_FRAME_RESULTS, 0, 0, size), &piece, 1, 0);
}

static void discard_results(struct sn_request *request, int32_t status)
{
    (void)status;
    request->endpoint->target.queued_replies--;
    sn_request_free(request);
}

static enum sn_step resume_results(struct sn_request *request)
{
    if (!try_results(request->endpoint, &request->buffer))
        return SN_STEP_BLOCKED;
    discard_results(request, SENNIT_OK);
    return SN_STEP_DONE;
}

static int32_t send_results(struct sn_endpoint *ep, struct sn_buffer frame)
{
    static const struct sn_request_ops ops = {.resume = resume_results, .abort = discard_results};
    if (try_results(ep, &frame))
        return SENNIT_OK;
    int32_t status = sn_buffer_own(&frame);
    if (status < 0)
        return status;
    struct sn_request *request = sn_request_create_zeroed(ep->worker, &ops, NULL, &frame);
    if (!request) {
        sn_buffer_free(&frame);
        return sn_fail_memory();
    }
    ep->target.queued_replies++;
    sn_request_attach(request, ep, false);
    sn_request_enqueue(request, SN_LANE_REPLIES);
    return SENNIT_OK;
}

static enum sn_served what_was_served(uint32_t code, uint32_t flags)
{
    if (code == SENNIT_OPERATOR_READ)
        return SN_SERVED_READ;
    return flags & SN_ARRAY_RESULTS ? SN_SERVED_FETCH : SN_SERVED_WRITE;
}

int32_t sn_target_take_array(struct sn_endpoint *ep, uint64_t header, const char *bytes)
{
    const uint32_t code = sn_header_id(header), flags = sn_header_flags(header);
    struct array_frame frame;
    struct results_frame answer;
    if (!read_frame(&frame, header, bytes))
        return sn_violation("a malformed array");
    if (ep->target.queued_replies == SN_MOST_UNANSWERED || ep->close.received)
        return sn_violation("an array out of turn");
    const struct sn_access_head *access = &frame.head.access;
    if (frame.head.start == 0 || ep->target.array_status == SENNIT_OK)
        ep->target.array_status = apply(ep, code, &frame, answer.results);
    int32_t outcome = ep->target.array_status, status = SENNIT_OK;
    answer.head = (struct sn_results_head){access->operation, frame.head.start};
    ep->worker->endpoints.served_atomic_bytes += outcome == SENNIT_OK ? frame.head.length : 0;
    if (outcome == SENNIT_OK && (flags & SN_ARRAY_RESULTS))
        status = send_results(ep, sn_buffer_of(&answer, sizeof answer.head + frame.head.length));
    else
        sn_control_ack(ep, access->operation, outcome, 0);
    if (outcome == SENNIT_OK && !(flags & SN_ACCESS_PART))
        sn_serve_count(ep->worker, &access->ticket, what_was_served(code, flags));
    return status >= 0 && (flags & SN_PUT_NOTIFY) ? sn_target_notify_if_done(ep, access, outcome)
                                                  : status;
}
