/*
 * The initiator's side of an array atomic. It goes as ARRAY frames of a few KiB each, which
 * array_target.c applies as they arrive. Each is answered once, by an ack or by a RESULTS frame.
 */
#include "protocol/rma/internal.h"

#include "memory/elements.h"
#include "protocol/flow/flow.h"

#include <stdlib.h>

/* The request's buffer is for the results, and is empty if none are wanted. */
struct array {
    struct sn_ordered ordered;
    /* Its `start` is how many bytes have been sent for. */
    struct sn_array_head head;
    uint32_t code, unanswered;
    int32_t status;
    /* It went to a 1.0 target, as an ATOMIC frame. */
    bool as_word;
    /* The operands, and then the compare values. */
    char *inputs;
    char few_inputs[32];
};
static_assert(sizeof(struct array) <= SN_REQUEST_SIZE, "an array atomic is a request");

static enum sn_step finish(struct array *array, int32_t status)
{
    status = sn_buffer_settle(&array->ordered.request.buffer, status);
    if (array->inputs != array->few_inputs)
        free(array->inputs);
    sn_ordered_finish(&array->ordered, status, status == SENNIT_OK ? array->head.size : 0, 0);
    return SN_STEP_DONE;
}

static void abort_array(struct sn_request *request, int32_t status)
{
    finish((struct array *)request, status);
}

/* ---- Sending ---- */

static void note_sent(struct array *array)
{
    array->ordered.request.started = true;
    array->unanswered++;
    array->ordered.request.endpoint->rma->unanswered++;
}

/* Takes it out of its lane, to wait for the answers that are due. */
static enum sn_step stop_sending(struct array *array)
{
    if (array->unanswered == 0)
        return finish(array, array->status);
    sn_list_remove(&array->ordered.request.lane);
    return SN_STEP_DONE;
}

/* The code of sennit_atomic that does the same, or 0. */
static uint32_t word_code(const struct array *array)
{
    static const uint8_t codes[SENNIT_OPERATOR_SWAP_MASKED + 1] = {
        [SENNIT_OPERATOR_READ] = SENNIT_ATOMIC_ADD,
        [SENNIT_OPERATOR_WRITE] = SENNIT_ATOMIC_SWAP,
        [SENNIT_OPERATOR_SUM] = SENNIT_ATOMIC_ADD,
        [SENNIT_OPERATOR_AND] = SENNIT_ATOMIC_AND,
        [SENNIT_OPERATOR_OR] = SENNIT_ATOMIC_OR,
        [SENNIT_OPERATOR_XOR] = SENNIT_ATOMIC_XOR,
        [SENNIT_OPERATOR_SWAP_IF_EQUAL] = SENNIT_ATOMIC_COMPARE_SWAP};
    const uint32_t element = array->head.element, width = sn_element_width(element, array->code);
    if (element > SENNIT_TYPE_UINT64 || width < sizeof(uint32_t) || array->head.size != width ||
        codes[array->code] == 0 || (array->ordered.request.ending.flags & SENNIT_OP_NOTIFY))
        return 0;
    return codes[array->code] | (width == sizeof(uint32_t) ? SENNIT_ATOMIC_32 : 0);
}

static enum sn_step send_word(struct array *array)
{
    const struct sn_array_head *head = &array->head;
    const uint32_t code = word_code(array);
    if (code == 0)
        return finish(array, SENNIT_ERR_UNSUPPORTED);
    struct sn_atomic_frame frame = {head->access.ticket, head->access.operation, head->offset, 0,
                                    0};
    struct iovec piece = {&frame, sizeof frame};
    memcpy(&frame.operand, array->inputs, head->size);
    memcpy(&frame.compare, array->inputs + head->size, head->size);
    if (!sn_endpoint_send(array->ordered.request.endpoint,
                          sn_header(SN_FRAME_ATOMIC, 0, code, sizeof frame), &piece, 1, 0))
        return SN_STEP_BLOCKED;
    array->as_word = true;
    note_sent(array);
    return stop_sending(array);
}

static enum sn_step send_stretch(struct array *array)
{
    struct sn_request *request = &array->ordered.request;
    struct sn_endpoint *ep = request->endpoint;
    struct sn_array_head *head = &array->head;
    const uint32_t inputs = sn_array_inputs(array->code);
    head->length =
        (uint32_t)sn_min(head->size - head->start, SN_ARRAY_FRAME_MOST / sn_max(inputs, 1));
    bool last = head->start + head->length == head->size;
    bool notifies = last && (request->ending.flags & SENNIT_OP_NOTIFY);
    if (notifies && !sn_credit_covers(ep, SN_ENVELOPES, 1)) {
        if (!sn_credit_hopeless(ep, SN_ENVELOPES))
            return SN_STEP_BLOCKED;
        array->status = SENNIT_ERR_CLOSED;
        return stop_sending(array);
    }
    struct iovec pieces[3] = {{head, sizeof *head}};
    for (uint32_t i = 0; i < inputs; i++)
        pieces[1 + i] = (struct iovec){array->inputs + i * head->size + head->start, head->length};
    uint32_t flags = (request->buffer.size > 0 ? SN_ARRAY_RESULTS : 0) |
                     (notifies ? SN_PUT_NOTIFY : 0) | sn_part_flag(ep, request->ending.flags, last);
    uint64_t header =
        sn_header(SN_FRAME_ARRAY, flags, array->code, sizeof *head + inputs * head->length);
    if (!sn_endpoint_send(ep, header, pieces, 1 + inputs, 0))
        return SN_STEP_BLOCKED;
    ep->flow.accounts[SN_ENVELOPES].credit -= notifies;
    head->start += head->length;
    note_sent(array);
    return last ? stop_sending(array) : SN_STEP_MORE;
}

