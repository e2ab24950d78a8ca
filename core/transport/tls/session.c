/* Makes a session, and takes it through its handshake. */
#include "transport/tls/session.h"

#include "base/error.h"
#include "transport/tls/certificate.h"
#include "transport/tls/openssl.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* It is sent in the clear, so it says nothing of the key. */
static const char key_identity[] = "sennit";

/* ---- OpenSSL's way to the buffers ---- */

static BIO_METHOD *buffers_method;

static int read_input(BIO *bio, char *bytes, size_t capacity, size_t *size)
{
    struct sn_session *session = sn_ssl.BIO_get_data(bio);
    *size = sn_min(capacity, session->input.size);
    session->starved = *size == 0;
    if (session->starved) {
        sn_ssl.BIO_set_flags(bio, SN_BIO_FLAGS_READ | SN_BIO_FLAGS_SHOULD_RETRY);
        return 0;
    }
    sn_copy(bytes, session->input.data, *size);
    session->input.data += *size;
    session->input.size -= *size;
    return 1;
}

static int write_output(BIO *bio, const char *bytes, size_t size, size_t *written)
{
    const struct sn_session *session = sn_ssl.BIO_get_data(bio);
    *written = !session->output || sn_run_append(session->output, bytes, size) ? size : 0;
    return *written == size;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == SN_BIO_CTRL_FLUSH;
}

static void create_buffers_method(void)
{
    BIO_METHOD *method = sn_ssl.BIO_meth_new(SN_BIO_TYPE_SOURCE_SINK, "sennit");
    if (method && sn_ssl.BIO_meth_set_read_ex(method, read_input) &&
        sn_ssl.BIO_meth_set_write_ex(method, write_output) &&
        sn_ssl.BIO_meth_set_ctrl(method, control))
        buffers_method = method;
}

static bool attach_buffers(struct sn_session *session)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_buffers_method);
    BIO *bio = buffers_method ? sn_ssl.BIO_new(buffers_method) : NULL;
    if (!bio)
        return false;
    sn_ssl.BIO_set_data(bio, session);
    sn_ssl.SSL_set_bio(session->ssl, bio, bio);
    return true;
}

static const struct sn_session *session_of(const SSL *ssl)
{
    return sn_ssl.BIO_get_data(sn_ssl.SSL_get_rbio(ssl));
}

/* ---- The cluster key, which OpenSSL takes in the shape of an earlier session ---- */

static int present_key(SSL *ssl, SSL_SESSION **result)
{
    static const uint8_t aes_128_gcm_sha256[] = {0x13, 0x01};
    const SSL_CIPHER *cipher = sn_ssl.SSL_CIPHER_find(ssl, aes_128_gcm_sha256);
    SSL_SESSION *key = sn_ssl.SSL_SESSION_new();
    if (!cipher || !key || !sn_ssl.SSL_SESSION_set_cipher(key, cipher) ||
        !sn_ssl.SSL_SESSION_set_protocol_version(key, SN_TLS1_3_VERSION) ||
        !sn_ssl.SSL_SESSION_set1_master_key(key, session_of(ssl)->credentials->key,
                                            SN_TLS_KEY_SIZE)) {
        sn_ssl.SSL_SESSION_free(key);
        return 0;
    }
    *result = key;
    return 1;
}

static int use_key(SSL *ssl, const EVP_MD *hash, const uint8_t **identity, size_t *size,
                   SSL_SESSION **key)
{
    (void)hash;
    *identity = (const uint8_t *)key_identity;
    *size = strlen(key_identity);
    return present_key(ssl, key);
}

static int find_key(SSL *ssl, const uint8_t *identity, size_t size, SSL_SESSION **key)
{
    *key = NULL;
    return size != strlen(key_identity) || memcmp(identity, key_identity, size) != 0 ||
           present_key(ssl, key);
}

/* ---- The protocol's name, for ALPN ---- */

/* Its length and then its letters, such as "sennit/tcp". */
struct protocol {
    uint8_t bytes[32];
};

