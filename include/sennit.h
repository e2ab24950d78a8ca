/* SPDX-License-Identifier: MIT */

/*
 * Sennit: messages and one-sided access between processes.
 *
 * This header is the contract. docs/api.md and the manual pages are generated from it.
 *
 * PROMISES, on every transport
 *
 *  1. One completion. An accepted operation ends exactly once, through its queue or its counter.
 *     A refused one (a negative return) never ends and keeps no pointer. A send ends at the level
 *     asked for; only "delivered" and "matched" prove arrival. An inject is the one other form:
 *     done on return, or SENNIT_ERR_AGAIN. No send or inject succeeds until the kernel, ring or
 *     device has the bytes, unless it is flagged SENNIT_OP_MORE. Once it has succeeded, a peer that
 *     goes on receiving gets it: closing and destroying wait for that, and fail if they give up.
 *  2. A completion gives the buffer back. After it, success or not, no thread, device or peer
 *     writes that buffer, and nothing read from it later is delivered. Buffers come back through
 *     a completion or when sennit_worker_destroy returns, never through a release.
 *  3. Everything can be stopped. sennit_worker_cancel costs constant time and may be repeated or
 *     late. An operation that has had no effect ends as cancelled; one under way runs on.
 *     Aborting its endpoint or its worker ends it with no help from the peer.
 *  4. Handles cannot dangle. A null, stale or wrong-kind handle gives SENNIT_ERR_BAD_HANDLE, as
 *     does one inherited through fork or made by another copy of the library. Objects may be
 *     released in any order and from any thread: a release marks the handle stale and leaves the
 *     teardown to the worker's next progress.
 *  5. Order. Messages on one endpoint match in the order sent, whatever their sizes. An unmatched
 *     message holds up no later one, up to the envelope limit. One-sided operations are unordered
 *     until a fence; a flush ends when the target can see them.
 *  6. Failure is always reported. A dead or cut-off peer fails its operations and raises one
 *     endpoint event, after the completions that it had earned. Messages that had wholly arrived
 *     stay receivable. A busy peer is not dead: only connecting, closing and the datagram
 *     transports (ud, udp) need it to progress within a timeout.
 *  7. Memory is bounded. Past the receiver's byte budget, messages wait at the sender and only
 *     their envelopes travel; past its envelope limit the sender waits. Budgets are per worker,
 *     with a small minimum per endpoint. Unpolled messages and notifications count; payloads that
 *     the user keeps do not. Acks, grants and the data of matched messages wait behind neither.
 *     When some peers have filled a budget, the others have fair shares of half as much again.
 *     What ended endpoints have left has budgets of its own, and is never dropped unasked.
 *  8. A peer reaches only what it was given. Connecting needs the secret in the worker's address,
 *     or the listener's consent. Each remote access is checked for key, bounds and rights. Bad
 *     bytes end one connection and nothing else. Limits: shared memory joins processes of one
 *     user, mapped access is checked by the initiator, a large send from an allocated region lets
 *     such a peer map that region, and RDMA trusts its fabric. The wire is encrypted only if the
 *     context has a key or certificates. Each peer must then prove itself, and nothing crosses a
 *     network in the clear, except on transports that the setting trusted_fabrics names.
 *  9. A good guest. No constructors, signal handlers, allocator hooks, exit or abort. No thread
 *     and no output unless asked for. No SIGPIPE, no descriptor kept across exec or in a forked
 *     child, and no file left behind (but after a kill, a socket in the setting shm_directory). No
 *     port is open until the program asks for an address or a listener. A process that exits with
 *     a worker open first waits for what it has sent, as sennit_worker_destroy would, and says on
 *     standard error if it gives up. On RDMA and udp it cannot do that for a single-owner worker
 *     that another thread, which still runs, was the last to progress; see sennit_worker_set_lock.
 * 10. No callback is ever needed. Everything can be polled in batches. One descriptor wakes an
 *     event loop: no wake-up is lost, and an idle worker uses no CPU.
 *
 * CONVENTIONS
 *
 * Calls.      A call's comment says what it does, and then what is particular to it: its Ownership,
 *             its Threads rule, the Errors that refuse it, and for an operation its Completion.
 *             Where it says nothing, the rules here hold.
 * Results.    Every call returns an int32_t. Negative is a SENNIT_ERR_ status, and
 *             sennit_last_error has the sentence for it. Otherwise the result is SENNIT_OK, or the
 *             count that the call describes.
 * Errors.     These are common to all calls. SENNIT_ERR_BAD_HANDLE: see promise 4.
 *             SENNIT_ERR_INVALID: a pointer that is needed is NULL, a struct's `size` or a stride
 *             is impossible, or the handles are of different workers. SENNIT_ERR_UNSUPPORTED: a
 *             flag or a non-zero field is unknown. SENNIT_ERR_NO_MEMORY: an allocation failed,
 *             which never refuses a release or a destroy. A later version may add statuses.
 * Ownership.  The caller keeps its handles and its memory, and the call keeps no pointer once it
 *             has returned. A refused call takes and gives nothing.
 * Threads.    The call follows the mode of its worker: on a single-owner worker it must not overlap
 *             another such call, and on the others it may. One that says "any thread" is safe at
 *             any time. No call is safe in a signal handler.
 * Operations. A call that takes sennit_op_options and a token posts an operation. Its buffer
 *             belongs to the library until the completion. It is refused with SENNIT_ERR_INVALID
 *             for a flag or a level that does not apply, or flags that contradict each other; with
 *             SENNIT_ERR_TOO_LARGE for an inject or a copy past max_inject; and with
 *             SENNIT_ERR_AGAIN for an inject that cannot go now. Its completion may carry
 *             SENNIT_ERR_CANCELLED (see sennit_worker_cancel), or the endpoint's status.
 * Endpoints.  "The endpoint's status" is why it ended: SENNIT_ERR_CLOSED or SENNIT_ERR_ABORTED; a
 *             failure to connect (see sennit_endpoint_connect); SENNIT_ERR_PEER_LOST,
 *             SENNIT_ERR_PROTOCOL or SENNIT_ERR_TAMPERED; SENNIT_ERR_TIMED_OUT from a close; or
 *             this side's SENNIT_ERR_NO_MEMORY, SENNIT_ERR_NO_RESOURCE or SENNIT_ERR_SYSTEM. While
 *             it is closing, calls are refused with SENNIT_ERR_CLOSED in its place.
 * Options.    A struct whose name ends in _options begins with its size. Zero means the default,
 *             NULL means all defaults, a shorter struct is zero-extended, and unknown non-zero
 *             bytes or flags are refused. The struct is not used after the call returns.
 * Info.       Set `size` before the call; that many bytes are filled, with zero in `reserved` and
 *             past the fields that this library knows. Ignore flags that you do not know.
 * Text.       A call that takes (char *text, uint32_t capacity) writes a terminated string, cut to
 *             fit, and returns the uncut length. `text` may be NULL when `capacity` is 0.
 * Blobs.      A call that takes (void *blob, uint32_t capacity) returns the blob's length. With
 *             NULL and 0 it only measures; too little room is SENNIT_ERR_TOO_SMALL.
 * Time.       Timeouts are nanoseconds. SENNIT_FOREVER, or any negative value, has no limit.
 * Memory.     Buffers and regions are host memory, unless a flag says that they are, or may be, on
 *             a GPU. The library's copies wait for none of the caller's streams: finish the work
 *             that uses a buffer before posting it, which cudaMemcpy and cudaMemset may not have
 *             done on return. At the completion the copies have ended, for every stream. Headers,
 *             vectors, extents and library-owned payloads are always host memory.
 */

#ifndef SENNIT_H
#define SENNIT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Handles ------------------------------------------------------------------------------ */

/* Settings, devices and registered memory. */
typedef struct sennit_context sennit_context;
/* A progress engine with an address, a tag space and one wait descriptor. */
typedef struct sennit_worker sennit_worker;
/* A connection to one peer worker. */
typedef struct sennit_endpoint sennit_endpoint;
/* A host and port that yields connection requests. */
typedef struct sennit_listener sennit_listener;
/* Holds the completions of operations, and events. */
typedef struct sennit_queue sennit_queue;
/* Counts the operations that have succeeded and failed. */
typedef struct sennit_counter sennit_counter;
/* A message or a connection request that the library holds for the user. */
typedef struct sennit_message sennit_message;
/* Memory that peers may be given access to. */
typedef struct sennit_region sennit_region;
/* The right to reach a peer's region through one endpoint. */
typedef struct sennit_key sennit_key;
/* Workers, each with a rank, that do collectives together. */
typedef struct sennit_group sennit_group;

/* ---- Statuses and constants ------------------------------------------------------------------ */

enum sennit_status {
    /* Success. */
    SENNIT_OK = 0,
    /* Not now: progress the worker and try again. */
    SENNIT_ERR_AGAIN = -1,
    /* An argument or an option is wrong. */
    SENNIT_ERR_INVALID = -2,
    /* A handle is null, stale, of another kind, or from another process or library copy. */
    SENNIT_ERR_BAD_HANDLE = -3,
    /* An allocation failed. */
    SENNIT_ERR_NO_MEMORY = -4,
    /* Out of descriptors, threads or another resource of the system. */
    SENNIT_ERR_NO_RESOURCE = -5,
    /* A system call failed for another reason. */
    SENNIT_ERR_SYSTEM = -6,
    /* An unknown flag, field or wire version, or something that this object cannot do. */
    SENNIT_ERR_UNSUPPORTED = -7,
    /* A setting's name or value is wrong. */
    SENNIT_ERR_BAD_SETTING = -8,
    /* A worker address is damaged, or a host does not resolve or cannot be bound. */
    SENNIT_ERR_BAD_ADDRESS = -9,
    /* A port or a region's name is taken. */
    SENNIT_ERR_ADDRESS_IN_USE = -10,
    /* An index is past the end of a list. */
    SENNIT_ERR_NOT_FOUND = -11,
    /* The caller's buffer cannot hold the blob. */
    SENNIT_ERR_TOO_SMALL = -12,
    /* A size is past a stated limit. */
    SENNIT_ERR_TOO_LARGE = -13,
    /* Time ran out for a wait, a connection or a close. */
    SENNIT_ERR_TIMED_OUT = -14,
    /* A signal handler ran during a wait. */
    SENNIT_ERR_INTERRUPTED = -15,
    /* sennit_worker_wake ended a wait. */
    SENNIT_ERR_WOKEN = -16,
    /* The operation ended before it had any effect, or a call was given up. */
    SENNIT_ERR_CANCELLED = -17,
    /* The operation was under way when its endpoint was aborted: its outcome is unknown. */
    SENNIT_ERR_ABORTED = -18,
    /* A batch was cancelled after some of its entries had been done. */
    SENNIT_ERR_PARTIAL = -19,
    /* The message was longer than the buffer. */
    SENNIT_ERR_TRUNCATED = -20,
    /* The receiver declined, discarded or dropped the message. */
    SENNIT_ERR_DECLINED = -21,
    /* The endpoint or stream was closed, by either side. */
    SENNIT_ERR_CLOSED = -22,
    /* No route led to the peer. */
    SENNIT_ERR_UNREACHABLE = -23,
    /* The peer refused the connection: the listener's choice, or a wrong secret. */
    SENNIT_ERR_REJECTED = -24,
    /* The peer died, aborted or was cut off. The outcome of operations under way is unknown. */
    SENNIT_ERR_PEER_LOST = -25,
    /* The peer sent bytes that break the protocol. */
    SENNIT_ERR_PROTOCOL = -26,
    /* A remote key is damaged, revoked, or for another peer. */
    SENNIT_ERR_BAD_KEY = -27,
    /* The key lacks the right for this access. */
    SENNIT_ERR_DENIED = -28,
    /* An access is outside its region or buffer. */
    SENNIT_ERR_OUT_OF_BOUNDS = -29,
    /* An atomic's word, or memory for atomics, is not aligned. */
    SENNIT_ERR_MISALIGNED = -30,
    /* The counter's error value rose during a wait. */
    SENNIT_ERR_COUNTER = -31,
    /* The two sides do not accept each other's key or certificate, or one of them has none. */
    SENNIT_ERR_AUTHENTICATION = -32,
    /* Encrypted bytes were altered, replayed or left out on the way. */
    SENNIT_ERR_TAMPERED = -33,
    /* The members of a group disagree on a collective, or on the group itself. */
    SENNIT_ERR_MISMATCH = -34,
    /* The peer answered a call with an error. */
    SENNIT_ERR_CALL_FAILED = -35
};

enum sennit_constant {
    /* The version of this header; sennit_library_query gives that of the library. */
    SENNIT_VERSION_MAJOR = 1,
    SENNIT_VERSION_MINOR = 1,
    SENNIT_VERSION_PATCH = 0,
    /* A timeout with no limit. */
    SENNIT_FOREVER = -1,
    /* The length of every compact worker address. */
    SENNIT_COMPACT_ADDRESS_SIZE = 64
};

/* ---- The library ----------------------------------------------------------------------------- */

enum sennit_feature {
    /* Every build has these. */
    SENNIT_FEATURE_TAGS = 1 << 0,
    SENNIT_FEATURE_ACTIVE_MESSAGES = 1 << 1,
    SENNIT_FEATURE_STREAMS = 1 << 2,
    SENNIT_FEATURE_ONE_SIDED = 1 << 3,
    SENNIT_FEATURE_ATOMICS = 1 << 4,
    SENNIT_FEATURE_THREADS = 1 << 5,
    /* RDMA is built in. sennit_context_transport says whether this host can use it. */
    SENNIT_FEATURE_RDMA = 1 << 6,
    /* Takes CUDA buffers and regions, wherever the driver is installed. */
    SENNIT_FEATURE_CUDA = 1 << 7,
    /* Takes a cluster key or certificates, wherever OpenSSL 3 is installed. */
    SENNIT_FEATURE_TLS = 1 << 8,
    /* Has groups and collectives. */
    SENNIT_FEATURE_COLLECTIVES = 1 << 9,
    /* Has sennit_atomic_array. */
    SENNIT_FEATURE_ATOMIC_ARRAYS = 1 << 10,
    /* Takes SENNIT_OP_STRIDED. */
    SENNIT_FEATURE_STRIDED = 1 << 12,
    /* Has sennit_call, sennit_worker_pending and sennit_worker_diagnose. */
    SENNIT_FEATURE_CALLS = 1 << 14,
    /* An endpoint with several paths outlives the loss of any but the last. */
    SENNIT_FEATURE_FAILOVER = 1 << 15
};

typedef struct sennit_library_info {
    uint32_t size;
    uint32_t version_major;
    uint32_t version_minor;
    uint32_t version_patch;
    /* The newest wire format that this library speaks. */
    uint32_t wire_version;
    /* SENNIT_FEATURE_ bits. */
    uint32_t features;
} sennit_library_info;

/*
 * Give the version and features of the library.
 *
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_library_query(sennit_library_info *info);

/*
 * Give the stable name of a status. An example is "SENNIT_ERR_AGAIN".
 *
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_INVALID: this library has no such status.
 */
int32_t sennit_status_name(int32_t status, char *text, uint32_t capacity);

/*
 * Give the error message of the calling thread's latest failed call. Successes leave it unchanged.
 *
 * Threads:    Any thread. Each has its own.
 * Errors:     Only the common ones.
 */
int32_t sennit_last_error(char *text, uint32_t capacity);

/* ---- Contexts ----------------------------------------------------------------------------- */

