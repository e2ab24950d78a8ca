/* Completion queues. Each entry is one of Sennit's completions, translated as it is read. */
#ifndef SNF_CQ_H
#define SNF_CQ_H

#include "provider.h"

int snf_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
                void *context);

#endif
