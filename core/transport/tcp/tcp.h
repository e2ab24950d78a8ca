/*
 * The tcp transport. Each link is one connection, on which frames follow one another with nothing
 * between them. This header has the state that the files share, and what each gives the others.
 */
#ifndef SN_TRANSPORT_TCP_H
#define SN_TRANSPORT_TCP_H

#include "base/run.h"
#include "transport/transport.h"

enum {
    SN_TCP_MAX_BULK = 512 * SN_KIB,
    /* After this many direct reads that found data, the hot link leaves epoll. */
    SN_TCP_HITS_BEFORE_UNWATCHING = 64,
    /*
     * A header with this mark has one more byte after its frame, which is 0 if the frame is void.
     * That lets a sender take back an inject of which the kernel accepted only a part.
     */
    SN_TCP_MARK_VERDICT = 1,
    SN_TCP_MARKS = 8,
    /* Stands among the errnos for the failure that `sealed` describes. */
    SN_TCP_ERROR_OF_TLS = 1 << 12
};

/* What is known of a peer's host that does not answer. See liveness.c. */
struct sn_tcp_silence {
    /* When a try was first seen to go unanswered, or 0; and the same for the last try. */
    uint64_t since, last_try_at;
    /* How many tries had been made when the time was up, or 0 before that. */
    uint8_t tries_in_time;
};

/* The end of a record, as an offset in the plain bytes and in those on the socket. */
struct sn_tcp_mark {
    uint64_t plain, wire;
};

/* What a link with TLS has besides. See sealed.c. */
struct sn_tcp_sealed {
    struct sn_session *session;
    /* Records of which the kernel has only the first `unsent_written` bytes. */
    struct sn_run unsent;
    uint32_t unsent_written;
    /* The ends of the latest batches. */
    uint32_t newest;
    struct sn_tcp_mark marks[SN_TCP_MARKS];
    /* Why the session has failed, if it has. The text is NULL if there was no memory for it. */
    int32_t status;
    char *why;
};

struct sn_tcp_link {
    struct sn_link link;
    struct sn_watch socket;
    /* NULL unless it has TLS. */
    struct sn_tcp_sealed *sealed;
    /* Frames, of which the kernel has only the first `out_written` bytes. */
    struct sn_run out;
    /* The start of a frame that has not all come; for a bulk frame, its header and head. */
    struct sn_run in;
    uint32_t out_written;
    /* How much of the arriving bulk body has come, and how much is still to come. */
    uint32_t bulk_done, bulk_left;
    /* The host's `round` in which small frames are gathered. */
    uint64_t gathering_round;
    /* An errno that is to be reported once the socket has been read to its end. */
    int error;
    bool stalled, wants_room, after_bulk;
    /* How many frames were gathered since the last flush, up to what counts as a burst. */
    uint8_t burst;
    /* The size of the latest frame read, if it was small; and whether many came with it. */
    uint8_t small_frame;
    bool flooded;
    /* This side is closing the connection. */
    bool leaving;
    struct sn_tcp_silence silence;
    /* See backlog.c. Nothing is written while there is one. */
    struct sn_tcp_backlog *backlog;
    uint64_t backlog_check_due;
    struct sn_list needs_flush, unconfirmed;
};

struct sn_tcp_port {
    struct sn_port port;
    /* See hot.c. */
    struct sn_tcp_link *hot, *hot_before_sleep;
    uint64_t hot_hits;
    uint32_t hot_misses;
    /* The host's `round` in which epoll last had it read. */
    uint64_t hot_read_in_round;
    /* When it was last read in spite of a result that waited. */
    uint64_t hot_read_at;
    char *scratch;
    /* An empty buffer, for the next link that gathers frames. */
    struct sn_run spare_out;
    /* For the records of whichever link is being read, or written. */
    char *records_in;
    struct sn_run records_out;
    /* The session that was used last, or NULL. */
    struct sn_session *latest_session;
    struct sn_list needs_flush;
    /* Links that wrote since their peer's host last confirmed everything. */
    struct sn_list unconfirmed;
    struct sn_timer keepalive;
    /* The sockets behind the worker's address, and those for further paths. */
    struct sn_listening *listeners[SN_ROUTES_MOST];
    uint32_t listener_count;
    /* When a large transfer may next have the interfaces looked at. */
    uint64_t review_due;
};

static inline struct sn_tcp_link *sn_tcp_link_of(struct sn_link *link)
{
    return SN_CONTAINER(link, struct sn_tcp_link, link);
}

static inline struct sn_tcp_port *sn_tcp_port_of(struct sn_port *port)
{
    return SN_CONTAINER(port, struct sn_tcp_port, port);
}

static inline void sn_tcp_request_flush(struct sn_tcp_link *tcp)
{
    sn_list_enlist(&sn_tcp_port_of(tcp->link.port)->needs_flush, &tcp->needs_flush);
    tcp->link.port->host->needs_flush = true;
}

