/* Atomics on arrays. */
#include "operation.h"

#include "memory/elements.h"

static int32_t find_width(uint32_t type, uint32_t code)
{
    uint32_t width = sn_element_width(type, code);
    if (width == 0)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "No array atomic has the type %u and the operator %u.", type, code);
    return (int32_t)width;
}

int32_t sennit_atomic_array_width(uint32_t type, uint32_t code)
{
    return sn_result(find_width(type, code));
}

int32_t sennit_atomic_array(sennit_key *handle, uint64_t offset, uint32_t type, uint32_t code,
                            uint64_t count, const void *data, uint64_t size, void *results,
                            uint64_t results_size, const sennit_op_options *options, uint64_t token)
{
    struct sn_key *key = sn_enter(handle, SN_HANDLE_KEY);
    struct sn_buffer operands = sn_buffer_of(NULL, 0);
    struct sn_posting posting;
    if (!key)
        return sn_bad_handle();
    struct sn_worker *worker = key->endpoint->worker;
    int32_t status = sn_posting_begin(
        &posting, worker, SENNIT_KIND_ATOMIC, options,
        SN_ACCESS_FLAGS | SENNIT_OP_VECTOR | (results_size == 0 ? SENNIT_OP_ASSURED : 0), token);
    if (status >= 0 && (status = find_width(type, code)) >= 0 &&
        (status = sn_posting_set_buffer(&posting, data, size)) >= 0) {
        operands = posting.buffer;
        posting.buffer = sn_buffer_of(NULL, 0);
        status = sn_posting_set_buffer(&posting, results, results_size);
    }
    if (status >= 0)
        status = sn_array_post(key, offset, &(struct sn_array_args){type, code, count}, &operands,
                               &posting.buffer, &posting.op);
    sn_buffer_free(&operands);
    return sn_leave(handle, worker, sn_posting_end(&posting, worker, status));
}
