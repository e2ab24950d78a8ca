/* The arithmetic of array atomics: which exist, and applying one to elements in memory. */
#ifndef SN_MEMORY_ELEMENTS_H
#define SN_MEMORY_ELEMENTS_H

#include "base/basics.h"

/* In bytes; 0 if there is no such atomic. */
uint32_t sn_element_width(uint32_t element, uint32_t code);

/* What the address of a known element must be a multiple of. */
uint32_t sn_element_alignment(uint32_t element);

/* How many values go with each element: none, an operand, or that and a compare value. */
static inline uint32_t sn_array_inputs(uint32_t code)
{
    return code == SENNIT_OPERATOR_READ ? 0 : code < SENNIT_OPERATOR_SWAP_IF_EQUAL ? 1 : 2;
}

static inline uint32_t sn_array_right(uint32_t code)
{
    return code == SENNIT_OPERATOR_READ ? SENNIT_RIGHT_READ : SENNIT_RIGHT_ATOMIC;
}

/*
 * For `size` bytes of aligned elements. `inputs` has the operands and then the compare values, and
 * `results` gets the earlier values. Those two need no alignment.
 */
void sn_elements_apply(uint32_t element, uint32_t code, char *elements, const char *inputs,
                       char *results, uint32_t size);

#endif