/* socket.c */
int32_t sn_tcp_socket(const struct sn_host *host, int family, int *fd);
/* Has the reactor watch a connected link for what it now needs. */
void sn_tcp_watch(struct sn_tcp_link *tcp);
/* Reports a failure now. The error 0 is the end of the stream. */
void sn_tcp_fail(struct sn_tcp_link *tcp, int error);
/* Reports it at the next flush, after all that had arrived. */
void sn_tcp_fail_later(struct sn_tcp_link *tcp, int error);

/* backlog.c */
void sn_tcp_look_for_backlog(struct sn_tcp_link *tcp, uint64_t now);
void sn_tcp_end_backlog(struct sn_tcp_link *tcp);

/* Call before each read or write. */
static inline void sn_tcp_check_backlog(struct sn_tcp_link *tcp)
{
    uint64_t now = sn_now_coarse();
    if (SN_UNLIKELY(now >= tcp->backlog_check_due))
        sn_tcp_look_for_backlog(tcp, now);
}

/* sealed.c. All but the first two are only for a link that is sealed. */
bool sn_tcp_seal(struct sn_link *link, struct sn_session *session);
void sn_tcp_free_sealed(struct sn_tcp_link *tcp);
/* Returns how many plain bytes it has taken. */
size_t sn_tcp_write_sealed(struct sn_tcp_link *tcp, const struct iovec *pieces, unsigned count);
/* Whether the kernel would take the whole of a small frame, which could not be voided. */
bool sn_tcp_may_seal_now(const struct sn_tcp_link *tcp);
/* As the link's `unconfirmed`, given how many bytes of records the kernel has not had confirmed. */
uint64_t sn_tcp_sealed_unconfirmed(const struct sn_tcp_link *tcp, uint64_t queued);
/* As readv. */
ssize_t sn_tcp_read_sealed(struct sn_tcp_link *tcp, const struct iovec *pieces, unsigned count);
/* Whether a read has something to give that is no longer in the socket. */
bool sn_tcp_holds_records(const struct sn_tcp_link *tcp);
/* For what was read together with the frame that had the link sealed. */
void sn_tcp_take_first_records(struct sn_tcp_link *tcp, const char *bytes, size_t size);

/* linger.c */
uint64_t sn_tcp_unconfirmed(struct sn_link *link);
/* Prepares a socket for its close, so that the kernel goes on delivering what it has. */
void sn_tcp_leave_to_kernel(int fd);
void sn_tcp_wait_at_exit(const struct sn_settings *settings);

/* link.c */
int32_t sn_tcp_dial(struct sn_port *port, const struct sn_route *route, uint64_t identity,
                    struct sn_link **link);
void sn_tcp_accepted(struct sn_port *port, int fd, void *cookie);

/* hot.c */
void sn_tcp_note_heard(struct sn_tcp_link *tcp);
bool sn_tcp_progress(struct sn_port *port);
bool sn_tcp_arm(struct sn_port *port);

/* send.c */
bool sn_tcp_send_short(struct sn_link *link, uint64_t header, const void *payload, uint64_t size,
                       uint64_t tail);
bool sn_tcp_send(struct sn_link *link, uint64_t header, const struct iovec *pieces, unsigned count,
                 uint32_t flags);
void sn_tcp_write_gathered(struct sn_tcp_link *tcp);
void sn_tcp_flush_link(struct sn_tcp_link *tcp);
void sn_tcp_flush(struct sn_port *port);

/* receive.c. Returns whether anything came. */
bool sn_tcp_receive(struct sn_tcp_link *tcp);

/* liveness.c */
void sn_tcp_start_keepalive(const struct sn_settings *settings, int fd);
void sn_tcp_await_confirmation(struct sn_tcp_link *tcp);
/* Limits the kernel's pause between tries, where it can. With SN_NEVER, lifts the limit. */
void sn_tcp_limit_backoff(int fd, uint64_t longest);
enum sn_link_health sn_tcp_check(struct sn_link *link);

/* listen.c */
extern const struct sn_listener_ops sn_tcp_listener_ops;
/* Listens on the device's address, or on every one, unless it does already. Adds the route. */
int32_t sn_tcp_listen_on(struct sn_tcp_port *port, const struct sn_device *device, bool everywhere,
                         struct sn_routes *routes);

/* paths.c */
extern const struct sn_path_ops sn_tcp_path_ops;
/* Whether the settings and the interfaces leave a chance of a second path. */
bool sn_tcp_is_multipath(const struct sn_port *port);
void sn_tcp_refresh_devices(struct sn_port *port);

/* round_trip.c: each gives 0 while too little has been sent */
uint64_t sn_tcp_least_round_trip(struct sn_link *link);
uint64_t sn_tcp_settled_round_trip(struct sn_link *link);

#endif
