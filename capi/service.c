/* Calls, and their answers. */
#include "message.h"
#include "operation.h"

enum {
    PAYLOAD_FLAGS =
        SN_LAYOUT_FLAGS | SENNIT_OP_COPY | SENNIT_OP_MORE | SENNIT_OP_EAGER | SENNIT_OP_RENDEZVOUS
};

int32_t sennit_call(sennit_endpoint *handle, uint32_t id, const void *header, uint32_t header_size,
                    const void *data, uint64_t size, const sennit_op_options *options,
                    uint64_t token)
{
    struct sn_endpoint *to = sn_enter(handle, SN_HANDLE_ENDPOINT);
    struct sn_posting posting;
    struct sn_label label;
    if (!to)
        return sn_bad_handle();
    struct sn_worker *worker = to->worker;
    int32_t status =
        sn_posting_begin(&posting, worker, SENNIT_KIND_CALL, options, PAYLOAD_FLAGS, token);
    if (status >= 0 && (posting.op.ending.flags & SN_QUIET_FLAGS))
        status = SN_FAIL(SENNIT_ERR_INVALID, "A call needs a queue entry, for its reply.");
    if (status >= 0 && (status = sn_read_am_label(&label, id, header, header_size)) >= 0 &&
        (status = sn_posting_set_buffer(&posting, data, size)) >= 0)
        status = sn_call_post(to, label, &posting.buffer, &posting.op);
    return sn_leave(handle, worker, sn_posting_end(&posting, worker, status));
}

int32_t sennit_call_reply(sennit_message *handle, const void *data, uint64_t size,
                          const sennit_op_options *options, uint64_t token)
{
    struct sn_message *call = sn_enter_message(handle);
    struct sn_posting posting;
    if (!call)
        return sn_bad_handle();
    int32_t status =
        sn_posting_begin(&posting, call->worker, SENNIT_KIND_REPLY, options,
                         PAYLOAD_FLAGS | SENNIT_OP_INJECT | SENNIT_OP_IMMEDIATE, token);
    if (status >= 0 && (status = sn_posting_set_buffer(&posting, data, size)) >= 0)
        status = sn_service_reply(call, &posting.buffer, &posting.op);
    return sn_return_message(handle, call, sn_posting_end(&posting, call->worker, status));
}

int32_t sennit_call_fail(sennit_message *handle, uint64_t code, const char *text)
{
    struct sn_message *call = sn_enter_message(handle);
    if (!call)
        return sn_bad_handle();
    return sn_return_message(handle, call, sn_service_fail(call, code, text ? text : ""));
}
