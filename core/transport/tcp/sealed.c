/*
 * The reads and writes of a link that has TLS. They stand in for the system calls, and the rest of
 * the transport goes on counting plain bytes.
 *
 * A record cannot be taken back once it is sealed, since the next depends on it. So records that
 * the kernel refuses are kept, their plain bytes count as written, and the link has no room until
 * they have gone. Only then do they count as handed over, which is what ends a send.
 *
 * Records are read into a buffer that all of the port's links share, and receive.c goes on until it
 * has opened them all. Nothing is ever left where the socket's readiness would not tell of it.
 */
#include "base/error.h"
#include "base/reserve.h"
#include "transport/tcp/tcp.h"
#include "transport/tls/session.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

enum {
    /* The peer can open one batch while this side seals the next. */
    PLAIN_PER_WRITE = 8 * SN_TLS_RECORD,
    RECORDS_IN_SIZE = 160 * SN_KIB
};

static size_t unsent_size(const struct sn_tcp_sealed *sealed)
{
    return sealed->unsent.size - sealed->unsent_written;
}

static void note_failure(struct sn_tcp_link *tcp, int32_t status)
{
    if (tcp->sealed->status < 0)
        return;
    tcp->sealed->status = status;
    tcp->sealed->why = strdup(sn_cause());
}

/* Only the latest keeps its buffers, so that a busy link allocates none and an idle one holds none.
 */
static struct sn_session *use_session(const struct sn_tcp_link *tcp)
{
    struct sn_tcp_port *port = sn_tcp_port_of(tcp->link.port);
    if (port->latest_session && port->latest_session != tcp->sealed->session)
        sn_session_rest(port->latest_session);
    return port->latest_session = tcp->sealed->session;
}

bool sn_tcp_seal(struct sn_link *link, struct sn_session *session)
{
    struct sn_tcp_link *tcp = sn_tcp_link_of(link);
    struct sn_tcp_port *port = sn_tcp_port_of(link->port);
    if ((!port->records_in && !(port->records_in = sn_malloc(RECORDS_IN_SIZE))) ||
        !(tcp->sealed = sn_malloc(sizeof *tcp->sealed)))
        return false;
    /* The frames that wait are the end of the handshake, and go as they are. */
    *tcp->sealed = (struct sn_tcp_sealed){.session = session,
                                          .unsent = tcp->out,
                                          .unsent_written = tcp->out_written,
                                          .marks = {{link->taken, link->taken}}};
    tcp->out = (struct sn_run){0};
    tcp->out_written = 0;
    return true;
}

void sn_tcp_free_sealed(struct sn_tcp_link *tcp)
{
    struct sn_tcp_port *port = sn_tcp_port_of(tcp->link.port);
    if (!tcp->sealed)
        return;
    if (port->latest_session == tcp->sealed->session)
        port->latest_session = NULL;
    sn_run_clear(&tcp->sealed->unsent);
    free(tcp->sealed->why);
    free(tcp->sealed);
}

/* ---- Writing ---- */

