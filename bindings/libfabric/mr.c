#include "mr.h"

#include "eq.h"
#include "keys.h"
#include "tally.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

struct mr {
    struct fid_mr fid;
    struct snf_domain *domain;
    /* Its region is NULL for memory that peers may not reach, and its counter unless one is bound.
     */
    struct snf_counted_region counted;
    /* What a peer gives for its first byte. */
    uint64_t base;
    struct snf_card card;
    sennit_region *card_region;
};

static int mr_close(struct fid *fid)
{
    struct mr *mr = (struct mr *)fid;
    if (mr->counted.counter) {
        pthread_mutex_lock(&mr->domain->lock);
        snf_tally_remove_region(&mr->counted);
        pthread_mutex_unlock(&mr->domain->lock);
    }
    if (mr->card_region)
        sennit_region_release(mr->card_region);
    if (mr->counted.region)
        sennit_region_release(mr->counted.region);
    if (mr->domain->reports_registrations)
        snf_eq_forget(mr->domain->eq, fid);
    mr->domain->users--;
    free(mr);
    return 0;
}

static int mr_control(struct fid *fid, int command, void *argument)
{
    const struct fid_mr *mr = (struct fid_mr *)fid;
    const struct fi_mr_raw_attr *raw = argument;
    if (command == FI_ENABLE)
        return 0;
    if (command != FI_GET_RAW_MR)
        return -FI_ENOSYS;
    size_t room = *raw->key_size;
    *raw->key_size = sizeof mr->key;
    if (room < sizeof mr->key)
        return -FI_ETOOSMALL;
    *raw->base_addr = ((struct mr *)fid)->base;
    memcpy(raw->raw_key, &mr->key, sizeof mr->key);
    return 0;
}

static int bind_counter(struct mr *mr, struct snf_counter *counter, uint64_t flags)
{
    if (flags != FI_REMOTE_WRITE)
        return -FI_EBADFLAGS;
    if (counter->waitable.domain != mr->domain)
        return -FI_EDOMAIN;
    if (mr->counted.counter || !mr->counted.region)
        return -FI_EINVAL;
    pthread_mutex_lock(&mr->domain->lock);
    mr->counted.counter = counter;
    int result = snf_tally_add_region(&mr->counted);
    if (result < 0)
        mr->counted.counter = NULL;
    pthread_mutex_unlock(&mr->domain->lock);
    return result;
}

/* Every endpoint of its domain serves it already. */
static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct mr *mr = (struct mr *)fid;
    if (other && other->fclass == FI_CLASS_CNTR)
        return bind_counter(mr, (struct snf_counter *)other, flags);
    if (!other || other->fclass != FI_CLASS_EP)
        return -FI_EINVAL;
    return snf_endpoint_of(other)->domain == mr->domain ? 0 : -FI_EDOMAIN;
}

/* ---- Registering ---- */

static sennit_region_options options_for(const struct snf_domain *domain,
                                         const struct fi_mr_attr *attr)
{
    sennit_region_options options = {.size = sizeof options, .flags = SENNIT_REGION_ANY_ALIGNMENT};
    options.rights =
        (attr->access & FI_REMOTE_READ ? SENNIT_RIGHT_READ : 0) |
        (attr->access & FI_REMOTE_WRITE ? SENNIT_RIGHT_WRITE | SENNIT_RIGHT_ATOMIC : 0);
    if (domain->mr_mode & FI_MR_VIRT_ADDR)
        options.flags |= SENNIT_REGION_BY_ADDRESS;
    if (attr->iface == FI_HMEM_CUDA)
        options.flags |= SENNIT_REGION_CUDA;
    else if (domain->has_devices && !(domain->mr_mode & FI_MR_HMEM))
        options.flags |= SENNIT_REGION_DETECT_MEMORY;
    return options;
}

/* In a region that starts at 0 an offset is an address. No process has memory in its first page. */
static void span_address_space(struct iovec *memory, sennit_region_options *options)
{
    const size_t first = 4096,
                 end = memory->iov_len < INT64_MAX / 2 ? memory->iov_len : INT64_MAX / 2;
    *memory = (struct iovec){(void *)first, end > first ? end - first : 0};
    options->flags = SENNIT_REGION_ANY_ALIGNMENT | SENNIT_REGION_BY_ADDRESS;
}

