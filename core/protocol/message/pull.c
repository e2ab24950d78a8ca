/* A rendezvous on one host, where the receiver can read the sender's memory. */
#include "protocol/message/internal.h"

#include <stdlib.h>

enum {
    /* The kernel's work for each piece makes a list of smaller ones slower than frames. */
    LEAST_MEAN_PIECE = 2 * SN_KIB,
    MOST_PIECES = 1 << 20,
    /* While help may yet come, this side reads in slices that start so short. */
    FIRST_SLICE = 128 * SN_KIB
};

uint64_t sn_send_locate(struct sn_endpoint *ep, const struct sn_buffer *buffer)
{
    const struct sn_scatter *scatter = buffer->scatter;
    if (buffer->size == 0 || sn_buffer_stager(buffer) || sn_buffer_is_packed(buffer))
        return 0;
    if (!scatter || scatter->count == 1)
        return sn_window_place_or_address(ep, sn_buffer_piece_at(buffer, 0).iov_base, buffer->size);
    bool worth_it = scatter->count <= sn_min(buffer->size / LEAST_MEAN_PIECE, MOST_PIECES);
    return worth_it ? SN_RKEY_LIST | (uintptr_t)&scatter->count : 0;
}

void sn_recv_send_cts(struct sn_recv *recv, enum sn_cts_kind kind, uint64_t start, uint64_t end)
{
    const struct sn_envelope *envelope = &recv->fetch.envelope;
    sn_control_send(envelope->endpoint, SN_FRAME_CTS, kind,
                    (struct sn_control){{envelope->operation, recv->request.item.id, end, start}});
}

/* The bytes move in a progress, so that posting a receive does not hold up the caller's sends. */
bool sn_recv_begin_pull(struct sn_recv *recv)
{
    struct sn_request *request = &recv->request;
    struct sn_endpoint *ep = request->endpoint;
    if (!ep->link || !ep->link->single_copy || sn_buffer_stager(&request->buffer) ||
        sn_buffer_is_packed(&request->buffer))
        return false;
    if (sn_is_window_place(recv->fetch.envelope.rkey))
        recv->fetch.pull.way = SN_PULL_ALONE;
    else if (sn_pull_possible(request))
        sn_pull_begin(&recv->fetch.pull, ep,
                      (struct sn_pull_shape){recv->fetch.expected, 1, true, ep->clear});
    else
        return false;
    bool helped = recv->fetch.pull.way == SN_PULL_HELPED;
    if (helped)
        sn_recv_send_cts(recv, SN_CTS_WHILE_READING, 0, recv->fetch.expected);
    sn_request_enqueue(
        request, sn_lane_for(helped ? SN_LANE_WATCHED : SN_LANE_UNAIDED, recv->fetch.expected));
    return true;
}

static bool covers(const struct sn_scatter *list, uint64_t size)
{
    for (uint64_t i = 0; i < list->count && size > 0; i++)
        size = sn_excess(size, list->pieces[i].iov_len);
    return size == 0;
}

static struct sn_scatter *read_list(struct sn_link *link, uint64_t address, uint64_t size)
{
    struct sn_buffer list;
    uint64_t count;
    if (!sn_pull_bytes(link, &count, address, sizeof count) || count > MOST_PIECES ||
        sn_buffer_start_scatter(&list, count) < 0)
        return NULL;
    list.scatter->count = count;
    if (sn_pull_bytes(link, list.scatter->pieces, address + sizeof count,
                      count * sizeof(struct iovec)) &&
        covers(list.scatter, size))
        return list.scatter;
    free(list.scatter);
    return NULL;
}

/* Adds the sender's side to a read, which may shorten it. */
static bool plan_remote(struct sn_recv *recv, struct sn_peer_read *read)
{
    struct sn_link *link = recv->request.endpoint->link;
    uint64_t rkey = recv->fetch.envelope.rkey, offset = recv->fetch.received, size = read->size;
    if (!link->can_read ||
        ((rkey & SN_RKEY_LIST) && !recv->fetch.remote &&
         !(recv->fetch.remote = read_list(link, rkey & ~SN_RKEY_LIST, recv->fetch.expected))))
        return false;
    struct sn_buffer remote = {(char *)(uintptr_t)rkey, recv->fetch.expected, recv->fetch.remote};
    read->remote_count = sn_buffer_locate(&remote, offset, &size, read->remote, SN_FRAME_PIECES);
    if (size < read->size)
        sn_pull_plan(read, &recv->request, offset, size);
    return true;
}

/*
 * Returns how many bytes came, which is 0 if they cannot be read. A helper is told to go on from
 * the end of the slice, so that both sides work at once if it comes back.
 */
static uint64_t read_slice(struct sn_recv *recv, bool helped)
{
    struct sn_request *request = &recv->request;
    uint64_t rkey = recv->fetch.envelope.rkey, offset = recv->fetch.received;
    uint64_t end = recv->fetch.expected;
    struct sn_peer_read read;
    sn_pull_plan(&read, request, offset,
                 helped ? sn_min(end - offset, FIRST_SLICE + recv->fetch.read) : end - offset);
    if (!(sn_is_window_place(rkey) || plan_remote(recv, &read)))
        return 0;
    if (helped)
        sn_recv_send_cts(recv, SN_CTS_WHILE_READING, offset + read.size, end);
    recv->fetch.read += read.size;
    struct sn_link *link = request->endpoint->link;
    if (sn_is_window_place(rkey)
            ? sn_window_copy(request->endpoint, rkey, &request->buffer, offset, read.size)
            : link->ops->read(link, &read))
        return read.size;
    sn_pull_wipe(&read);
    return 0;
}

enum sn_step sn_recv_pull(struct sn_recv *recv)
{
    struct sn_request *request = &recv->request;
    bool helped = recv->fetch.pull.way == SN_PULL_HELPED;
    if (helped &&
        sn_pull_awaits_help(&recv->fetch.pull, request->endpoint, recv->fetch.received, false))
        return SN_STEP_BLOCKED;
    uint64_t size = read_slice(recv, helped);
    recv->fetch.received += size;
    if (!sn_is_window_place(recv->fetch.envelope.rkey))
        request->endpoint->messages.has_pulled = size > 0;
    if (size > 0)
        return helped ? SN_STEP_LONG : sn_step_of(size);
    /* If the sender has gone or has taken its buffer back, the endpoint's end follows. */
    recv->fetch.envelope.rkey = 0;
    recv->fetch.pull.timed = false;
    sn_recv_send_cts(recv, SN_CTS_FINAL, recv->fetch.received, recv->fetch.expected);
    sn_list_remove(&request->lane);
    return SN_STEP_DONE;
}
