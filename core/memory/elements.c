#include "memory/elements.h"

#include <pthread.h>
#include <stdatomic.h>

__extension__ typedef __int128 int128;
__extension__ typedef unsigned __int128 uint128;

/* Each family has all the codes of the one before. */
enum family {
    COMPLEX,
    REAL,
    INTEGER
};

/* The cases that a switch has for each family. Integers use an unsigned `wide`, and so wrap. */
#define COMPLEX_CASES(wide)                                                                        \
    case SENNIT_OPERATOR_WRITE:                                                                    \
        return operand;                                                                            \
    case SENNIT_OPERATOR_SUM:                                                                      \
        return (wide)old + (wide)operand;                                                          \
    case SENNIT_OPERATOR_PRODUCT:                                                                  \
        return (wide)old * (wide)operand;                                                          \
    case SENNIT_OPERATOR_LOGICAL_AND:                                                              \
        return old && operand;                                                                     \
    case SENNIT_OPERATOR_LOGICAL_OR:                                                               \
        return old || operand;                                                                     \
    case SENNIT_OPERATOR_LOGICAL_XOR:                                                              \
        return !old != !operand;                                                                   \
    case SENNIT_OPERATOR_SWAP_IF_EQUAL:                                                            \
        return compare == old ? operand : old;                                                     \
    case SENNIT_OPERATOR_SWAP_IF_UNEQUAL:                                                          \
        return compare != old ? operand : old;

#define REAL_CASES(wide)                                                                           \
    COMPLEX_CASES(wide)                                                                            \
    case SENNIT_OPERATOR_MIN:                                                                      \
        return operand < old ? operand : old;                                                      \
    case SENNIT_OPERATOR_MAX:                                                                      \
        return operand > old ? operand : old;                                                      \
    case SENNIT_OPERATOR_SWAP_IF_LESS:                                                             \
        return compare < old ? operand : old;                                                      \
    case SENNIT_OPERATOR_SWAP_IF_AT_MOST:                                                          \
        return compare <= old ? operand : old;                                                     \
    case SENNIT_OPERATOR_SWAP_IF_GREATER:                                                          \
        return compare > old ? operand : old;                                                      \
    case SENNIT_OPERATOR_SWAP_IF_AT_LEAST:                                                         \
        return compare >= old ? operand : old;

#define INTEGER_CASES(wide)                                                                        \
    REAL_CASES(wide)                                                                               \
    case SENNIT_OPERATOR_AND:                                                                      \
        return old & operand;                                                                      \
    case SENNIT_OPERATOR_OR:                                                                       \
        return old | operand;                                                                      \
    case SENNIT_OPERATOR_XOR:                                                                      \
        return old ^ operand;                                                                      \
    case SENNIT_OPERATOR_SWAP_MASKED:                                                              \
        return (operand & compare) | (old & ~compare);

/* Replaces the value at `element`, which is the caller's own copy. */
typedef void combine(uint32_t code, void *element, const char *operand, const char *compare);

#define DEFINE_COMBINE(name, type, family, wide)                                                   \
    static type name##_outcome(uint32_t code, type old, type operand, type compare)                \
    {                                                                                              \
        switch (code) {                                                                            \
            family##_CASES(wide) default : return old;                                             \
        }                                                                                          \
    }                                                                                              \
    static void name(uint32_t code, void *element, const char *operand, const char *compare)       \
    {                                                                                              \
        type values[3];                                                                            \
        memcpy(&values[0], element, sizeof *values);                                               \
        memcpy(&values[1], operand, sizeof *values);                                               \
        memcpy(&values[2], compare, sizeof *values);                                               \
        values[0] = name##_outcome(code, values[0], values[1], values[2]);                         \
        memcpy(element, &values[0], sizeof *values);                                               \
    }

DEFINE_COMBINE(combine_int8, int8_t, INTEGER, uint32_t)
DEFINE_COMBINE(combine_uint8, uint8_t, INTEGER, uint32_t)
DEFINE_COMBINE(combine_int16, int16_t, INTEGER, uint32_t)
DEFINE_COMBINE(combine_uint16, uint16_t, INTEGER, uint32_t)
DEFINE_COMBINE(combine_int32, int32_t, INTEGER, uint32_t)
DEFINE_COMBINE(combine_uint32, uint32_t, INTEGER, uint32_t)
DEFINE_COMBINE(combine_int64, int64_t, INTEGER, uint64_t)
DEFINE_COMBINE(combine_uint64, uint64_t, INTEGER, uint64_t)
DEFINE_COMBINE(combine_int128, int128, INTEGER, uint128)
DEFINE_COMBINE(combine_uint128, uint128, INTEGER, uint128)
DEFINE_COMBINE(combine_float, float, REAL, float)
DEFINE_COMBINE(combine_double, double, REAL, double)
DEFINE_COMBINE(combine_float_complex, float _Complex, COMPLEX, float _Complex)
DEFINE_COMBINE(combine_double_complex, double _Complex, COMPLEX, double _Complex)

