/* The arithmetic of reductions, by the vector instructions that this processor has. */
#ifndef SN_COLLECTIVE_REDUCE_H
#define SN_COLLECTIVE_REDUCE_H

#include "base/basics.h"

/* A SENNIT_TYPE_ and a SENNIT_OPERATOR_. */
struct sn_reduction {
    uint8_t type, code;
    /* The result is final, and an average of this many; or else 0. Integers must have 64 bits. */
    uint32_t divisor;
};

/* 0 for a number that is no type. */
uint32_t sn_type_size(uint32_t type);

/*
 * Combines `count` vectors of `size` bytes, from the first to the last. `out` may be one of them,
 * but must not otherwise overlap any.
 */
void sn_reduce(struct sn_reduction reduction, char *out, const char *const *vectors, uint32_t count,
               uint64_t size);

/* Between `count` float16s and float32s, or integers of a type and the same in 64 bits. */
void sn_widen(uint32_t type, char *out, const char *in, uint64_t count);
void sn_narrow(uint32_t type, char *out, const char *in, uint64_t count);

/* For tests, which compare the two: keeps to the instructions that every processor has. */
void sn_reduce_use_baseline(bool baseline);

#endif
