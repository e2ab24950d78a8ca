/* An endpoint's life: opening, binding, enabling, options and closing. */
#ifndef SNF_ENDPOINT_H
#define SNF_ENDPOINT_H

#include "provider.h"

int snf_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                      void *context);

#endif
