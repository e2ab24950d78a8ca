/* What a context proves itself with, and what it trusts: a cluster key, or certificates. */
#ifndef SN_TRANSPORT_TLS_CREDENTIALS_H
#define SN_TRANSPORT_TLS_CREDENTIALS_H

#include "base/settings.h"

/* These numbers go on the wire. */
enum sn_tls_kind {
    SN_TLS_NONE = 0,
    SN_TLS_KEY = 1,
    SN_TLS_CERTIFICATES = 2
};

enum {
    SN_TLS_KEY_SIZE = 32,
    /* Holds any host name. */
    SN_TLS_NAME_SIZE = 256
};

/* They do not change once they are made, so all of a context's workers share them. */
struct sn_credentials {
    enum sn_tls_kind kind;
    struct ssl_ctx_st *context;
    /* Derived from the cluster key, which is not kept. */
    uint8_t key[SN_TLS_KEY_SIZE];
    bool has_certificate, verifies_clients;
    /* A listener's certificate must have this name or, if it is NULL, the host that was dialled. */
    const char *server_name;
    bool takes_any_name;
};

/* Gives NULL, and loads nothing, if neither the settings nor the options ask for TLS. */
int32_t sn_credentials_create(const struct sn_settings *settings,
                              const sennit_context_options *options,
                              struct sn_credentials **credentials);
void sn_credentials_free(struct sn_credentials *credentials);

static inline enum sn_tls_kind sn_credentials_kind(const struct sn_credentials *credentials)
{
    return credentials ? credentials->kind : SN_TLS_NONE;
}

#endif
