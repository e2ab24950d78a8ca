/* The calls on endpoints. */
#include "operation.h"

#include "protocol/close/close.h"
#include "worker/report.h"

int32_t sennit_endpoint_retain(sennit_endpoint *handle)
{
    struct sn_gate *gate;
    struct sn_endpoint *ep = sn_gate_open_mailbox((uint64_t)handle, SN_HANDLE_ENDPOINT, &gate);
    if (!ep)
        return sn_bad_handle();
    ep->references++;
    sn_latch_unlock(&gate->mailbox);
    return SENNIT_OK;
}

int32_t sennit_endpoint_release(sennit_endpoint *handle)
{
    struct sn_gate *gate;
    struct sn_endpoint *ep = sn_gate_open_mailbox((uint64_t)handle, SN_HANDLE_ENDPOINT, &gate);
    if (!ep)
        return sn_bad_handle();
    bool referenced = ep->references > 0;
    if (referenced && --ep->references == 0 && !ep->worker_owned)
        sn_gate_post_release(gate, &ep->object, true);
    sn_latch_unlock(&gate->mailbox);
    return sn_result(referenced
                         ? SENNIT_OK
                         : SN_FAIL(SENNIT_ERR_INVALID, "The endpoint belongs to its worker: "
                                                       "release only what you have retained."));
}

int32_t sennit_endpoint_close(sennit_endpoint *handle, int64_t timeout_ns,
                              const sennit_op_options *options, uint64_t token)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    struct sn_posting posting;
    if (!ep)
        return sn_bad_handle();
    struct sn_worker *worker = ep->worker;
    int32_t status = sn_posting_begin(&posting, worker, SENNIT_KIND_CLOSE, options,
                                      SENNIT_OP_CANCEL_UNSENT, token);
    if (status >= 0)
        status = sn_close_post(ep, timeout_ns, &posting.op);
    return sn_leave(handle, worker, sn_posting_end(&posting, worker, status));
}

int32_t sennit_endpoint_abort(sennit_endpoint *handle)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    if (!ep)
        return sn_bad_handle();
    sn_endpoint_abort(ep);
    return sn_leave(handle, ep->worker, SENNIT_OK);
}

int32_t sennit_endpoint_check(sennit_endpoint *handle, const sennit_op_options *options,
                              uint64_t token)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    struct sn_posting posting;
    if (!ep)
        return sn_bad_handle();
    struct sn_worker *worker = ep->worker;
    int32_t status =
        sn_posting_begin(&posting, worker, SENNIT_KIND_CHECK, options, SN_TAKES_LEVEL, token);
    if (status >= 0 && posting.op.level == SENNIT_LEVEL_MATCHED)
        status = SN_FAIL(SENNIT_ERR_INVALID, "A check has nothing to match.");
    if (status >= 0)
        status = sn_check_post(ep, &posting.op);
    return sn_leave(handle, worker, sn_posting_end(&posting, worker, status));
}

int32_t sennit_endpoint_set_value(sennit_endpoint *handle, uint64_t value)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    if (!ep)
        return sn_bad_handle();
    sn_endpoint_set_value(ep, value);
    return sn_leave(handle, ep->worker, SENNIT_OK);
}

int32_t sennit_endpoint_query(sennit_endpoint *handle, sennit_endpoint_info *info)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    sennit_endpoint_info known;
    if (!ep)
        return sn_bad_handle();
    sn_endpoint_query(ep, &known);
    if (sn_credit_is_denied(ep, SN_BYTES) && sn_endpoint_lane_free(ep, SN_LANE_MESSAGES))
        known.flags |= SENNIT_ENDPOINT_ENVELOPES_ONLY;
    return sn_leave(handle, ep->worker, sn_write_info(info, &known, sizeof known));
}

int32_t sennit_endpoint_path(sennit_endpoint *handle, uint32_t index, sennit_path_info *info)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    sennit_path_info known;
    if (!ep)
        return sn_bad_handle();
    return sn_leave(handle, ep->worker,
                    sn_paths_query(ep, index, &known) ? sn_write_info(info, &known, sizeof known)
                                                      : sn_fail_status(SENNIT_ERR_NOT_FOUND));
}

int32_t sennit_endpoint_describe(sennit_endpoint *handle, char *text, uint32_t capacity)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    char whole[256 + 2 * SN_NOTES_SIZE + SN_ERROR_TEXT_SIZE +
               SN_PATHS_MOST * sizeof(sennit_path_info)];
    if (!ep)
        return sn_bad_handle();
    struct sn_text description = sn_text_on(whole, sizeof whole);
    sn_endpoint_describe(ep, &description);
    return sn_leave(handle, ep->worker, sn_write_text(text, capacity, whole));
}

int32_t sennit_endpoint_verified_name(sennit_endpoint *handle, char *text, uint32_t capacity)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    if (!ep)
        return sn_bad_handle();
    const char *name = ep->peer.verified_name;
    return sn_leave(handle, ep->worker, sn_write_text(text, capacity, name ? name : ""));
}

int32_t sennit_endpoint_private_data(sennit_endpoint *handle, void *blob, uint32_t capacity)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    if (!ep)
        return sn_bad_handle();
    return sn_leave(
        handle, ep->worker,
        sn_write_blob(blob, capacity, ep->connect.private_data, ep->connect.private_size));
}

int32_t sennit_endpoint_stats(sennit_endpoint *handle, sennit_stats *stats)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    sennit_stats known = {0};
    if (!ep)
        return sn_bad_handle();
    sn_endpoint_stats(ep, &known);
    return sn_leave(handle, ep->worker, sn_write_info(stats, &known, sizeof known));
}