static struct protocol protocol_of(const struct sn_session *session)
{
    struct protocol protocol;
    protocol.bytes[0] = (uint8_t)snprintf((char *)protocol.bytes + 1, sizeof protocol.bytes - 1,
                                          "sennit/%s", session->transport);
    return protocol;
}

/* OpenSSL has checked that the list is well formed. */
static int select_protocol(SSL *ssl, const uint8_t **chosen, uint8_t *length,
                           const uint8_t *offered, unsigned size, void *argument)
{
    const struct protocol own = protocol_of(session_of(ssl));
    (void)argument;
    for (const uint8_t *at = offered; at < offered + size; at += 1 + *at) {
        if (*at == own.bytes[0] && memcmp(at, own.bytes, 1 + *at) == 0) {
            *chosen = at + 1;
            *length = *at;
            return SN_SSL_TLSEXT_ERR_OK;
        }
    }
    return SN_SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* ---- Starting and ending ---- */

int32_t sn_session_init(struct sn_session *session, const struct sn_credentials *credentials,
                        const char *transport, bool dialled, const char *host)
{
    *session =
        (struct sn_session){.credentials = credentials, .transport = transport, .dialled = dialled};
    if (credentials->kind == SN_TLS_KEY || !dialled || credentials->takes_any_name)
        return SENNIT_OK;
    session->expected_name = credentials->server_name ? credentials->server_name : host;
    /* OpenSSL would take an empty name for no check, and a leading dot for a whole domain. */
    if (!session->expected_name || strcspn(session->expected_name, ".") == 0)
        return SN_FAIL(SENNIT_ERR_AUTHENTICATION,
                       "there is no host name to check its certificate against");
    return SENNIT_OK;
}

/* With a cluster key nothing is trusted, so a peer that shows a certificate in its place fails. */
static bool start_as_client(struct sn_session *session)
{
    const struct protocol protocol = protocol_of(session);
    sn_ssl.SSL_set_connect_state(session->ssl);
    sn_ssl.SSL_set_verify(session->ssl, SN_SSL_VERIFY_PEER, NULL);
    sn_ssl.SSL_set_hostflags(session->ssl, SN_X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (session->credentials->kind == SN_TLS_KEY)
        sn_ssl.SSL_set_psk_use_session_callback(session->ssl, use_key);
    return (!session->expected_name ||
            sn_ssl.SSL_set1_host(session->ssl, session->expected_name)) &&
           sn_ssl.SSL_set_alpn_protos(session->ssl, protocol.bytes, 1 + protocol.bytes[0]) == 0;
}

static void start_as_server(struct sn_session *session)
{
    sn_ssl.SSL_set_accept_state(session->ssl);
    sn_ssl.SSL_set_verify(session->ssl,
                          session->credentials->verifies_clients
                              ? SN_SSL_VERIFY_PEER | SN_SSL_VERIFY_FAIL_IF_NO_PEER_CERT
                              : SN_SSL_VERIFY_NONE,
                          NULL);
    if (session->credentials->kind == SN_TLS_KEY)
        sn_ssl.SSL_set_psk_find_session_callback(session->ssl, find_key);
}

static bool start(struct sn_session *session)
{
    if (!(session->ssl = sn_ssl.SSL_new(session->credentials->context)) || !attach_buffers(session))
        return false;
    if (session->dialled)
        return start_as_client(session);
    start_as_server(session);
    return true;
}

void sn_sessions_prepare(const struct sn_credentials *credentials)
{
    if (!sn_openssl_enter())
        return;
    sn_ssl.SSL_CTX_set_alpn_select_cb(credentials->context, select_protocol, NULL);
    sn_openssl_leave();
}

void sn_session_end(struct sn_session *session)
{
    if (session->ssl && sn_openssl_enter()) {
        sn_ssl.SSL_free(session->ssl);
        sn_openssl_leave();
    }
    session->ssl = NULL;
}

/* ---- The handshake ---- */

/* The peer tells of its own refusal by an alert. NULL for a reason that needs no better words. */
static const char *explain_reason(enum sn_tls_kind kind, int reason)
{
    int alert = reason - SN_SSL_AD_REASON_OFFSET;
    if (kind == SN_TLS_KEY)
        return reason == SN_SSL_R_BINDER_DOES_NOT_VERIFY || alert == SN_SSL_AD_DECRYPT_ERROR ||
                       alert == SN_SSL_AD_ILLEGAL_PARAMETER
                   ? "it has another cluster key"
                   : NULL;
    if (reason == SN_SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
        return "it showed no certificate, and the setting tls_client_auth asks for one";
    switch (alert) {
    case SN_SSL_AD_CERTIFICATE_REQUIRED:
        return "it asks for a client certificate; set tls_certificate";
    case SN_SSL_AD_CERTIFICATE_EXPIRED:
        return "it says that this side's certificate has expired";
    case SN_SSL_AD_UNKNOWN_CA:
        return "it does not trust the authority that signed this side's certificate";
    case SN_SSL_AD_UNSUPPORTED_CERTIFICATE:
        return "it says that this side's certificate was not issued for this use";
    case SN_SSL_AD_BAD_CERTIFICATE:
        return "it says that this side's certificate is for another name, or is not valid yet";
    default:
        return NULL;
    }
}

static int32_t fail_handshake(const struct sn_session *session)
{
    long verdict = sn_ssl.SSL_get_verify_result(session->ssl);
    if (sn_openssl_reason() == SN_SSL_R_CERTIFICATE_VERIFY_FAILED)
        return sn_certificate_fail(verdict, session->expected_name);
    const char *why = explain_reason(session->credentials->kind, sn_openssl_reason());
    return why ? SN_FAIL(SENNIT_ERR_AUTHENTICATION, "%s", why)
               : SN_FAIL(SENNIT_ERR_AUTHENTICATION, "the TLS handshake failed: %s",
                         sn_openssl_reason_text());
}

/* Looks at what the handshake has proved, and does not rely on how it was set up. */
static int32_t establish(struct sn_session *session)
{
    const struct sn_credentials *credentials = session->credentials;
    const uint8_t *protocol;
    unsigned protocol_size;
    sn_ssl.SSL_get0_alpn_selected(session->ssl, &protocol, &protocol_size);
    if (protocol_size == 0 || session->input.size > 0)
        return SN_FAIL(SENNIT_ERR_PROTOCOL, "it speaks TLS, but not as Sennit does");
    if (credentials->kind == SN_TLS_KEY) {
        if (!sn_ssl.SSL_session_reused(session->ssl))
            return SN_FAIL(SENNIT_ERR_AUTHENTICATION, "it did not prove the cluster key");
    } else if (session->dialled || credentials->verifies_clients) {
        const X509 *certificate = sn_ssl.SSL_get0_peer_certificate(session->ssl);
        if (!certificate || sn_ssl.SSL_get_verify_result(session->ssl) != SN_X509_V_OK)
            return SN_FAIL(SENNIT_ERR_AUTHENTICATION, "it showed no certificate that is trusted");
        if (!(session->verified_name = sn_certificate_name(certificate)))
            return sn_fail_memory();
    }
    session->established = true;
    return SENNIT_OK;
}

/* A client's handshake ends before the server has judged its certificate, so an alert may follow.
 */
static int32_t read_verdict(struct sn_session *session)
{
    char byte;
    size_t size;
    if (sn_ssl.SSL_read_ex(session->ssl, &byte, 1, &size))
        return SN_FAIL(SENNIT_ERR_PROTOCOL, "its handshake is out of order");
    return session->starved ? SENNIT_OK : fail_handshake(session);
}

int32_t sn_session_shake(struct sn_session *session, struct sn_span input, struct sn_run *output)
{
    if (!sn_openssl_enter())
        return sn_openssl_fail_gone();
    int32_t status = SENNIT_OK;
    session->input = input;
    session->output = output;
    session->starved = false;
    if (!session->ssl && !start(session))
        status = sn_fail_memory();
    else if (session->established)
        status = read_verdict(session);
    else if (sn_ssl.SSL_do_handshake(session->ssl) == 1)
        status = establish(session);
    else if (!session->starved)
        status = fail_handshake(session);
    session->input = (struct sn_span){0};
    session->output = NULL;
    sn_openssl_clear_and_leave();
    return status;
}
