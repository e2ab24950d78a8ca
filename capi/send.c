/* Tagged and active sends. */
#include "operation.h"

int32_t sn_post_message(struct sn_endpoint *to, const struct sn_label *label, const void *data,
                        uint64_t size, const sennit_op_options *options, uint64_t token)
{
    enum {
        ALLOWED = SN_ANY_SEND_FLAGS | SENNIT_OP_IMMEDIATE | SENNIT_OP_EAGER | SENNIT_OP_RENDEZVOUS |
                  SN_TAKES_LEVEL
    };
    struct sn_worker *worker = to->worker;
    struct sn_posting posting;
    bool tagged = label->type == SN_FRAME_TAG;
    int32_t status =
        sn_posting_begin(&posting, worker, tagged ? SENNIT_KIND_TAG_SEND : SENNIT_KIND_AM_SEND,
                         options, tagged ? ALLOWED | SENNIT_OP_SECOND_SPACE : ALLOWED, token);
    if (status < 0 || (status = sn_posting_set_buffer(&posting, data, size)) < 0)
        return sn_posting_end(&posting, worker, status);
    bool simple = (posting.op.ending.flags & ~(uint32_t)SENNIT_OP_ERRORS_ONLY) == 0 &&
                  posting.op.level == 0 && label->header_size == 0;
    if (!simple || !sn_send_short(to, label->type, label->id, label->tag, data, size,
                                  posting.op.ending, &posting.op.id)) {
        struct sn_label full = *label;
        if (posting.op.ending.flags & SENNIT_OP_SECOND_SPACE)
            full.flags = SN_MESSAGE_SECOND_SPACE;
        status = sn_send_post(to, &full, &posting.buffer, &posting.op);
    }
    return sn_posting_end(&posting, worker, status);
}

int32_t sn_read_am_label(struct sn_label *label, uint32_t id, const void *header,
                         uint64_t header_size)
{
    if (id > UINT16_MAX)
        return SN_FAIL(SENNIT_ERR_INVALID, "The id %u is past 65535.", id);
    if (header_size > SN_MAX_AM_HEADER)
        return SN_FAIL(SENNIT_ERR_TOO_LARGE,
                       "A header of %" PRIu64 " bytes is past max_am_header, %u.", header_size,
                       SN_MAX_AM_HEADER);
    if (header_size > 0 && !header)
        return sn_require(header, "header");
    *label = (struct sn_label){.type = SN_FRAME_AM,
                               .id = (uint16_t)id,
                               .header_size = (uint16_t)header_size,
                               .header = header};
    return SENNIT_OK;
}

int32_t sn_post_am(struct sn_endpoint *to, uint32_t id, const void *header, uint64_t header_size,
                   const void *data, uint64_t size, const sennit_op_options *options,
                   uint64_t token)
{
    struct sn_label label;
    int32_t status = sn_read_am_label(&label, id, header, header_size);
    return status < 0 ? status : sn_post_message(to, &label, data, size, options, token);
}

/* With simple options or none, the whole send is inlined into the call. */
SN_HOT_INLINE bool send_fast(struct sn_endpoint *to, uint8_t type, uint16_t id, uint64_t tag,
                             const void *data, uint64_t size, const sennit_op_options *options,
                             uint64_t token)
{
    struct sn_ending ending = {.queue = to->worker->queues.own,
                               .token = token,
                               .kind = type == SN_FRAME_TAG ? SENNIT_KIND_TAG_SEND
                                                            : SENNIT_KIND_AM_SEND};
    uint64_t operation = 0;
    if (!data || (options && !sn_options_are_simple(options, 0, false)) ||
        !sn_send_short(to, type, id, tag, data, size, ending, &operation))
        return false;
    if (options && options->operation)
        *options->operation = operation;
    return true;
}

SN_HOT_INLINE bool is_simple_inject(const void *data, const sennit_op_options *options)
{
    return options && data &&
           sn_options_are_simple(options, SENNIT_OP_INJECT | SENNIT_OP_IMMEDIATE | SN_LAYER_FLAGS,
                                 false) &&
           (options->flags & SENNIT_OP_INJECT) && !options->operation;
}

SN_HOT_INLINE bool inject_fast(struct sn_endpoint *to, uint64_t tag, const void *data,
                               uint64_t size, const sennit_op_options *options)
{
    return is_simple_inject(data, options) &&
           sn_tag_inject_fast(to, tag, data, size, options->flags, options->immediate);
}

