/*
 * Reads many frames at a time into the port's scratch buffer. The body of a bulk frame is read
 * straight into its place instead, so an idle link holds no buffer and a long one is not copied.
 */
#include "transport/tcp/tcp.h"

#include "base/reserve.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

enum {
    SCRATCH_SIZE = 128 * SN_KIB,
    /* What follows a body is likely another head, whose own body should not land in scratch. */
    AFTER_BULK_SIZE = SN_HEADER_SIZE + SN_BULK_HEAD_MOST,
    READS_PER_POLL = 8,
    SMALL_FRAME = 255,
    FRAMES_PER_FLOODED_READ = 32
};

static bool header_is_valid(uint64_t header)
{
    if (sn_header_mark(header) > SN_TCP_MARK_VERDICT)
        return false;
    if (sn_header_is_bulk(header) && sn_header_mark(header) == 0)
        return sn_bulk_head_fits(header) && sn_bulk_body_size(header) <= SN_TCP_MAX_BULK;
    return sn_header_length(header) <= SN_FRAME_MOST;
}

static bool is_streamed(uint64_t header)
{
    return sn_header_is_bulk(header) && sn_header_mark(header) == 0;
}

static size_t whole_size(uint64_t header)
{
    return SN_HEADER_SIZE + sn_header_length(header) + sn_header_mark(header);
}

static void deliver_whole(struct sn_tcp_link *tcp, const char *frame)
{
    uint64_t header = sn_load64(frame);
    tcp->after_bulk = is_streamed(header) && sn_bulk_body_size(header) >= SN_FRAME_MOST;
    tcp->small_frame = whole_size(header) <= SMALL_FRAME ? (uint8_t)whole_size(header) : 0;
    if (sn_header_mark(header) == 0 || frame[whole_size(header) - 1] != 0)
        sn_link_deliver(&tcp->link, header, frame + SN_HEADER_SIZE);
}

static void advance_bulk(struct sn_tcp_link *tcp, uint32_t size)
{
    tcp->bulk_done += size;
    tcp->bulk_left -= size;
    if (tcp->bulk_left > 0)
        return;
    tcp->after_bulk = tcp->bulk_done >= SN_FRAME_MOST;
    sn_run_clear(&tcp->in);
}

/* Each of the take functions returns how many of the bytes it has used. */

static size_t take_body(struct sn_tcp_link *tcp, const char *bytes, size_t size)
{
    uint32_t step = (uint32_t)sn_min(size, tcp->bulk_left);
    sn_link_copy_bulk(&tcp->link, sn_load64(tcp->in.data), tcp->in.data + SN_HEADER_SIZE,
                      tcp->bulk_done, bytes, step);
    advance_bulk(tcp, step);
    return step;
}

/* How much of a split frame must be kept before anything can be done with it. */
static size_t bytes_needed(const struct sn_run *partial)
{
    if (partial->size < SN_HEADER_SIZE)
        return SN_HEADER_SIZE;
    uint64_t header = sn_load64(partial->data);
    return is_streamed(header) ? (size_t)SN_HEADER_SIZE + sn_header_id(header) : whole_size(header);
}

static size_t take_split_frame(struct sn_tcp_link *tcp, const char *bytes, size_t size)
{
    size_t step = sn_min(size, bytes_needed(&tcp->in) - tcp->in.size);
    if (!sn_run_append(&tcp->in, bytes, step)) {
        sn_tcp_fail(tcp, ENOMEM);
        return step;
    }
    if (tcp->in.size < SN_HEADER_SIZE)
        return step;
    uint64_t header = sn_load64(tcp->in.data);
    if (!header_is_valid(header)) {
        tcp->link.events->failed(&tcp->link, SENNIT_ERR_PROTOCOL, "its bytes are not a frame");
    } else if (tcp->in.size == whole_size(header)) {
        deliver_whole(tcp, tcp->in.data);
        sn_run_clear(&tcp->in);
    } else if (tcp->in.size == bytes_needed(&tcp->in)) {
        tcp->bulk_done = 0;
        tcp->bulk_left = sn_bulk_body_size(header);
    }
    return step;
}

static size_t take_some(struct sn_tcp_link *tcp, const char *bytes, size_t size)
{
    if (tcp->bulk_left > 0)
        return take_body(tcp, bytes, size);
    if (tcp->in.size > 0 || size < SN_HEADER_SIZE)
        return take_split_frame(tcp, bytes, size);
    uint64_t header = sn_load64(bytes);
    if (whole_size(header) > size || !header_is_valid(header))
        return take_split_frame(tcp, bytes, size);
    deliver_whole(tcp, bytes);
    return whole_size(header);
}