enum sennit_log_level {
    SENNIT_LOG_ERROR = 1,
    SENNIT_LOG_WARNING = 2,
    SENNIT_LOG_INFO = 3,
    SENNIT_LOG_DEBUG = 4
};

/*
 * Takes one line of the log, with no newline and with control characters escaped. It runs on
 * whichever thread is inside the library, and must not call the library.
 */
typedef void (*sennit_log_callback)(void *argument, uint32_t level, const char *line);

/* Such as {"transports", "shm,tcp"}. Case and a SENNIT_ prefix in the name do not matter. */
typedef struct sennit_setting {
    const char *name;
    const char *value;
} sennit_setting;

enum sennit_context_flag {
    /* Do not read SENNIT_ variables. */
    SENNIT_CONTEXT_NO_ENVIRONMENT = 1 << 0
};

typedef struct sennit_context_options {
    uint32_t size;
    uint32_t flags;
    /* These take precedence over SENNIT_ variables. */
    const sennit_setting *settings;
    uint64_t setting_count;
    /*
     * Takes the log instead of standard error, and raises the default of the setting log_level
     * from off to warning. Must stay callable while the context or any of its workers lives.
     */
    sennit_log_callback log;
    void *log_argument;
    /* A cluster key of at least 32 bytes, in place of the file of the setting key_file. */
    const void *key;
    uint64_t key_size;
    /* Terminated text, in place of the files of tls_certificate, tls_private_key and tls_ca. */
    const char *certificate_pem;
    const char *private_key_pem;
    const char *ca_pem;
} sennit_context_options;

/*
 * Create a context. It reads the settings, and finds the transports and devices. A set-user-id
 * program ignores SENNIT_ variables. A key or certificates are read now, and hold for every
 * connection of the context's workers.
 *
 * Ownership:  Gives a context, for sennit_context_release.
 * Threads:    Any thread, but not while another thread changes the environment.
 * Errors:     SENNIT_ERR_BAD_SETTING: a value is bad, or a name in the options is unknown; or a
 *               key or a certificate cannot be read or used.
 *             SENNIT_ERR_UNSUPPORTED: a key or a certificate is set, and OpenSSL 3 is missing.
 *             SENNIT_ERR_NO_RESOURCE, SENNIT_ERR_SYSTEM: a system call failed.
 */
int32_t sennit_context_create(const sennit_context_options *options, sennit_context **context);

/*
 * Release a context. Its workers and regions live on, and stay usable.
 *
 * Ownership:  Takes the handle.
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_context_release(sennit_context *context);

/*
 * List the SENNIT_ variables that name no setting. Each has a line, which may suggest a real name.
 *
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_context_warnings(sennit_context *context, char *text, uint32_t capacity);

enum sennit_setting_origin {
    SENNIT_ORIGIN_DEFAULT = 0,
    SENNIT_ORIGIN_ENVIRONMENT = 1,
    SENNIT_ORIGIN_OPTIONS = 2
};

typedef struct sennit_setting_info {
    uint32_t size;
    uint32_t origin;
    const char *name;
    const char *variable;
    const char *meaning;
    const char *accepts;
    const char *default_value;
    const char *value;
} sennit_setting_info;

/*
 * Describe one setting of a context. `index` counts from 0.
 *
 * Ownership:  The strings are the context's, and valid until it is released.
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_NOT_FOUND: `index` is past the last.
 */
int32_t sennit_context_setting(sennit_context *context, uint32_t index, sennit_setting_info *info);

enum sennit_transport_flag {
    /* It works on this host, and the settings allow it. */
    SENNIT_TRANSPORT_AVAILABLE = 1 << 0,
    /* Library-allocated regions are mapped into the peer. */
    SENNIT_TRANSPORT_MAPS_REGIONS = 1 << 1
};

typedef struct sennit_transport_info {
    uint32_t size;
    uint32_t flags;
    const char *name;
    const char *summary;
    /* Empty when the transport is available. */
    const char *why_unavailable;
    /* Nominal costs, by which transports are ranked. They are not measurements. */
    uint64_t latency_ns;
    uint64_t bytes_per_second;
    /* The largest frame, and the largest piece in which a long transfer moves. */
    uint64_t max_frame;
    uint64_t max_bulk;
} sennit_transport_info;

/*
 * Describe one transport of a context. `index` counts from 0, fastest first, and includes those
 * that are unavailable.
 *
 * Ownership:  The strings are the context's, and valid until it is released.
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_NOT_FOUND: `index` is past the last.
 */
int32_t sennit_context_transport(sennit_context *context, uint32_t index,
                                 sennit_transport_info *info);

enum sennit_device_flag {
    /* The context's workers use it. */
    SENNIT_DEVICE_IN_USE = 1 << 0,
    /* Its `numa_node` is known. */
    SENNIT_DEVICE_HAS_NODE = 1 << 1
};

/* What lies between two devices in a machine, from nearest to farthest. */
enum sennit_distance {
    SENNIT_DISTANCE_UNKNOWN = 0,
    /* Only PCIe switches. */
    SENNIT_DISTANCE_SWITCH = 1,
    /* One PCIe host bridge. */
    SENNIT_DISTANCE_BRIDGE = 2,
    /* The interconnect of one NUMA node. */
    SENNIT_DISTANCE_NODE = 3,
    /* The interconnect between NUMA nodes. */
    SENNIT_DISTANCE_SYSTEM = 4
};

typedef struct sennit_device_info {
    uint32_t size;
    uint32_t flags;
    const char *name;
    const char *transport;
    const char *address;
    /* Its PCI address, such as "0000:3b:00.0". Empty or NULL if that is unknown. */
    const char *bus_address;
    uint32_t numa_node;
    /*
     * A SENNIT_DISTANCE_, from the memory of the thread that made the context: that of its current
     * GPU, or else of its NUMA node.
     */
    uint32_t distance;
} sennit_device_info;

/*
 * Describe one network interface or RDMA port of a context. `index` counts from 0. They are as they
 * were when it was made; workers also find interfaces that come up later.
 *
 * Ownership:  The strings are the context's, and valid until it is released.
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_NOT_FOUND: `index` is past the last.
 */
int32_t sennit_context_device(sennit_context *context, uint32_t index, sennit_device_info *info);

/*
 * Say how far apart two PCI devices are, such as an RDMA port and a GPU. Each is named by an
 * address such as "0000:3b:00.0". Returns a SENNIT_DISTANCE_.
 *
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_INVALID: a text is no PCI address.
 *             SENNIT_ERR_NOT_FOUND: this host shows no such device.
 */
int32_t sennit_device_distance(const char *bus_address, const char *other);

/* What became of one route to a peer. */
typedef struct sennit_route_result {
    /* SENNIT_OK if the peer answered on it. */
    int32_t status;
    uint32_t reserved;
    /* How long it took to answer, or to fail. */
    uint64_t time_ns;
    char transport[16];
    /* Where it leads, such as "host:port". It may be empty. */
    char peer[72];
    char outcome[256];
} sennit_route_result;

/*
 * Try every route to a worker or a listener, and say what became of each. Give either an `address`
 * or a `host` and `port`, and NULL for the other. The routes are tried at once, each as far as the
 * peer's greeting, so the peer must progress but its program hears nothing. Returns how many there
 * are, at most 64, and fills in up to `capacity` of them. Those with no outcome after `timeout_ns`
 * have SENNIT_ERR_TIMED_OUT.
 *
 * Threads:    Any thread. Blocks, with no lock held.
 * Errors:     SENNIT_ERR_BAD_ADDRESS: the address is damaged, or `host` does not resolve.
 *             SENNIT_ERR_INVALID: there are both or neither, or `port` is not from 1 to 65535.
 *             SENNIT_ERR_UNSUPPORTED: the context has certificates and is given an address, or TCP
 *               does not work on this host and it is given a host.
 *             SENNIT_ERR_INTERRUPTED: a signal handler ran.
 *             SENNIT_ERR_NO_RESOURCE, SENNIT_ERR_SYSTEM: a system call failed.
 */
int32_t sennit_context_reach(sennit_context *context, const void *address, uint32_t length,
                             const char *host, uint32_t port, int64_t timeout_ns,
                             sennit_route_result *routes, uint32_t stride, uint32_t capacity);

/* ---- Operations and completions ----------------------------------------------------------- */

enum sennit_kind {
    /* The ends of operations, which carry the caller's token. A batch ends as a put or a get. */
    SENNIT_KIND_TAG_SEND = 1,
    SENNIT_KIND_TAG_RECV = 2,
    SENNIT_KIND_AM_SEND = 3,
    SENNIT_KIND_MESSAGE_RECV = 4,
    SENNIT_KIND_STREAM_SEND = 5,
    SENNIT_KIND_STREAM_RECV = 6,
    SENNIT_KIND_PUT = 7,
    SENNIT_KIND_GET = 8,
    SENNIT_KIND_ATOMIC = 9,
    SENNIT_KIND_FLUSH = 10,
    SENNIT_KIND_CHECK = 11,
    SENNIT_KIND_CLOSE = 12,
    /* The end of a multi-receive: its buffer is released, and `size` bytes of it were used. */
    SENNIT_KIND_MULTI_RECV = 13,
    /* A group has formed, and a collective has ended. See sennit_barrier. */
    SENNIT_KIND_GROUP = 20,
    SENNIT_KIND_COLLECTIVE = 21,
    /* A call has its answer, and a reply has left. See sennit_call. */
    SENNIT_KIND_CALL = 23,
    SENNIT_KIND_REPLY = 24,

    /* Events, which no operation asked for. */

    /* An active message. The token is the binding's. */
    SENNIT_KIND_AM = 32,
    /* A peer's put or get with SENNIT_OP_NOTIFY has finished. The token is the binding's. */
    SENNIT_KIND_NOTIFICATION = 33,
    /*
     * `message` is the request to accept or reject, `data` and `size` are its private data, and
     * `header` is the client's "host:port" as terminated text. The token is the listener's.
     */
    SENNIT_KIND_CONNECTION_REQUEST = 34,
    /* A peer connected by address. Only with SENNIT_WORKER_REPORT_INBOUND. The token is 0. */
    SENNIT_KIND_ENDPOINT_INBOUND = 35,
    /*
     * `source` could not connect, has failed, or was closed by the peer (SENNIT_ERR_CLOSED). It is
     * not raised for an endpoint that this side closed, aborted or let go. The token is 0.
     */
    SENNIT_KIND_ENDPOINT_DOWN = 36
};

enum sennit_completion_flag {
    /* `immediate` holds the sender's value. */
    SENNIT_COMPLETION_IMMEDIATE = 1 << 0,
    /* The payload is still at the sender and `data` is NULL: fetch it with sennit_message_recv. */
    SENNIT_COMPLETION_RENDEZVOUS = 1 << 1,
    /* One message of a multi-receive, which has not ended. */
    SENNIT_COMPLETION_MORE = 1 << 2,
    /* A claim whose `data` is here, but whose sender waits until sennit_message_recv takes it. */
    SENNIT_COMPLETION_AWAITED = 1 << 3,
    /* The operation had SENNIT_OP_MARK. The end of a multi-receive is never marked. */
    SENNIT_COMPLETION_MARKED = 1 << 4,
    /* `message` is a call, and takes an answer. See sennit_call_reply. */
    SENNIT_COMPLETION_CALL = 1 << 5
};

/*
 * The caller passes a stride, a multiple of 8 and at least 16, and gets that prefix of each
 * record. A field that does not apply is zero. Messages, and so active messages, connection
 * requests, claims and library-owned receives, need a stride that includes `message`: a shorter
 * one releases them unseen.
 */
typedef struct sennit_completion {
    uint64_t token;
    int32_t status;
    uint16_t kind;
    uint16_t flags;

    /* Bytes moved; for a message, its full size even when it was truncated or not fetched. */
    uint64_t size;
    /* The endpoint concerned. It is not retained, so it may be stale. */
    sennit_endpoint *source;
    /* That endpoint's value: see sennit_endpoint_set_value. */
    uint64_t source_value;

    /* Where received bytes lie; NULL for a vector. */
    void *data;
    /* The sender's immediate value, or what an atomic found. */
    uint64_t immediate;
    /* The tag, or the id of an active message or a notification. */
    uint64_t tag;

    /*
     * If not NULL, the caller now owns it and must release or consume it. Its `header`, and its
     * `data` if it has any, stay valid and writable until then, even after the worker is gone.
     */
    sennit_message *message;
    /* Of an active message or a connection request. */
    void *header;
    uint32_t header_size;
    /* Names the text of an error for sennit_worker_explain. */
    uint32_t detail;

    /* For SENNIT_ERR_TRUNCATED: how many of the `size` bytes did not fit. */
    uint64_t excess;
} sennit_completion;

/* One piece of a buffer, for SENNIT_OP_VECTOR. */
typedef struct sennit_iovec {
    void *data;
    uint64_t size;
} sennit_iovec;

/* When a send ends. */
enum sennit_level {
    /* The buffer may be used again. */
    SENNIT_LEVEL_REUSABLE = 0,
    /* The whole message has reached the peer's worker. */
    SENNIT_LEVEL_DELIVERED = 1,
    /* The peer has received it: into a receive, or as a polled or handled active message. */
    SENNIT_LEVEL_MATCHED = 2
};

