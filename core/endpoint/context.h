/* What workers share: settings, devices, the log and registered memory. */
#ifndef SN_ENDPOINT_CONTEXT_H
#define SN_ENDPOINT_CONTEXT_H

#include "base/error.h"
#include "memory/region.h"
#include "transport/registry.h"
#include "transport/tls/credentials.h"

struct sn_context_transport {
    const struct sn_transport *transport;
    /* It works on this host; and the settings also let it carry messages. */
    bool works, allowed;
    sennit_transport_info info;
    char why_unavailable[SN_ERROR_TEXT_SIZE];
};

/* Only `regions` changes after it has been made. */
struct sn_context {
    struct sn_object object;
    struct sn_gate *gate;
    /* The handle, and each worker and region. */
    _Atomic uint64_t references;
    struct sn_settings settings;
    struct sn_log log;
    /* NULL without TLS. */
    struct sn_credentials *credentials;
    struct sn_devices devices;
    /* Fastest first. */
    struct sn_context_transport transports[SN_TRANSPORT_COUNT];
    struct sn_regions regions;
};

int32_t sn_context_create(const sennit_context_options *options, struct sn_context **context);

/* The caller must not hold the gate's lock. */
void sn_context_unreference(struct sn_context *context);

#endif