/* One whose alignment is its width is changed by the CPU's own atomics, and any other in a lock. */
static const struct kind {
    combine *combine;
    enum family family;
    uint16_t width, alignment;
} kinds[] = {
    [SENNIT_TYPE_INT8] = {combine_int8, INTEGER, 1, 1},
    [SENNIT_TYPE_UINT8] = {combine_uint8, INTEGER, 1, 1},
    [SENNIT_TYPE_INT16] = {combine_int16, INTEGER, 2, 2},
    [SENNIT_TYPE_UINT16] = {combine_uint16, INTEGER, 2, 2},
    [SENNIT_TYPE_INT32] = {combine_int32, INTEGER, 4, 4},
    [SENNIT_TYPE_UINT32] = {combine_uint32, INTEGER, 4, 4},
    [SENNIT_TYPE_INT64] = {combine_int64, INTEGER, 8, 8},
    [SENNIT_TYPE_UINT64] = {combine_uint64, INTEGER, 8, 8},
    [SENNIT_TYPE_FLOAT32] = {combine_float, REAL, 4, 4},
    [SENNIT_TYPE_FLOAT64] = {combine_double, REAL, 8, 8},
    [SENNIT_TYPE_COMPLEX64] = {combine_float_complex, COMPLEX, 8, 4},
    [SENNIT_TYPE_COMPLEX128] = {combine_double_complex, COMPLEX, 16, 8},
    [SENNIT_TYPE_INT128] = {combine_int128, INTEGER, 16, 1},
    [SENNIT_TYPE_UINT128] = {combine_uint128, INTEGER, 16, 1},
};

static enum family least_family(uint32_t code)
{
    if ((code >= SENNIT_OPERATOR_AND && code <= SENNIT_OPERATOR_XOR) ||
        code == SENNIT_OPERATOR_SWAP_MASKED)
        return INTEGER;
    return code == SENNIT_OPERATOR_MIN || code == SENNIT_OPERATOR_MAX ||
                   code >= SENNIT_OPERATOR_SWAP_IF_LESS
               ? REAL
               : COMPLEX;
}

uint32_t sn_element_width(uint32_t element, uint32_t code)
{
    bool exists = element < SN_COUNT(kinds) && code >= SENNIT_OPERATOR_SUM &&
                  code <= SENNIT_OPERATOR_SWAP_MASKED && code != SENNIT_OPERATOR_AVERAGE &&
                  kinds[element].family >= least_family(code);
    return exists ? kinds[element].width : 0;
}

uint32_t sn_element_alignment(uint32_t element)
{
    return kinds[element].alignment;
}

struct work {
    const struct kind *kind;
    uint32_t code, size;
    char *elements, *results;
    const char *operands, *compares;
};

/* An element that would not change is not stored to, so a read works on read-only memory. */
#define DEFINE_APPLY(name, word)                                                                   \
    static void name(const struct work *work)                                                      \
    {                                                                                              \
        for (uint32_t at = 0; at < work->size; at += sizeof(word)) {                               \
            _Atomic(word) *place = (_Atomic(word) *)(work->elements + at);                         \
            word old = atomic_load(place), outcome;                                                \
            do {                                                                                   \
                outcome = old;                                                                     \
                work->kind->combine(work->code, &outcome, work->operands + at,                     \
                                    work->compares + at);                                          \
            } while (outcome != old && !atomic_compare_exchange_weak(place, &old, outcome));       \
            memcpy(work->results + at, &old, sizeof old);                                          \
        }                                                                                          \
    }

DEFINE_APPLY(apply8, uint8_t)
DEFINE_APPLY(apply16, uint16_t)
DEFINE_APPLY(apply32, uint32_t)
DEFINE_APPLY(apply64, uint64_t)

static void apply_locked(const struct work *work)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    memcpy(work->results, work->elements, work->size);
    for (uint32_t at = 0; work->code != SENNIT_OPERATOR_READ && at < work->size;
         at += work->kind->width)
        work->kind->combine(work->code, work->elements + at, work->operands + at,
                            work->compares + at);
    pthread_mutex_unlock(&lock);
}

void sn_elements_apply(uint32_t element, uint32_t code, char *elements, const char *inputs,
                       char *results, uint32_t size)
{
    static void (*const by_width[])(const struct work *) = {
        [1] = apply8, [2] = apply16, [4] = apply32, [8] = apply64};
    /* Inputs that a code does not take are read all the same, so they must be somewhere. */
    const char *operands = sn_array_inputs(code) > 0 ? inputs : results;
    const struct kind *kind = &kinds[element];
    const struct work work = {kind,
                              code,
                              size,
                              elements,
                              results,
                              operands,
                              sn_array_inputs(code) > 1 ? operands + size : operands};
    (kind->alignment == kind->width ? by_width[kind->width] : apply_locked)(&work);
}
