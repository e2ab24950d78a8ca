/*
 * The interface between the protocols and the transports. A transport is a static table of
 * functions. A port is its state in one worker, and a link is one reliable, ordered connection that
 * carries frames.
 *
 * A transport calls up only through a link's events. It raises them from a port's progress and
 * flush, or from the reactor, and never from within a send, so a sender need not expect its own
 * state to change under it.
 */
#ifndef SN_TRANSPORT_TRANSPORT_H
#define SN_TRANSPORT_TRANSPORT_H

#include "base/list.h"
#include "base/log.h"
#include "base/reactor.h"
#include "base/settings.h"
#include "memory/domain.h"
#include "transport/frame.h"

#include <sys/uio.h>

/* Worker addresses name transports by these numbers, so they never change. */
enum sn_wire_id {
    SN_WIRE_SELF = 1,
    SN_WIRE_SHM = 2,
    SN_WIRE_TCP = 3,
    SN_WIRE_RC = 4,
    SN_WIRE_UD = 5,
    SN_WIRE_UDP = 6,
    SN_WIRE_DC = 7,
    /* No transport: see struct sn_port_list_ops. */
    SN_WIRE_RC_PORT = 8,
    SN_WIRE_ID_END
};

/* One way to reach a worker. `wire_id` is that of the transport, which alone reads the bytes. */
struct sn_route {
    uint8_t wire_id, size;
    uint8_t bytes[30];
};

enum {
    SN_ROUTES_MOST = 32,
    SN_PATHS_MOST = 8,
    /* What the smallest packet has room for, besides its head and a route. */
    SN_EARLY_MOST = 448,
    SN_HOST_TEXT_SIZE = 64
};

struct sn_routes {
    uint32_t count;
    struct sn_route at[SN_ROUTES_MOST];
};

/* Why a peer on another host may not get through by a device, from the least reason up. */
enum sn_doubt {
    SN_DOUBT_NONE,
    SN_DOUBT_FURTHER_ADDRESS,
    /* It is a bridge for this host's containers or guests, or the like. */
    SN_DOUBT_LOCAL,
    SN_DOUBT_NO_CARRIER
};

struct sn_device {
    const struct sn_transport *transport;
    bool in_use, has_default_route;
    uint8_t doubt;
    /* How far it is from the memory in use: as a rank, and as a SENNIT_DISTANCE_. See rank.h. */
    uint8_t distance, nearness;
    struct sn_location location;
    uint32_t megabits;
    char name[32], address[SN_HOST_TEXT_SIZE];
};

struct sn_devices {
    uint32_t count;
    struct sn_device *at;
    /* The memory domain, if a probe has opened an RDMA device. The context closes it. */
    struct sn_memory_domain *md;
};

/* A part of a bulk frame's body that is arriving. */
struct sn_bulk {
    uint64_t header;
    const char *head;
    /* The bytes of the body that came before this part. */
    uint32_t done;
    /* Set by `place`: the pieces and their total size. With no piece, the bytes are dropped. */
    uint32_t size;
    unsigned count;
    struct iovec pieces[SN_FRAME_PIECES];
    /* Passed from `place` to `placed`. */
    void *target;
    /*
     * Transports leave the rest alone. The protocol sets the first if the bytes are bound for a
     * GPU, and then the buffer or the region there. Without it, a buffer is one to unpack them
     * into.
     */
    struct sn_stager *stager;
    const struct sn_buffer *buffer;
    uint64_t offset, region;
};

enum sn_native_code {
    SN_NATIVE_WRITE,
    SN_NATIVE_READ,
    SN_NATIVE_ADD,
    SN_NATIVE_COMPARE_SWAP
};

enum {
    SN_NATIVE_PIECES = 8
};

