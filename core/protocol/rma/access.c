/* Ends a put, a get or an atomic, whichever way it went, and sends its notification. */
#include "protocol/rma/internal.h"

#include "protocol/flow/flow.h"

#include <stdlib.h>

enum sn_step sn_access_finish(struct access *access, int32_t status, uint64_t value)
{
    uint64_t size = is_kind(access, SENNIT_KIND_ATOMIC) ? sn_atomic_width(access->atomic.code)
                                                        : access->transfer.issued;
    status = sn_buffer_settle(&request_of(access)->buffer, status);
    if (status == SENNIT_OK && is_kind(access, SENNIT_KIND_ATOMIC))
        sn_atomic_store_result(&access->atomic, value);
    if (status == SENNIT_OK)
        sn_pull_end(&access->read.pull, endpoint_of(access), size);
    endpoint_of(access)->rma->late_acks += access->unanswered;
    sn_mapping_unreference(access->mapping);
    sn_rdma_end(&access->rdma);
    free(access->list);
    sn_ordered_finish(&access->ordered, status,
                      status == SENNIT_OK || status == SENNIT_ERR_PARTIAL ? size : 0, value);
    return SN_STEP_DONE;
}

void sn_access_abort(struct sn_request *request, int32_t status)
{
    sn_access_finish((struct access *)request, status, 0);
}

enum sn_step sn_access_await(struct access *access)
{
    access->issued_all = true;
    if (access->read.pull.way != SN_PULL_HELPED)
        sn_list_remove(&request_of(access)->lane);
    return SN_STEP_DONE;
}

enum sn_step sn_access_conclude(struct access *access, uint64_t value)
{
    if (!should_notify(access))
        return sn_access_finish(access, access->status, value);
    access->notifying = true;
    return sn_request_move(request_of(access), SN_LANE_NOTIFICATIONS);
}

enum sn_step sn_access_step_notify(struct access *access)
{
    struct sn_endpoint *ep = endpoint_of(access);
    if (!sn_credit_covers(ep, SN_ENVELOPES, 1))
        return sn_credit_hopeless(ep, SN_ENVELOPES) ? sn_access_finish(access, SENNIT_ERR_CLOSED, 0)
                                                    : SN_STEP_BLOCKED;
    if (!sn_control_try(ep, SN_FRAME_NOTIFY, access->transfer.notify_id,
                        (struct sn_control){{access->transfer.immediate}}))
        return SN_STEP_BLOCKED;
    ep->flow.accounts[SN_ENVELOPES].credit--;
    return sn_access_finish(access, SENNIT_OK, 0);
}
