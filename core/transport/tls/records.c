/*
 * Turns plain bytes into records and back. The thread's error queue may hold errors of the
 * program's own, so it is neither read nor cleared unless a call has failed: whether OpenSSL only
 * lacks input is known from `starved`.
 */
#include "base/error.h"
#include "transport/tls/openssl.h"
#include "transport/tls/session.h"

/* The next key is derived from the last, and the peer follows when it reads the notice. */
static bool seal_record(struct sn_session *session, const char *bytes, size_t size)
{
    if (SN_UNLIKELY(session->records_under_key++ == SN_TLS_RECORDS_PER_KEY)) {
        session->records_under_key = 1;
        if (!sn_ssl.SSL_key_update(session->ssl, SN_SSL_KEY_UPDATE_NOT_REQUESTED))
            return false;
    }
    return sn_ssl.SSL_write_ex(session->ssl, bytes, size, &size);
}

/* Pieces that do not fill a record are put together first, since each record has a cost. */
static bool seal_pieces(struct sn_session *session, const struct iovec *pieces, unsigned count,
                        size_t skip, size_t left)
{
    char joined[SN_TLS_RECORD];
    size_t joined_size = 0;
    for (const struct iovec *piece = pieces; left > 0 && piece != pieces + count;) {
        if (skip >= piece->iov_len) {
            skip -= piece++->iov_len;
            continue;
        }
        const char *bytes = (const char *)piece->iov_base + skip;
        size_t step = sn_min(sn_min(piece->iov_len - skip, left), SN_TLS_RECORD - joined_size);
        skip += step;
        left -= step;
        bool ends_record = left == 0 || joined_size + step == SN_TLS_RECORD;
        if (joined_size > 0 || !ends_record) {
            sn_copy(joined + joined_size, bytes, step);
            bytes = joined;
        }
        joined_size += step;
        if (ends_record && !seal_record(session, bytes, joined_size))
            return false;
        joined_size = ends_record ? 0 : joined_size;
    }
    return true;
}

int32_t sn_session_seal(struct sn_session *session, const struct iovec *pieces, unsigned count,
                        size_t skip, size_t size, struct sn_run *output)
{
    if (!sn_openssl_enter())
        return sn_openssl_fail_gone();
    session->output = output;
    bool sealed = seal_pieces(session, pieces, count, skip, size);
    session->output = NULL;
    if (SN_LIKELY(sealed)) {
        sn_openssl_leave();
        return SENNIT_OK;
    }
    int32_t status =
        SN_FAIL(SENNIT_ERR_SYSTEM, "this side could not encrypt: %s", sn_openssl_reason_text());
    sn_openssl_clear_and_leave();
    return status;
}

/* OpenSSL takes in the start of a record that has not all come, so no input is ever left over. */
static bool fill_piece(struct sn_session *session, struct iovec piece, size_t *total)
{
    for (size_t done = 0, size; done < piece.iov_len && sn_session_has_more(session);
         done += size) {
        size_t wanted = piece.iov_len - done;
        session->starved = session->holds_plain = false;
        if (!sn_ssl.SSL_read_ex(session->ssl, (char *)piece.iov_base + done, wanted, &size))
            return session->starved;
        session->holds_plain = size == wanted && sn_ssl.SSL_pending(session->ssl) > 0;
        *total += size;
    }
    return true;
}

/* This library never sends an alert or a close_notify here, so whatever stops a read is a fault. */
int32_t sn_session_open(struct sn_session *session, const struct iovec *pieces, unsigned count,
                        size_t *size)
{
    *size = 0;
    if (SN_UNLIKELY(!sn_openssl_enter())) {
        /* The process is ending, and only waits for the peer to confirm what it has sent. */
        session->input.size = 0;
        session->holds_plain = false;
        return SENNIT_OK;
    }
    bool sound = true;
    for (unsigned i = 0; sound && i < count; i++)
        sound = fill_piece(session, pieces[i], size);
    if (SN_LIKELY(sound)) {
        sn_openssl_leave();
        return SENNIT_OK;
    }
    bool lacks_memory = sn_openssl_reason() == SN_ERR_R_MALLOC_FAILURE;
    int32_t status = lacks_memory
                         ? SN_FAIL(SENNIT_ERR_NO_MEMORY, "this side is out of memory")
                         : SN_FAIL(SENNIT_ERR_TAMPERED,
                                   "its bytes were altered, replayed or left out on the way (%s)",
                                   sn_openssl_reason_text());
    sn_openssl_clear_and_leave();
    return status;
}

/* Before 3.0.14, OpenSSL's own check for a half-read record cannot be relied on. */
void sn_session_rest(struct sn_session *session)
{
    if (session->starved || session->holds_plain || !sn_openssl_enter())
        return;
    sn_ssl.SSL_free_buffers(session->ssl);
    sn_openssl_leave();
}
