/*
 * From packets to frames. A frame within one packet is delivered where it lies. Of a bulk frame
 * that spans several, only the header and head are gathered: its body goes straight to its place.
 */
#include "transport/pooled/pooled.h"

struct input {
    const char *bytes;
    size_t size;
};

static const char *consume(struct input *input, size_t size)
{
    input->bytes += size;
    input->size -= size;
    return input->bytes - size;
}

static bool is_sound(struct sn_pooled_link *link, uint64_t header)
{
    if (sn_header_is_bulk(header) ? sn_bulk_head_fits(header)
                                  : sn_header_length(header) <= SN_FRAME_MOST)
        return true;
    sn_pooled_fail(link, SENNIT_ERR_PROTOCOL, "it sent a frame that is too long");
    return false;
}

static bool deliver_in_place(struct sn_pooled_link *link, struct input *input)
{
    if (link->activity->partial.size > 0 || input->size < SN_HEADER_SIZE)
        return false;
    uint64_t header = sn_load64(input->bytes);
    if (SN_HEADER_SIZE + sn_header_length(header) > input->size)
        return false;
    const char *frame = consume(input, SN_HEADER_SIZE + sn_header_length(header));
    if (is_sound(link, header))
        sn_link_deliver(&link->link, header, frame + SN_HEADER_SIZE);
    return true;
}

/* Returns whether the partial frame now has at least `size` bytes. */
static bool gather(struct sn_pooled_link *link, struct input *input, size_t size)
{
    struct sn_run *partial = &link->activity->partial;
    size_t step = sn_min(sn_excess(size, partial->size), input->size);
    if (!sn_run_append(partial, consume(input, step), step))
        sn_pooled_fail(link, SENNIT_ERR_NO_MEMORY, "this side is out of memory");
    return partial->size >= size;
}

/* Returns whether the body is complete. */
static bool deliver_body(struct sn_pooled_link *link, struct input *input, uint64_t header)
{
    struct sn_activity *activity = link->activity;
    uint32_t left = sn_bulk_body_size(header) - activity->bulk_done;
    uint32_t step = (uint32_t)sn_min(left, input->size);
    if (step > 0 || left == 0)
        sn_link_copy_bulk(&link->link, header, activity->partial.data + SN_HEADER_SIZE,
                          activity->bulk_done, consume(input, step), step);
    activity->bulk_done += step;
    return step == left;
}

static void deliver_in_parts(struct sn_pooled_link *link, struct input *input)
{
    struct sn_run *partial = &link->activity->partial;
    if (!gather(link, input, SN_HEADER_SIZE))
        return;
    uint64_t header = sn_load64(partial->data);
    size_t gathered_size =
        sn_header_is_bulk(header) ? sn_header_id(header) : sn_header_length(header);
    if (!is_sound(link, header) || !gather(link, input, SN_HEADER_SIZE + gathered_size))
        return;
    if (!sn_header_is_bulk(header))
        link->link.events->received(&link->link, header, partial->data + SN_HEADER_SIZE);
    else if (!deliver_body(link, input, header))
        return;
    partial->size = link->activity->bulk_done = 0;
}

void sn_pooled_take_bytes(struct sn_pooled_link *link, const char *bytes, size_t size)
{
    struct input input = {bytes, size};
    while (input.size > 0 && sn_pooled_delivers(link)) {
        if (!deliver_in_place(link, &input))
            deliver_in_parts(link, &input);
    }
}