/* Without a card the region is only slower to read. */
static void publish_card(struct mr *mr)
{
    const sennit_region_options options = {.size = sizeof options, .rights = SENNIT_RIGHT_READ};
    struct snf_card *card = &mr->card;
    int32_t size =
        sennit_region_pack_key(mr->counted.region, SENNIT_RIGHT_READ, card->key, sizeof card->key);
    card->base = mr->base;
    card->is_final = (mr->domain->mr_mode & FI_MR_PROV_KEY) != 0;
    card->key_size = (uint32_t)size;
    if (size > 0 && sennit_region_register(mr->domain->context, card, sizeof *card, &options,
                                           &mr->card_region) == SENNIT_OK)
        sennit_region_publish(mr->card_region, snf_card_name(mr->fid.key));
}

static int publish(struct mr *mr, const struct fi_mr_attr *attr)
{
    const struct snf_domain *domain = mr->domain;
    sennit_region_options options = options_for(domain, attr);
    struct iovec memory = *attr->mr_iov;
    uint64_t *key = &mr->fid.key;
    if (options.rights == 0)
        return 0;
    if ((domain->mr_mode & FI_MR_PROV_KEY) && getrandom(key, sizeof *key, 0) != sizeof *key)
        return -errno;
    if (!memory.iov_base && !(domain->mr_mode & FI_MR_ALLOCATED))
        span_address_space(&memory, &options);
    int32_t status = sennit_region_register(domain->context, memory.iov_base, memory.iov_len,
                                            &options, &mr->counted.region);
    if (status >= 0)
        status = sennit_region_publish(mr->counted.region, *key);
    if (status >= 0 && (options.rights & SENNIT_RIGHT_READ) && attr->mr_iov->iov_base &&
        !domain->counts_reads)
        publish_card(mr);
    int result = snf_result(status);
    return status == SENNIT_ERR_ADDRESS_IN_USE ? -FI_ENOKEY : result;
}

static int create(struct snf_domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
                  struct fid_mr **result)
{
    static struct fi_ops fid_ops = {SNF_FID_OPS, .close = mr_close, .control = mr_control,
                                    .bind = mr_bind};
    if (flags & ~(FI_RMA_EVENT | FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC))
        return -FI_EBADFLAGS;
    if (!attr->mr_iov || attr->iov_count != 1 || attr->offset != 0 || !result)
        return -FI_EINVAL;
    struct mr *mr = malloc(sizeof *mr);
    if (!mr)
        return -FI_ENOMEM;
    *mr = (struct mr){
        .fid = {{FI_CLASS_MR, attr->context, &fid_ops},
                .mem_desc = attr->iface == FI_HMEM_CUDA ? (void *)&snf_device_descriptor : mr,
                .key = attr->requested_key},
        .domain = domain,
        .base = domain->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)attr->mr_iov->iov_base : 0};
    domain->users++;
    int error = publish(mr, attr);
    if (error == 0 && domain->reports_registrations)
        error = snf_eq_report_done(domain->eq, FI_MR_COMPLETE, &mr->fid.fid);
    if (error < 0)
        mr_close(&mr->fid.fid);
    else
        *result = &mr->fid;
    return error;
}

static int regv(struct fid *domain, const struct iovec *iov, size_t count, uint64_t access,
                uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
    const struct fi_mr_attr attr = {.mr_iov = iov,
                                    .iov_count = count,
                                    .access = access,
                                    .offset = offset,
                                    .requested_key = key,
                                    .context = context};
    return create((struct snf_domain *)domain, &attr, flags, mr);
}

static int reg(struct fid *domain, const void *data, size_t size, uint64_t access, uint64_t offset,
               uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
    return regv(domain, &(struct iovec){(void *)data, size}, 1, access, offset, key, flags, mr,
                context);
}

/* `iface` counts only with FI_HMEM, and older applications have no such field. */
static int regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                   struct fid_mr **mr)
{
    struct snf_domain *domain = (struct snf_domain *)fid;
    if (!attr || attr->auth_key_size != 0)
        return -FI_EINVAL;
    if (!domain->has_devices || attr->iface == FI_HMEM_SYSTEM || (flags & FI_HMEM_HOST_ALLOC))
        return regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
                    attr->requested_key, flags, mr, attr->context);
    return attr->iface == FI_HMEM_CUDA ? create(domain, attr, flags, mr) : -FI_ENOSYS;
}

struct fi_ops_mr snf_mr_ops = {
    .size = sizeof snf_mr_ops, .reg = reg, .regv = regv, .regattr = regattr};