enum sennit_op_flag {
    /*
     * Any call with a buffer and a size, but not a batch or a multi-receive: the buffer is an
     * array of sennit_iovec, which is copied, and the size is its length.
     */
    SENNIT_OP_VECTOR = 1 << 0,
    /*
     * Sends and puts of up to max_inject bytes: copy now and make no completion, or refuse with
     * SENNIT_ERR_AGAIN. Takes no queue, counter or level. If the target refuses an injected put,
     * the next flush fails.
     */
    SENNIT_OP_INJECT = 1 << 1,
    /* Sends and puts: more follows, so the bytes may wait until the next progress or arm. */
    SENNIT_OP_MORE = 1 << 2,
    /* Tagged and active sends: carry `immediate`. */
    SENNIT_OP_IMMEDIATE = 1 << 3,
    /*
     * Tagged and active sends: the payload travels with the envelope, up to a quarter of the
     * peer's receive_budget. While that budget is spent, this send and later ones wait.
     */
    SENNIT_OP_EAGER = 1 << 4,
    /* Tagged and active sends: the payload waits here until the receiver asks for it. */
    SENNIT_OP_RENDEZVOUS = 1 << 5,
    /* Any operation with a counter: make no queue entry. */
    SENNIT_OP_COUNTER_ONLY = 1 << 6,
    /* Any operation with a counter: make a queue entry only on failure. */
    SENNIT_OP_ERRORS_ONLY = 1 << 7,
    /*
     * Tagged and message receives: the library provides the memory, and the completion carries it
     * as a message. The buffer is NULL, and the size is the most to accept, or 0 for no limit.
     */
    SENNIT_OP_ALLOCATE = 1 << 8,
    /* Tagged receives and probes: take the message out of matching and hand over its handle. */
    SENNIT_OP_CLAIM = 1 << 9,
    /* Probes: drop the message that is found. Bindings: drop every arrival. */
    SENNIT_OP_DISCARD = 1 << 10,
    /*
     * Tagged receives: pack many messages into the buffer. Each takes a multiple of 8 bytes, at
     * least 8, is reported as SENNIT_KIND_TAG_RECV with SENNIT_COMPLETION_MORE, and steps the
     * counter. The operation ends as SENNIT_KIND_MULTI_RECV, always in its queue, once fewer than
     * `min_free` bytes are left, a message does not fit, or it is cancelled.
     */
    SENNIT_OP_MULTI = 1 << 11,
    /* Stream receives: end only when the buffer is full. */
    SENNIT_OP_WAIT_ALL = 1 << 12,
    /* Stream sends: these are the last bytes in this direction. */
    SENNIT_OP_END = 1 << 13,
    /* Puts, gets and batches: once done, notify `notify_id` at the target, with `immediate`. */
    SENNIT_OP_NOTIFY = 1 << 14,
    /*
     * Flushes: first cancel every send and one-sided operation that has not started.
     * sennit_endpoint_close: wait for no operation and no answer, but end the endpoint as soon as
     * the sends that have succeeded are safe in the peer's ring or host.
     */
    SENNIT_OP_CANCEL_UNSENT = 1 << 15,
    /*
     * Sends and puts of up to max_inject bytes: copy now, so that the buffer is the caller's again
     * on return. Unlike an inject, the operation waits its turn and ends like any other.
     */
    SENNIT_OP_COPY = 1 << 16,
    /*
     * Tagged sends, receives and probes: use the worker's second tag space, which never matches
     * the first. A layer can send its own messages there, and leave all 64 bits to its user.
     */
    SENNIT_OP_SECOND_SPACE = 1 << 17,
    /* Any operation: one bit besides the token, which comes back as SENNIT_COMPLETION_MARKED. */
    SENNIT_OP_MARK = 1 << 18,
    /*
     * Any call with a buffer and a size: the buffer, or each piece of the vector, lies within one
     * allocation of CUDA memory, and all on one device. Anything else is refused, as
     * SENNIT_ERR_INVALID or SENNIT_ERR_UNSUPPORTED. If the driver fails a copy, on either side, the
     * operation or its endpoint ends as SENNIT_ERR_SYSTEM.
     */
    SENNIT_OP_CUDA = 1 << 19,
    /* The same calls: ask the GPU drivers that the process has loaded where the buffer lies. */
    SENNIT_OP_DETECT_MEMORY = 1 << 20,
    /*
     * Sends and puts: as SENNIT_OP_COPY, for a layer that tells its user at once that the data is
     * sent. Whatever waits for the sends that have succeeded waits for this operation too, even the
     * end of the process. An array atomic with no results can also have it.
     */
    SENNIT_OP_ASSURED = 1 << 21,
    /*
     * Puts, gets and array atomics: this is a part of a larger access, and not its last, so the
     * target does not count it. See sennit_worker_serve.
     */
    SENNIT_OP_PART = 1 << 24,
    /*
     * The same calls, with SENNIT_OP_NOTIFY: the notification's `size` is `min_free`, which is
     * below 2^48. A target that runs release 1.0 reports 0.
     */
    SENNIT_OP_NOTIFY_SIZE = 1 << 25,
    /*
     * The same calls, with a `counter`: if that has any error when the operation is due to start,
     * it does nothing and ends as SENNIT_ERR_CANCELLED. Behind a fence, the last part of an access
     * thus goes only if the other parts, which step the same counter, have succeeded.
     */
    SENNIT_OP_IF_NO_ERRORS = 1 << 26,
    /*
     * Wherever a vector applies, but not for array atomics: the buffer is the first of `count`
     * blocks, and the size is that of each. They start `stride` bytes apart, and travel as one run
     * of bytes, so the peer may use any layout. Blocks that are to be filled must not overlap. On a
     * GPU all lie within one allocation.
     */
    SENNIT_OP_STRIDED = 1 << 27,
    /*
     * Tagged receives, for a caller that may stop waiting at any time: end with a whole message
     * that can be put back, and see sennit_tag_abandon. A claim then has its payload fetched first.
     * With a buffer, which must be host memory, the completion's `message` stands for the bytes
     * there: putting it back copies them. With no buffer and no limit, a message past the setting
     * message_limit is dropped, and both the receive and its send end as SENNIT_ERR_TOO_LARGE.
     */
    SENNIT_OP_WHOLE = 1 << 28,
    /* Message receives into a buffer: the message stays the caller's, as a call must. */
    SENNIT_OP_KEEP = 1 << 29
};

/* The options of every operation. */
typedef struct sennit_op_options {
    uint32_t size;
    uint32_t flags;
    /* Where the operation ends. The default is the worker's own queue. */
    sennit_queue *queue;
    /* Stepped when the operation ends, as well as the queue entry being made. */
    sennit_counter *counter;
    /* Receives the id for sennit_worker_cancel, or 0 if the operation has already ended. */
    uint64_t *operation;
    /* For SENNIT_OP_IMMEDIATE and SENNIT_OP_NOTIFY. */
    uint64_t immediate;
    /* For SENNIT_OP_MULTI, where the default is 1; and for SENNIT_OP_NOTIFY_SIZE. */
    uint64_t min_free;
    /* A SENNIT_LEVEL_, for tagged and active sends and for checks. */
    uint32_t level;
    /* For SENNIT_OP_NOTIFY: 0 to 65535. */
    uint32_t notify_id;
    /* For SENNIT_OP_STRIDED. The stride may be negative. */
    int64_t stride;
    uint64_t count;
} sennit_op_options;

/* ---- Workers ------------------------------------------------------------------------------ */

enum sennit_worker_mode {
    /* No locks. Any thread may call, but calls must not overlap, destruction included. */
    SENNIT_MODE_SINGLE = 0,
    /* Any calls may overlap. */
    SENNIT_MODE_SHARED = 1,
    /* As shared, and a thread of the worker's own progresses it. */
    SENNIT_MODE_THREADED = 2
};

enum sennit_worker_flag {
    /* Raise SENNIT_KIND_ENDPOINT_INBOUND. */
    SENNIT_WORKER_REPORT_INBOUND = 1 << 0,
    /* Hold notifications whose id is not bound until it is, as active messages are held. */
    SENNIT_WORKER_HOLD_NOTIFICATIONS = 1 << 1,
    /*
     * As MPI needs: a tagged receive keeps the first message that it matches, however slowly that
     * comes, and no payload is fetched for one that was cancelled. See sennit_tag_recv.
     */
    SENNIT_WORKER_KEEP_MATCHES = 1 << 4
};

typedef struct sennit_worker_options {
    uint32_t size;
    uint32_t flags;
    /* A SENNIT_MODE_. */
    uint32_t mode;
    /* Of library-owned payloads: a power of two up to 4096. They always have at least 16. */
    uint32_t alignment;
    /* For logs and peers, up to 63 bytes. The default is "host:pid". */
    const char *name;
} sennit_worker_options;

/*
 * Create a worker. Nobody can connect to it until it has given its address or made a listener.
 *
 * Ownership:  Gives a worker, for sennit_worker_destroy. It may outlive the context's handle.
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_INVALID: the mode or the alignment is not allowed.
 *             SENNIT_ERR_TOO_LARGE: the name is too long.
 *             SENNIT_ERR_BAD_SETTING: an RDMA device cannot do what the settings ask.
 *             SENNIT_ERR_NO_RESOURCE, SENNIT_ERR_SYSTEM: a descriptor, a device's queue or the
 *               thread could not be made.
 */
int32_t sennit_worker_create(sennit_context *context, const sennit_worker_options *options,
                             sennit_worker **worker);

/*
 * Close every endpoint of a worker gracefully. It covers the endpoints that there are now, also
 * those that are already closing. Each finishes its operations, and ends once all that it has sent
 * is safe in the peer's ring or host. At SENNIT_LEVEL_DELIVERED it also waits for the peer to
 * finish its own side, but a peer that does not is no failure. The timeout is as for
 * sennit_endpoint_close.
 *
 * Errors:     SENNIT_ERR_CLOSED: an earlier call has not ended.
 *             SENNIT_ERR_INVALID: the level is SENNIT_LEVEL_MATCHED.
 * Completion: SENNIT_KIND_CLOSE. It fails only if it, or an earlier close in the background, gave
 *               up on something: then with the status of the first such endpoint, and with the
 *               number of bytes in `size`.
 *             SENNIT_ERR_ABORTED: sennit_worker_abort was called.
 */
int32_t sennit_worker_close(sennit_worker *worker, int64_t timeout_ns,
                            const sennit_op_options *options, uint64_t token);

/*
 * Abort every endpoint of a worker. See sennit_endpoint_abort. A sennit_worker_destroy that follows
 * has nothing to wait for or to report.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_worker_abort(sennit_worker *worker);

/*
 * Destroy a worker and its objects. Drops every operation without a completion, and aborts each
 * endpoint once the sends that have succeeded on it are safe in the peer's ring or host. It waits
 * for that as a close with no timeout does. To finish the operations too, call sennit_worker_close
 * first; not to wait at all, sennit_worker_abort. While it waits for one with SENNIT_OP_ASSURED,
 * the others that have started run on.
 *
 * Ownership:  Takes the handle. On return all buffers are the caller's again, and the handles of
 *             the worker's objects are stale, except for messages that the caller owns, which must
 *             still be released.
 * Threads:    Follows the worker's mode. Waits in other threads end with SENNIT_ERR_BAD_HANDLE, and
 *             a callback that is running returns first.
 * Errors:     SENNIT_ERR_INVALID: called from one of the worker's callbacks.
 *             An endpoint's status, such as SENNIT_ERR_TIMED_OUT: it, or an earlier close in the
 *               background, gave up on bytes that were sent. The worker is destroyed all the same.
 */
int32_t sennit_worker_destroy(sennit_worker *worker);

/*
 * Name the lock under which threads share a single-owner worker. `mutex` is a pthread_mutex_t that
 * is held during every call on the worker, or NULL for none. The end of the process takes it, and
 * so can wait for what the worker has sent, whichever thread has used that.
 *
 * Ownership:  The mutex must last until it is replaced, or the worker has been destroyed.
 * Errors:     SENNIT_ERR_INVALID: the worker is not in SENNIT_MODE_SINGLE.
 */
int32_t sennit_worker_set_lock(sennit_worker *worker, void *mutex);

typedef struct sennit_worker_info {
    uint32_t size;
    uint32_t mode;
    uint64_t identity;
    /* The worker's own queue. It lives as long as the worker, and cannot be released. */
    sennit_queue *queue;
    /* The wait descriptor: only ever poll it for reading. See sennit_worker_arm. */
    int32_t descriptor;
    /* Of library-owned payloads. */
    uint32_t alignment;
    /* Limits in bytes: of an active message's header, an inject or a copy, and private data. */
    uint32_t max_am_header;
    uint32_t max_inject;
    uint32_t max_private_data;
    /*
     * A larger message goes by rendezvous, unless the sender forces eager. While the setting
     * max_eager is auto, a transport may have a higher limit.
     */
    uint32_t max_eager;

    char name[64];
} sennit_worker_info;

/*
 * Describe a worker, with its own queue and wait descriptor.
 *
 * Ownership:  The queue and the descriptor stay the worker's: do not release or close them.
 * Errors:     Only the common ones.
 */
int32_t sennit_worker_query(sennit_worker *worker, sennit_worker_info *info);

enum sennit_address_form {
    /* Identity, secret, name and every route. */
    SENNIT_ADDRESS_FULL = 0,
    /* Identity, secret and the best routes, in exactly SENNIT_COMPACT_ADDRESS_SIZE bytes. */
    SENNIT_ADDRESS_COMPACT = 1
};

/*
 * Give the address by which peers connect to a worker. Whoever holds it can connect: treat it as a
 * secret. The first call opens the worker's ports. A later one gives the routes of the interfaces
 * that are up by then, and earlier addresses stay good.
 *
 * Errors:     SENNIT_ERR_INVALID: `form` is not a SENNIT_ADDRESS_ form.
 *             SENNIT_ERR_NO_RESOURCE, SENNIT_ERR_ADDRESS_IN_USE, SENNIT_ERR_SYSTEM: a port could
 *               not be opened.
 *             SENNIT_ERR_TOO_SMALL: `capacity` is less than its length.
 */
int32_t sennit_worker_address(sennit_worker *worker, uint32_t form, void *blob, uint32_t capacity);

/*
 * Check an address, and give the identity of its worker. Takes either form.
 *
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_BAD_ADDRESS: it is damaged, of another length, or of an unknown format
 *               version.
 */
int32_t sennit_address_identity(const void *address, uint32_t length, uint64_t *identity);

/*
 * Do the work that is ready, without blocking. Returns 1 if there was any, or else 0.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_worker_progress(sennit_worker *worker);

/*
 * Prepare to sleep on the wait descriptor. Progresses the worker. After SENNIT_OK, the descriptor
 * becomes readable once there is anything to do; it may also do so for nothing. On a single-owner
 * worker, arm again after any other call but a release.
 *
 * Errors:     SENNIT_ERR_AGAIN: do not sleep, but poll and arm again. A queue has entries; a
 *               counter has changed, a callback has run or a wake has come since the last arm or
 *               worker wait; or work is left.
 */
int32_t sennit_worker_arm(sennit_worker *worker);

/*
 * Wait until a worker has news. Progresses until any of its queues has an entry, a counter has
 * changed or a callback has run. Like every wait, it spins for the setting spin_time, and then
 * sleeps.
 *
 * Threads:    Follows the worker's mode. A sleeping wait holds no lock.
 * Errors:     SENNIT_ERR_TIMED_OUT: the time passed.
 *             SENNIT_ERR_WOKEN: sennit_worker_wake was called.
 *             SENNIT_ERR_INTERRUPTED: a signal handler ran.
 *             SENNIT_ERR_BAD_HANDLE: also if the worker is destroyed meanwhile.
 *             SENNIT_ERR_INVALID: called from one of the worker's callbacks.
 */
int32_t sennit_worker_wait(sennit_worker *worker, int64_t timeout_ns);

/*
 * Wait until any of several workers has news. Returns the index of one that is ready or was woken.
 * See sennit_worker_wait.
 *
 * Threads:    Follows the mode of each worker.
 * Errors:     SENNIT_ERR_TIMED_OUT, SENNIT_ERR_INTERRUPTED, SENNIT_ERR_BAD_HANDLE: as for
 *               sennit_worker_wait.
 *             SENNIT_ERR_INVALID: `count` is 0, or called from a callback of one of the workers.
 *             SENNIT_ERR_TOO_LARGE: `count` is past 1024.
 *             SENNIT_ERR_NO_RESOURCE, SENNIT_ERR_SYSTEM: a system call failed.
 */
int32_t sennit_worker_wait_any(sennit_worker *const *workers, uint32_t count, int64_t timeout_ns);

/*
 * End the waits on a worker. Also makes an armed descriptor readable. If there is no wait, the next
 * wait or arm returns at once.
 *
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_worker_wake(sennit_worker *worker);

/*
 * Cancel an operation by its id. One that has had no effect ends as SENNIT_ERR_CANCELLED. Returns 1
 * if the operation has now ended, or 0 if it had ended before, is under way, or never was.
 *
 * Four kinds may end early even when under way. A tagged send that waits for its match is cancelled
 * if the peer finds it unmatched. A multi-receive takes no more messages. A batch stops as
 * SENNIT_ERR_PARTIAL. A call is given up: see sennit_call.
 *
 * Ownership:  The buffer comes back with the completion, as always.
 * Errors:     Only the common ones.
 */
int32_t sennit_worker_cancel(sennit_worker *worker, uint64_t operation);

