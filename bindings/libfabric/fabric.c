/* The provider's entry point, and the fabric, from which every other object is opened. */
#include "domain.h"
#include "eq.h"
#include "info.h"
#include "passive.h"
#include "waitable.h"

#include <stdlib.h>

static int trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
    int result = 0;
    (void)fabric;
    for (int i = 0; i < count && result == 0; i++) {
        struct snf_waitable *waitable = snf_waitable_of(fids[i]);
        result = waitable ? snf_waitable_trywait(waitable) : -FI_EINVAL;
    }
    return result;
}

static int fabric_close(struct fid *fid)
{
    struct snf_fabric *fabric = (struct snf_fabric *)fid;
    if (fabric->users > 0)
        return -FI_EBUSY;
    free(fabric);
    return 0;
}

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context)
{
    static struct fi_ops fid_ops = {SNF_FID_OPS, .close = fabric_close,
                                    SNF_UNSUPPORTED(fi_ops, bind),
                                    SNF_UNSUPPORTED(fi_ops, control)};
    static struct fi_ops_fabric ops = {.size = sizeof ops,
                                       .domain = snf_domain_open,
                                       .eq_open = snf_eq_open,
                                       .trywait = trywait,
                                       .passive_ep = snf_passive_open,
                                       SNF_UNSUPPORTED(fi_ops_fabric, wait_open),
                                       SNF_UNSUPPORTED(fi_ops_fabric, domain2)};
    struct snf_fabric *fabric = calloc(1, sizeof *fabric);
    if (!fabric)
        return -FI_ENOMEM;
    fabric->fid =
        (struct fid_fabric){{FI_CLASS_FABRIC, context, &fid_ops}, &ops, attr->api_version};
    *result = &fabric->fid;
    return 0;
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
    /* libfabric skips a provider that is older than what the application asks for. */
    snf_provider.fi_version = fi_version();
    snf_provider.getinfo = snf_getinfo;
    snf_provider.fabric = fabric_open;
    return &snf_provider;
}