/* One access that the devices carry out, with no help from the peer's worker. */
struct sn_native {
    enum sn_native_code code;
    /* For a write or a read: 1 to max_native bytes, or to max_copied with no registration. */
    uint32_t size;
    char *local;
    /* Unless there are none, the local bytes are the first `size` of these. */
    unsigned piece_count;
    struct iovec pieces[SN_NATIVE_PIECES];
    /*
     * Covers the local bytes; the link holds a reference while it uses them. With NULL the link
     * copies through memory of its own: for a write in the call, for a read just before `finished`.
     */
    struct sn_registration *registration;
    uint64_t address;
    /* As in struct sn_remote. */
    uint32_t key, origin;
    /* The arguments of an atomic, which works on an aligned 64-bit word. */
    uint64_t operand, compare;
    uint64_t cookie;
    /*
     * How to ask the peer for this memory's key on another device. Transports leave it alone. NULL
     * for an atomic, and for a read that only makes earlier writes visible.
     */
    const struct sn_ticket *name;
};

/* Memory that a message holds but does not own, such as a transport's receive buffer. */
struct sn_lease {
    /* Gives back the part at `data`. With `worker_lives` false, this is safe from any thread. */
    void (*end)(struct sn_lease *lease, const char *data, bool worker_lives);
};

/* Pieces of this process's memory, and pieces of the peer's that have as many bytes. */
struct sn_peer_read {
    unsigned local_count, remote_count;
    uint64_t size;
    /* The last place of each is the link's own. */
    struct iovec local[SN_FRAME_PIECES + 1], remote[SN_FRAME_PIECES + 1];
};

struct sn_link;
struct sn_session;

/* What authenticating a link has left with it. It lasts as long as the link. */
struct sn_link_security {
    void (*free)(struct sn_link_security *security);
};

/* Any of these may close the link. */
struct sn_link_events {
    /* The link can now send. */
    void (*connected)(struct sn_link *link);
    /* A whole ordinary frame. Its bytes are valid only in the call, and a peer may change them. */
    void (*received)(struct sn_link *link, uint64_t header, const char *bytes);
    /*
     * Says where the next bytes of a bulk frame go, at least one byte unless the body is empty.
     * If it returns true, `placed` follows before any other event, with how many were put there.
     */
    bool (*place)(struct sn_link *link, struct sn_bulk *bulk);
    void (*placed)(struct sn_link *link, const struct sn_bulk *bulk, uint32_t size);
    /* `handed_over` has grown. */
    void (*sent)(struct sn_link *link);
    /* A send that found no room may now succeed. */
    void (*room)(struct sn_link *link);
    /*
     * Once for each native access: it has taken effect, and `value` is what an atomic
     * found. Or its status is SENNIT_ERR_BAD_KEY, if the peer's device refused it; or
     * SENNIT_ERR_ABORTED, if its outcome is unknown. A link that cannot go on then also fails.
     */
    void (*finished)(struct sn_link *link, uint64_t cookie, int32_t status, uint64_t value);
    /* The peer shared a segment. The descriptor is borrowed, and -1 if it was lost on the way. */
    void (*shared)(struct sn_link *link, uint64_t cookie, int fd);
    /* The link has failed, and all that had arrived was delivered. The owner must close it. */
    void (*failed)(struct sn_link *link, int32_t status, const char *why);
};

enum sn_send_flag {
    /* Succeed only if the kernel, ring or device has the whole frame on return. */
    SN_SEND_NOW = 1 << 0,
    /* The frame may wait for the next flush. */
    SN_SEND_MORE = 1 << 1
};

enum {
    /*
     * How many times close_timeout a close waits for unconfirmed bytes that do not move. Giving
     * them up risks sends that have succeeded, and the peer may only be busy.
     */
    SN_UNCONFIRMED_PATIENCE = 3
};

enum sn_link_health {
    /* The peer's host has confirmed all that was sent. */
    SN_LINK_QUIET,
    /* It is alive, but takes no more bytes. */
    SN_LINK_STALLED,
    SN_LINK_UNCONFIRMED
};

/*
 * A send takes the whole frame or, returning false, none of it; `room` follows. The frame's bytes
 * are never used after the call, but by send_in_place. A link that has failed has no room.
 */