/*
 * Find the id of an operation by its token. For a caller that kept no id: looks for one that has
 * not ended, preferring one that has had no effect yet. Returns 1 and gives its id, or returns 0.
 * The first call indexes the worker's operations. From then on a call costs constant time, unless
 * many operations share the token, and each operation costs a little more.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_worker_find(sennit_worker *worker, uint64_t token, uint64_t *operation);

/*
 * Give the sentence for a completion's status and detail. The worker keeps the latest 256 details;
 * an older one, or 0, gives the general sentence for the status.
 *
 * Errors:     SENNIT_ERR_INVALID: this library has no such status.
 */
int32_t sennit_worker_explain(sennit_worker *worker, int32_t status, uint32_t detail, char *text,
                              uint32_t capacity);

/* One operation for sennit_worker_post. The fields are the arguments of the call for its kind. */
typedef struct sennit_op {
    /* SENNIT_KIND_ TAG_SEND, TAG_RECV, AM_SEND, STREAM_SEND, STREAM_RECV, PUT, GET or ATOMIC. */
    uint32_t kind;
    /* The id of an active message, or the atomic to apply. */
    uint32_t code;

    uint64_t token;
    const sennit_op_options *options;
    sennit_endpoint *endpoint;
    /* For an atomic, `data` is where its result goes, or NULL. */
    void *data;

    uint64_t size;
    uint64_t tag;
    uint64_t mask;
    const void *header;
    uint64_t header_size;
    sennit_key *key;
    uint64_t offset;
    uint64_t operand;
    uint64_t compare;
} sennit_op;

/*
 * Post many operations in one call. Takes `count` of them, `stride` bytes apart, in order. The
 * stride is a multiple of 8, and a short one is zero-extended. Stops at the first refusal, and
 * returns how many were accepted.
 *
 * Ownership:  The library has the buffer of each accepted operation until its completion.
 * Errors:     If the first is refused, its refusal, as from the call for its kind. To learn a later
 *             one's, post it again.
 *             SENNIT_ERR_INVALID: the first is of a kind that cannot be posted here.
 */
int32_t sennit_worker_post(sennit_worker *worker, const sennit_op *ops, uint32_t stride,
                           uint32_t count);

typedef struct sennit_stats {
    uint32_t size;
    /* Endpoints that are connecting, open or closing. */
    uint32_t endpoints;
    /* Tagged and active messages, counted when their envelope leaves or arrives. */
    uint64_t messages_sent;
    uint64_t messages_received;
    /* The payloads of those messages, and stream bytes. */
    uint64_t bytes_sent;
    uint64_t bytes_received;
    /* Messages whose payload waited here until the receiver asked for it. */
    uint64_t rendezvous_sent;
    /* One-sided operations posted here, and the bytes that they name. */
    uint64_t one_sided_operations;
    uint64_t one_sided_bytes;
    /* How often sending had to wait: for the transport, for the peer's budget, for connecting. */
    uint64_t stalls_room;
    uint64_t stalls_credit;
    uint64_t stalls_connecting;
    /* Arrivals that nobody takes, or whose endpoint ended before they were whole. */
    uint64_t dropped;
    /* What now counts against envelope_limit and receive_budget. */
    uint64_t held_messages;
    uint64_t held_bytes;

    /* These are for RDMA and the pooled transports, and are counted only for a whole worker. */

    /*
     * How often sending had to wait: for an initiator, for its slots, for others after a quota, for
     * a grant of the pool_window, and for acknowledgements.
     */
    uint64_t stalls_initiator;
    uint64_t stalls_slots;
    uint64_t stalls_quota;
    uint64_t stalls_window;
    uint64_t stalls_congestion;
    /* Packets that were sent again. */
    uint64_t retransmissions;
    /* Initiators that were taken from a silent peer, and that were reset after a failure. */
    uint64_t initiator_evictions;
    uint64_t initiator_resets;
    /* How often memory was registered with an RDMA device for a single operation. */
    uint64_t registrations;

    /* The rest is counted only for a whole worker. */

    /* How often one of an endpoint's several paths went down. */
    uint64_t paths_lost;
    /*
     * The bytes that this worker has served for peers' puts, gets and atomics. Those moved through
     * a mapping, by a read of this process's memory or by an RDMA device are not counted.
     */
    uint64_t served_put_bytes;
    uint64_t served_get_bytes;
    uint64_t served_atomic_bytes;
    /* How often a peer was told to wait, because this side's budget was spent. */
    uint64_t credit_denied;
    /*
     * The memory of its operations, queues, stream bytes and messages, also of those that the user
     * owns. The transports' rings and buffers are not included.
     */
    uint64_t memory_bytes;
    /* Operations that failed and endpoints that were reported down but not closed. */
    uint64_t errors;
    /* The same for each status, at the index -status. */
    uint64_t errors_by_status[64];
} sennit_stats;

/*
 * Give the totals over all of a worker's endpoints, past and present.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_worker_stats(sennit_worker *worker, sennit_stats *stats);

/*
 * Drop what ended endpoints have left unreceived. That is the messages, notifications and stream
 * bytes of `from` or, with NULL, of every endpoint that has ended, also those that wait in queues.
 * Returns how many messages and notifications there were.
 *
 * Errors:     SENNIT_ERR_INVALID: `from` has not ended.
 */
int32_t sennit_worker_drop_leftovers(sennit_worker *worker, sennit_endpoint *from);

/* What an operation or an arrival waits for. */
enum sennit_waits {
    /* Its endpoint to connect. */
    SENNIT_WAITS_CONNECTION = 1,
    /* Room in the ring, socket or device. */
    SENNIT_WAITS_ROOM = 2,
    /* Credit from the peer's budget. */
    SENNIT_WAITS_CREDIT = 3,
    /* A receive: a message that matches, or stream bytes. */
    SENNIT_WAITS_MESSAGE = 4,
    /* A send or an arrival: the receiving program to receive it. */
    SENNIT_WAITS_RECEIVE = 5,
    /* The rest of a payload that is on its way. */
    SENNIT_WAITS_PAYLOAD = 6,
    /* Word from the peer's worker or device. */
    SENNIT_WAITS_PEER = 7,
    /* A call: the peer's program to answer. */
    SENNIT_WAITS_REPLY = 8,
    /* A flush or a close: earlier operations to end. */
    SENNIT_WAITS_OPERATIONS = 9,
    /* The other members of its group. */
    SENNIT_WAITS_MEMBERS = 10,
    /* An arrival: its id to be bound. */
    SENNIT_WAITS_BINDING = 11,
    /* An arrival: to be polled, or given to its callback. */
    SENNIT_WAITS_POLL = 12,
    /* A call or a connection request that has arrived: this program to answer. */
    SENNIT_WAITS_ANSWER = 13,
    /* A call that has arrived: its caller to take earlier replies. */
    SENNIT_WAITS_CALLER = 14
};

enum sennit_pending_flag {
    /* It has come from a peer, and is no operation of this side's. */
    SENNIT_PENDING_ARRIVAL = 1 << 0,
    /* The arrival is a call. */
    SENNIT_PENDING_CALL = 1 << 1,
    SENNIT_PENDING_SECOND_SPACE = 1 << 2
};

/* An operation that has not ended, or an arrival that has not been received or answered. */
typedef struct sennit_pending {
    /* A SENNIT_KIND_. An arrival has that of the completion which would give it. */
    uint16_t kind;
    uint16_t flags;
    /* A SENNIT_WAITS_. */
    uint32_t waits_for;
    /* Of an operation: its token, and its id for sennit_worker_cancel. */
    uint64_t token;
    uint64_t operation;
    /* NULL for a receive from any source. It is not retained, so it may be stale. */
    sennit_endpoint *endpoint;
    /* The tag or the id; and the mask of a receive that has not matched. */
    uint64_t tag;
    uint64_t mask;
    /* Of its payload or, until a receive has matched, its buffer. */
    uint64_t size;
    /*
     * Since it was posted or arrived, to within some milliseconds. A receive from any source with
     * no option counts from when the worker last progressed before it.
     */
    uint64_t age_ns;
    /* As in sennit_endpoint_info. */
    char peer_name[64];
} sennit_pending;

/*
 * List a worker's unfinished operations and unreceived messages. Writes up to `capacity` of them,
 * `stride` bytes apart and in no fixed order, and returns how many there are. The stride is as for
 * completions. It does not progress the worker, and its time grows with the length of the list.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_worker_pending(sennit_worker *worker, sennit_pending *out, uint32_t stride,
                              uint32_t capacity);

/*
 * Give the likely reason why an operation has not ended. It is a clause to add to the message of a
 * timeout, such as "2 messages wait from this peer with other tags, such as 7". Ask before
 * cancelling. With 0, or an operation that has ended, it gives reasons why nothing might arrive,
 * and may be empty. Its time is bounded, however much waits.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_worker_diagnose(sennit_worker *worker, uint64_t operation, char *text,
                               uint32_t capacity);

/* ---- Queues and counters ------------------------------------------------------------------ */

/*
 * Create a completion queue. It grows as needed: it never overflows, and never drops an entry.
 *
 * Ownership:  Gives a queue, for sennit_queue_release. It ends with its worker at the latest.
 * Errors:     Only the common ones.
 */
int32_t sennit_queue_create(sennit_worker *worker, sennit_queue **queue);

enum sennit_queue_flag {
    /*
     * For a queue that is read only on demand. Arming and worker waits treat it like a counter:
     * they notice an entry once, when it is added, and not for as long as it lies there.
     */
    SENNIT_QUEUE_EDGE = 1 << 0,
    /*
     * For a queue that one id of active messages is bound to. Once it is long, an endpoint with
     * many messages waiting takes turns with the others: each progress after one of its entries
     * has been taken adds its next. So a poll may find fewer than have come, but never none.
     */
    SENNIT_QUEUE_FAIR = 1 << 1
};

/*
 * Replace the flags of a queue. This also works on the worker's own queue.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_queue_set_flags(sennit_queue *queue, uint32_t flags);

/*
 * Release a queue. Operations that were to end here run on, and their entries are discarded, with
 * any messages in them. Active messages are not: an id that was bound to the queue is unbound, and
 * those that wait in it go by their id's next binding.
 *
 * Ownership:  Takes the handle. It gives no buffer back.
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_INVALID: it is the worker's own queue.
 */
int32_t sennit_queue_release(sennit_queue *queue);

/*
 * Cancel the operations that are to end in a queue. Each is cancelled as by sennit_worker_cancel,
 * and those with SENNIT_OP_ASSURED are left out. Returns how many are still under way, and so still
 * have their buffers. Its time grows with the number of the worker's operations.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_queue_cancel(sennit_queue *queue);

/*
 * Add an entry of the caller's own to a queue. It goes behind those that wait, and ends waits as
 * any entry does. A record shorter than the library's is zero-extended.
 *
 * Errors:     SENNIT_ERR_INVALID: its `message` is not NULL.
 */
int32_t sennit_queue_add(sennit_queue *queue, const sennit_completion *entry, uint32_t stride);

/*
 * Take the entries of a queue, without blocking. Progresses the worker, then takes up to
 * `capacity`, oldest first. Returns how many. With a capacity of 0 it only progresses. In a fast
 * loop, a call that returns an entry may leave the progress to one of the next few.
 *
 * Ownership:  Gives the `message` of each entry that has one.
 * Errors:     Only the common ones.
 */
int32_t sennit_queue_poll(sennit_queue *queue, sennit_completion *out, uint32_t stride,
                          uint32_t capacity);

/*
 * Wait for at least one entry of a queue. It then acts as sennit_queue_poll.
 *
 * Ownership:  Gives the `message` of each entry that has one.
 * Threads:    As for sennit_worker_wait.
 * Errors:     Those of sennit_worker_wait.
 *             SENNIT_ERR_BAD_HANDLE: also if the queue is released meanwhile.
 *             SENNIT_ERR_INVALID: `capacity` is 0.
 */
int32_t sennit_queue_wait(sennit_queue *queue, sennit_completion *out, uint32_t stride,
                          uint32_t capacity, int64_t timeout_ns);

/*
 * Create a counter. It has two values, successes and errors, which start at 0.
 *
 * Ownership:  Gives a counter, for sennit_counter_release. It ends with its worker at the latest.
 * Errors:     Only the common ones.
 */
int32_t sennit_counter_create(sennit_worker *worker, sennit_counter **counter);

/*
 * Release a counter. Operations that were to step it run on.
 *
 * Ownership:  Takes the handle. It gives no buffer back.
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_counter_release(sennit_counter *counter);

/*
 * Read a counter. Progresses the worker first. Either pointer may be NULL.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_counter_read(sennit_counter *counter, uint64_t *successes, uint64_t *errors);

/*
 * Add to both values of a counter.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_counter_add(sennit_counter *counter, uint64_t successes, uint64_t errors);

/*
 * Set the values of a counter. A NULL pointer leaves that value as it is.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_counter_set(sennit_counter *counter, const uint64_t *successes,
                           const uint64_t *errors);

/*
 * Wait until the successes of a counter reach a threshold.
 *
 * Threads:    As for sennit_worker_wait.
 * Errors:     Those of sennit_worker_wait.
 *             SENNIT_ERR_COUNTER: the threshold is not reached, and there are errors that no read
 *               or wait has reported yet.
 *             SENNIT_ERR_BAD_HANDLE: also if the counter is released meanwhile.
 */
int32_t sennit_counter_wait(sennit_counter *counter, uint64_t threshold, int64_t timeout_ns);

/* ---- Endpoints and listeners -------------------------------------------------------------- */

enum sennit_endpoint_option_flag {
    /*
     * For sennit_endpoint_connect: if this side's connection is the one that is made, the peer
     * gets the private data. See sennit_endpoint_private_data.
     */
    SENNIT_CONNECT_INTRODUCE = 1 << 8
};

typedef struct sennit_endpoint_options {
    uint32_t size;
    uint32_t flags;
    /* Reported as `source_value`. Zero leaves the value of an existing endpoint as it is. */
    uint64_t value;
    /* Where SENNIT_KIND_ENDPOINT_DOWN goes. The default is the worker's own queue. */
    sennit_queue *queue;
    /* For the other side of a listener's connection, up to max_private_data bytes. */
    const void *private_data;
    uint64_t private_size;
    /* How long connecting may take. The default is the setting connect_timeout. */
    int64_t timeout_ns;
} sennit_endpoint_options;

/*
 * Connect to the worker with an address. That may be the caller's own. There is one endpoint for
 * each pair of workers, whichever side connected: connecting again returns it, and after a close or
 * a failure makes a new one.
 *
 * The endpoint is usable at once: operations wait while it connects. If it cannot, it ends as
 * SENNIT_ERR_UNREACHABLE, SENNIT_ERR_REJECTED, SENNIT_ERR_AUTHENTICATION or SENNIT_ERR_TIMED_OUT,
 * or as SENNIT_ERR_UNSUPPORTED if the two sides share no wire version.
 *
 * Ownership:  Gives one reference, for sennit_endpoint_release.
 * Errors:     SENNIT_ERR_BAD_ADDRESS: it is damaged, of another length, or of an unknown format
 *               version.
 *             SENNIT_ERR_INVALID: the options have private data, and no SENNIT_CONNECT_INTRODUCE.
 *             SENNIT_ERR_UNSUPPORTED: the context has certificates, which work only through a
 *               listener, and the address is another worker's.
 */
int32_t sennit_endpoint_connect(sennit_worker *worker, const void *address, uint32_t length,
                                const sennit_endpoint_options *options, sennit_endpoint **endpoint);

