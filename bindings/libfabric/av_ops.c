#include "av_ops.h"

#include "av.h"
#include "peers.h"
#include "waitable.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The arguments that every kind of insert has, and how far it has come. */
struct insertion {
    struct snf_av *av;
    fi_addr_t *indexes;
    int *errors;
    int tried, inserted;
};

static int begin(struct insertion *insertion, struct fid_av *av, size_t count, fi_addr_t *indexes,
                 uint64_t flags, void *context)
{
    *insertion = (struct insertion){(struct snf_av *)av, indexes,
                                    flags & FI_SYNC_ERR ? context : NULL, 0, 0};
    if (flags & ~(FI_MORE | FI_SYNC_ERR))
        return -FI_EBADFLAGS;
    return count > INT_MAX ? -FI_EINVAL : 0;
}

/* NULL stands for an address that could not be read. */
static void insert_next(struct insertion *insertion, const union snf_name *name)
{
    struct snf_av *av = insertion->av;
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    int result = -FI_EINVAL;
    pthread_mutex_lock(&av->domain->lock);
    if (name && (name->kind != SNF_NAME_PLACE || snf_place_port(&name->place) != 0))
        result = snf_av_insert(av, name, &index);
    else
        FI_WARN(&snf_provider, FI_LOG_AV,
                "Address %d is damaged, of another format, or has no port.\n", insertion->tried);
    pthread_mutex_unlock(&av->domain->lock);
    if (insertion->indexes)
        insertion->indexes[insertion->tried] = index;
    if (insertion->errors)
        insertion->errors[insertion->tried] = -result;
    insertion->tried++;
    insertion->inserted += result == 0;
}

static int insert(struct fid_av *av, const void *addresses, size_t count, fi_addr_t *indexes,
                  uint64_t flags, void *context)
{
    struct insertion insertion;
    int result = count > 0 && !addresses ? -FI_EINVAL
                                         : begin(&insertion, av, count, indexes, flags, context);
    if (result < 0)
        return result;
    for (const char *at = addresses; (size_t)insertion.tried < count;) {
        const size_t stride = snf_name_stride(insertion.av->format, at);
        union snf_name name;
        insert_next(&insertion, snf_name_read(&name, at, stride) ? &name : NULL);
        at += stride;
    }
    return insertion.inserted;
}

/* Adds to the number that a node ends in, and keeps that one's leading zeros. */
static bool step_node(char stepped[static NI_MAXHOST], const char *node, size_t step)
{
    int length = (int)strnlen(node, NI_MAXHOST), stem = length;
    while (stem > 0 && isdigit((unsigned char)node[stem - 1]))
        stem--;
    return stem < length && snprintf(stepped, NI_MAXHOST, "%.*s%0*llu", stem, node, length - stem,
                                     strtoull(node + stem, NULL, 10) + step) < NI_MAXHOST;
}

static void insert_services(struct insertion *insertion, const char *node, const char *service,
                            size_t count)
{
    union snf_name name;
    bool good = node && snf_name_resolve(&name, node, service, insertion->av->format, 0) == 0;
    for (size_t i = 0; i < count; i++) {
        insert_next(insertion, good ? &name : NULL);
        good = good && name.kind == SNF_NAME_PLACE && snf_place_port(&name.place) % UINT16_MAX != 0;
        if (good)
            snf_place_set_port(&name.place, snf_place_port(&name.place) + 1);
    }
}

static int insertsym(struct fid_av *av, const char *node, size_t nodes, const char *service,
                     size_t services, fi_addr_t *indexes, uint64_t flags, void *context)
{
    struct insertion insertion;
    char stepped[NI_MAXHOST];
    if (!node || nodes > INT_MAX || services > INT_MAX ||
        (nodes > 1 && !step_node(stepped, node, 0)))
        return -FI_EINVAL;
    int result = begin(&insertion, av, nodes * services, indexes, flags, context);
    for (size_t i = 0; result == 0 && services > 0 && i < nodes; i++)
        insert_services(&insertion,
                        i == 0                        ? node
                        : step_node(stepped, node, i) ? stepped
                                                      : NULL,
                        service, services);
    return result < 0 ? result : insertion.inserted;
}

static int insertsvc(struct fid_av *av, const char *node, const char *service, fi_addr_t *index,
                     uint64_t flags, void *context)
{
    return insertsym(av, node, 1, service, 1, index, flags, context);
}

static bool remove_one(struct snf_av *av, fi_addr_t index)
{
    if (!snf_av_remove(av, index))
        return false;
    for (struct snf_worker *each = av->workers; each; each = each->next_of_av) {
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
        snf_name_write(&entry->name, av->format, address, length);
    pthread_mutex_unlock(&av->domain->lock);
    return entry ? 0 : -FI_EINVAL;
}

static const char *straddr(struct fid_av *fid, const void *address, char *text, size_t *capacity)
{
    union snf_name name;
    int length = address && snf_name_read(&name, address,
                                          snf_name_stride(((struct snf_av *)fid)->format, address))
                     ? snf_name_print(&name, text, *capacity)
                     : snprintf(text, *capacity, SNF_NAME "://invalid");
    *capacity = (size_t)length + 1;
    return text;
}

static int av_close(struct fid *fid)
{
    struct snf_av *av = (struct snf_av *)fid;
    if (av->users > 0)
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
                                   .insertsvc = insertsvc,
                                   .insertsym = insertsym,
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
    av->format = av->domain->address_format;
    av->domain->users++;
    *result = &av->fid;
    return 0;
}
