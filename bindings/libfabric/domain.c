#include "domain.h"

#include "atomic.h"
#include "av_ops.h"
#include "counter.h"
#include "cq.h"
#include "endpoint.h"
#include "info.h"
#include "mr.h"

#include <stdlib.h>
#include <string.h>

static void pass_on_log(void *argument, uint32_t level, const char *line)
{
    (void)argument;
    FI_LOG(&snf_provider, level <= SENNIT_LOG_WARNING ? FI_LOG_WARN : FI_LOG_INFO, FI_LOG_DOMAIN,
           "%s\n", line);
}

static bool is_set(const char *variable)
{
    const char *value = secure_getenv(variable);
    return value && *value;
}

/* The provider's own defaults, for the settings that the environment leaves alone. */
static uint64_t choose_defaults(sennit_setting settings[static 2])
{
    uint64_t count = 0;
    /* Peers connect at their first message, and a rank may compute for hours before it answers. */
    if (!is_set("SENNIT_CONNECT_TIMEOUT"))
        settings[count++] = (sennit_setting){"connect_timeout", "24 h"};
    /* A queued inject counts as sent, so it gets the time that Sennit gives to a completed send. */
    if (!is_set("SENNIT_CLOSE_TIMEOUT"))
        settings[count++] = (sennit_setting){"close_timeout", "15 s"};
    return count;
}

static int create_context(sennit_context **context)
{
    sennit_setting settings[2];
    const sennit_context_options options = {
        .size = sizeof options,
        .settings = settings,
        .setting_count = choose_defaults(settings),
        .log = fi_log_enabled(&snf_provider, FI_LOG_WARN, FI_LOG_DOMAIN) ? pass_on_log : NULL,
    };
    return snf_result(sennit_context_create(&options, context));
}

static int domain_close(struct fid *fid)
{
    struct snf_domain *domain = (struct snf_domain *)fid;
    if (domain->users > 0)
        return -FI_EBUSY;
    sennit_context_release(domain->context);
    pthread_mutex_destroy(&domain->lock);
    domain->fabric->users--;
    free(domain);
    return 0;
}

/* A raw key is just the key's eight bytes. */
static int domain_control(struct fid *fid, int command, void *argument)
{
    const struct fi_mr_map_raw *map = argument;
    (void)fid;
    if (command == FI_UNMAP_KEY)
        return 0;
    if (command != FI_MAP_RAW_MR)
        return -FI_ENOSYS;
    if (map->key_size != sizeof *map->key)
        return -FI_EINVAL;
    memcpy(map->key, map->raw_key, sizeof *map->key);
    return 0;
}

static struct fi_ops fid_ops = {SNF_FID_OPS, .close = domain_close, .control = domain_control,
                                SNF_UNSUPPORTED(fi_ops, bind)};

static struct fi_ops_domain ops = {
    .size = sizeof ops,
    .av_open = snf_av_open,
    .cq_open = snf_cq_open,
    .endpoint = snf_endpoint_open,
    .cntr_open = snf_counter_open,
    .query_atomic = snf_query_atomic,
    SNF_UNSUPPORTED(fi_ops_domain, scalable_ep),
    SNF_UNSUPPORTED(fi_ops_domain, poll_open),
    SNF_UNSUPPORTED(fi_ops_domain, stx_ctx),
    SNF_UNSUPPORTED(fi_ops_domain, srx_ctx),
    SNF_UNSUPPORTED(fi_ops_domain, query_collective),
    SNF_UNSUPPORTED(fi_ops_domain, endpoint2),
};

int snf_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
                    void *context)
{
    if (!info || !info->domain_attr || !result || !snf_info_can_be_met(info))
        return -FI_EINVAL;
    struct snf_domain *domain = calloc(1, sizeof *domain);
    int error = domain ? create_context(&domain->context) : -FI_ENOMEM;
    if (error < 0) {
        free(domain);
        return error;
    }
    domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, &fid_ops}, &ops, &snf_mr_ops};
    domain->fabric = (struct snf_fabric *)fabric;
    domain->fabric->users++;
    domain->provides_keys = info->domain_attr->mr_mode & FI_MR_PROV_KEY;
    domain->threaded = info->domain_attr->threading != FI_THREAD_DOMAIN;
    domain->automatic = info->domain_attr->data_progress == FI_PROGRESS_AUTO;
    pthread_mutex_init(&domain->lock, NULL);
    *result = &domain->fid;
    return 0;
}
