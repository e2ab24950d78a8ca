#include "mr.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

struct mr {
    struct fid_mr fid;
    struct snf_domain *domain;
    sennit_region *region;
};

static int mr_close(struct fid *fid)
{
    struct mr *mr = (struct mr *)fid;
    if (mr->region)
        sennit_region_release(mr->region);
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
    *raw->base_addr = 0;
    memcpy(raw->raw_key, &mr->key, sizeof mr->key);
    return 0;
}

static uint32_t rights_for(uint64_t access, const void *data)
{
    uint32_t rights = access & FI_REMOTE_READ ? SENNIT_RIGHT_READ : 0;
    if (access & FI_REMOTE_WRITE)
        rights |= SENNIT_RIGHT_WRITE | ((uintptr_t)data % 4 == 0 ? SENNIT_RIGHT_ATOMIC : 0);
    return rights;
}

static int publish(struct mr *mr, const void *data, size_t size, uint32_t rights)
{
    const sennit_region_options options = {.size = sizeof options, .rights = rights};
    uint64_t *key = &mr->fid.key;
    if (mr->domain->provides_keys && getrandom(key, sizeof *key, 0) != sizeof *key)
        return -errno;
    int32_t status =
        sennit_region_register(mr->domain->context, (void *)data, size, &options, &mr->region);
    if (status >= 0)
        status = sennit_region_publish(mr->region, *key);
    int result = snf_result(status);
    return status == SENNIT_ERR_ADDRESS_IN_USE ? -FI_ENOKEY : result;
}

static int reg(struct fid *domain, const void *data, size_t size, uint64_t access, uint64_t offset,
               uint64_t key, uint64_t flags, struct fid_mr **result, void *context)
{
    static struct fi_ops fid_ops = {SNF_FID_OPS, .close = mr_close, .control = mr_control,
                                    SNF_UNSUPPORTED(fi_ops, bind)};
    if (flags != 0)
        return -FI_EBADFLAGS;
    if (offset != 0 || !result)
        return -FI_EINVAL;
    struct mr *mr = malloc(sizeof *mr);
    if (!mr)
        return -FI_ENOMEM;
    *mr = (struct mr){.fid = {{FI_CLASS_MR, context, &fid_ops}, .mem_desc = mr, .key = key},
                      .domain = (struct snf_domain *)domain};
    mr->domain->users++;
    uint32_t rights = rights_for(access, data);
    int error = rights != 0 ? publish(mr, data, size, rights) : 0;
    if (error < 0)
        mr_close(&mr->fid.fid);
    else
        *result = &mr->fid;
    return error;
}

static int regv(struct fid *domain, const struct iovec *iov, size_t count, uint64_t access,
                uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
    if (!iov || count != 1)
        return -FI_EINVAL;
    return reg(domain, iov->iov_base, iov->iov_len, access, offset, key, flags, mr, context);
}

/* `iface` counts only with FI_HMEM, and older applications have no such field. */
static int regattr(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
                   struct fid_mr **mr)
{
    if (!attr || attr->auth_key_size != 0)
        return -FI_EINVAL;
    return regv(domain, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
                attr->requested_key, flags, mr, attr->context);
}

struct fi_ops_mr snf_mr_ops = {
    .size = sizeof snf_mr_ops, .reg = reg, .regv = regv, .regattr = regattr};
