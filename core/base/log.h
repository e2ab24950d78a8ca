/* A context's log. Each line is escaped, and goes to the user's callback or to standard error. */
#ifndef SN_BASE_LOG_H
#define SN_BASE_LOG_H

#include "base/basics.h"

struct sn_log {
    /* The last SENNIT_LOG_ level that is written; 0 writes nothing. */
    uint32_t level;
    sennit_log_callback callback;
    void *argument;
};

void sn_log(const struct sn_log *log, uint32_t level, const char *format, ...) SN_PRINTF(3);

#endif