/*
 * Connect to a listener. This always makes a new endpoint, which otherwise behaves as that of
 * sennit_endpoint_connect. `host` is an IPv4 or IPv6 address or a name. Within a host the
 * connection moves to shared memory. With certificates, the listener's must be for `host`, unless
 * the setting tls_server_name says otherwise.
 *
 * Ownership:  Gives one reference, for sennit_endpoint_release.
 * Threads:    Follows the worker's mode. Blocks, with no lock held, while a name is looked up.
 * Errors:     SENNIT_ERR_BAD_ADDRESS: `host` is empty, includes a port, or does not resolve.
 *             SENNIT_ERR_INVALID: `port` is not from 1 to 65535.
 *             SENNIT_ERR_TOO_LARGE: the private data is past max_private_data.
 *             SENNIT_ERR_UNSUPPORTED: TCP does not work on this host.
 *             SENNIT_ERR_NO_RESOURCE, SENNIT_ERR_SYSTEM: a system call failed during the look-up.
 */
int32_t sennit_endpoint_dial(sennit_worker *worker, const char *host, uint32_t port,
                             const sennit_endpoint_options *options, sennit_endpoint **endpoint);

/*
 * Keep an endpoint. One that the peer made by address belongs to the worker, until the first
 * progress after its SENNIT_KIND_ENDPOINT_DOWN has been polled: retain it to use its handle for
 * longer.
 *
 * Ownership:  Gives one reference, for sennit_endpoint_release.
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_endpoint_retain(sennit_endpoint *endpoint);

/*
 * Release a reference to an endpoint. When the last goes, and it does not belong to the worker, the
 * handle is stale and the endpoint closes gracefully in the background. If that gives up on sends
 * that had succeeded, the worker's close or destruction says so.
 *
 * Ownership:  Takes one reference. It gives no buffer back.
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_INVALID: the caller has no reference, since the endpoint is only the
 *               worker's.
 */
int32_t sennit_endpoint_release(sennit_endpoint *endpoint);

/*
 * Close an endpoint gracefully. It closes both directions: refuses new sends, finishes those under
 * way, and ends when the peer has acknowledged them all. Once its own sends are done, it fails the
 * peer's that still wait for a match. It cannot be cancelled, but the endpoint can be aborted.
 *
 * A timeout of 0 lets it take as long as its transfers keep moving. It then gives up after the
 * setting close_timeout with no headway, or three times that while bytes that were sent have not
 * reached the peer's host.
 *
 * Ownership:  The handle must still be released.
 * Errors:     The endpoint's status, if it has ended or this side is already closing it.
 * Completion: SENNIT_KIND_CLOSE. On failure, `size` is the number of bytes that it gave up on.
 *             SENNIT_ERR_TIMED_OUT: time ran out, and what was left has failed in the same way.
 */
int32_t sennit_endpoint_close(sennit_endpoint *endpoint, int64_t timeout_ns,
                              const sennit_op_options *options, uint64_t token);

/*
 * End an endpoint and its operations at once. They end before it returns: as SENNIT_ERR_CANCELLED
 * where they had not started, or else as SENNIT_ERR_ABORTED. May be repeated.
 *
 * Ownership:  The handle must still be released.
 * Errors:     Only the common ones.
 */
int32_t sennit_endpoint_abort(sennit_endpoint *endpoint);

/*
 * Check that the peer is alive. Ends when the endpoint is connected and that is shown. At the
 * default level the word of the peer's kernel or device is enough; at SENNIT_LEVEL_DELIVERED, and
 * always on ud and udp, its worker must answer.
 *
 * Errors:     The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_INVALID: the level is SENNIT_LEVEL_MATCHED.
 * Completion: SENNIT_KIND_CHECK.
 */
int32_t sennit_endpoint_check(sennit_endpoint *endpoint, const sennit_op_options *options,
                              uint64_t token);

/*
 * Set the value that completions report for an endpoint. It is their `source_value`, also in the
 * entries that already wait in queues.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_endpoint_set_value(sennit_endpoint *endpoint, uint64_t value);

enum sennit_endpoint_state {
    SENNIT_STATE_CONNECTING = 0,
    SENNIT_STATE_OPEN = 1,
    SENNIT_STATE_CLOSING = 2,
    SENNIT_STATE_ENDED = 3
};

enum sennit_endpoint_flag {
    /*
     * The peer's receive_budget is spent, and no send waits its turn. A send would now leave as an
     * envelope alone, while an inject may be refused until the peer receives something.
     */
    SENNIT_ENDPOINT_ENVELOPES_ONLY = 1 << 0,
    /* It has connected, and its bytes travel in TLS. On shm they need not, and this is not set. */
    SENNIT_ENDPOINT_ENCRYPTED = 1 << 1,
    /* It failed as SENNIT_ERR_UNREACHABLE, and the host said that nothing listens at a TCP port. */
    SENNIT_ENDPOINT_PORT_CLOSED = 1 << 2
};

typedef struct sennit_endpoint_info {
    uint32_t size;
    uint32_t flags;
    uint32_t state;
    /* Why it ended, and the detail for sennit_worker_explain. */
    int32_t status;
    uint32_t detail;

    uint32_t reserved;
    /* Reported as `source_value`. */
    uint64_t value;
    /* As in the peer's sennit_worker_info, or 0 while that is unknown. */
    uint64_t peer_identity;
    /* Empty until it has connected. */
    char transport[16];
    /* Empty until an address or the peer has told it. */
    char peer_name[64];
    /*
     * The numeric address and port of the other end: the listener that was dialled, the client that
     * was accepted, or else the far end of a TCP connection. Otherwise they are empty and 0.
     */
    char peer_host[68];
    uint32_t peer_port;
} sennit_endpoint_info;

/*
 * Describe an endpoint. This and the other calls that describe one also work after it has ended.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_endpoint_query(sennit_endpoint *endpoint, sennit_endpoint_info *info);

enum sennit_path_flag {
    /* This side sends messages by it, and all else that is not striped. */
    SENNIT_PATH_CARRIES_MESSAGES = 1 << 0,
    /* It does not answer, or has failed. It is used again when it comes back. */
    SENNIT_PATH_DOWN = 1 << 1
};

/* One of the connections over which an endpoint stripes its large transfers. */
typedef struct sennit_path_info {
    uint32_t size;
    uint32_t flags;
    /* The bytes of stripes alone. Those that RDMA devices move count only at the side that asks. */
    uint64_t bytes_sent;
    uint64_t bytes_received;
    /* As measured by this side's stripes, and the least that the kernel has seen. 0 if unknown. */
    uint64_t bytes_per_second;
    uint64_t round_trip_ns;
    /* This side's interface or RDMA port, and the peer's "host:port". Either may be empty. */
    char device[32];
    char peer[72];
} sennit_path_info;

/*
 * Describe one path of an endpoint. `index` counts from 0. An open endpoint has one; others are
 * made in the background once a large transfer wants them. If one fails, what was in flight on it
 * goes again on another, and the endpoint ends only with the last.
 *
 * Errors:     SENNIT_ERR_NOT_FOUND: `index` is past the last.
 */
int32_t sennit_endpoint_path(sennit_endpoint *endpoint, uint32_t index, sennit_path_info *info);

/*
 * Describe an endpoint in words. Names the peer, the state, the transport, why each faster one was
 * passed over, and the paths.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_endpoint_describe(sennit_endpoint *endpoint, char *text, uint32_t capacity);

/*
 * Give the name in the peer's certificate. That is the subject's common name or, without one, the
 * first alternative name that is a host, a URI or a mail address. Bytes that are not printable are
 * escaped. It is empty until this side has verified a certificate.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_endpoint_verified_name(sennit_endpoint *endpoint, char *text, uint32_t capacity);

/*
 * Give what the listener's side sent when it accepted or rejected. It is empty until then. If the
 * peer connected by address, this is what it sent with SENNIT_CONNECT_INTRODUCE.
 *
 * Errors:     SENNIT_ERR_TOO_SMALL: `capacity` is less than its length.
 */
int32_t sennit_endpoint_private_data(sennit_endpoint *endpoint, void *blob, uint32_t capacity);

/*
 * Give the totals of one endpoint.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_endpoint_stats(sennit_endpoint *endpoint, sennit_stats *stats);

enum sennit_listener_flag {
    /*
     * Raise no request, but reject each with the worker's compact address as private data. Whoever
     * reaches the port can then connect by that address. It opens the worker's ports.
     */
    SENNIT_LISTENER_GIVE_ADDRESS = 1 << 8
};

typedef struct sennit_listener_options {
    uint32_t size;
    uint32_t flags;
    /* Where SENNIT_KIND_CONNECTION_REQUEST goes, and its token. */
    sennit_queue *queue;
    uint64_t token;
} sennit_listener_options;

/*
 * Listen on a host and port. Binds exactly `host`: "0.0.0.0" is every IPv4 address, "::" every IPv6
 * address, NULL or "" both, and a name the first of its addresses that this host has. Port 0 picks
 * a free one, within the setting ports. Each client raises SENNIT_KIND_CONNECTION_REQUEST. The
 * endpoints of a listener that is bound to one address use no other network address.
 *
 * Ownership:  Gives a listener, for sennit_listener_release. It ends with its worker at the latest.
 * Threads:    Follows the worker's mode. Blocks, with no lock held, while a name is looked up.
 * Errors:     SENNIT_ERR_BAD_ADDRESS: `host` does not resolve, or is not this host's.
 *             SENNIT_ERR_ADDRESS_IN_USE: the port is taken.
 *             SENNIT_ERR_BAD_SETTING: the context checks certificates, but has none of its own.
 *             SENNIT_ERR_INVALID: `port` is past 65535.
 *             SENNIT_ERR_UNSUPPORTED: TCP does not work on this host.
 *             SENNIT_ERR_NO_RESOURCE, SENNIT_ERR_SYSTEM: a system call failed, as it does for a
 *               privileged port.
 */
int32_t sennit_listener_create(sennit_worker *worker, const char *host, uint32_t port,
                               const sennit_listener_options *options, sennit_listener **listener);

/*
 * Stop listening. The port is free on return. Accepted endpoints, and requests already raised, are
 * not affected.
 *
 * Ownership:  Takes the handle.
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_listener_release(sennit_listener *listener);

typedef struct sennit_listener_info {
    uint32_t size;
    uint32_t port;
    /* The numeric address that was bound. */
    char host[64];
} sennit_listener_info;

/*
 * Give the host and port of a listener.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_listener_query(sennit_listener *listener, sennit_listener_info *info);

/*
 * Give the name in a client's certificate, before accepting it. See sennit_endpoint_verified_name.
 * It is empty without the setting tls_client_auth.
 *
 * Ownership:  The request stays the caller's.
 * Errors:     SENNIT_ERR_INVALID: the message is not a connection request.
 *             SENNIT_ERR_BAD_HANDLE: also if its worker has been destroyed.
 */
int32_t sennit_listener_verified_name(sennit_message *request, char *text, uint32_t capacity);

/*
 * Accept a connection request. If the client has gone, this still succeeds and the endpoint is
 * reported down. The options' timeout is not used.
 *
 * Ownership:  Takes the request, and gives one reference, for sennit_endpoint_release.
 * Errors:     SENNIT_ERR_INVALID: the message is not a connection request.
 *             SENNIT_ERR_TOO_LARGE: the private data is past max_private_data.
 */
int32_t sennit_listener_accept(sennit_message *request, const sennit_endpoint_options *options,
                               sennit_endpoint **endpoint);

/*
 * Reject a connection request. The client's endpoint ends as SENNIT_ERR_REJECTED. Releasing the
 * request does the same, with no private data.
 *
 * Ownership:  Takes the request.
 * Errors:     SENNIT_ERR_INVALID: the message is not a connection request.
 *             SENNIT_ERR_TOO_LARGE: the private data is past max_private_data.
 */
int32_t sennit_listener_reject(sennit_message *request, const void *private_data,
                               uint32_t private_size);

/* ---- Tagged messages ---------------------------------------------------------------------- */

/*
 * Send a tagged message.
 *
 * Ownership:  The library has `data` until the completion.
 * Errors:     The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_TOO_LARGE: it is forced eager, and past the peer's limit for that.
 * Completion: SENNIT_KIND_TAG_SEND, at the level asked for. A message that the receiver truncates
 *             is a success here.
 *             SENNIT_ERR_DECLINED: the receiver dropped the message while this side waited for it.
 *             SENNIT_ERR_CLOSED: the peer closed while the message still waited for it.
 *             SENNIT_ERR_TOO_LARGE: as above, if it was posted before the endpoint had connected.
 */
int32_t sennit_tag_send(sennit_endpoint *to, uint64_t tag, const void *data, uint64_t size,
                        const sennit_op_options *options, uint64_t token);

/*
 * Receive a tagged message. Takes the earliest whose tag equals `tag` in the bits set in `mask`,
 * from one endpoint or, with NULL, from any. An endpoint that has ended fails the receives directed
 * at it, but for those that a message which had arrived can satisfy.
 *
 * A receive from any source does not wait on one peer while another's message is whole. If its
 * payload has stood still for 20 ms, it takes that other message, and zeros what had come into its
 * buffer. The first goes on arriving in the library's memory, and then waits in its place; a later
 * one of its endpoint does not overtake it. With SENNIT_OP_WHOLE and no buffer, the receive does so
 * after 2 ms, even if the payload moves. It keeps a message that does not fit its buffer, that goes
 * to a GPU, or that a later receive or probe has gone past. It also keeps one that a probe has
 * reported, unless it has SENNIT_OP_WHOLE and no buffer, and the payload stands still.
 *
 * A large message that comes for a cancelled receive, and that no other takes within 100 ms, is
 * fetched if receive_budget has room. So its send ends, and it waits here to be received. While a
 * message is fetched in either way, receives and probes act as if it had not arrived.
 *
 * Ownership:  The library has `buffer` until the completion. With SENNIT_OP_CLAIM or
 *             SENNIT_OP_ALLOCATE, the completion gives a message.
 * Errors:     The endpoint's status, if `from` has ended and no message of its own matches.
 *             SENNIT_ERR_INVALID: a claim or a library-owned receive has a buffer.
 * Completion: SENNIT_KIND_TAG_RECV, with the source, tag and size; and see SENNIT_OP_MULTI.
 *             SENNIT_ERR_TRUNCATED: the message was longer, and has filled the buffer. One past the
 *               limit of SENNIT_OP_ALLOCATE is dropped whole.
 *             SENNIT_ERR_NO_MEMORY: the library could not provide for the message, which stays
 *               receivable.
 */
int32_t sennit_tag_recv(sennit_worker *worker, sennit_endpoint *from, uint64_t tag, uint64_t mask,
                        void *buffer, uint64_t size, const sennit_op_options *options,
                        uint64_t token);

/*
 * Cancel a tagged receive, even one that is under way. If it has SENNIT_OP_WHOLE, it ends as
 * SENNIT_ERR_CANCELLED, and its message goes on arriving, to be received again in order. Returns as
 * sennit_worker_cancel does. A few cannot be ended so, such as one whose buffer an RDMA device is
 * writing: put back the message of its completion.
 *
 * Ownership:  The buffer comes back with the completion, as always.
 * Errors:     Only the common ones.
 */
int32_t sennit_tag_abandon(sennit_worker *worker, uint64_t operation);

