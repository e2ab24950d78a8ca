/* A libfabric domain is a Sennit context. */
#ifndef SNF_DOMAIN_H
#define SNF_DOMAIN_H

#include "provider.h"

int snf_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                    void *context);

#endif
