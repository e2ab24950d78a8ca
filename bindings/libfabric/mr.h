/*
 * Memory registration. Memory that peers may reach is a Sennit region, published under its key.
 * Memory for local use needs no region.
 */
#ifndef SNF_MR_H
#define SNF_MR_H

#include "provider.h"

extern struct fi_ops_mr snf_mr_ops;

#endif