/*
 * Look for a tagged message. Progresses the worker, and looks for the message that such a receive
 * would take. Returns 1 and describes it in `out`, or returns 0. `flags` may have
 * SENNIT_OP_SECOND_SPACE, and one of SENNIT_OP_CLAIM and SENNIT_OP_DISCARD. With neither, such a
 * receive that comes next takes that very message, however slowly its payload comes.
 *
 * Ownership:  With SENNIT_OP_CLAIM, gives the `message` in `out`.
 * Errors:     SENNIT_ERR_INVALID: there are other flags, or a claim's stride does not include
 *               `message`.
 */
int32_t sennit_tag_probe(sennit_worker *worker, sennit_endpoint *from, uint64_t tag, uint64_t mask,
                         uint32_t flags, sennit_completion *out, uint32_t stride);

/* ---- Active messages ---------------------------------------------------------------------- */

enum sennit_callback_result {
    /* The library releases the message. */
    SENNIT_CALLBACK_DONE = 0,
    /* The user now owns the message. */
    SENNIT_CALLBACK_KEEP = 1
};

/*
 * Runs at the end of a progress, one at a time and in order of arrival, with no lock held. It may
 * call the library, but may not wait on or destroy its worker. It may consume the message itself,
 * and then its result does not matter.
 */
typedef int32_t (*sennit_callback)(void *argument, const sennit_completion *arrival);

typedef struct sennit_binding_options {
    uint32_t size;
    /* SENNIT_OP_COUNTER_ONLY, for notifications; or SENNIT_OP_DISCARD, with nothing else. */
    uint32_t flags;
    /* A queue or a callback. The default is the worker's own queue. */
    sennit_queue *queue;
    sennit_callback callback;
    void *argument;
    /* Stepped at each arrival. */
    sennit_counter *counter;
    /* Reported in each arrival. */
    uint64_t token;
} sennit_binding_options;

/*
 * Say where active messages or notifications go. Applies to arrivals of `kind` (SENNIT_KIND_AM or
 * SENNIT_KIND_NOTIFICATION) with this id (0 to 65535), and replaces any earlier binding. Without
 * one, active messages are held, within the budgets, for the binding that comes; and notifications
 * go to the worker's own queue. A binding with SENNIT_OP_DISCARD counts and drops them.
 *
 * Ownership:  The callback and its argument must stay valid until they are replaced or unbound, or
 *             the worker is destroyed.
 * Threads:    Follows the worker's mode. On return the earlier callback is not running in another
 *             thread, and will not be called again.
 * Errors:     SENNIT_ERR_INVALID: the kind or the id is not allowed; the options have more than one
 *               of a queue, a callback and SENNIT_OP_COUNTER_ONLY; or that flag lacks a counter or
 *               is for active messages.
 */
int32_t sennit_worker_bind(sennit_worker *worker, uint32_t kind, uint32_t id,
                           const sennit_binding_options *options);

/*
 * Remove the binding of an id. It is no error if there is none.
 *
 * Threads:    As for sennit_worker_bind.
 * Errors:     SENNIT_ERR_INVALID: the kind or the id is not allowed.
 */
int32_t sennit_worker_unbind(sennit_worker *worker, uint32_t kind, uint32_t id);

/*
 * Send an active message. It arrives as SENNIT_KIND_AM, once the peer has bound `id`. Unless the
 * sender forces eager, a payload of any size may arrive as SENNIT_COMPLETION_RENDEZVOUS: that is
 * also how it waits when the receiver's budget is spent.
 *
 * Ownership:  The library has `data` until the completion. The header is copied.
 * Errors:     Those of sennit_tag_send.
 *             SENNIT_ERR_INVALID: `id` is past 65535.
 *             SENNIT_ERR_TOO_LARGE: the header is past max_am_header.
 * Completion: SENNIT_KIND_AM_SEND, and otherwise as for sennit_tag_send. An id that is bound with
 *             SENNIT_OP_DISCARD declines.
 */
int32_t sennit_am_send(sennit_endpoint *to, uint32_t id, const void *header, uint32_t header_size,
                       const void *data, uint64_t size, const sennit_op_options *options,
                       uint64_t token);

/* ---- Messages that the user owns ---------------------------------------------------------- */

/*
 * Receive the payload of a message that the caller owns. It is a claimed, active or library-owned
 * one.
 *
 * Ownership:  Takes the message, except with SENNIT_OP_KEEP. The library has `buffer` until the
 *             completion. With SENNIT_OP_ALLOCATE, the completion gives a new message, with the
 *             same header; if the old one was a call, so is that.
 * Errors:     The endpoint's status, if it closed or ended with the payload still at the sender.
 *             SENNIT_ERR_INVALID: the message is a connection request, a library-owned receive has
 *               a buffer, or the payload was fetched or passed up before.
 *             SENNIT_ERR_BAD_HANDLE: also if its worker has been destroyed.
 * Completion: SENNIT_KIND_MESSAGE_RECV, with the source, tag and size.
 *             SENNIT_ERR_TRUNCATED: as for sennit_tag_recv.
 */
int32_t sennit_message_recv(sennit_message *message, void *buffer, uint64_t size,
                            const sennit_op_options *options, uint64_t token);

/*
 * Return a tagged message to matching. It takes its arrival position again. One that its sender has
 * cancelled meanwhile, or whose payload can no longer come, is dropped.
 *
 * Ownership:  Takes the message.
 * Errors:     SENNIT_ERR_INVALID: it is not a tagged message.
 *             SENNIT_ERR_BAD_HANDLE: also if its worker has been destroyed.
 */
int32_t sennit_message_put_back(sennit_message *message);

/*
 * Have an active message come again once its payload is here. This is for one that arrived as
 * SENNIT_COMPLETION_RENDEZVOUS, so that the caller can serve other peers while it comes. The later
 * messages of its endpoint and id, also those in the queue, come after it. The payloads of one id
 * are fetched as receive_budget allows. If the endpoint ends first, the message is dropped.
 *
 * Ownership:  Takes the message.
 * Errors:     SENNIT_ERR_INVALID: it is no such message, or its id is not bound to a queue alone.
 *             SENNIT_ERR_TOO_LARGE: it is past the setting message_limit, or past receive_budget
 *               and more than the process can allocate.
 *             SENNIT_ERR_BAD_HANDLE: also if its worker has been destroyed.
 */
int32_t sennit_message_prefetch(sennit_message *message);

/*
 * Free a message. A sender that still waits for it gets SENNIT_ERR_DECLINED. This works after the
 * worker is gone.
 *
 * Ownership:  Takes the message, with its `header` and `data`.
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_message_release(sennit_message *message);

/* ---- Calls -------------------------------------------------------------------------------- */

/*
 * Send a request, and receive its reply. The request arrives as an active message with this id and
 * the flag SENNIT_COMPLETION_CALL. Any number of calls may be under way, and they end in any order.
 *
 * Callers take turns. A few of one endpoint's calls to an id are offered to the peer's program at a
 * time, in the order posted, so later messages may overtake the rest. None is offered while the
 * caller leaves more replies untaken than a quarter of the peer's receive_budget, unless the peer
 * has calls of its own to the caller and is refused credit.
 *
 * Cancelling a call frees both sides. The peer drops the request unless its program has taken it.
 * A large request or reply stops where it is, and the peer's fetch or reply fails as
 * SENNIT_ERR_CANCELLED. The call ends at once, or as soon as its buffers are free: a request that
 * the peer can read for itself, as on shm and RDMA, waits for the peer's worker, and what a device
 * or a path has begun runs on. The end of the endpoint does the same as cancelling, and a close
 * does not wait for a reply.
 *
 * Ownership:  The library has `data` until the completion, which gives the reply as a message. The
 *             header is copied.
 * Errors:     Those of sennit_am_send.
 * Completion: SENNIT_KIND_CALL, with the reply's `data`, `size` and `immediate`. `tag` is the id.
 *             SENNIT_ERR_CALL_FAILED: the peer answered with sennit_call_fail. `immediate` is its
 *               code, and sennit_worker_explain gives its text.
 *             SENNIT_ERR_DECLINED: the peer dropped the call with no answer.
 *             SENNIT_ERR_CANCELLED: the peer may have served it even so.
 *             SENNIT_ERR_TOO_LARGE: the reply is past the setting message_limit, and is dropped.
 *             SENNIT_ERR_NO_MEMORY: the library could not provide for the reply, which is dropped.
 *             SENNIT_ERR_UNSUPPORTED: the peer runs release 1.0.
 */
int32_t sennit_call(sennit_endpoint *to, uint32_t id, const void *header, uint32_t header_size,
                    const void *data, uint64_t size, const sennit_op_options *options,
                    uint64_t token);

/*
 * Answer a call with a reply. A call takes one answer. If it is released with none, its caller gets
 * SENNIT_ERR_DECLINED. A payload of the call that has not been fetched by now is passed up.
 *
 * A large reply ends only when the caller's worker has taken it or given the call up, so a server
 * should go on without waiting for it.
 *
 * A server that is sure to progress again soon, as an event loop is, can give SENNIT_OP_MORE to
 * every reply. Small replies to one peer that follow each other quickly then share writes. A poll
 * of a queue with SENNIT_QUEUE_FAIR leaves them waiting if it finds an entry, and the latest
 * progress was less than 250 microseconds ago.
 *
 * Ownership:  The call stays the caller's, and must still be released. The library has `data` until
 *             the completion.
 * Errors:     The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_CANCELLED: the peer has given the call up.
 *             SENNIT_ERR_INVALID: the message is no call, or has been answered.
 *             SENNIT_ERR_TOO_LARGE: as for sennit_tag_send.
 *             SENNIT_ERR_BAD_HANDLE: also if its worker has been destroyed.
 * Completion: SENNIT_KIND_REPLY, once the buffer is reusable.
 *             SENNIT_ERR_CANCELLED, SENNIT_ERR_DECLINED: the peer gave the call up meanwhile.
 */
int32_t sennit_call_reply(sennit_message *call, const void *data, uint64_t size,
                          const sennit_op_options *options, uint64_t token);

/*
 * Answer a call with an error. It makes no completion. The code and the text are the program's own.
 * The text may be NULL, is cut to 480 bytes, and arrives with what is not printable escaped.
 *
 * Ownership:  The call stays the caller's, and must still be released. The text is copied.
 * Errors:     Those of sennit_call_reply.
 */
int32_t sennit_call_fail(sennit_message *call, uint64_t code, const char *text);

/* ---- Loans -------------------------------------------------------------------------------- */

/*
 * Borrow a buffer to fill and send. On shm the receiver's message is then that very memory, so
 * nothing is copied, whatever the size. Elsewhere it is an ordinary send from memory that is
 * already registered. The buffer starts on a page, and holds zeros or what earlier messages left in
 * it.
 *
 * An endpoint lends from a pool, in powers of two from 4 KiB. While the peer keeps loan_limit bytes
 * of sent loans, further ones are copied like any other send.
 *
 * Ownership:  Gives a loan, which is a message that has not been sent. Send it with one of the next
 *             two calls, or free it with sennit_message_release. `data` is valid until then, even
 *             after the worker is gone.
 * Errors:     The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_TOO_LARGE: `size` is past the setting loan_limit.
 *             SENNIT_ERR_NO_RESOURCE: the loans that are unsent or being sent would exceed it.
 */
int32_t sennit_endpoint_loan(sennit_endpoint *endpoint, uint64_t size, sennit_message **loan,
                             void **data);

/*
 * Send the first `size` bytes of a loan as a tagged message. It goes to the endpoint that it came
 * from. A receive with SENNIT_OP_ALLOCATE or SENNIT_OP_CLAIM gets it with no copy, and keeps it
 * even if the sender dies. Of the flags of a send, SENNIT_OP_IMMEDIATE, SENNIT_OP_SECOND_SPACE and
 * SENNIT_OP_INJECT apply. An inject may have any size.
 *
 * Ownership:  Takes the loan, however the operation ends. Its memory must not be touched again.
 * Errors:     The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_INVALID: the message is no loan.
 *             SENNIT_ERR_OUT_OF_BOUNDS: `size` is more than was borrowed.
 *             SENNIT_ERR_UNSUPPORTED: it is an inject, and this loan would have to be copied.
 *             SENNIT_ERR_BAD_HANDLE: also if its worker has been destroyed.
 * Completion: As for sennit_tag_send.
 */
int32_t sennit_loan_tag_send(sennit_message *loan, uint64_t tag, uint64_t size,
                             const sennit_op_options *options, uint64_t token);

/*
 * Send the first `size` bytes of a loan as an active message. The arrival's `data` is the loan.
 *
 * Ownership:  As for sennit_loan_tag_send. The header is copied.
 * Errors:     Those of sennit_loan_tag_send and of sennit_am_send.
 * Completion: As for sennit_am_send.
 */
int32_t sennit_loan_am_send(sennit_message *loan, uint32_t id, const void *header,
                            uint32_t header_size, uint64_t size, const sennit_op_options *options,
                            uint64_t token);

/* ---- Streams ------------------------------------------------------------------------------ */

/*
 * Send bytes on the stream of an endpoint. Each endpoint has one ordered byte stream each way,
 * which is independent of its messages.
 *
 * Ownership:  The library has `data` until the completion.
 * Errors:     The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_CLOSED: this side has ended its stream with SENNIT_OP_END.
 * Completion: SENNIT_KIND_STREAM_SEND, once the buffer is reusable. `size` says how much went, also
 *             on failure.
 *             SENNIT_ERR_CLOSED: the peer closed while the bytes still waited for it.
 */
int32_t sennit_stream_send(sennit_endpoint *to, const void *data, uint64_t size,
                           const sennit_op_options *options, uint64_t token);

/*
 * Receive bytes from the stream of an endpoint. Ends as soon as it has any, or with
 * SENNIT_OP_WAIT_ALL when the buffer is full. What had arrived can be read after the stream or its
 * endpoint has ended.
 *
 * Ownership:  The library has `buffer` until the completion.
 * Errors:     The endpoint's status, if it has ended and all has been read.
 *             SENNIT_ERR_CLOSED: the peer has ended its stream, and all has been read.
 * Completion: SENNIT_KIND_STREAM_RECV. `size` says how much it got, also on failure.
 *             SENNIT_ERR_CLOSED: the peer ended its stream first.
 */
int32_t sennit_stream_recv(sennit_endpoint *from, void *buffer, uint64_t size,
                           const sennit_op_options *options, uint64_t token);

/* ---- Regions and keys --------------------------------------------------------------------- */

enum sennit_right {
    SENNIT_RIGHT_READ = 1 << 0,
    SENNIT_RIGHT_WRITE = 1 << 1,
    SENNIT_RIGHT_ATOMIC = 1 << 2
};

