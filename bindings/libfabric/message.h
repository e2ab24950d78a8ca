/*
 * Messages and tagged messages. Untagged ones travel in the second tag space, and are marked so
 * that their completions say which kind they were.
 */
#ifndef SNF_MESSAGE_H
#define SNF_MESSAGE_H

#include "provider.h"

#include <rdma/fi_tagged.h>

extern struct fi_ops_msg snf_msg_ops;
extern struct fi_ops_tagged snf_tagged_ops;

#endif
