/* Reads and writes. Each ends when its bytes are in place, which meets every completion level. */
#ifndef SNF_RMA_H
#define SNF_RMA_H

#include "provider.h"

#include <rdma/fi_rma.h>

extern struct fi_ops_rma snf_rma_ops;

#endif
