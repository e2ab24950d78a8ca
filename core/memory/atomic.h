/*
 * Applies an atomic operation to a word. Mapped access and access by message both come here and use
 * the CPU's own instructions, so they are atomic against each other.
 */
#ifndef SN_MEMORY_ATOMIC_H
#define SN_MEMORY_ATOMIC_H

#include "base/basics.h"

#include <stdatomic.h>

static inline bool sn_atomic_known(uint32_t code)
{
    code &= ~(uint32_t)SENNIT_ATOMIC_32;
    return code >= SENNIT_ATOMIC_ADD && code <= SENNIT_ATOMIC_COMPARE_SWAP;
}

static inline uint32_t sn_atomic_width(uint32_t code)
{
    return code & SENNIT_ATOMIC_32 ? 4 : 8;
}

#define SN_DEFINE_ATOMIC(name, type)                                                               \
    static inline type name(_Atomic(type) *word, uint32_t code, type operand, type compare)        \
    {                                                                                              \
        switch (code) {                                                                            \
        case SENNIT_ATOMIC_ADD:                                                                    \
            return atomic_fetch_add(word, operand);                                                \
        case SENNIT_ATOMIC_AND:                                                                    \
            return atomic_fetch_and(word, operand);                                                \
        case SENNIT_ATOMIC_OR:                                                                     \
            return atomic_fetch_or(word, operand);                                                 \
        case SENNIT_ATOMIC_XOR:                                                                    \
            return atomic_fetch_xor(word, operand);                                                \
        case SENNIT_ATOMIC_SWAP:                                                                   \
            return atomic_exchange(word, operand);                                                 \
        default:                                                                                   \
            atomic_compare_exchange_strong(word, &compare, operand);                               \
            return compare;                                                                        \
        }                                                                                          \
    }

SN_DEFINE_ATOMIC(sn_atomic_apply32, uint32_t)
SN_DEFINE_ATOMIC(sn_atomic_apply64, uint64_t)

/* Returns the word's earlier value. */
static inline uint64_t sn_atomic_apply(void *word, uint32_t code, uint64_t operand,
                                       uint64_t compare)
{
    if (SN_LIKELY(code == SENNIT_ATOMIC_ADD))
        return atomic_fetch_add((_Atomic uint64_t *)word, operand);
    if (code & SENNIT_ATOMIC_32)
        return sn_atomic_apply32(word, code ^ SENNIT_ATOMIC_32, (uint32_t)operand,
                                 (uint32_t)compare);
    return sn_atomic_apply64(word, code, operand, compare);
}

/* The same for a copy of the aligned 64-bit word that holds the one at `offset`. */
static inline uint64_t sn_atomic_apply_to_copy(uint64_t *word, uint64_t offset, uint32_t code,
                                               uint64_t operand, uint64_t compare)
{
    union {
        uint64_t whole;
        uint32_t halves[2];
    } copy = {*word};
    uint64_t found = sn_atomic_apply(&copy.halves[offset % 8 / 4], code, operand, compare);
    memcpy(word, &copy, sizeof *word);
    return found;
}

#endif