SN_APART static int32_t tag_send(sennit_endpoint *handle, uint64_t tag, const void *data,
                                 uint64_t size, const sennit_op_options *options, uint64_t token)
{
    struct sn_endpoint *to = sn_enter(handle, SN_HANDLE_ENDPOINT);
    if (SN_UNLIKELY(!to))
        return sn_bad_handle();
    int32_t status = SENNIT_OK;
    if (!inject_fast(to, tag, data, size, options) &&
        !send_fast(to, SN_FRAME_TAG, 0, tag, data, size, options, token))
        status = sn_post_message(to, &(struct sn_label){.type = SN_FRAME_TAG, .tag = tag}, data,
                                 size, options, token);
    return sn_leave(handle, to->worker, status);
}

SN_APART static int32_t am_send(sennit_endpoint *handle, uint32_t id, const void *header,
                                uint32_t header_size, const void *data, uint64_t size,
                                const sennit_op_options *options, uint64_t token)
{
    struct sn_endpoint *to = sn_enter(handle, SN_HANDLE_ENDPOINT);
    if (SN_UNLIKELY(!to))
        return sn_bad_handle();
    int32_t status = SENNIT_OK;
    if (header_size > 0 || id > UINT16_MAX ||
        !send_fast(to, SN_FRAME_AM, (uint16_t)id, 0, data, size, options, token))
        status = sn_post_am(to, id, header, header_size, data, size, options, token);
    return sn_leave(handle, to->worker, status);
}

/* The simplest case is kept apart from the rest, whose stack frame would double its cost. */

SN_HOT_INLINE bool send_tiny(struct sn_endpoint *to, uint8_t type, uint16_t id, uint64_t tag,
                             const void *data, uint64_t size, const sennit_op_options *options,
                             uint64_t token)
{
    if (!data || (options && !sn_options_are_simple(options, 0, false)) ||
        !sn_send_tiny(to, type, id, tag, data, size, token))
        return false;
    if (options && options->operation)
        *options->operation = 0;
    return true;
}

SN_APART static int32_t tell_reader(struct sn_link *link)
{
    link->ops->wrote(link);
    return SENNIT_OK;
}

SN_HOT_INLINE int32_t finish_tiny(const struct sn_endpoint *to)
{
    return SN_LIKELY(sn_ring_is_polled(to->link->out_ring)) ? SENNIT_OK : tell_reader(to->link);
}

/* The usual send of a layer. */
SN_APART static int32_t tag_inject(sennit_endpoint *handle, uint64_t tag, const void *data,
                                   uint64_t size, const sennit_op_options *options,
                                   struct sn_endpoint *to)
{
    if (SN_LIKELY(sn_tag_inject_tiny(to, tag, data, size, options->flags, options->immediate)))
        return finish_tiny(to);
    return tag_send(handle, tag, data, size, options, 0);
}

SN_APART static int32_t tag_send_with_options(sennit_endpoint *handle, uint64_t tag,
                                              const void *data, uint64_t size,
                                              const sennit_op_options *options, uint64_t token)
{
    struct sn_endpoint *to = sn_enter_unshared(handle, SN_HANDLE_ENDPOINT);
    if (SN_LIKELY(to && send_tiny(to, SN_FRAME_TAG, 0, tag, data, size, options, token)))
        return finish_tiny(to);
    if (to && is_simple_inject(data, options))
        return tag_inject(handle, tag, data, size, options, to);
    return tag_send(handle, tag, data, size, options, token);
}

int32_t sennit_tag_send(sennit_endpoint *handle, uint64_t tag, const void *data, uint64_t size,
                        const sennit_op_options *options, uint64_t token)
{
    if (SN_UNLIKELY(options))
        return tag_send_with_options(handle, tag, data, size, options, token);
    struct sn_endpoint *to = sn_enter_unshared(handle, SN_HANDLE_ENDPOINT);
    if (SN_LIKELY(to && send_tiny(to, SN_FRAME_TAG, 0, tag, data, size, NULL, token)))
        return finish_tiny(to);
    return tag_send(handle, tag, data, size, NULL, token);
}

int32_t sennit_am_send(sennit_endpoint *handle, uint32_t id, const void *header,
                       uint32_t header_size, const void *data, uint64_t size,
                       const sennit_op_options *options, uint64_t token)
{
    struct sn_endpoint *to = sn_enter_unshared(handle, SN_HANDLE_ENDPOINT);
    if (SN_LIKELY(to && header_size == 0 && id <= UINT16_MAX &&
                  send_tiny(to, SN_FRAME_AM, (uint16_t)id, 0, data, size, options, token)))
        return finish_tiny(to);
    return am_send(handle, id, header, header_size, data, size, options, token);
}
