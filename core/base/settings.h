/* The table of settings, and their values for one context. */
#ifndef SN_BASE_SETTINGS_H
#define SN_BASE_SETTINGS_H

#include "base/parse.h"
#include "base/text.h"

enum sn_setting {
    SN_SETTING_TRANSPORTS,
    SN_SETTING_INTERFACES,
    SN_SETTING_PORTS,
    SN_SETTING_KEY_FILE,
    SN_SETTING_TLS,
    SN_SETTING_TLS_CERTIFICATE,
    SN_SETTING_TLS_PRIVATE_KEY,
    SN_SETTING_TLS_CA,
    SN_SETTING_TLS_CLIENT_AUTH,
    SN_SETTING_TLS_SERVER_NAME,
    SN_SETTING_TRUSTED_FABRICS,
    SN_SETTING_RECEIVE_BUDGET,
    SN_SETTING_ENVELOPE_LIMIT,
    SN_SETTING_MESSAGE_LIMIT,
    SN_SETTING_MAX_EAGER,
    SN_SETTING_SHM_RING_SIZE,
    SN_SETTING_SHM_DIRECTORY,
    SN_SETTING_SHM_SINGLE_COPY,
    SN_SETTING_LOAN_LIMIT,
    SN_SETTING_TCP_BUFFER_SIZE,
    SN_SETTING_RDMA_DEVICES,
    SN_SETTING_RDMA_GID_INDEX,
    SN_SETTING_RDMA_TRAFFIC_CLASS,
    SN_SETTING_RDMA_SERVICE_LEVEL,
    SN_SETTING_RDMA_CM,
    SN_SETTING_RDMA_REGISTER_FROM,
    SN_SETTING_RDMA_ON_DEMAND,
    SN_SETTING_RC_SEND_QUEUE,
    SN_SETTING_RC_RECEIVE_QUEUE,
    SN_SETTING_RC_WINDOW,
    SN_SETTING_POOL_POLICY,
    SN_SETTING_POOL_INITIATORS,
    SN_SETTING_POOL_SLOTS,
    SN_SETTING_POOL_QUOTA,
    SN_SETTING_POOL_WINDOW,
    SN_SETTING_POOL_PAST_PEERS,
    SN_SETTING_MAX_PATHS,
    SN_SETTING_PATHS_PER_DEVICE,
    SN_SETTING_STRIPE_THRESHOLD,
    SN_SETTING_GPU_RELAY,
    SN_SETTING_GPU_DIRECT,
    SN_SETTING_CONNECT_TIMEOUT,
    SN_SETTING_CLOSE_TIMEOUT,
    SN_SETTING_PEER_TIMEOUT,
    SN_SETTING_KEEPALIVE_INTERVAL,
    SN_SETTING_KEEPALIVE_BATCH,
    SN_SETTING_SPIN_TIME,
    SN_SETTING_LOG_LEVEL,
    SN_SETTING_COUNT
};

enum sn_single_copy {
    SN_SINGLE_COPY_OFF,
    SN_SINGLE_COPY_AUTO,
    SN_SINGLE_COPY_ALWAYS
};

/* The number of a setting that is left to the library. */
#define SN_SETTING_AUTO UINT64_MAX

struct sn_settings {
    /*
     * Bytes, nanoseconds, a count, a level or a choice's index. A path is 0 if it is off. A range
     * of ports has the first in its upper 16 bits and the last in its lower, and is 0 for any.
     */
    uint64_t number[SN_SETTING_COUNT];
    /* The value in its regular spelling. */
    char *text[SN_SETTING_COUNT];
    uint32_t origin[SN_SETTING_COUNT];
    /* Lines about variables that are no setting. */
    char warnings[1024];
};

/* Defaults, then `environment` (which may be NULL), then `given`. On failure, still free them. */
int32_t sn_settings_load(struct sn_settings *settings, char *const *environment,
                         const sennit_setting *given, uint64_t count);
void sn_settings_free(struct sn_settings *settings);

void sn_settings_describe(const struct sn_settings *settings, enum sn_setting which,
                          sennit_setting_info *info);

/* Whether a list names `item`, or is "all". */
bool sn_settings_list_has(const char *list, struct sn_span item);
bool sn_settings_allow(const struct sn_settings *settings, enum sn_setting which, const char *item);

/* Whether the list has the item itself, and not only "all". */
bool sn_settings_name(const struct sn_settings *settings, enum sn_setting which, const char *item);

/* Fails for a value that is well formed, but will not do. */
int32_t sn_settings_refuse(const struct sn_settings *settings, enum sn_setting which,
                           const char *accepts);

/* Fails if a list has an item that the comma-separated `known` lacks. */
int32_t sn_settings_check_list(const struct sn_settings *settings, enum sn_setting which,
                               const char *known);

#endif
