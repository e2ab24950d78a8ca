/* Opens and closes endpoints and shared contexts, and has libfabric's control calls on them. */
#ifndef SNF_ENDPOINT_H
#define SNF_ENDPOINT_H

#include "provider.h"

int snf_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                      void *context);
int snf_shared_rx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **shared,
                       void *context);
int snf_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **shared,
                       void *context);

#endif
