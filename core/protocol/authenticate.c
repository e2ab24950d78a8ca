#include "protocol/authenticate.h"

#include "transport/tls/session.h"

#include <stdlib.h>

/* A TLS frame's flag: the dialler's last flight was good, and the next frame is the greeting. */
enum {
    DONE = 1 << 0
};

struct authentication {
    struct sn_link_security security;
    struct sn_session session;
    /* The owner's events, which are put back at the end. */
    const struct sn_link_events *events;
    /* A flight, of which the link has taken the first `sent` bytes. */
    struct sn_run flight;
    uint32_t sent;
    /* The demand has been sent or, at the dialler, received. */
    bool demanded;
};

static struct authentication *authentication_of(const struct sn_link *link)
{
    return SN_CONTAINER(link->security, struct authentication, security);
}

static void free_authentication(struct sn_link_security *security)
{
    struct authentication *authentication = SN_CONTAINER(security, struct authentication, security);
    sn_session_end(&authentication->session);
    sn_run_clear(&authentication->flight);
    free(authentication->session.verified_name);
    free(authentication);
}

static void failed(struct sn_link *link, int32_t status, const char *why)
{
    const struct authentication *authentication = authentication_of(link);
    link->events = authentication->events;
    if (status == SENNIT_ERR_PEER_LOST && authentication->demanded && !authentication->session.ssl)
        link->events->failed(
            link, SENNIT_ERR_AUTHENTICATION,
            "it left when it was asked for TLS, as a port check or Sennit 1.0 does");
    else
        link->events->failed(link, status, why);
}

/* ---- Sending ---- */

bool sn_send_demand(struct sn_link *link)
{
    struct sn_handshake frame;
    sn_handshake_start_demand(&frame, sn_credentials_kind(link->port->host->credentials));
    return sn_handshake_send(link, &frame);
}

static void connected(struct sn_link *link)
{
    struct authentication *authentication = authentication_of(link);
    if (!authentication->session.dialled && !(authentication->demanded = sn_send_demand(link)))
        failed(link, SENNIT_ERR_PEER_LOST, "it hung up");
}

static void send_flight(struct sn_link *link)
{
    struct authentication *authentication = authentication_of(link);
    struct sn_run *flight = &authentication->flight;
    while (authentication->sent < flight->size) {
        struct iovec piece = {flight->data + authentication->sent,
                              sn_min(flight->size - authentication->sent, SN_FRAME_LEAST_LIMIT)};
        if (!link->ops->send(link, sn_header(SN_TLS, 0, 0, piece.iov_len), &piece, 1, 0))
            return;
        authentication->sent += (uint32_t)piece.iov_len;
    }
    sn_run_clear(flight);
    authentication->sent = 0;
}

/* ---- Receiving. Each function leaves it to `received` to report its failure. ---- */

/* The peer has answered all that this side sent, so a link that is alive has room. */
static int32_t finish(struct sn_link *link)
{
    struct authentication *authentication = authentication_of(link);
    struct sn_session *session = &authentication->session;
    const struct iovec nothing = {session, 0};
    if (authentication->flight.size > 0 ||
        (!session->dialled &&
         !link->ops->send(link, sn_header(SN_TLS, DONE, 0, 0), &nothing, 1, 0)))
        return SN_FAIL(SENNIT_ERR_PEER_LOST, "it hung up");
    if (!link->port->transport->encrypts)
        sn_session_end(session);
    else if (!link->ops->seal(link, session))
        return sn_fail_memory();
    link->events = authentication->events;
    link->events->connected(link);
    return SENNIT_OK;
}

static int32_t shake(struct sn_link *link, struct sn_span input)
{
    struct authentication *authentication = authentication_of(link);
    struct sn_session *session = &authentication->session;
    int32_t status = sn_session_shake(session, input, &authentication->flight);
    if (status < 0)
        return status;
    send_flight(link);
    return session->established && !session->dialled ? finish(link) : SENNIT_OK;
}

static int32_t fail_out_of_order(void)
{
    return SN_FAIL(SENNIT_ERR_PROTOCOL, "its handshake is out of order");
}

