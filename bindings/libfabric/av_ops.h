/* libfabric's calls on an address vector, which also keep the endpoints bound to it up to date. */
#ifndef SNF_AV_OPS_H
#define SNF_AV_OPS_H

#include "provider.h"

int snf_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
                void *context);

#endif
