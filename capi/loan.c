/* Borrowing a buffer from an endpoint, and sending it. */
#include "message.h"
#include "operation.h"
#include "worker/progress.h"

/* Takes back the loans that have been released. The endpoint may go with them. */
static struct sn_endpoint *enter_after_collecting(sennit_endpoint *handle)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    if (!ep || !atomic_load_explicit(&ep->worker->gate->has_mail, memory_order_relaxed))
        return ep;
    struct sn_worker *worker = ep->worker;
    sn_worker_collect(worker);
    sn_leave(handle, worker, SENNIT_OK);
    return sn_enter(handle, SN_HANDLE_ENDPOINT);
}

int32_t sennit_endpoint_loan(sennit_endpoint *handle, uint64_t size, sennit_message **result,
                             void **data)
{
    struct sn_endpoint *ep = enter_after_collecting(handle);
    struct sn_message *loan;
    if (!ep)
        return sn_bad_handle();
    int32_t status = sn_require(result, "loan");
    if (status >= 0 && (status = sn_require(data, "data")) >= 0 &&
        (status = sn_loan_create(ep, size, &loan)) >= 0) {
        *result = (sennit_message *)loan->object.handle;
        *data = loan->data;
    }
    return sn_leave(handle, ep->worker, status);
}

static int32_t send_loan(sennit_message *handle, struct sn_label label, uint64_t size,
                         const sennit_op_options *options, uint64_t token)
{
    struct sn_message *loan = sn_enter_message(handle);
    struct sn_posting posting;
    if (!loan)
        return sn_bad_handle();
    struct sn_worker *worker = loan->worker;
    bool tagged = label.type == SN_FRAME_TAG;
    int32_t status = sn_posting_begin(&posting, worker,
                                      tagged ? SENNIT_KIND_TAG_SEND : SENNIT_KIND_AM_SEND, options,
                                      SENNIT_OP_IMMEDIATE | SENNIT_OP_INJECT | SN_TAKES_LEVEL |
                                          (tagged ? SENNIT_OP_SECOND_SPACE : 0),
                                      token);
    if (posting.op.ending.flags & SENNIT_OP_SECOND_SPACE)
        label.flags = SN_MESSAGE_SECOND_SPACE;
    if (status >= 0)
        status = sn_loan_send(loan, label, size, &posting.op);
    return sn_leave_message(handle, loan, worker, sn_posting_end(&posting, worker, status));
}

int32_t sennit_loan_tag_send(sennit_message *handle, uint64_t tag, uint64_t size,
                             const sennit_op_options *options, uint64_t token)
{
    return send_loan(handle, (struct sn_label){.type = SN_FRAME_TAG, .tag = tag}, size, options,
                     token);
}

int32_t sennit_loan_am_send(sennit_message *handle, uint32_t id, const void *header,
                            uint32_t header_size, uint64_t size, const sennit_op_options *options,
                            uint64_t token)
{
    struct sn_label label;
    int32_t status = sn_read_am_label(&label, id, header, header_size);
    return status < 0 ? sn_result(status) : send_loan(handle, label, size, options, token);
}
