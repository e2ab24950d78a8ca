/*
 * The first frame after a progress is written at once, and small ones that follow are gathered
 * until the next. Just after a burst has been flushed the first is gathered too, since another
 * burst is likely. A long frame goes to the kernel from the caller's memory; only a rest that the
 * kernel refuses is copied, and then the link has no room until that has drained.
 */
#include "transport/tcp/tcp.h"

#include <errno.h>
#include <sys/socket.h>

enum {
    /* Up to about here, a copy costs less than a write of its own. */
    MOST_GATHERED_FRAME = 33 * SN_KIB,
    MOST_GATHERED = 120 * SN_KIB,
    MOST_FLAT_FRAME = 512,
    BURST = 8
};

static uint32_t gathered(const struct sn_tcp_link *tcp)
{
    return tcp->out.size - tcp->out_written;
}

/* Besides what was gathered, a sealed link may have records that the kernel has refused. */
static bool has_unwritten(const struct sn_tcp_link *tcp)
{
    return tcp->link.handed_over != tcp->link.taken;
}

static void set_stalled(struct sn_tcp_link *tcp, bool stalled)
{
    tcp->stalled = stalled;
    sn_tcp_watch(tcp);
}

/* Returns how many bytes the kernel took. */
static size_t write_pieces(struct sn_tcp_link *tcp, struct iovec *pieces, unsigned count)
{
    enum {
        FLAGS = MSG_NOSIGNAL | MSG_DONTWAIT
    };
    sn_tcp_check_backlog(tcp);
    if (SN_UNLIKELY(tcp->backlog))
        return 0;
    if (tcp->sealed)
        return sn_tcp_write_sealed(tcp, pieces, count);
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    ssize_t written = count == 1 ? send(tcp->socket.fd, pieces->iov_base, pieces->iov_len, FLAGS)
                                 : sendmsg(tcp->socket.fd, &message, FLAGS);
    if (written < 0) {
        if (errno != EAGAIN && errno != EINTR)
            sn_tcp_fail_later(tcp, errno);
        return 0;
    }
    tcp->link.handed_over += (size_t)written;
    if (!sn_list_linked(&tcp->unconfirmed))
        sn_tcp_await_confirmation(tcp);
    return (size_t)written;
}

/*
 * An idle link holds no buffer, but the port keeps the largest until a link closes. Freed after
 * each burst, that would go back to the kernel, and the next burst would fault its pages in again.
 */
static void give_up_buffer(struct sn_tcp_link *tcp)
{
    struct sn_run *spare = &sn_tcp_port_of(tcp->link.port)->spare_out;
    if (tcp->out.capacity > spare->capacity) {
        struct sn_run smaller = *spare;
        *spare = (struct sn_run){.data = tcp->out.data, .capacity = tcp->out.capacity};
        tcp->out = smaller;
    }
    sn_run_clear(&tcp->out);
}

static void take_buffer(struct sn_tcp_link *tcp)
{
    struct sn_run *spare = &sn_tcp_port_of(tcp->link.port)->spare_out;
    tcp->out = *spare;
    *spare = (struct sn_run){0};
}

static void spend_gathered(struct sn_tcp_link *tcp, size_t size)
{
    tcp->out_written += (uint32_t)size;
    if (gathered(tcp) > 0)
        return;
    give_up_buffer(tcp);
    tcp->out_written = 0;
}

void sn_tcp_write_gathered(struct sn_tcp_link *tcp)
{
    if (!has_unwritten(tcp) || tcp->error != 0)
        return;
    struct iovec piece = {gathered(tcp) ? tcp->out.data + tcp->out_written : NULL, gathered(tcp)};
    spend_gathered(tcp, write_pieces(tcp, &piece, 1));
}

/* Copies the pieces, less their first `skip` bytes, to the bytes that wait. */
static void gather(struct sn_tcp_link *tcp, const struct iovec *pieces, unsigned count, size_t skip)
{
    if (!tcp->out.data)
        take_buffer(tcp);
    for (unsigned i = 0; i < count; i++) {
        size_t skipped = sn_min(skip, pieces[i].iov_len);
        skip -= skipped;
        if (skipped < pieces[i].iov_len &&
            !sn_run_append(&tcp->out, (char *)pieces[i].iov_base + skipped,
                           pieces[i].iov_len - skipped))
            sn_tcp_fail_later(tcp, ENOMEM);
    }
}

/* Writes what was gathered and then the frame, whose pieces have a free place before them. */
static size_t write_frame(struct sn_tcp_link *tcp, struct iovec *frame, unsigned count, size_t size)
{
    size_t before = gathered(tcp);
    if (before > 0) {
        frame[-1] = (struct iovec){tcp->out.data + tcp->out_written, before};
        size_t written = write_pieces(tcp, frame - 1, count + 1);
        spend_gathered(tcp, sn_min(written, before));
        return sn_excess(written, before);
    }
    if (size > MOST_FLAT_FRAME)
        return write_pieces(tcp, frame, count);
    /* The kernel takes one piece faster than several. */
    char flat[MOST_FLAT_FRAME];
    struct iovec whole = {flat, 0};
    for (unsigned i = 0; i < count; whole.iov_len += frame[i++].iov_len)
        sn_copy(flat + whole.iov_len, frame[i].iov_base, frame[i].iov_len);
    return write_pieces(tcp, &whole, 1);
}

