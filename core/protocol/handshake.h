/*
 * The frames that open a link. The side that was dialled speaks first, so that a secret is shown
 * only to the identity that it belongs to.
 *
 *     by address:          GREETING  <-    HELLO    ->    WELCOME or REFUSAL  <-
 *     through a listener:  GREETING  <-    REQUEST  ->    WELCOME or REFUSAL  <-
 *     an extra path:       GREETING  <-    JOIN     ->    WELCOME or REFUSAL  <-
 *
 * A hello also has the peer's identity, hashed with the dialler's own secret. Whoever holds the
 * dialler's address can check that, so a later connect in the other direction finds the same
 * endpoint, and no secret is given away.
 *
 * On a pooled transport a hello may also go early, as connect/early.c describes.
 *
 * A listener's greeting lists its worker's faster routes, and a ticket. The client tries those
 * routes first, and makes its request, with the ticket, on the best link that it gets.
 *
 *     | header | struct sn_handshake_head | name | notes | data |
 *
 * The header's id is the head's size, so that a later version can lengthen it. This library speaks
 * one version, and a later peer comes down to it. With TLS, authenticate.h comes first.
 */
#ifndef SN_PROTOCOL_HANDSHAKE_H
#define SN_PROTOCOL_HANDSHAKE_H

#include "endpoint/worker.h"
#include "protocol/wire.h"
#include "transport/tls/credentials.h"

enum {
    SN_MAX_PRIVATE_DATA = 1024,
    SN_NOTES_SIZE = 400
};

enum sn_handshake_type {
    SN_GREETING = SN_FRAME_HANDSHAKE,
    SN_HELLO,
    SN_REQUEST,
    SN_WELCOME,
    SN_REFUSAL,
    SN_JOIN,
    /* Its flags are the sender's enum sn_tls_kind. */
    SN_DEMAND,
    /* It has no head, but only bytes of a TLS handshake. */
    SN_TLS
};

enum sn_refusal {
    SN_REFUSED_BY_USER = 1,
    SN_REFUSED_SECRET,
    SN_REFUSED_VERSION,
    /* Both dialled at once, and the other connection is the one to keep. */
    SN_REFUSED_DUPLICATE,
    SN_REFUSED_BUSY,
    SN_REFUSED_NO_LISTENER,
    /* Too many handshakes were unfinished, and this was the oldest: dial again. */
    SN_REFUSED_CROWDED,
    /* This endpoint's early hello was taken on another link, which the dialler never heard from. */
    SN_REFUSED_TAKEN_EARLY
};

enum {
    /* In a greeting: this link may carry messages, and is not only the way to a listener. */
    SN_HANDSHAKE_CARRIES = 1 << 0,
    /*
     * In a greeting: the early hello has come on this link, and its answer follows. In a hello or a
     * welcome: the sender's endpoint has sent one, which must not be taken any more.
     */
    SN_HANDSHAKE_EARLY = 1 << 4
};

struct sn_handshake_head {
    uint32_t magic;
    /* The wire versions that the sender speaks. The highest that both do is used. */
    uint16_t oldest_version, newest_version;
    /* Optional wire features. Those that both sides set are used. */
    uint64_t features;
    uint64_t identity;
    /* The sender's number for this endpoint or, in a greeting, for this link. Each is higher. */
    uint64_t incarnation;
    /* In a hello: the receiver's identity, hashed with the sender's own secret. */
    uint64_t proof;
    /*
     * In a listener's greeting and a request: the ticket. In a hello: the receiver's endpoint that
     * an earlier one of the sender's is joined to. In a welcome: the link whose hello is taken
     * back.
     */
    uint64_t ticket;
    /* The largest payload that the sender will give credit for. */
    uint64_t max_eager;
    /* In a hello: the receiver's secret. */
    uint8_t secret[SN_SECRET_SIZE];
    uint16_t flags, refusal;
    uint16_t name_size, notes_size, data_size, reserved;
};

/* The notes say why the dialler passed over faster transports. */
struct sn_handshake {
    enum sn_handshake_type type;
    struct sn_handshake_head head;
    char name[SN_NAME_SIZE], notes[SN_NOTES_SIZE];
    /* Private data; in a listener's greeting, an address with no secret. */
    uint8_t data[SN_ADDRESS_MOST];
};

void sn_handshake_start(struct sn_handshake *frame, enum sn_handshake_type type,
                        const struct sn_address *own, uint64_t max_eager);
void sn_handshake_start_demand(struct sn_handshake *frame, enum sn_tls_kind own);
void sn_handshake_set_data(struct sn_handshake *frame, const void *data, size_t size);
/* The whole frame as bytes, with as much of its notes as fits. Returns its size, or 0. */
size_t sn_handshake_pack(struct sn_handshake *frame, char *bytes, size_t capacity);
bool sn_handshake_send(struct sn_link *link, struct sn_handshake *frame);

/* The name and notes come out escaped. A version that is not spoken is SENNIT_ERR_UNSUPPORTED. */
int32_t sn_handshake_parse(struct sn_handshake *frame, uint64_t header, const char *bytes);

/* Fails with the reason why a peer that has `theirs` cannot be talked to. */
int32_t sn_handshake_fail_demand(enum sn_tls_kind own, uint32_t theirs);

uint64_t sn_handshake_proof(const struct sn_address *prover, uint64_t verifier);

/* Link events that mean nothing, or a broken peer, before the handshake is done. */
void sn_handshake_ignore(struct sn_link *link);
bool sn_handshake_refuse_bulk(struct sn_link *link, struct sn_bulk *bulk);
void sn_handshake_ignore_shared(struct sn_link *link, uint64_t cookie, int fd);

/* The events of a link whose owner only reads frames of the handshake. */
#define SN_HANDSHAKE_EVENTS(on_frame, on_failure)                                                  \
    {                                                                                              \
        .connected = sn_handshake_ignore, .received = (on_frame),                                  \
        .place = sn_handshake_refuse_bulk, .sent = sn_handshake_ignore,                            \
        .room = sn_handshake_ignore, .shared = sn_handshake_ignore_shared, .failed = (on_failure)  \
    }

#endif
