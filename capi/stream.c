/* The calls on byte streams. */
#include "operation.h"

int32_t sn_post_stream(struct sn_endpoint *ep, enum sennit_kind kind, const void *data,
                       uint64_t size, const sennit_op_options *options, uint64_t token)
{
    struct sn_worker *worker = ep->worker;
    struct sn_posting posting;
    bool sends = kind == SENNIT_KIND_STREAM_SEND;
    uint32_t allowed =
        sends ? SN_ANY_SEND_FLAGS | SENNIT_OP_END : SN_LAYOUT_FLAGS | SENNIT_OP_WAIT_ALL;
    int32_t status = sn_posting_begin(&posting, worker, kind, options, allowed, token);
    if (status >= 0 && (status = sn_posting_set_buffer(&posting, data, size)) >= 0)
        status = (sends ? sn_stream_send : sn_stream_recv)(ep, &posting.buffer, &posting.op);
    return sn_posting_end(&posting, worker, status);
}

static int32_t call(sennit_endpoint *handle, enum sennit_kind kind, const void *data, uint64_t size,
                    const sennit_op_options *options, uint64_t token)
{
    struct sn_endpoint *ep = sn_enter(handle, SN_HANDLE_ENDPOINT);
    if (!ep)
        return sn_bad_handle();
    return sn_leave(handle, ep->worker, sn_post_stream(ep, kind, data, size, options, token));
}

int32_t sennit_stream_send(sennit_endpoint *to, const void *data, uint64_t size,
                           const sennit_op_options *options, uint64_t token)
{
    return call(to, SENNIT_KIND_STREAM_SEND, data, size, options, token);
}

int32_t sennit_stream_recv(sennit_endpoint *from, void *buffer, uint64_t size,
                           const sennit_op_options *options, uint64_t token)
{
    return call(from, SENNIT_KIND_STREAM_RECV, buffer, size, options, token);
}
