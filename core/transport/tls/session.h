/*
 * One link's TLS 1.3, as a filter between buffers. OpenSSL never sees a descriptor, so it raises no
 * SIGPIPE and never has to wait, and many records go in one system call.
 *
 * A function that fails notes its cause as a clause about the peer, which is "it".
 */
#ifndef SN_TRANSPORT_TLS_SESSION_H
#define SN_TRANSPORT_TLS_SESSION_H

#include "base/run.h"
#include "transport/tls/credentials.h"

#include <sys/uio.h>

enum {
    /* The most plain bytes in one record. */
    SN_TLS_RECORD = 16 * SN_KIB,
    /* A key is renewed after this many records, a fifth of what RFC 8446 allows AES-GCM. */
    SN_TLS_RECORDS_PER_KEY = 1 << 22
};

struct sn_session {
    const struct sn_credentials *credentials;
    /* Made when the peer first speaks, so that a silent stranger costs little. */
    struct ssl_st *ssl;
    /* The peer's bytes that OpenSSL has yet to read. They are the caller's. */
    struct sn_span input;
    /* Where OpenSSL's bytes go during a call. With NULL they are dropped. */
    struct sn_run *output;
    /* OpenSSL found no input when it last asked; and it has plain bytes that were not taken. */
    bool starved, holds_plain;
    bool dialled, established;
    uint32_t records_under_key;
    /* Both sides must name the same one, so a handshake cannot be relayed to another. */
    const char *transport;
    /* The name that the peer's certificate must have, or NULL. It must outlast the handshake. */
    const char *expected_name;
    /* Escaped. NULL unless the peer has shown a certificate that is trusted. */
    char *verified_name;
};

/* Call once for new credentials, before their first session. */
void sn_sessions_prepare(const struct sn_credentials *credentials);

/* `host` is the one that was dialled, or NULL. Fails if these credentials cannot play the part. */
int32_t sn_session_init(struct sn_session *session, const struct sn_credentials *credentials,
                        const char *transport, bool dialled, const char *host);

/* Forgets the keys, and keeps the verified name. */
void sn_session_end(struct sn_session *session);

/*
 * Takes the handshake as far as the peer's next bytes allow, and appends the answer. After a
 * failure that is an alert which tells the peer why.
 */
int32_t sn_session_shake(struct sn_session *session, struct sn_span input, struct sn_run *output);

/* ---- records.c: for a session that is established ---- */

/* Appends records for `size` bytes of the pieces, from the offset `skip`. */
int32_t sn_session_seal(struct sn_session *session, const struct iovec *pieces, unsigned count,
                        size_t skip, size_t size, struct sn_run *output);

/*
 * Fills the pieces from the records in `input`, as far as either goes, and gives the number of
 * bytes. Those are sound even if it then fails.
 */
int32_t sn_session_open(struct sn_session *session, const struct iovec *pieces, unsigned count,
                        size_t *size);

/* Frees its two buffers until it next needs them, unless a record is half read. */
void sn_session_rest(struct sn_session *session);

static inline bool sn_session_has_more(const struct sn_session *session)
{
    return session->input.size > 0 || session->holds_plain;
}

#endif