enum sennit_region_flag {
    /*
     * The context's RDMA device applies the region's atomics, with no progress at the target. They
     * are not atomic against the CPU's, so the region takes only those of sennit_atomic, and only
     * through that device: any other is SENNIT_ERR_UNSUPPORTED, as is this flag without such a
     * device. The memory must start at a multiple of 8. Only 64-bit add and compare-and-swap take
     * one round trip, and a 32-bit word's aligned 8 bytes must all be in the region.
     */
    SENNIT_REGION_DEVICE_ATOMICS = 1 << 0,
    /*
     * As SENNIT_OP_CUDA and SENNIT_OP_DETECT_MEMORY, for sennit_region_register alone. Atomics on a
     * GPU's memory are atomic against other Sennit atomics, but not against its kernels.
     */
    SENNIT_REGION_CUDA = 1 << 1,
    SENNIT_REGION_DETECT_MEMORY = 1 << 2,
    /*
     * For sennit_region_allocate alone: a forked child shares the memory. After a fork, its pages
     * outlast the release until every child and peer has unmapped them.
     */
    SENNIT_REGION_INHERITABLE = 1 << 3,
    /* A key that is made from its name takes addresses in this process in place of offsets. */
    SENNIT_REGION_BY_ADDRESS = 1 << 8,
    /* It may have the atomic right wherever it starts. The target checks each atomic's address. */
    SENNIT_REGION_ANY_ALIGNMENT = 1 << 9,
    /*
     * On RDMA, the receiver of a large message from it reads that in place, with no copy and no
     * registration. Any such receiver could then read all of the region, until it is released.
     */
    SENNIT_REGION_PEERS_MAY_READ = 1 << 10
};

typedef struct sennit_region_options {
    uint32_t size;
    uint32_t flags;
    /* SENNIT_RIGHT_ bits. The default is all of them. */
    uint32_t rights;
} sennit_region_options;

/*
 * Open the caller's memory to peers. The holders of its keys reach it through any worker of the
 * context.
 *
 * Ownership:  Gives a region, for sennit_region_release. The memory stays the caller's, and must
 *             stay valid until that returns.
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_MISALIGNED: with the atomic right `data` is not a multiple of 4, or with
 *               SENNIT_REGION_DEVICE_ATOMICS of 8.
 *             SENNIT_ERR_TOO_LARGE: `size` is 2^62 or more.
 *             SENNIT_ERR_INVALID, SENNIT_ERR_UNSUPPORTED: the memory or the device is not what a
 *               flag needs, or both memory flags are set.
 *             SENNIT_ERR_NO_RESOURCE, SENNIT_ERR_SYSTEM: a system call or the GPU's driver failed.
 */
int32_t sennit_region_register(sennit_context *context, void *data, uint64_t size,
                               const sennit_region_options *options, sennit_region **region);

/*
 * Allocate memory that is open to peers. It is zeroed and page-aligned, and peers on this host map
 * it; sennit_region_query gives its place. Each such region holds one descriptor until it is
 * revoked. By default a forked child does not inherit the memory.
 *
 * Ownership:  Gives a region, for sennit_region_release, which frees the memory.
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_TOO_LARGE: `size` is 2^62 or more.
 *             SENNIT_ERR_NO_MEMORY: the kernel would refuse as much to malloc.
 *             SENNIT_ERR_UNSUPPORTED: a flag asks for GPU memory, or for device atomics with no
 *               such device.
 *             SENNIT_ERR_NO_RESOURCE, SENNIT_ERR_SYSTEM: a system call failed.
 */
int32_t sennit_region_allocate(sennit_context *context, uint64_t size,
                               const sennit_region_options *options, sennit_region **region);

/*
 * Revoke every key to a region, and keep its memory. Waits for no peer. The region loses its rights
 * and its name, and every later access fails. A peer that has mapped allocated memory can still
 * reach it through a pointer, or by an access that had begun. A second call does nothing.
 *
 * Ownership:  The handle and allocated memory stay valid until sennit_region_release.
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_region_revoke(sennit_region *region);

/*
 * Revoke every key to a region, and release it. Waits for no peer. After it returns, no peer's
 * write reaches memory that this process can see. Allocated memory goes back to the system though
 * peers hold keys to it, unless one that runs release 1.0 has mapped it.
 *
 * Ownership:  Takes the handle, and frees allocated memory, which no operation here may still be
 *             using.
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_region_release(sennit_region *region);

typedef struct sennit_region_info {
    uint32_t size;
    uint32_t rights;
    void *data;
    uint64_t length;
    /* How many puts and atomics on it have stepped a `writes` counter of sennit_worker_serve. */
    uint64_t writes;
} sennit_region_info;

/*
 * Give the place, length and rights of a region.
 *
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_region_query(sennit_region *region, sennit_region_info *info);

/*
 * Pack a key to a region, to send to peers. It has some of the region's rights, or with 0 all of
 * them.
 *
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_DENIED: the region lacks one of the rights.
 *             SENNIT_ERR_CLOSED: it has been revoked.
 *             SENNIT_ERR_TOO_SMALL: `capacity` is less than its length.
 *             SENNIT_ERR_UNSUPPORTED, SENNIT_ERR_NO_RESOURCE, SENNIT_ERR_SYSTEM: with
 *               SENNIT_REGION_DEVICE_ATOMICS, the device could not register the memory.
 */
int32_t sennit_region_pack_key(sennit_region *region, uint32_t rights, void *blob,
                               uint32_t capacity);

/*
 * Make a packed key usable through an endpoint. This causes no traffic, so a revoked or foreign key
 * is accepted, and fails each operation. After an RDMA device has refused one, the endpoint goes on
 * only if both workers progress within connect_timeout.
 *
 * Ownership:  Gives a key, for sennit_key_release. It holds no reference to the endpoint, and ends
 *             with its worker at the latest.
 * Errors:     SENNIT_ERR_BAD_KEY: it is damaged, of another length, or of an unknown format
 *               version.
 */
int32_t sennit_key_unpack(sennit_endpoint *endpoint, const void *blob, uint32_t length,
                          sennit_key **key);

/*
 * Give a region a name by which peers reach it. It keeps the name until it is revoked. Any
 * connected peer that knows or guesses the name has all of the region's rights.
 *
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_ADDRESS_IN_USE: another region of the context has the name.
 *             SENNIT_ERR_INVALID: the region already has one.
 *             SENNIT_ERR_CLOSED: it has been revoked.
 */
int32_t sennit_region_publish(sennit_region *region, uint64_t name);

/*
 * Make a key to the peer's region with a name. It reaches whichever region has the name when an
 * access arrives. It is never mapped, and reports every right and the greatest length: the target
 * alone checks, and fails the operation. An atomic's offset must be a multiple of its width. Among
 * themselves, an endpoint's atomics and puts of up to max_inject bytes by such keys take effect in
 * the order posted.
 *
 * Ownership:  As for sennit_key_unpack.
 * Errors:     Only the common ones.
 */
int32_t sennit_key_from_name(sennit_endpoint *endpoint, uint64_t name, sennit_key **key);

typedef struct sennit_serve_options {
    uint32_t size;
    uint32_t flags;
    /* Stepped by each get that has been served, and by each array atomic that has results. */
    sennit_counter *reads;
    /* Stepped by each put that has landed, and by each other atomic. */
    sennit_counter *writes;
    /* SENNIT_RIGHT_ bits. An access that needs one of them fails as SENNIT_ERR_DENIED. */
    uint32_t refused_rights;
    uint32_t reserved;
} sennit_serve_options;

/*
 * Say how a worker serves the accesses that name a region. It applies to keys from
 * sennit_key_from_name, and replaces any earlier call. By default all are served and none counted.
 * A peer that runs release 1.0 may have a get of more than 4 MiB counted several times, and a put
 * that it stripes over several paths not at all.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_worker_serve(sennit_worker *worker, const sennit_serve_options *options);

/*
 * Release a key. Operations that use it run on.
 *
 * Ownership:  Takes the handle. It gives no buffer back.
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_key_release(sennit_key *key);

enum sennit_key_flag {
    /*
     * An access may end only when the target's worker progresses; on shm a get usually needs no
     * help. Even without this flag an atomic may need it, unless the region is mapped or has
     * SENNIT_REGION_DEVICE_ATOMICS; and so does an access from GPU memory that the RDMA device
     * cannot reach.
     */
    SENNIT_KEY_NEEDS_PROGRESS = 1 << 0,
    /* The region is mapped here, or will be at its first use; from then on it needs no progress. */
    SENNIT_KEY_MAPPABLE = 1 << 1
};

typedef struct sennit_key_info {
    uint32_t size;
    /* These can change when the endpoint connects and at first use. */
    uint32_t flags;
    /* SENNIT_RIGHT_ bits. */
    uint32_t rights;

    uint32_t reserved;
    uint64_t length;
} sennit_key_info;

/*
 * Describe a key.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_key_query(sennit_key *key, sennit_key_info *info);

/*
 * Give a direct pointer to the region of a key. It is writable with the write or atomic right.
 * Once the owner has released the region, the pointer is safe to use but may read zeros. What was
 * read through it is the owner's data if a later call of this still succeeds.
 *
 * Ownership:  The mapping is the key's: it is valid until that is released or its worker destroyed.
 * Errors:     The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_AGAIN: the mapping is on its way.
 *             SENNIT_ERR_NO_RESOURCE: one side has lacked descriptors or memory for it, through
 *               several tries. A later call tries again.
 *             SENNIT_ERR_UNSUPPORTED: there will be none.
 *             SENNIT_ERR_DENIED: the key lacks the read right.
 *             SENNIT_ERR_BAD_KEY: the mapped region has been revoked.
 */
int32_t sennit_key_pointer(sennit_key *key, void **pointer);

/* ---- One-sided access --------------------------------------------------------------------- */

/*
 * Write to a peer's region.
 *
 * Ownership:  The library has `data` until the completion.
 * Errors:     The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_DENIED: the key lacks the write right.
 *             SENNIT_ERR_OUT_OF_BOUNDS: the bytes are not all within the key's length.
 * Completion: SENNIT_KIND_PUT, once the bytes are in the target's memory or, on RDMA, its device.
 *               A flush says when the target can see them.
 *             SENNIT_ERR_BAD_KEY: the key is revoked or for another peer, or no region has its
 *               name.
 *             SENNIT_ERR_DENIED, SENNIT_ERR_OUT_OF_BOUNDS: the target refused a key made from a
 *               name.
 *             SENNIT_ERR_CLOSED: the peer closed before it could be notified.
 */
int32_t sennit_put(sennit_key *key, uint64_t offset, const void *data, uint64_t size,
                   const sennit_op_options *options, uint64_t token);

/*
 * Read from a peer's region.
 *
 * Ownership:  The library has `buffer` until the completion.
 * Errors:     The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_DENIED: the key lacks the read right.
 *             SENNIT_ERR_OUT_OF_BOUNDS: the bytes are not all within the key's length.
 * Completion: SENNIT_KIND_GET, once the bytes are in the buffer. It fails as sennit_put does.
 */
int32_t sennit_get(sennit_key *key, uint64_t offset, void *buffer, uint64_t size,
                   const sennit_op_options *options, uint64_t token);

/* One block of a batch. */
typedef struct sennit_extent {
    uint64_t local_offset;
    uint64_t remote_offset;
    uint64_t length;
} sennit_extent;

/*
 * Write many blocks to a peer's region, with one completion. All lie within one local buffer. One
 * bad extent refuses them all.
 *
 * Ownership:  The library has `data` until the completion. The extents are copied.
 * Errors:     Those of sennit_put.
 *             SENNIT_ERR_OUT_OF_BOUNDS: also if an extent is outside the buffer.
 *             SENNIT_ERR_TOO_LARGE: `count` is 2^32 or more.
 * Completion: SENNIT_KIND_PUT, and otherwise as for sennit_put.
 *             SENNIT_ERR_PARTIAL: it was cancelled under way, and made no notification. `size` says
 *               how many bytes were moved, in the order of the extents.
 */
int32_t sennit_put_batch(sennit_key *key, const void *data, uint64_t size,
                         const sennit_extent *extents, uint64_t count,
                         const sennit_op_options *options, uint64_t token);

/*
 * Read many blocks from a peer's region, with one completion. It mirrors sennit_put_batch.
 *
 * Ownership:  The library has `buffer` until the completion. The extents are copied.
 * Errors:     Those of sennit_put_batch, for the read right.
 * Completion: SENNIT_KIND_GET. It fails as sennit_put_batch does.
 */
int32_t sennit_get_batch(sennit_key *key, void *buffer, uint64_t size, const sennit_extent *extents,
                         uint64_t count, const sennit_op_options *options, uint64_t token);

enum sennit_atomic_code {
    SENNIT_ATOMIC_ADD = 1,
    SENNIT_ATOMIC_AND = 2,
    SENNIT_ATOMIC_OR = 3,
    SENNIT_ATOMIC_XOR = 4,
    SENNIT_ATOMIC_SWAP = 5,
    /* Stores `operand` if the word equals `compare`. */
    SENNIT_ATOMIC_COMPARE_SWAP = 6,
    /* Add this to any of the above for a 32-bit word. Its operands are cut to 32 bits. */
    SENNIT_ATOMIC_32 = 1 << 8
};

/*
 * Apply an atomic operation to a word of a peer's region. It is atomic against every other Sennit
 * atomic and, but for SENNIT_REGION_DEVICE_ATOMICS, the owner's own CPU atomics. The word's earlier
 * value is stored, in the word's width, at `result` unless that is NULL.
 *
 * Ownership:  The library has `result` until the completion.
 * Errors:     The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_INVALID: `code` is not a SENNIT_ATOMIC_ code.
 *             SENNIT_ERR_DENIED, SENNIT_ERR_OUT_OF_BOUNDS: the key lacks the atomic right, or the
 *               word is not within its length.
 *             SENNIT_ERR_MISALIGNED: the word's address at the target is not a multiple of its
 *               width.
 *             SENNIT_ERR_UNSUPPORTED: the region has device atomics, and they cannot do this.
 * Completion: SENNIT_KIND_ATOMIC, with the earlier value in `immediate`. It fails as sennit_put
 *             does.
 *             SENNIT_ERR_MISALIGNED, SENNIT_ERR_UNSUPPORTED: as above, where only the target can
 *               tell.
 */
int32_t sennit_atomic(sennit_key *key, uint64_t offset, uint32_t code, uint64_t operand,
                      uint64_t compare, void *result, const sennit_op_options *options,
                      uint64_t token);

/* The elements of an array atomic or a collective. */
enum sennit_type {
    /* For both. */
    SENNIT_TYPE_INT8 = 1,
    SENNIT_TYPE_INT16 = 2,
    SENNIT_TYPE_INT32 = 3,
    SENNIT_TYPE_INT64 = 4,
    SENNIT_TYPE_UINT8 = 5,
    SENNIT_TYPE_UINT16 = 6,
    SENNIT_TYPE_UINT32 = 7,
    SENNIT_TYPE_UINT64 = 8,
    /* For collectives. Computed as float32, and rounded once on a host and at each hop after. */
    SENNIT_TYPE_FLOAT16 = 9,
    SENNIT_TYPE_BFLOAT16 = 10,
    /* For both. */
    SENNIT_TYPE_FLOAT32 = 11,
    SENNIT_TYPE_FLOAT64 = 12,
    /*
     * For array atomics, and atomic only against others on the same type. A complex number is two
     * float32s or two float64s, with the real part first.
     */
    SENNIT_TYPE_COMPLEX64 = 13,
    SENNIT_TYPE_COMPLEX128 = 14,
    SENNIT_TYPE_INT128 = 15,
    SENNIT_TYPE_UINT128 = 16
};

