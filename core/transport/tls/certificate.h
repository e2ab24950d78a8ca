/* Puts a peer's certificate into words. The caller has entered OpenSSL. */
#ifndef SN_TRANSPORT_TLS_CERTIFICATE_H
#define SN_TRANSPORT_TLS_CERTIFICATE_H

#include "transport/tls/openssl.h"

/*
 * Its subject's common name or else its first alternative name, escaped; empty if it has neither.
 * The caller frees it. NULL without memory.
 */
char *sn_certificate_name(const X509 *certificate);

/* Fails with the reason for one of OpenSSL's verdicts. */
int32_t sn_certificate_fail(long verdict, const char *expected_name);

#endif
