#include "transport/tls/certificate.h"

#include "base/error.h"
#include "base/text.h"

#include <stdlib.h>

/* It is never cut, and a zero byte does not end it, or one name could pass for another. */
static char *escape(const uint8_t *bytes, int size)
{
    size_t capacity = (size_t)size * strlen("\\x00") + 1;
    char *name = malloc(capacity);
    if (name) {
        struct sn_text text = sn_text_on(name, capacity);
        sn_text_add_escaped(&text, bytes, (size_t)size);
    }
    return name;
}

static char *common_name(const X509_NAME *subject, int place)
{
    uint8_t *bytes;
    int size = sn_ssl.ASN1_STRING_to_UTF8(
        &bytes, sn_ssl.X509_NAME_ENTRY_get_data(sn_ssl.X509_NAME_get_entry(subject, place)));
    if (size < 0)
        return NULL;
    char *name = escape(bytes, size);
    sn_ssl.CRYPTO_free(bytes, "", 0);
    return name;
}

static char *alternative_name(const GENERAL_NAMES *names)
{
    const OPENSSL_STACK *list = (const OPENSSL_STACK *)names;
    for (int i = 0, type; i < sn_ssl.OPENSSL_sk_num(list); i++) {
        const ASN1_STRING *value =
            sn_ssl.GENERAL_NAME_get0_value(sn_ssl.OPENSSL_sk_value(list, i), &type);
        if (type == SN_GEN_DNS || type == SN_GEN_URI || type == SN_GEN_EMAIL)
            return escape(sn_ssl.ASN1_STRING_get0_data(value), sn_ssl.ASN1_STRING_length(value));
    }
    return strdup("");
}

char *sn_certificate_name(const X509 *certificate)
{
    const X509_NAME *subject = sn_ssl.X509_get_subject_name(certificate);
    /* Of several, the last is the most specific. */
    int last = -1;
    for (int next;
         (next = sn_ssl.X509_NAME_get_index_by_NID(subject, SN_NID_commonName, last)) >= 0;)
        last = next;
    if (last >= 0)
        return common_name(subject, last);
    GENERAL_NAMES *names =
        sn_ssl.X509_get_ext_d2i(certificate, SN_NID_subject_alt_name, NULL, NULL);
    char *name = alternative_name(names);
    sn_ssl.GENERAL_NAMES_free(names);
    return name;
}

int32_t sn_certificate_fail(long verdict, const char *expected_name)
{
    switch (verdict) {
    case SN_X509_V_ERR_CERT_HAS_EXPIRED:
        return SN_FAIL(SENNIT_ERR_AUTHENTICATION, "its certificate has expired");
    case SN_X509_V_ERR_HOSTNAME_MISMATCH:
    case SN_X509_V_ERR_IP_ADDRESS_MISMATCH:
        return SN_FAIL(SENNIT_ERR_AUTHENTICATION,
                       "its certificate is not for the name \"%s\"; dial the name that it has, or "
                       "set tls_server_name",
                       sn_quote(expected_name).text);
    case SN_X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case SN_X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case SN_X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case SN_X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
        return SN_FAIL(SENNIT_ERR_AUTHENTICATION,
                       "its certificate is not signed by an authority that this side trusts; the "
                       "setting tls_ca names those");
    default:
        return SN_FAIL(SENNIT_ERR_AUTHENTICATION, "its certificate is not valid: %s",
                       sn_ssl.X509_verify_cert_error_string(verdict));
    }
}
