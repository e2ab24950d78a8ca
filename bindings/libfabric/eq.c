#include "eq.h"

#include "waitable.h"

#include <stdio.h>
#include <stdlib.h>

struct eq {
    struct snf_waitable waitable;
    struct snf_fabric *fabric;
};

static bool never_has_entries(struct snf_waitable *waitable)
{
    (void)waitable;
    return false;
}

static ssize_t find_nothing(struct snf_wait *wait)
{
    (void)wait;
    return -FI_EAGAIN;
}

static ssize_t eq_read(struct fid_eq *eq, uint32_t *event, void *buffer, size_t size,
                       uint64_t flags)
{
    (void)eq, (void)event, (void)buffer, (void)size, (void)flags;
    return -FI_EAGAIN;
}

static ssize_t eq_readerr(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags)
{
    return eq_read(eq, NULL, entry, sizeof *entry, flags);
}

static ssize_t eq_sread(struct fid_eq *eq, uint32_t *event, void *buffer, size_t size, int timeout,
                        uint64_t flags)
{
    struct snf_wait wait = {.look = find_nothing, .timeout = timeout, .ends_on_signal = true};
    ssize_t result = snf_waitable_wait(snf_waitable_of(&eq->fid), &wait);
    return result == -FI_ENOSYS ? result : eq_read(eq, event, buffer, size, flags);
}

static const char *eq_strerror(struct fid_eq *eq, int status, const void *data, char *text,
                               size_t capacity)
{
    const char *sentence = fi_strerror(snf_errno(status));
    (void)eq, (void)data;
    if (text)
        snprintf(text, capacity, "%s", sentence);
    return sentence;
}

static int eq_close(struct fid *fid)
{
    struct eq *eq = (struct eq *)fid;
    int result = snf_waitable_close(&eq->waitable);
    if (result == 0) {
        eq->fabric->users--;
        free(eq);
    }
    return result;
}

int snf_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
                void *context)
{
    static const struct snf_waitable_ops waitable_ops = {.take_unreported = never_has_entries};
    static struct fi_ops fid_ops = {SNF_FID_OPS, .close = eq_close, .control = snf_waitable_control,
                                    SNF_UNSUPPORTED(fi_ops, bind)};
    static struct fi_ops_eq ops = {.size = sizeof ops,
                                   .read = eq_read,
                                   .readerr = eq_readerr,
                                   .sread = eq_sread,
                                   .strerror = eq_strerror,
                                   SNF_UNSUPPORTED(fi_ops_eq, write)};
    if (!attr || !result)
        return -FI_EINVAL;
    if (attr->flags & ~FI_AFFINITY)
        return -FI_ENOSYS;
    struct eq *eq = malloc(sizeof *eq);
    int error =
        eq ? snf_waitable_open(&eq->waitable, &waitable_ops, NULL, attr->wait_obj) : -FI_ENOMEM;
    if (error < 0) {
        free(eq);
        return error;
    }
    eq->waitable.fid.eq = (struct fid_eq){{FI_CLASS_EQ, context, &fid_ops}, &ops};
    eq->fabric = (struct snf_fabric *)fabric;
    eq->fabric->users++;
    *result = &eq->waitable.fid.eq;
    return 0;
}
