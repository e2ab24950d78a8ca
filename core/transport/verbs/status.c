/* What the device's failures mean, and how long it tries before it reports one. */
#include "transport/verbs/verbs.h"

#if SN_HAVE_VERBS

#include <errno.h>
#include <sys/resource.h>

uint64_t sn_verbs_lock_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

int32_t sn_verbs_fail(const char *what, int error)
{
    if ((error == ENOMEM || error == EPERM) && sn_verbs_lock_limit() != RLIM_INFINITY)
        return SN_FAIL(SENNIT_ERR_NO_MEMORY,
                       "%s: only %" PRIu64 " KiB of memory may be locked; raise `ulimit -l`.", what,
                       sn_verbs_lock_limit() / SN_KIB);
    errno = error;
    return sn_fail_errno(what);
}

int32_t sn_verbs_status(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_REM_ACCESS_ERR:
        return SENNIT_ERR_BAD_KEY;
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
    case IBV_WC_REM_ABORT_ERR:
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_LOC_QP_OP_ERR:
    case IBV_WC_WR_FLUSH_ERR:
        return SENNIT_ERR_PEER_LOST;
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
    case IBV_WC_BAD_RESP_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
        return SENNIT_ERR_PROTOCOL;
    default:
        return SENNIT_ERR_SYSTEM;
    }
}

const char *sn_verbs_explain(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
        return "it has exited, or its device did not answer within the setting peer_timeout";
    case IBV_WC_LOC_QP_OP_ERR:
        return "the device cannot send to it, as when its port is down";
    case IBV_WC_WR_FLUSH_ERR:
        return "the queue pair has failed";
    default:
        return sn_ibv.wc_status_str(status);
    }
}

struct sn_verbs_patience sn_verbs_patience(uint64_t timeout)
{
    /* Soft-RoCE takes 7 retries to mean for ever. Each try waits 4096 ns << code. */
    enum {
        RETRIES = 6,
        UNIT_NS = 4096,
        LONGEST_CODE = 31
    };
    /* An outage is survived if a retry follows it, so the last comes late in the timeout. */
    uint64_t last_retry = timeout / 4 * 3;
    uint8_t code = 1;
    while (code < LONGEST_CODE && ((uint64_t)UNIT_NS << code) * RETRIES < last_retry)
        code++;
    uint64_t pause = (uint64_t)UNIT_NS << code;
    return (struct sn_verbs_patience){code, (uint8_t)((last_retry + pause - 1) / pause)};
}

#endif
