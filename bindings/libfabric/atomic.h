/* Atomics, as Sennit's array atomics. Those that fetch are marked, to complete as reads. */
#ifndef SNF_ATOMIC_H
#define SNF_ATOMIC_H

#include "provider.h"

#include <rdma/fi_atomic.h>

extern struct fi_ops_atomic snf_atomic_ops;

int snf_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
                     struct fi_atomic_attr *attr, uint64_t flags);

#endif