struct sn_link_ops {
    /* A payload and, if the header's length leaves room for them, 8 more bytes. */
    bool (*send_short)(struct sn_link *link, uint64_t header, const void *payload, uint64_t size,
                       uint64_t tail);
    bool (*send)(struct sn_link *link, uint64_t header, const struct iovec *pieces, unsigned count,
                 uint32_t flags);
    /*
     * As `send`, but the device may read the pieces that `registration` covers where they lie,
     * until `handed_over` has passed the frame. The link holds a reference meanwhile. May be NULL.
     */
    bool (*send_in_place)(struct sn_link *link, uint64_t header, const struct iovec *pieces,
                          unsigned count, struct sn_registration *registration);
    /*
     * Straight after a dial: sends sealed frames, of up to SN_EARLY_MOST bytes, once and ahead of
     * the call. They may be lost. NULL unless the transport is pooled.
     */
    void (*send_early)(struct sn_link *link, const void *bytes, size_t size);
    /* Starts an access, or returns false as a send does. NULL without a memory domain. */
    bool (*post)(struct sn_link *link, const struct sn_native *access);
    /*
     * Within `received`: keeps these bytes of the frame valid, and the caller's alone, until the
     * lease ends. Returns NULL if their buffer cannot be spared. May be NULL.
     */
    struct sn_lease *(*borrow)(struct sn_link *link, const char *bytes, uint64_t size);
    /* Lets the peer map a segment. A failure may pass. NULL if the transport cannot. */
    bool (*share)(struct sn_link *link, uint64_t cookie, int fd);
    /*
     * Copies from the peer's memory, in order, with no help from the peer. Returns true only if all
     * of it came from the process that connected, and before that closed the link.
     */
    bool (*read)(struct sn_link *link, struct sn_peer_read *read);
    /* After a copy from shared memory: the peer has not closed the link, which ends its sends. */
    bool (*peer_holds_buffers)(struct sn_link *link);
    /* With a single copy: whether a body that the peer could read is worth the link's memory. */
    bool (*spares_room)(struct sn_link *link);
    /* With rings: the owner has written a frame itself, and its reader may have to be told. */
    void (*wrote)(struct sn_link *link);
    /* With rings: the owner has taken a stream's frames itself, and now stops doing so. */
    void (*keep_distance)(struct sn_link *link);
    /*
     * Within `received`: all bytes after that frame, and after those sent so far, are the session's
     * records. Returns false without memory. NULL unless the transport `encrypts`.
     */
    bool (*seal)(struct sn_link *link, struct sn_session *session);
    /* Asks the kernel or device, not the peer's worker. A dead peer is reported by `failed`. */
    enum sn_link_health (*check)(struct sn_link *link);
    /*
     * How many of the last bytes taken have not surely reached the peer's host, and so could be
     * lost with this process. 0 once the peer has hung up. Only a link that is about to close is
     * asked. NULL if what has been taken outlasts its sender.
     */
    uint64_t (*unconfirmed)(struct sn_link *link);
    /* The least round trip that has been seen, or 0 while that is unknown. May be NULL. */
    uint64_t (*least_round_trip)(struct sn_link *link);
    /* The peer as "host:port". NULL if the transport has no listeners. */
    void (*name_peer)(struct sn_link *link, struct sn_text *text);
    /* Ends the connection. No event follows, and no memory of a send or an access is used again. */
    void (*close)(struct sn_link *link);
    /* Called by the host for a closed link, once no event can be using its memory. */
    void (*free)(struct sn_link *link);
};