static size_t write_records(struct sn_tcp_link *tcp, const char *bytes, size_t size)
{
    ssize_t written = send(tcp->socket.fd, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (written < 0 && errno != EAGAIN && errno != EINTR)
        sn_tcp_fail_later(tcp, errno);
    if (written < 0)
        return 0;
    if ((size_t)written == size)
        tcp->link.handed_over = tcp->sealed->marks[tcp->sealed->newest].plain;
    if (!sn_list_linked(&tcp->unconfirmed))
        sn_tcp_await_confirmation(tcp);
    return (size_t)written;
}

/* Returns whether none are left. */
static bool write_unsent(struct sn_tcp_link *tcp)
{
    struct sn_tcp_sealed *sealed = tcp->sealed;
    if (SN_LIKELY(unsent_size(sealed) == 0))
        return true;
    sealed->unsent_written += (uint32_t)write_records(
        tcp, sealed->unsent.data + sealed->unsent_written, unsent_size(sealed));
    if (unsent_size(sealed) > 0)
        return false;
    sn_run_clear(&sealed->unsent);
    sealed->unsent_written = 0;
    return true;
}

/* Returns whether the kernel took it all. */
static bool write_batch(struct sn_tcp_link *tcp, const struct sn_run *records, size_t plain_size)
{
    struct sn_tcp_sealed *sealed = tcp->sealed;
    const struct sn_tcp_mark last = sealed->marks[sealed->newest];
    sealed->newest = (sealed->newest + 1) % SN_TCP_MARKS;
    sealed->marks[sealed->newest] =
        (struct sn_tcp_mark){last.plain + plain_size, last.wire + records->size};
    size_t written = write_records(tcp, records->data, records->size);
    if (SN_LIKELY(written == records->size))
        return true;
    if (!sn_run_append(&sealed->unsent, records->data + written, records->size - written))
        sn_tcp_fail_later(tcp, ENOMEM);
    tcp->stalled = true;
    sn_tcp_watch(tcp);
    return false;
}

size_t sn_tcp_write_sealed(struct sn_tcp_link *tcp, const struct iovec *pieces, unsigned count)
{
    struct sn_run *records = &sn_tcp_port_of(tcp->link.port)->records_out;
    size_t size = 0, done = 0;
    for (unsigned i = 0; i < count; i++)
        size += pieces[i].iov_len;
    for (bool has_room = write_unsent(tcp); has_room && done < size;) {
        /* A small rest is not worth a system call of its own. */
        size_t step = size - done < PLAIN_PER_WRITE + SN_TLS_RECORD ? size - done : PLAIN_PER_WRITE;
        records->size = 0;
        int32_t status = sn_session_seal(use_session(tcp), pieces, count, done, step, records);
        if (status < 0) {
            note_failure(tcp, status);
            sn_tcp_fail_later(tcp, SN_TCP_ERROR_OF_TLS);
            break;
        }
        has_room = write_batch(tcp, records, step);
        done += tcp->error == 0 ? step : 0;
    }
    return done;
}

/*
 * A socket that is ready for writing takes far more than an inject, unless the kernel is out of
 * memory. The frame's rest then goes as that of a send with SENNIT_OP_MORE does.
 */
bool sn_tcp_may_seal_now(const struct sn_tcp_link *tcp)
{
    struct pollfd socket = {.fd = tcp->socket.fd, .events = POLLOUT};
    return tcp->link.handed_over == tcp->link.taken && tcp->error == 0 && poll(&socket, 1, 0) == 1;
}

/*
 * A record is of use only when all of it has arrived. Each mark gives a bound for the plain bytes
 * that have, which is exact if the peer has confirmed just that far.
 */
uint64_t sn_tcp_sealed_unconfirmed(const struct sn_tcp_link *tcp, uint64_t queued)
{
    const struct sn_tcp_sealed *sealed = tcp->sealed;
    uint64_t wire = sn_excess(sealed->marks[sealed->newest].wire, unsent_size(sealed) + queued);
    uint64_t plain = 0;
    for (const struct sn_tcp_mark *mark = sealed->marks; mark != sealed->marks + SN_TCP_MARKS;
         mark++) {
        uint64_t doubtful = mark->wire <= wire ? 0 : mark->wire - wire + SN_TLS_RECORD;
        plain = sn_max(plain, sn_excess(mark->plain, doubtful));
    }
    return sn_excess(tcp->link.taken, plain);
}

/* ---- Reading ---- */

bool sn_tcp_holds_records(const struct sn_tcp_link *tcp)
{
    return tcp->sealed->status < 0 || sn_session_has_more(tcp->sealed->session);
}

void sn_tcp_take_first_records(struct sn_tcp_link *tcp, const char *bytes, size_t size)
{
    char *records = sn_tcp_port_of(tcp->link.port)->records_in;
    if (size > RECORDS_IN_SIZE) {
        note_failure(tcp, SN_FAIL(SENNIT_ERR_PROTOCOL, "its handshake is out of order"));
        return;
    }
    memcpy(records, bytes, size);
    tcp->sealed->session->input = (struct sn_span){records, size};
}

ssize_t sn_tcp_read_sealed(struct sn_tcp_link *tcp, const struct iovec *pieces, unsigned count)
{
    struct sn_tcp_sealed *sealed = tcp->sealed;
    size_t size = 0;
    if (!sn_tcp_holds_records(tcp)) {
        char *records = sn_tcp_port_of(tcp->link.port)->records_in;
        ssize_t got = recv(tcp->socket.fd, records, RECORDS_IN_SIZE, MSG_DONTWAIT);
        if (got <= 0)
            return got;
        sealed->session->input = (struct sn_span){records, (size_t)got};
    }
    int32_t status = sealed->status;
    if (status >= 0 && (status = sn_session_open(use_session(tcp), pieces, count, &size)) < 0)
        note_failure(tcp, status);
    if (size > 0)
        return (ssize_t)size;
    errno = status < 0 ? SN_TCP_ERROR_OF_TLS : EAGAIN;
    return -1;
}