static bool should_gather(struct sn_tcp_link *tcp, size_t size, uint32_t flags)
{
    const struct sn_host *host = tcp->link.port->host;
    if ((flags & SN_SEND_NOW) || size > MOST_GATHERED_FRAME || gathered(tcp) + size > MOST_GATHERED)
        return false;
    return (flags & SN_SEND_MORE) || tcp->gathering_round == host->round || host->progressing;
}

static bool note_gathered(struct sn_tcp_link *tcp, size_t size)
{
    tcp->link.taken += size;
    tcp->burst += tcp->burst < BURST;
    sn_tcp_request_flush(tcp);
    return true;
}

static bool refuse(struct sn_tcp_link *tcp)
{
    tcp->wants_room = true;
    return false;
}

static bool make_way_for_sealed_inject(struct sn_tcp_link *tcp)
{
    if (has_unwritten(tcp))
        sn_tcp_request_flush(tcp); /* For the `sent` event. */
    sn_tcp_write_gathered(tcp);
    if (!sn_tcp_may_seal_now(tcp))
        set_stalled(tcp, true);
    return !tcp->stalled;
}

bool sn_tcp_send(struct sn_link *link, uint64_t header, const struct iovec *pieces, unsigned count,
                 uint32_t flags)
{
    struct sn_tcp_link *tcp = sn_tcp_link_of(link);
    if (tcp->stalled || tcp->error != 0 ||
        (tcp->sealed && (flags & SN_SEND_NOW) && !make_way_for_sealed_inject(tcp)))
        return refuse(tcp);

    struct iovec places[1 + 1 + SN_FRAME_PIECES + 1], *frame = places + 1;
    size_t size = SN_HEADER_SIZE + sn_header_length(header);
    uint8_t verdict = 1;
    frame[0] = (struct iovec){&header, SN_HEADER_SIZE};
    memcpy(frame + 1, pieces, count++ * sizeof *pieces);
    if (flags & SN_SEND_NOW) {
        header = sn_header_marked(header, SN_TCP_MARK_VERDICT);
        frame[count++] = (struct iovec){&verdict, 1};
        size++;
    }
    if (should_gather(tcp, size, flags)) {
        gather(tcp, frame, count, 0);
        return note_gathered(tcp, size);
    }

    if (gathered(tcp) > 0)
        sn_tcp_request_flush(tcp); /* For the `sent` event. */
    size_t written = write_frame(tcp, frame, count, size);
    tcp->gathering_round = link->port->host->round;
    link->taken += written > 0 ? size : 0;
    if (written == size)
        return true;
    verdict = 0;
    if (written > 0)
        gather(tcp, frame, count, written);
    set_stalled(tcp, true);
    return (written > 0 && !(flags & SN_SEND_NOW)) || refuse(tcp);
}

bool sn_tcp_send_short(struct sn_link *link, uint64_t header, const void *payload, uint64_t size,
                       uint64_t tail)
{
    struct sn_tcp_link *tcp = sn_tcp_link_of(link);
    size_t whole = SN_HEADER_SIZE + sn_header_length(header);
    if (tcp->out.capacity - tcp->out.size < SN_HEADER_SIZE + size + sizeof tail || tcp->stalled ||
        tcp->error != 0 || !should_gather(tcp, whole, 0)) {
        struct iovec pieces[] = {{(void *)payload, size}, {&tail, sn_header_length(header) - size}};
        return sn_tcp_send(link, header, pieces, SN_COUNT(pieces), 0);
    }
    char *frame = tcp->out.data + tcp->out.size;
    sn_store64(frame, header);
    sn_copy(frame + SN_HEADER_SIZE, payload, size);
    sn_store64(frame + SN_HEADER_SIZE + size, tail);
    tcp->out.size += (uint32_t)whole;
    return note_gathered(tcp, whole);
}

void sn_tcp_flush_link(struct sn_tcp_link *tcp)
{
    struct sn_link *link = &tcp->link;
    sn_tcp_write_gathered(tcp);
    if (tcp->burst == BURST && link->port->host->progressing)
        tcp->gathering_round = link->port->host->round;
    tcp->burst = 0;
    set_stalled(tcp, has_unwritten(tcp));
    sn_list_remove(&tcp->needs_flush);
    link->events->sent(link);
    if (tcp->error != 0) {
        while (!link->closed && sn_tcp_receive(tcp)) {
        }
        if (!link->closed)
            sn_tcp_fail(tcp, tcp->error);
    } else if (!link->closed && tcp->wants_room && !tcp->stalled) {
        tcp->wants_room = false;
        link->events->room(link);
    }
}

void sn_tcp_flush(struct sn_port *base)
{
    struct sn_list *links = &sn_tcp_port_of(base)->needs_flush;
    while (!sn_list_empty(links))
        sn_tcp_flush_link(SN_CONTAINER(links->next, struct sn_tcp_link, needs_flush));
}
