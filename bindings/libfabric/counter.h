/*
 * Counters. The values of one are the sums of a Sennit counter on each endpoint that is bound to
 * it, plus what the application has added.
 */
#ifndef SNF_COUNTER_H
#define SNF_COUNTER_H

#include "provider.h"

int snf_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
                     struct fid_cntr **counter, void *context);

#endif