struct sn_link {
    const struct sn_link_ops *ops;
    const struct sn_link_events *events;
    void *owner;
    /* The ring that it writes, or NULL. Its owner may write the smallest frames with no call. */
    struct sn_ring_writer *out_ring;
    /* How many bytes sends have taken, and how many of those the kernel, ring or device has. */
    uint64_t taken, handed_over;
    /* The longest ordinary frame, and the longest body of a bulk frame. */
    uint32_t max_frame, max_bulk;
    /* Something answered at the far end, though it may not have spoken yet. */
    bool reached;
    /* It has failed because the peer's host has no record of it, or no longer answers for it. */
    bool forgotten;
    /* It failed because nothing listens at the port that was dialled. */
    bool port_closed;
    /* It is inbound, and begins with the frames that its dialler sent early. */
    bool heard_early;
    bool closed;
    /* On a transport with paths: the far end has closed or reset the connection. */
    bool hung_up;
    /*
     * It was dialled by a listed port. Keys and registrations are for the first ports, so it has no
     * native access, and its endpoint looks for no further paths.
     */
    bool by_other_port : 1;
    /*
     * Unlike one of 1.0, the peer looks again after reading a shared region, so its pages may go at
     * any time. It also tries again when a shortage has spoilt a `share`.
     */
    bool shares_with_care : 1;
    /* The peer maps windows, as protocol/transfer/window.c describes. */
    bool has_windows : 1;
    /* On datagrams: the peer keeps and lists more early packets than one of 1.0. */
    bool has_wide_acks : 1;
    /* Both sides may read the other's memory; and `read` has not been denied to this side. */
    bool single_copy, can_read;
    /* What the addresses in the peer's keys are masked with. */
    uint64_t peer_address_mask;
    /* The rkey of the peer's flush word, or 0. See protocol/rma/order.c. */
    uint64_t flush_word;
    struct sn_port *port;
    /* Its place in the host's `closed_links`. */
    struct sn_list closed_member;
    /* NULL unless the context has credentials. */
    struct sn_link_security *security;
};

/* From this round trip on a peer counts as far, and waiting for it costs more than a copy does. */
#define SN_FAR_ROUND_TRIP (500 * SN_MICROSECOND)

/* The round trip to a peer that is far, or else 0. It may take a system call. */
static inline uint64_t sn_link_distance(struct sn_link *link)
{
    uint64_t time = link->ops->least_round_trip ? link->ops->least_round_trip(link) : 0;
    return time >= SN_FAR_ROUND_TRIP ? time : 0;
}

/* A progress has less than this only for a poll that already has a result for the program. */
enum {
    SN_FULL_FRAME_BUDGET = 32
};

/* As `needs_flush`: only replies wait, which were allowed to until the next progress. */
enum {
    SN_FLUSH_MAY_WAIT = 2
};

/* The part of a worker that its ports may use. */
struct sn_host {
    struct sn_reactor reactor;
    /* Counts progress calls; and the latest of them that has asked epoll. */
    uint64_t round, epoll_round;
    /* The worker is progressing, so a flush follows every send. */
    bool progressing;
    /*
     * How many frames to take from each link in this progress, where a port has the choice. It
     * drops to 0 when the program has a result and no receive is left: messages are better left in
     * their link than stored and copied again.
     */
    uint32_t frame_budget;
    /* A link with rings that was left so while it streamed, and likely has more; or NULL. */
    struct sn_link *streaming_link;
    /* The ring that this link reads. Its owner may take the smallest frames with no call. */
    struct sn_ring *streaming_ring;
    /* Not 0 if a port needs its flush. A port sets it to true. */
    uint8_t needs_flush;
    struct sn_list closed_links;
    /* The ports that are busy. The fastest is last, so that least follows its messages. */
    struct sn_port *busy_ports;
    uint64_t identity, seed, address_mask;
    const struct sn_settings *settings;
    /* The context's, until the worker has looked at the interfaces again; then its own. */
    const struct sn_devices *devices;
    const struct sn_log *log;
    /* NULL unless links are to be authenticated. */
    const struct sn_credentials *credentials;
    /* A new inbound link, through the listener with this cookie or, with NULL, by address. */
    void (*accepted)(struct sn_host *host, struct sn_link *link, void *cookie);
    /* Opens what a dialler has sent early, in place. Returns the frames' size, or 0 to drop them.
     */
    size_t (*unseal_early)(struct sn_host *host, char *bytes, size_t size);
    /* Accepting has run out of descriptors or memory. */
    void (*crowded)(struct sn_host *host);
    /* Adds a port on a further device to those that the worker progresses and closes. */
    void (*adopt_port)(struct sn_host *host, struct sn_port *port);
    struct sn_devices own_devices;
};