/* How an array atomic or a reduction combines elements. Integers wrap around. */
enum sennit_operator {
    SENNIT_OPERATOR_SUM = 1,
    SENNIT_OPERATOR_PRODUCT = 2,
    /* Not for complex numbers. A NaN wins a reduction, and makes an atomic store nothing. */
    SENNIT_OPERATOR_MIN = 3,
    SENNIT_OPERATOR_MAX = 4,
    /* Only for reductions. Integers are summed in 64 bits, and the mean rounds towards zero. */
    SENNIT_OPERATOR_AVERAGE = 5,
    /* Bitwise, and only for integers. */
    SENNIT_OPERATOR_AND = 6,
    SENNIT_OPERATOR_OR = 7,
    SENNIT_OPERATOR_XOR = 8,
    /* All the rest are only for array atomics. */
    SENNIT_OPERATOR_LOGICAL_AND = 9,
    SENNIT_OPERATOR_LOGICAL_OR = 10,
    SENNIT_OPERATOR_LOGICAL_XOR = 11,
    /* A read has no operands, and needs the read right in place of the atomic. */
    SENNIT_OPERATOR_READ = 12,
    SENNIT_OPERATOR_WRITE = 13,
    /* The rest take a compare value, and swap if it is equal to the element, or less, and so on. */
    SENNIT_OPERATOR_SWAP_IF_EQUAL = 14,
    SENNIT_OPERATOR_SWAP_IF_UNEQUAL = 15,
    /* Not for complex numbers. */
    SENNIT_OPERATOR_SWAP_IF_LESS = 16,
    SENNIT_OPERATOR_SWAP_IF_AT_MOST = 17,
    SENNIT_OPERATOR_SWAP_IF_GREATER = 18,
    SENNIT_OPERATOR_SWAP_IF_AT_LEAST = 19,
    /* Only for integers: stores those bits of the operand that are set in the compare value. */
    SENNIT_OPERATOR_SWAP_MASKED = 20
};

/*
 * Check that an array atomic exists. `code` is a SENNIT_OPERATOR_. Returns the width of an element
 * in bytes.
 *
 * Threads:    Any thread.
 * Errors:     SENNIT_ERR_UNSUPPORTED: array atomics lack the type or the operator, or the two do
 *               not fit.
 */
int32_t sennit_atomic_array_width(uint32_t type, uint32_t code);

/*
 * Apply an atomic operation to each element of an array in a peer's region. Each element is atomic
 * by itself, as the word of sennit_atomic is. The target's worker always applies them, so it must
 * progress. `data` has `count` operands, and then as many compare values if the code takes those.
 * `results` gets the elements' earlier values, unless `results_size` is 0. SENNIT_OP_VECTOR and
 * SENNIT_OP_DETECT_MEMORY apply to both buffers. It can notify, as a put does.
 *
 * Ownership:  The library has `results` until the completion. `data` is copied.
 * Errors:     Those of sennit_atomic_array_width.
 *             The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_INVALID: a buffer's size does not fit `count`.
 *             SENNIT_ERR_TOO_LARGE: the array has more than 1 MiB.
 *             SENNIT_ERR_DENIED, SENNIT_ERR_OUT_OF_BOUNDS: as for sennit_atomic.
 * Completion: SENNIT_KIND_ATOMIC, with the array's bytes in `size`. It fails as sennit_put does.
 *             SENNIT_ERR_MISALIGNED: the elements have an integer or a real of up to 8 bytes, and
 *               their address at the target is not a multiple of that.
 *             SENNIT_ERR_UNSUPPORTED: the region has device atomics; or the target runs release
 *               1.0, and this is more than sennit_atomic could do.
 */
int32_t sennit_atomic_array(sennit_key *key, uint64_t offset, uint32_t type, uint32_t code,
                            uint64_t count, const void *data, uint64_t size, void *results,
                            uint64_t results_size, const sennit_op_options *options,
                            uint64_t token);

/*
 * Order the one-sided operations of an endpoint. Those posted after this take effect after those
 * posted before it. It does not block, and makes no completion.
 *
 * Errors:     The endpoint's status, once it is closing or has ended.
 */
int32_t sennit_endpoint_fence(sennit_endpoint *endpoint);

enum sennit_order {
    /* Later messages leave after earlier fences, atomics and puts of up to max_inject bytes. */
    SENNIT_ORDER_MESSAGES = 1,
    /* Later one-sided operations leave only after the envelopes of the earlier messages. */
    SENNIT_ORDER_ACCESSES = 2,
    /* Later operations of both kinds start only when all that was sent earlier has ended. */
    SENNIT_ORDER_ALL = 3
};

/*
 * Order an endpoint's messages against its one-sided operations. It does not block, and makes no
 * completion. A message that leaves after one of the small accesses that sennit_key_from_name keeps
 * in order also arrives after it. For any other access, call sennit_endpoint_fence first.
 *
 * Errors:     The endpoint's status, once it is closing or has ended.
 *             SENNIT_ERR_INVALID: `order` is not a SENNIT_ORDER_.
 */
int32_t sennit_endpoint_order(sennit_endpoint *endpoint, uint32_t order);

/*
 * Learn when an endpoint's one-sided operations are visible. Ends when those posted before it have
 * ended and their target can see them. It does not wait for messages.
 *
 * Errors:     The endpoint's status, once it is closing or has ended.
 * Completion: SENNIT_KIND_FLUSH. An operation with a completion of its own reports its failure
 *             there.
 *             SENNIT_ERR_BAD_KEY, SENNIT_ERR_DENIED, SENNIT_ERR_OUT_OF_BOUNDS: the target refused
 *               an injected put since the last flush.
 */
int32_t sennit_endpoint_flush(sennit_endpoint *endpoint, const sennit_op_options *options,
                              uint64_t token);

/*
 * Flush every endpoint of a worker. Those that have ended are left out. See sennit_endpoint_flush.
 *
 * Errors:     Only the common ones.
 * Completion: SENNIT_KIND_FLUSH, with the first failure of any endpoint's flush.
 *             SENNIT_ERR_NO_MEMORY: an endpoint could not be flushed.
 */
int32_t sennit_worker_flush(sennit_worker *worker, const sennit_op_options *options,
                            uint64_t token);

/* ---- Groups ------------------------------------------------------------------------------- */

typedef struct sennit_group_options {
    uint32_t size;
    uint32_t flags;
    /*
     * Every member gives the same. Groups that have the same members and id are told apart by the
     * order in which each member makes them.
     */
    uint64_t id;
    /* How long forming may take. The default is the setting connect_timeout. */
    int64_t timeout_ns;
} sennit_group_options;

/*
 * Form a group from its members' addresses. Each of the `size` members makes this call, with its
 * own rank and the same addresses, in the order of the ranks. The group is usable at once:
 * collectives wait while it forms.
 *
 * A group reaches its members through the endpoints that sennit_endpoint_connect gives, and leaves
 * those to the worker: their ends are reported as usual, and closing one fails the group. Its
 * messages are in a tag space that no program can name.
 *
 * Ownership:  Gives a group, for sennit_group_release. It ends with its worker at the latest. The
 *             addresses are copied.
 * Errors:     SENNIT_ERR_INVALID: `rank` is not below `size`, its address is not this worker's, or
 *               a worker is listed twice.
 *             SENNIT_ERR_TOO_LARGE: `size` is past 65536.
 *             SENNIT_ERR_BAD_ADDRESS: an address is damaged.
 * Completion: SENNIT_KIND_GROUP. It fails as a collective does, and the group with it.
 *             SENNIT_ERR_TIMED_OUT: a member did not come, or gave other addresses or another id.
 */
int32_t sennit_group_create(sennit_worker *worker, const sennit_iovec *addresses, uint32_t rank,
                            uint32_t size, const sennit_group_options *group_options,
                            sennit_group **group, const sennit_op_options *options, uint64_t token);

/*
 * Form a group from a host and a port. Rank 0 listens there until the others have come, and they
 * dial until it does. Otherwise it is sennit_group_create. Whoever reaches the port meanwhile can
 * take a free rank, and so learn every member's address.
 *
 * Ownership:  As for sennit_group_create.
 * Threads:    Follows the worker's mode. Blocks, with no lock held, while a name is looked up.
 * Errors:     Those of sennit_endpoint_dial, and at rank 0 of sennit_listener_create.
 *             SENNIT_ERR_INVALID: `rank` is not below `size`.
 *             SENNIT_ERR_TOO_LARGE: `size` is past 65536.
 *             SENNIT_ERR_UNSUPPORTED: the context has certificates; a group needs a cluster key.
 * Completion: As for sennit_group_create.
 *             SENNIT_ERR_MISMATCH: two members gave the same rank, or another size or id.
 */
int32_t sennit_group_join(sennit_worker *worker, const char *host, uint32_t port, uint32_t rank,
                          uint32_t size, const sennit_group_options *group_options,
                          sennit_group **group, const sennit_op_options *options, uint64_t token);

/*
 * Form a group from some members of another. Only those that `ranks` lists make this call, and
 * their places in the list are their new ranks. The parent may have failed, which is how its
 * survivors go on. Otherwise it is sennit_group_create.
 *
 * Ownership:  As for sennit_group_create. The new group does not need its parent.
 * Errors:     SENNIT_ERR_INVALID: the list lacks the caller's rank, has one twice, or has one that
 *               the parent does not.
 *             SENNIT_ERR_NOT_FOUND: the parent has not learnt its members' addresses.
 * Completion: As for sennit_group_create.
 */
int32_t sennit_group_subset(sennit_group *parent, const uint32_t *ranks, uint32_t size,
                            const sennit_group_options *group_options, sennit_group **group,
                            const sennit_op_options *options, uint64_t token);

typedef struct sennit_group_info {
    uint32_t size;
    uint32_t rank;
    uint32_t members;
    /*
     * Once it has formed: how many members share memory with this one, itself included, and how
     * many such hosts there are. A member that shares with none is a host of its own.
     */
    uint32_t local_members;
    uint32_t hosts;
    /* Why it has failed, or SENNIT_OK; and then the rank at fault. */
    int32_t status;
    uint32_t failed_rank;
} sennit_group_info;

/*
 * Describe a group.
 *
 * Errors:     Only the common ones.
 */
int32_t sennit_group_query(sennit_group *group, sennit_group_info *info);

/*
 * Give the address of a member of a group.
 *
 * Errors:     SENNIT_ERR_NOT_FOUND: the group has no such rank, or has not learnt its address.
 *             SENNIT_ERR_TOO_SMALL: `capacity` is less than its length.
 */
int32_t sennit_group_address(sennit_group *group, uint32_t rank, void *blob, uint32_t capacity);

/*
 * Fail a group, on every member. This is how a collective is stopped, since none can be cancelled.
 * Those here end as SENNIT_ERR_ABORTED, and those of the others as if this member had died. May be
 * repeated.
 *
 * Ownership:  The buffers come back with the completions. The handle must still be released.
 * Errors:     Only the common ones.
 */
int32_t sennit_group_abort(sennit_group *group);

/*
 * Release a group. The collectives that were posted run on. Then this member leaves, and later
 * collectives of the others fail.
 *
 * Ownership:  Takes the handle. It gives no buffer back.
 * Threads:    Any thread.
 * Errors:     Only the common ones.
 */
int32_t sennit_group_release(sennit_group *group);

/* ---- Collectives -------------------------------------------------------------------------- */

/*
 * Wait for every member of a group. What follows holds for all collectives.
 *
 * Every member posts the same collectives in the same order. Any number may be under way, and those
 * of a group end in that order. None succeeds before every member has posted it. Each member gets
 * the same bits, as does another run with the same ranks on the same hosts.
 *
 * Counts are of elements. A call that takes `count` and `counts` has a block for each rank: of
 * `count` elements or, unless `counts` is NULL, of counts[rank]. The blocks lie end to end, and
 * every member gives the same counts. Buffers are host memory, and need no alignment. An input and
 * an output may overlap in any way, and one that the caller's rank does not use may be NULL. `type`
 * is a SENNIT_TYPE_, and `reduction` a SENNIT_OPERATOR_.
 *
 * Ownership:  The library has the buffers until the completion. The counts are copied.
 * Errors:     SENNIT_ERR_INVALID: the type, the reduction or the root is not allowed, or no buffer
 *               could hold the count.
 * Completion: SENNIT_KIND_COLLECTIVE, with the bytes of the output in `size`. On failure `tag` is
 *               the rank at fault.
 *             SENNIT_ERR_MISMATCH: the members disagree on the collective, its type, reduction,
 *               root or counts. Every member gets this, no output is written, and the group goes
 *               on.
 *             SENNIT_ERR_PEER_LOST: a member has died, left or failed, or cannot be reached. After
 *               this or any other status the output is undefined, and all later collectives of the
 *               group fail too. An endpoint whose peer holds on to a buffer for the setting
 *               close_timeout after that is aborted.
 */
int32_t sennit_barrier(sennit_group *group, const sennit_op_options *options, uint64_t token);

/*
 * Copy the root's buffer to every other member's.
 *
 * Errors:     As for sennit_barrier.
 * Completion: As for sennit_barrier.
 */
int32_t sennit_broadcast(sennit_group *group, void *buffer, uint64_t count, uint32_t type,
                         uint32_t root, const sennit_op_options *options, uint64_t token);

/*
 * Reduce all members' inputs into the root's output. It goes element by element.
 *
 * Errors:     As for sennit_barrier.
 * Completion: As for sennit_barrier.
 */
int32_t sennit_reduce(sennit_group *group, const void *input, void *output, uint64_t count,
                      uint32_t type, uint32_t reduction, uint32_t root,
                      const sennit_op_options *options, uint64_t token);

/*
 * Reduce all members' inputs into every member's output.
 *
 * Errors:     As for sennit_barrier.
 * Completion: As for sennit_barrier.
 */
int32_t sennit_all_reduce(sennit_group *group, const void *input, void *output, uint64_t count,
                          uint32_t type, uint32_t reduction, const sennit_op_options *options,
                          uint64_t token);

/*
 * Collect a block from each member in the root's output.
 *
 * Errors:     As for sennit_barrier.
 * Completion: As for sennit_barrier.
 */
int32_t sennit_gather(sennit_group *group, const void *input, void *output, uint64_t count,
                      const uint64_t *counts, uint32_t type, uint32_t root,
                      const sennit_op_options *options, uint64_t token);

/*
 * Give each member its block of the root's input.
 *
 * Errors:     As for sennit_barrier.
 * Completion: As for sennit_barrier.
 */
int32_t sennit_scatter(sennit_group *group, const void *input, void *output, uint64_t count,
                       const uint64_t *counts, uint32_t type, uint32_t root,
                       const sennit_op_options *options, uint64_t token);

/*
 * Collect a block from each member in every member's output.
 *
 * Errors:     As for sennit_barrier.
 * Completion: As for sennit_barrier.
 */
int32_t sennit_all_gather(sennit_group *group, const void *input, void *output, uint64_t count,
                          const uint64_t *counts, uint32_t type, const sennit_op_options *options,
                          uint64_t token);

/*
 * Reduce all members' inputs, and give each member its block of the result.
 *
 * Errors:     As for sennit_barrier.
 * Completion: As for sennit_barrier.
 */
int32_t sennit_reduce_scatter(sennit_group *group, const void *input, void *output, uint64_t count,
                              const uint64_t *counts, uint32_t type, uint32_t reduction,
                              const sennit_op_options *options, uint64_t token);

/*
 * Send a block to each member, and receive one from each. Here the counts are the caller's own:
 * what it sends to a rank must be what that rank expects of it.
 *
 * Errors:     As for sennit_barrier.
 * Completion: As for sennit_barrier.
 */
int32_t sennit_all_to_all(sennit_group *group, const void *input, void *output, uint64_t count,
                          const uint64_t *input_counts, const uint64_t *output_counts,
                          uint32_t type, const sennit_op_options *options, uint64_t token);

#ifdef __cplusplus
}
#endif

#endif
