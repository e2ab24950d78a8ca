#include "domain.h"

#include "atomic.h"
#include "av_ops.h"
#include "chores.h"
#include "counter.h"
#include "cq.h"
#include "endpoint.h"
#include "eq.h"
#include "info.h"
#include "mr.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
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

/* Finds the interface that has a place's host. */
static bool find_interface(union snf_place place, char name[static IF_NAMESIZE])
{
    struct ifaddrs *list;
    union snf_name each_name;
    bool found = false;
    if (snf_place_is_wildcard(&place) || getifaddrs(&list) < 0)
        return false;
    snf_place_set_port(&place, 0);
    const union snf_name wanted = snf_name_of_place(&place);
    for (const struct ifaddrs *each = list; each && !found; each = each->ifa_next) {
        found = snf_name_read(&each_name, each->ifa_addr, sizeof place) &&
                memcmp(each_name.bytes, wanted.bytes, sizeof wanted) == 0;
        snprintf(name, IF_NAMESIZE, "%s", each->ifa_name);
    }
    freeifaddrs(list);
    return found;
}

/* The provider has its own defaults, for the settings that the environment leaves alone. */
static int32_t create_context(const struct fi_info *info, sennit_context **context)
{
    char close_timeout[16], interface[IF_NAMESIZE];
    sennit_setting settings[3];
    sennit_context_options options = {
        .size = sizeof options,
        .settings = settings,
        .log = fi_log_enabled(&snf_provider, FI_LOG_WARN, FI_LOG_DOMAIN) ? pass_on_log : NULL,
    };
    /* Peers connect at their first message, and a rank may compute for hours before it answers. */
    if (!is_set("SENNIT_CONNECT_TIMEOUT"))
        settings[options.setting_count++] = (sennit_setting){"connect_timeout", "24 h"};
    /* A queued inject counts as sent, so it gets the time that Sennit gives to a completed send. */
    snprintf(close_timeout, sizeof close_timeout, "%d s", SNF_CLOSE_TIMEOUT_S);
    if (!is_set("SENNIT_CLOSE_TIMEOUT"))
        settings[options.setting_count++] = (sennit_setting){"close_timeout", close_timeout};
    /* An application that names its host expects to be reached there, and nowhere else. */
    if (!is_set("SENNIT_INTERFACES") && find_interface(snf_info_source(info), interface))
        settings[options.setting_count++] = (sennit_setting){"interfaces", interface};
    return sennit_context_create(&options, context);
}

static int32_t publish_empty_region(struct snf_domain *domain)
{
    int32_t status = sennit_region_register(domain->context, NULL, 0, NULL, &domain->empty_region);
    return status < 0 ? status : sennit_region_publish(domain->empty_region, SNF_EMPTY_KEY);
}

static int domain_close(struct fid *fid)
{
    struct snf_domain *domain = (struct snf_domain *)fid;
    if (domain->users > 0)
        return -FI_EBUSY;
    snf_agent_stop(domain);
    snf_eq_unbind(domain->eq);
    if (domain->empty_region)
        sennit_region_release(domain->empty_region);
    if (domain->context)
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

static int domain_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
    struct snf_domain *domain = (struct snf_domain *)fid;
    pthread_mutex_lock(&domain->lock);
    int result = flags & ~FI_REG_MR ? -FI_EBADFLAGS : snf_eq_bind(&domain->eq, eq);
    if (result == 0)
        domain->reports_registrations = flags & FI_REG_MR;
    pthread_mutex_unlock(&domain->lock);
    return result;
}

static struct fi_ops fid_ops = {SNF_FID_OPS, .close = domain_close, .control = domain_control,
                                .bind = domain_bind};

static struct fi_ops_domain ops = {
    .size = sizeof ops,
    .av_open = snf_av_open,
    .cq_open = snf_cq_open,
    .endpoint = snf_endpoint_open,
    .cntr_open = snf_counter_open,
    .stx_ctx = snf_shared_tx_open,
    .srx_ctx = snf_shared_rx_open,
    .query_atomic = snf_query_atomic,
    SNF_UNSUPPORTED(fi_ops_domain, scalable_ep),
    SNF_UNSUPPORTED(fi_ops_domain, poll_open),
    SNF_UNSUPPORTED(fi_ops_domain, query_collective),
    SNF_UNSUPPORTED(fi_ops_domain, endpoint2),
};

int snf_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
                    void *context)
{
    if (!info || !info->domain_attr || !result || !snf_info_can_be_met(info))
        return -FI_EINVAL;
    const struct fi_domain_attr *attr = info->domain_attr;
    const bool automatic = attr->data_progress == FI_PROGRESS_AUTO;
    const int basic = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    struct snf_domain *domain = malloc(sizeof *domain);
    if (!domain)
        return -FI_ENOMEM;
    *domain = (struct snf_domain){
        .fid = {{FI_CLASS_DOMAIN, context, &fid_ops}, &ops, &snf_mr_ops},
        .fabric = (struct snf_fabric *)fabric,
        .mode = automatic ? SENNIT_MODE_THREADED : SENNIT_MODE_SINGLE,
        .threaded = automatic || attr->threading != FI_THREAD_DOMAIN,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .address_format = info->addr_format,
        .mr_mode = attr->mr_mode == FI_MR_BASIC ? basic : attr->mr_mode,
        .counts_reads = info->caps & FI_RMA_EVENT,
        .has_devices = info->caps & FI_HMEM,
    };
    domain->fabric->users++;
    int32_t status = create_context(info, &domain->context);
    int error = snf_result(status < 0 ? status : publish_empty_region(domain));
    if (error < 0)
        domain_close(&domain->fid.fid);
    else
        *result = &domain->fid;
    return error;
}