struct sn_port {
    const struct sn_transport *transport;
    struct sn_host *host;
    /* While false, progress would do nothing and is not called. See sn_port_set_busy. */
    bool busy;
    /* The next in the host's `busy_ports`. */
    struct sn_port *next_busy;
    /* Its endpoints might find further paths. The transport then has `paths`. */
    bool multipath;
    /* Set if its links have native access. See struct sn_native for the limits. */
    struct sn_memory_domain *md;
    uint32_t max_native, max_copied;
    /* How many pieces an access with a registration may have. */
    uint32_t max_pieces;
};

struct sn_listening {
    uint16_t port;
    /* It is bound to every address, of one family or of both. */
    bool everywhere;
    char host[SN_HOST_TEXT_SIZE];
};

/* The further operations of the transport on which listeners start. */
struct sn_listener_ops {
    int32_t (*resolve)(const char *host, uint16_t port, struct sn_routes *routes);
    /* Binds the first of `where` that this host has or, with NULL, every address. */
    int32_t (*listen)(struct sn_port *port, const struct sn_routes *where, uint16_t number,
                      void *cookie, struct sn_listening **listening);
    /* Frees the port number. This alone is safe from any thread. */
    void (*unbind)(struct sn_listening *listening);
    void (*close)(struct sn_listening *listening);
};

/* What the kernel or device knows of a link just now. */
struct sn_pulse {
    /* Something that was sent has not been acked by the peer's host; and that ack may be late. */
    bool busy, overdue;
    /* Changes whenever that host acks anything more. */
    uint64_t answers;
    /* The native accesses that have not finished. */
    uint32_t accesses;
};

/* The further operations of a transport that can add paths beside the link `first`. */
struct sn_path_ops {
    /* The device that a link leaves by, or NULL. */
    const struct sn_device *(*device_of)(struct sn_link *link);
    /* Lets the peer reach this worker through a device that is in use, and gives the route. */
    int32_t (*route_by)(struct sn_link *first, const struct sn_device *device,
                        struct sn_route *route);
    /* 0 if the device is no way to the peer's route, and otherwise more for a likelier one. */
    unsigned (*affinity)(struct sn_link *first, const struct sn_device *device,
                         const struct sn_route *route);
    /* The port that dials through the device. */
    int32_t (*port_on)(struct sn_link *first, const struct sn_device *device,
                       struct sn_port **port);
    /* Now and then, updates the port's devices and `multipath`. NULL if they never change. */
    void (*review)(struct sn_port *port);
    /* The least round trip that the kernel has seen, or 0. NULL if that is never known. */
    uint64_t (*round_trip)(struct sn_link *link);
    struct sn_pulse (*pulse)(struct sn_link *link);
    /* Closes a link so that no access of the peer's can land any more. NULL if `close` does. */
    void (*sever)(struct sn_link *link);
};

/*
 * The further operations of a transport whose route leads to one port of several. A full address
 * lists them all, in routes of another kind, which `dial` and `describe_route` also take.
 */
struct sn_port_list_ops {
    uint8_t wire_id;
    /* Lets peers in by every port in use, and adds their routes, best first. */
    void (*advertise)(struct sn_port *port, struct sn_routes *routes);
    /* Whether dialling it could work, and would try what the transport's own route does not. */
    bool (*is_new_way)(struct sn_port *port, const struct sn_route *route);
};

struct sn_transport {
    const char *name, *summary;
    uint8_t wire_id;
    bool own_worker_only, maps_regions, descriptor_per_link;
    /* Its endpoints share a few queues, so its resources do not grow with the peers. */
    bool pooled;
    /* Its links can reach registered memory, so regions are worth pinning for it. */
    bool has_native_access;
    /* When the process ends, it waits by itself for what its links have sent. */
    bool waits_at_exit;
    /* A context with credentials uses it only if one of these holds, or its fabric is trusted. */
    bool stays_on_host, encrypts;
    uint64_t latency_ns, bytes_per_second;
    /* Up to here a copy costs less than the round trip of a rendezvous. 0 for the usual size. */
    uint32_t max_eager;
    const struct sn_listener_ops *listeners;
    const struct sn_path_ops *paths;
    const struct sn_port_list_ops *port_list;

