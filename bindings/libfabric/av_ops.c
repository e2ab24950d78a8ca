#include "av_ops.h"

#include "av.h"
#include "peers.h"
#include "waitable.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static int insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indexes,
                  uint64_t flags, void *context)
{
    struct snf_av *av = (struct snf_av *)fid;
    int *errors = flags & FI_SYNC_ERR ? context : NULL;
    int inserted = 0;
    if (flags & ~(FI_MORE | FI_SYNC_ERR))
        return -FI_EBADFLAGS;
    if (count > INT_MAX || (count > 0 && !addresses))
        return -FI_EINVAL;
    pthread_mutex_lock(&av->domain->lock);
    for (size_t i = 0; i < count; i++) {
        fi_addr_t index = FI_ADDR_NOTAVAIL;
        int result = snf_av_insert(av, (const uint8_t *)addresses + i * SNF_ADDRESS_SIZE, &index);
        inserted += result == 0;
        if (indexes)
            indexes[i] = index;
        if (errors)
            errors[i] = -result;
    }
    pthread_mutex_unlock(&av->domain->lock);
    return inserted;
}

static bool remove_one(struct snf_av *av, fi_addr_t index)
{
    if (!snf_av_remove(av, index))
        return false;
    for (struct snf_endpoint *each = av->endpoints; each; each = each->next_of_av) {
        snf_peers_forget(each, index);
        snf_keep_armed(each);
    }
    return true;
}

static int av_remove(struct fid_av *fid, fi_addr_t *indexes, size_t count, uint64_t flags)
{
    struct snf_av *av = (struct snf_av *)fid;
    bool all_known = true;
    if (flags != 0)
        return -FI_EBADFLAGS;
    pthread_mutex_lock(&av->domain->lock);
    for (size_t i = 0; i < count; i++)
        all_known &= remove_one(av, indexes[i]);
    pthread_mutex_unlock(&av->domain->lock);
    return all_known ? 0 : -FI_EINVAL;
}

static int lookup(struct fid_av *fid, fi_addr_t index, void *address, size_t *length)
{
    struct snf_av *av = (struct snf_av *)fid;
    pthread_mutex_lock(&av->domain->lock);
    const struct snf_av_entry *entry = snf_av_at(av, index);
    if (entry)
        snf_copy_address(address, length, entry->address);
    pthread_mutex_unlock(&av->domain->lock);
    return entry ? 0 : -FI_EINVAL;
}

/* Such text ends up in logs, so it has the worker's identity and not its secret. */
static const char *straddr(struct fid_av *fid, const void *address, char *text, size_t *capacity)
{
    uint64_t identity;
    (void)fid;
    int length = sennit_address_identity(address, SNF_ADDRESS_SIZE, &identity) == SENNIT_OK
                     ? snprintf(text, *capacity, SNF_NAME "://%016" PRIx64, identity)
                     : snprintf(text, *capacity, SNF_NAME "://invalid");
    *capacity = (size_t)length + 1;
    return text;
}

static int av_close(struct fid *fid)
{
    struct snf_av *av = (struct snf_av *)fid;
    if (av->endpoints)
        return -FI_EBUSY;
    av->domain->users--;
    free(av->entries);
    free(av);
    return 0;
}

int snf_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
                void *context)
{
    static struct fi_ops fid_ops = {SNF_FID_OPS, .close = av_close, SNF_UNSUPPORTED(fi_ops, bind),
                                    SNF_UNSUPPORTED(fi_ops, control)};
    static struct fi_ops_av ops = {.size = sizeof ops,
                                   .insert = insert,
                                   .remove = av_remove,
                                   .lookup = lookup,
                                   .straddr = straddr,
                                   SNF_UNSUPPORTED(fi_ops_av, insertsvc),
                                   SNF_UNSUPPORTED(fi_ops_av, insertsym),
                                   SNF_UNSUPPORTED(fi_ops_av, av_set)};
    if (!attr || !result || attr->type > FI_AV_TABLE)
        return -FI_EINVAL;
    if (attr->name || (attr->flags & ~FI_SYMMETRIC))
        return -FI_ENOSYS;
    struct snf_av *av = calloc(1, sizeof *av);
    if (!av)
        return -FI_ENOMEM;
    if (attr->type == FI_AV_UNSPEC)
        attr->type = FI_AV_TABLE;
    av->fid = (struct fid_av){{FI_CLASS_AV, context, &fid_ops}, &ops};
    av->domain = (struct snf_domain *)domain;
    av->domain->users++;
    *result = &av->fid;
    return 0;
}
