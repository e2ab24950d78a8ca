/* A loan is a message that has not been sent: it has a handle, and outlives its worker. */
#include "protocol/message/internal.h"

int32_t sn_loan_create(struct sn_endpoint *ep, uint64_t size, struct sn_message **loan)
{
    struct sn_worker *worker = ep->worker;
    const struct sn_envelope envelope = {.endpoint = ep, .size = size, .loaned = true};
    struct sn_lease *lease;
    char *data;
    if (ep->closing)
        return sn_endpoint_refuse(ep);
    int32_t status = sn_loans_take(ep, size, &lease, &data);
    if (status < 0)
        return status;
    if (!(*loan = sn_message_create_leased(worker, &envelope, NULL, 0, data, lease))) {
        lease->end(lease, data, true);
        return sn_fail_memory();
    }
    (*loan)->release_is_urgent = false;
    sn_object_publish(&(*loan)->object, worker->gate, SN_HANDLE_MESSAGE);
    return SENNIT_OK;
}

int32_t sn_loan_send(struct sn_message *loan, struct sn_label label, uint64_t size,
                     struct sn_op *op)
{
    struct sn_buffer buffer = sn_buffer_of(loan->data, size);
    if (!sn_message_is_loan(loan))
        return SN_FAIL(SENNIT_ERR_INVALID,
                       "Only what sennit_endpoint_loan gave is sent as a loan.");
    if (size > loan->envelope.size)
        return SN_FAIL(SENNIT_ERR_OUT_OF_BOUNDS,
                       "%" PRIu64 " bytes cannot be sent from a loan of %" PRIu64 ".", size,
                       loan->envelope.size);
    label.loan = loan->lease;
    int32_t status = sn_send_post(loan->envelope.endpoint, &label, &buffer, op);
    if (status < 0)
        return status;
    loan->lease = NULL;
    sn_message_free(loan);
    return SENNIT_OK;
}