/* What follows the frame that has the link sealed must never pass for frames, whoever sent it. */
static void take_all(struct sn_tcp_link *tcp, const char *bytes, size_t size)
{
    const struct sn_tcp_sealed *sealed = tcp->sealed;
    size_t used = 0;
    while (used < size && !tcp->link.closed && tcp->sealed == sealed)
        used += take_some(tcp, bytes + used, size - used);
    if (SN_UNLIKELY(tcp->sealed != sealed))
        sn_tcp_take_first_records(tcp, bytes + used, size - used);
}

/* Each of the read functions returns what recv did, and says whether more may be waiting. */

/*
 * A flood of small frames is read a few at a time. Read all at once, most would find their receives
 * not yet posted, and be stored and copied again.
 */
static ssize_t read_frames(struct sn_tcp_link *tcp, char *scratch, bool *more)
{
    size_t wanted = tcp->after_bulk ? AFTER_BULK_SIZE : SCRATCH_SIZE;
    if (tcp->flooded)
        wanted = (size_t)FRAMES_PER_FLOODED_READ * tcp->small_frame;
    ssize_t size = tcp->sealed ? sn_tcp_read_sealed(tcp, &(struct iovec){scratch, wanted}, 1)
                               : recv(tcp->socket.fd, scratch, wanted, MSG_DONTWAIT);
    if (size <= 0)
        return size < 0 ? -errno : 0;
    tcp->after_bulk = false;
    tcp->small_frame = 0;
    take_all(tcp, scratch, (size_t)size);
    tcp->flooded = tcp->small_frame > 0 && tcp->bulk_left == 0 &&
                   size >= (ssize_t)tcp->small_frame * FRAMES_PER_FLOODED_READ / 2;
    *more = (size_t)size == wanted && !tcp->flooded;
    return size;
}

static ssize_t read_body(struct sn_tcp_link *tcp, char *scratch, bool *more)
{
    struct sn_bulk bulk;
    struct iovec pieces[SN_FRAME_PIECES + 1];
    bulk.header = sn_load64(tcp->in.data);
    bulk.head = tcp->in.data + SN_HEADER_SIZE;
    bulk.done = tcp->bulk_done;
    if (!tcp->link.events->place(&tcp->link, &bulk))
        return -EPROTO;
    if (bulk.count == 0)
        bulk.size = 0;
    memcpy(pieces, bulk.pieces, bulk.count * sizeof *pieces);
    pieces[bulk.count] = (struct iovec){scratch, bulk.count ? AFTER_BULK_SIZE : SCRATCH_SIZE};

    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = bulk.count + 1};
    ssize_t size = tcp->sealed ? sn_tcp_read_sealed(tcp, pieces, bulk.count + 1)
                               : recvmsg(tcp->socket.fd, &message, MSG_DONTWAIT);
    if (size < 0)
        size = -errno;
    uint32_t direct = size > 0 ? (uint32_t)sn_min((size_t)size, bulk.size) : 0;
    tcp->link.events->placed(&tcp->link, &bulk, direct);
    if (size <= 0)
        return size;
    *more = (size_t)size == bulk.size + pieces[bulk.count].iov_len;
    advance_bulk(tcp, direct);
    take_all(tcp, scratch, (size_t)size - direct);
    return size;
}

/* Records that have left the socket would raise no further event, so all of them are read. */
static bool should_read(const struct sn_tcp_link *tcp, bool wanted)
{
    return !tcp->link.closed && (wanted || (tcp->sealed && sn_tcp_holds_records(tcp)));
}

bool sn_tcp_receive(struct sn_tcp_link *tcp)
{
    struct sn_tcp_port *port = sn_tcp_port_of(tcp->link.port);
    if (!port->scratch && !(port->scratch = sn_malloc(SCRATCH_SIZE))) {
        sn_tcp_fail(tcp, ENOMEM);
        return true;
    }
    bool more = true;
    sn_tcp_check_backlog(tcp);
    for (int reads = 0; should_read(tcp, more && reads < READS_PER_POLL); reads++) {
        ssize_t result = tcp->bulk_left > 0 ? read_body(tcp, port->scratch, &more)
                                            : read_frames(tcp, port->scratch, &more);
        if (result == -EAGAIN || result == -EINTR)
            return reads > 0;
        if (result <= 0 && !tcp->link.closed)
            sn_tcp_fail(tcp,
                        tcp->error && result != -SN_TCP_ERROR_OF_TLS ? tcp->error : (int)-result);
    }
    return true;
}
