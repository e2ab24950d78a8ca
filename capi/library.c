/* The calls on the library itself. */
#include "call.h"

#include "protocol/wire.h"
#include "transport/verbs/library.h"

enum {
    FEATURES = SENNIT_FEATURE_TAGS | SENNIT_FEATURE_ACTIVE_MESSAGES | SENNIT_FEATURE_STREAMS |
               SENNIT_FEATURE_ONE_SIDED | SENNIT_FEATURE_ATOMICS | SENNIT_FEATURE_THREADS |
               SENNIT_FEATURE_CUDA | SENNIT_FEATURE_TLS | SENNIT_FEATURE_COLLECTIVES |
               SENNIT_FEATURE_ATOMIC_ARRAYS | SENNIT_FEATURE_STRIDED | SENNIT_FEATURE_CALLS |
               SENNIT_FEATURE_FAILOVER | (SN_HAVE_VERBS ? SENNIT_FEATURE_RDMA : 0)
};

int32_t sennit_library_query(sennit_library_info *info)
{
    const sennit_library_info known = {.version_major = SENNIT_VERSION_MAJOR,
                                       .version_minor = SENNIT_VERSION_MINOR,
                                       .version_patch = SENNIT_VERSION_PATCH,
                                       .wire_version = SN_WIRE_VERSION,
                                       .features = FEATURES};
    return sn_result(sn_write_info(info, &known, sizeof known));
}

int32_t sennit_status_name(int32_t status, char *text, uint32_t capacity)
{
    const char *name = sn_status_name(status);
    return sn_result(name ? sn_write_text(text, capacity, name)
                          : SN_FAIL(SENNIT_ERR_INVALID, "%d is not a status.", status));
}

int32_t sennit_last_error(char *text, uint32_t capacity)
{
    return sn_result(sn_write_text(text, capacity, sn_error_published()));
}
