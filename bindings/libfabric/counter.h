/* libfabric's calls on counters. */
#ifndef SNF_COUNTER_H
#define SNF_COUNTER_H

#include "provider.h"

int snf_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
                     struct fid_cntr **counter, void *context);

#endif