static enum sn_step resume(struct sn_request *request)
{
    struct array *array = (struct array *)request;
    if (sn_ordered_is_called_off(request))
        array->status = SENNIT_ERR_CANCELLED;
    if (array->status != SENNIT_OK)
        return stop_sending(array);
    if (request->endpoint->rma->unanswered >= SN_MOST_UNANSWERED)
        return SN_STEP_BLOCKED;
    return request->endpoint->peer.features & SN_FEATURE_ARRAYS ? send_stretch(array)
                                                                : send_word(array);
}

/* ---- Answers ---- */

static void note_answer(struct array *array)
{
    struct sn_endpoint *ep = array->ordered.request.endpoint;
    array->unanswered--;
    sn_access_count_ack(ep);
    if (array->unanswered == 0 && !sn_list_linked(&array->ordered.request.lane))
        finish(array, array->status);
}

static int32_t acked(struct sn_request *request, int32_t status, uint64_t value)
{
    struct array *array = (struct array *)request;
    if (array->unanswered == 0 ||
        (status == SENNIT_OK && request->buffer.size > 0 && !array->as_word))
        return sn_violation("an ack for an array that it cannot have");
    if (status < 0)
        array->status = status;
    else
        sn_buffer_write(&request->buffer, 0, &value, request->buffer.size);
    note_answer(array);
    return SENNIT_OK;
}

static const struct sn_request_ops ops = {.resume = resume, .abort = abort_array, .acked = acked};

int32_t sn_array_take_results(struct sn_endpoint *ep, uint64_t header, const char *bytes)
{
    struct sn_results_head head;
    if (sn_header_length(header) < sizeof head)
        return sn_violation("malformed results");
    memcpy(&head, bytes, sizeof head);
    struct array *array = sn_request_find(ep, head.operation, &ops);
    uint32_t length = sn_header_length(header) - sizeof head;
    if (!array || array->unanswered == 0 ||
        !sn_fits(head.start, length, sn_min(array->head.start, array->ordered.request.buffer.size)))
        return sn_violation("results that were not asked for");
    ep->headway++;
    sn_buffer_write(&array->ordered.request.buffer, head.start, bytes + sizeof head, length);
    note_answer(array);
    return SENNIT_OK;
}

/* ---- Posting ---- */

static int32_t check_sizes(const struct sn_array_args *args, uint64_t size, uint64_t operands,
                           uint64_t results)
{
    if (args->count > SN_ARRAY_MOST || size > SN_ARRAY_MOST)
        return SN_FAIL(SENNIT_ERR_TOO_LARGE, "An array of %" PRIu64 " such elements is past 1 MiB.",
                       args->count);
    if (operands != size * sn_array_inputs(args->code) || (results != 0 && results != size))
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "This array needs %" PRIu64 " bytes of data and %" PRIu64
                       " or none for results, and has %" PRIu64 " and %" PRIu64 ".",
                       size * sn_array_inputs(args->code), size, operands, results);
    return SENNIT_OK;
}

static int32_t copy_inputs(const struct sn_buffer *operands, char *to)
{
    sn_buffer_read(operands, 0, to, operands->size);
    return sn_buffer_settle(operands, SENNIT_OK);
}

int32_t sn_array_post(struct sn_key *key, uint64_t offset, const struct sn_array_args *args,
                      const struct sn_buffer *operands, struct sn_buffer *results, struct sn_op *op)
{
    char few[sizeof((struct array *)NULL)->few_inputs] = {0};
    const uint64_t size = args->count * sn_element_width(args->element, args->code);
    int32_t status = check_sizes(args, size, operands->size, results->size);
    if (status < 0 || (status = sn_key_check(key, sn_array_right(args->code), offset, size)) < 0)
        return status;
    char *inputs = operands->size > sizeof few ? malloc(operands->size) : few;
    status = inputs ? copy_inputs(operands, inputs) : sn_fail_memory();
    struct array *array = status < 0 ? NULL : sn_ordered_create(key->endpoint, &ops, op, results);
    if (!array) {
        if (inputs != few)
            free(inputs);
        return status < 0 ? status : sn_fail_memory();
    }
    array->inputs = inputs == few ? memcpy(array->few_inputs, few, sizeof few) : inputs;
    array->code = args->code;
    array->head = (struct sn_array_head){
        .access = {key->packed.ticket, op->id, op->immediate, sn_notice_of(op)},
        .offset = offset,
        .size = (uint32_t)size,
        .element = args->element};
    sn_access_count(key->endpoint, size);
    sn_request_submit(&array->ordered.request, SN_LANE_ONE_SIDED);
    return SENNIT_OK;
}