    /* Adds its devices, and fills in the limits. Fails if it cannot work on this host. */
    int32_t (*probe)(const struct sn_settings *settings, struct sn_devices *devices,
                     sennit_transport_info *info);
    /* The new port can dial, but lets nobody in until `advertise` has been called. */
    int32_t (*open)(struct sn_host *host, struct sn_port **port);
    /*
     * Lets peers in, and adds the routes by which they come, best first. With `only`, a numeric
     * host, it opens and names nothing on another network address. May be repeated.
     */
    int32_t (*advertise)(struct sn_port *port, const char *only, struct sn_routes *routes);
    /* After every link and listener of it has been closed. */
    void (*close)(struct sn_port *port);
    /* Starts to connect, with no blocking. The caller sets the link's events and owner. */
    int32_t (*dial)(struct sn_port *port, const struct sn_route *route, uint64_t identity,
                    struct sn_link **link);
    /* NULL if its routes have nothing to tell apart. */
    void (*describe_route)(const struct sn_route *route, struct sn_text *text);
    /* Returns whether it did anything. */
    bool (*progress)(struct sn_port *port);
    /* Hands over the frames that were gathered. NULL if none ever are. */
    void (*flush)(struct sn_port *port);
    /*
     * Makes sure that the reactor's descriptor becomes readable when the port has work, until the
     * next progress. Returns false if it has some now. NULL if that always holds.
     */
    bool (*arm)(struct sn_port *port);
    /* Adds what the port has counted. NULL if it counts nothing. */
    void (*add_stats)(const struct sn_port *port, sennit_stats *stats);
};

/* The ways to close a transport's link. After the second, no access of the peer's can reach it. */
typedef void sn_link_closer(struct sn_link *link);
sn_link_closer sn_link_close, sn_link_sever;

/* ---- For transports ---- */

int32_t sn_devices_add(struct sn_devices *devices, const struct sn_transport *transport,
                       const char *name, const char *address, bool in_use);

/* Returns false if the list is full. */
bool sn_routes_add(struct sn_routes *routes, uint8_t wire_id, const void *bytes, size_t size);

/* A port that stops being busy keeps its `next_busy`, so a walk of them may call this. */
void sn_port_change_busy(struct sn_port *port);

static inline void sn_port_set_busy(struct sn_port *port, bool busy)
{
    if (port->busy != busy)
        sn_port_change_busy(port);
}

/* Marks a link closed. An event may still be using it, so the host frees it later. */
void sn_link_mark_closed(struct sn_link *link);
void sn_host_free_closed_links(struct sn_host *host);

/* Gives the local bytes of a write or a read as pieces, and returns how many. */
unsigned sn_native_locate(const struct sn_native *access, struct iovec pieces[SN_NATIVE_PIECES]);
void sn_pieces_gather(char *to, const struct iovec *pieces, unsigned count);
void sn_pieces_scatter(const struct iovec *pieces, unsigned count, const char *from);

/* Delivers `size` bytes of a bulk frame's body, from offset `done`, by copying. */
void sn_link_copy_bulk(struct sn_link *link, uint64_t header, const char *head, uint32_t done,
                       const char *bytes, uint32_t size);

/* Delivers a whole frame of either kind, whose length has been checked. */
static inline void sn_link_deliver(struct sn_link *link, uint64_t header, const char *bytes)
{
    if (SN_LIKELY(!sn_header_is_bulk(header)))
        link->events->received(link, header, bytes);
    else if (!sn_bulk_head_fits(header))
        link->events->failed(link, SENNIT_ERR_PROTOCOL, "a bulk frame's head is too long");
    else
        sn_link_copy_bulk(link, header, bytes, 0, bytes + sn_header_id(header),
                          sn_bulk_body_size(header));
}

#endif