static int32_t take_tls(struct sn_link *link, uint64_t header, const char *bytes)
{
    const struct authentication *authentication = authentication_of(link);
    bool done = sn_header_flags(header) & DONE;
    if (!authentication->demanded || (done && !authentication->session.established))
        return fail_out_of_order();
    return done ? finish(link) : shake(link, (struct sn_span){bytes, sn_header_length(header)});
}

/* What the two sides have is no secret, so the dialler tells the other why it leaves. */
static int32_t take_handshake(struct sn_link *link, uint64_t header, const char *bytes)
{
    struct authentication *authentication = authentication_of(link);
    enum sn_tls_kind own = authentication->session.credentials->kind;
    bool awaits_demand = authentication->session.dialled && !authentication->demanded;
    struct sn_handshake frame;
    int32_t status = sn_handshake_parse(&frame, header, bytes);
    if (status < 0)
        return status;
    if (frame.type == SN_REFUSAL && frame.head.refusal == SN_REFUSED_CROWDED &&
        authentication->session.dialled)
        return SN_FAIL(SENNIT_ERR_AGAIN, "it has too many connections that are shaking hands");
    if (awaits_demand && frame.type == SN_DEMAND && frame.head.flags == own) {
        authentication->demanded = true;
        return shake(link, (struct sn_span){0});
    }
    if (awaits_demand)
        sn_send_demand(link);
    if (frame.type == SN_DEMAND && frame.head.flags != own)
        return sn_handshake_fail_demand(own, frame.head.flags);
    if (frame.type != SN_GREETING && frame.type != SN_HELLO && frame.type != SN_REQUEST)
        return fail_out_of_order();
    if (frame.head.features & SN_FEATURE_TLS)
        return sn_handshake_fail_demand(own, SN_TLS_NONE);
    return SN_FAIL(SENNIT_ERR_AUTHENTICATION, "it runs Sennit 1.0, which has no TLS; upgrade it");
}

static void received(struct sn_link *link, uint64_t header, const char *bytes)
{
    int32_t status = sn_header_type(header) == SN_TLS ? take_tls(link, header, bytes)
                                                      : take_handshake(link, header, bytes);
    if (status >= 0)
        return;
    /* What is left to send is an alert, and sending may note a cause of its own. */
    char why[SN_ERROR_TEXT_SIZE];
    struct sn_text text = sn_text_on(why, sizeof why);
    sn_text_add(&text, "%s", sn_cause());
    send_flight(link);
    failed(link, status, why);
}

/* ---- Starting ---- */

static int32_t start(struct sn_link *link, bool dialled, const char *host)
{
    static const struct sn_link_events events = {.connected = connected,
                                                 .received = received,
                                                 .place = sn_handshake_refuse_bulk,
                                                 .sent = sn_handshake_ignore,
                                                 .room = send_flight,
                                                 .shared = sn_handshake_ignore_shared,
                                                 .failed = failed};
    const struct sn_credentials *credentials = link->port->host->credentials;
    const struct sn_transport *transport = link->port->transport;
    if (!credentials || transport->own_worker_only)
        return SENNIT_OK;
    struct authentication *authentication = calloc(1, sizeof *authentication);
    if (!authentication)
        return sn_fail_memory();
    authentication->security.free = free_authentication;
    authentication->events = link->events;
    link->security = &authentication->security;
    link->events = &events;
    return sn_session_init(&authentication->session, credentials, transport->name, dialled, host);
}

int32_t sn_authenticate_dialled(struct sn_link *link, const char *host)
{
    return start(link, true, host);
}

int32_t sn_authenticate_accepted(struct sn_link *link)
{
    return start(link, false, NULL);
}

bool sn_authentication_is_under_way(const struct sn_link *link)
{
    return link->security && authentication_of(link)->demanded &&
           !authentication_of(link)->session.established;
}

bool sn_keep_verified_name(const struct sn_link *link, char **name)
{
    const char *verified = link->security ? authentication_of(link)->session.verified_name : NULL;
    if (!verified)
        return true;
    free(*name);
    return (*name = strdup(verified)) != NULL;
}
