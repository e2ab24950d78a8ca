/*
 * Each kernel combines two vectors. It is compiled twice: for 16 bytes at a time, which every
 * processor can do, and for AVX2. Both give the same bits. More than two vectors are combined in
 * blocks that stay in the first cache, and 16-bit floats are widened for that.
 */
#include "collective/reduce.h"

#include <stdatomic.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

enum {
    TYPES = SENNIT_TYPE_FLOAT64 + 1,
    CODES = SENNIT_OPERATOR_XOR + 1,
    BLOCK = 2 * SN_KIB
};

typedef void kernel(char *out, const char *left, const char *right, size_t size);
typedef void converter(char *out, const char *in, size_t count);

struct instructions {
    kernel *kernels[CODES][TYPES];
    /* For float16 and bfloat16. */
    converter *widen[2], *narrow[2];
};

uint32_t sn_type_size(uint32_t type)
{
    static const uint8_t sizes[TYPES] = {0, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
    return type < TYPES ? sizes[type] : 0;
}

/* ---- Kernels ---- */

/* NOLINTBEGIN(bugprone-macro-parentheses,misc-redundant-expression): types, and tests for NaN. */

/* clang-format off */

#define PICK(mask, a, b)                                                                           \
    ((vector)(((mask) & (__typeof__(mask))(a)) | (~(mask) & (__typeof__(mask))(b))))

#define LOOP(type, width, expression)                                                              \
    for (; at + (width) <= size; at += (width)) {                                                  \
        typedef type vector __attribute__((vector_size(width)));                                   \
        vector a, b;                                                                               \
        memcpy(&a, left + at, sizeof a);                                                           \
        memcpy(&b, right + at, sizeof b);                                                          \
        a = expression;                                                                            \
        memcpy(out + at, &a, sizeof a);                                                            \
    }

#define KERNEL(set, name, type, expression)                                                        \
    TARGET_##set static void set##_##name##_##type(char *out, const char *left, const char *right, \
                                                   size_t size)                                    \
    {                                                                                              \
        size_t at = 0;                                                                             \
        _Pragma("GCC unroll 2") LOOP(type, WIDTH_##set, expression)                                \
        LOOP(type, sizeof(type), expression)                                                       \
    }

#define ORDERED(set, type)                                                                         \
    KERNEL(set, min, type, PICK((a <= b) | (a != a), a, b))                                        \
    KERNEL(set, max, type, PICK((a >= b) | (a != a), a, b))

/* Signed integers use the kernels of unsigned ones here, since those wrap around. */
#define ARITHMETIC(set, type)                                                                      \
    KERNEL(set, sum, type, a + b) KERNEL(set, product, type, a * b) ORDERED(set, type)

#define KERNELS(set)                                                                               \
    ARITHMETIC(set, uint8_t) ARITHMETIC(set, uint16_t) ARITHMETIC(set, uint32_t)                   \
    ARITHMETIC(set, uint64_t) ARITHMETIC(set, float) ARITHMETIC(set, double)                       \
    ORDERED(set, int8_t) ORDERED(set, int16_t) ORDERED(set, int32_t) ORDERED(set, int64_t)         \
    KERNEL(set, and, uint8_t, a & b) KERNEL(set, or, uint8_t, a | b)                               \
    KERNEL(set, xor, uint8_t, a ^ b)

#define WIDTHS(name) name##8_t, name##16_t, name##32_t, name##64_t
#define ROW(name, sign)                                                                            \
    {NULL, WIDTHS(name##_##sign), WIDTHS(name##_uint), name##_float, name##_float, name##_float,   \
     name##_double}
#define BITWISE(name) {NULL, name, name, name, name, name, name, name, name}
#define TABLE(set)                                                                                 \
    {{NULL}, ROW(set##_sum, uint), ROW(set##_product, uint), ROW(set##_min, int),                  \
     ROW(set##_max, int), ROW(set##_sum, uint), BITWISE(set##_and_uint8_t),                        \
     BITWISE(set##_or_uint8_t), BITWISE(set##_xor_uint8_t)}

/* clang-format on */

#define TARGET_baseline
#define WIDTH_baseline 16
KERNELS(baseline)

#if defined(__x86_64__)
#define TARGET_avx2 __attribute__((target("avx2,f16c")))
#define WIDTH_avx2 32
KERNELS(avx2)
#endif

/* NOLINTEND(bugprone-macro-parentheses,misc-redundant-expression) */

/* ---- 16-bit floats. Narrowing rounds to the nearest, and a tie to the even one. ---- */

union word {
    uint32_t bits;
    float value;
};

static uint32_t from_float16(uint32_t half)
{
    uint32_t sign = (half & 0x8000) << 16, rest = half & 0x7fff;
    if (rest >= 0x7c00)
        return sign | 0x7f800000 | rest << 13 | (rest > 0x7c00 ? 0x400000 : 0);
    if (rest >= 0x400)
        return sign | (rest + ((127 - 15) << 10)) << 13;
    return sign | (union word){.value = (float)rest * 0x1p-24F}.bits;
}

static uint16_t to_float16(uint32_t bits)
{
    const union word half = {.value = 0.5F}, rest = {bits & 0x7fffffff};
    uint32_t sign = bits >> 16 & 0x8000;
    if (rest.bits > 0x7f800000)
        return (uint16_t)(sign | 0x7e00 | (rest.bits >> 13 & 0x3ff));
    if (rest.value >= 0x1p16F)
        return (uint16_t)(sign | 0x7c00);
    /* The last place of a half is that of a subnormal float16, so the addition rounds. */
    if (rest.value < 0x1p-14F)
        return (uint16_t)(sign | ((union word){.value = rest.value + half.value}.bits - half.bits));
    return (uint16_t)(sign | (rest.bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
}

static uint16_t to_bfloat16(uint32_t bits)
{
    bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return (uint16_t)((is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

SN_HOT_INLINE void widen(char *out, const char *in, size_t count, bool brain)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, in + 2 * i, 2);
        memcpy(out + 4 * i, &(uint32_t){brain ? (uint32_t)half << 16 : from_float16(half)}, 4);
    }
}

SN_HOT_INLINE void narrow(char *out, const char *in, size_t count, bool brain)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, in + 4 * i, 4);
        memcpy(out + 2 * i, &(uint16_t){brain ? to_bfloat16(bits) : to_float16(bits)}, 2);
    }
}

static void widen_float16(char *out, const char *in, size_t count)
{
    widen(out, in, count, false);
}

static void widen_bfloat16(char *out, const char *in, size_t count)
{
    widen(out, in, count, true);
}

static void narrow_float16(char *out, const char *in, size_t count)
{
    narrow(out, in, count, false);
}

static void narrow_bfloat16(char *out, const char *in, size_t count)
{
    narrow(out, in, count, true);
}

static const struct instructions baseline = {
    TABLE(baseline), {widen_float16, widen_bfloat16}, {narrow_float16, narrow_bfloat16}};

#if defined(__x86_64__)

TARGET_avx2 static void avx2_widen_float16(char *out, const char *in, size_t count)
{
    for (; count >= 8; count -= 8, in += 16, out += 32)
        _mm256_storeu_ps((void *)out, _mm256_cvtph_ps(_mm_loadu_si128((const void *)in)));
    widen(out, in, count, false);
}

TARGET_avx2 static void avx2_widen_bfloat16(char *out, const char *in, size_t count)
{
    for (; count >= 8; count -= 8, in += 16, out += 32) {
        __m256i words = _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)in));
        _mm256_storeu_si256((void *)out, _mm256_slli_epi32(words, 16));
    }
    widen(out, in, count, true);
}

TARGET_avx2 static void avx2_narrow_float16(char *out, const char *in, size_t count)
{
    for (; count >= 8; count -= 8, in += 32, out += 16)
        _mm_storeu_si128((void *)out, _mm256_cvtps_ph(_mm256_loadu_ps((const void *)in),
                                                      _MM_FROUND_TO_NEAREST_INT));
    narrow(out, in, count, false);
}

TARGET_avx2 static void avx2_narrow_bfloat16(char *out, const char *in, size_t count)
{
    typedef uint32_t vector __attribute__((vector_size(32)));
    for (; count >= 8; count -= 8, in += 32, out += 16) {
        vector bits;
        memcpy(&bits, in, sizeof bits);
        __m256i words = (__m256i)(PICK((bits & 0x7fffffff) > 0x7f800000, bits | 0x400000,
                                       bits + 0x7fff + (bits >> 16 & 1)) >>
                                  16);
        _mm_storeu_si128((void *)out, _mm_packus_epi32(_mm256_castsi256_si128(words),
                                                       _mm256_extracti128_si256(words, 1)));
    }
    narrow(out, in, count, true);
}

static const struct instructions avx2 = {TABLE(avx2),
                                         {avx2_widen_float16, avx2_widen_bfloat16},
                                         {avx2_narrow_float16, avx2_narrow_bfloat16}};

/* The compiler's own test would bring a constructor. The kernel must save the registers too. */
__attribute__((target("xsave"))) static const struct instructions *best_instructions(void)
{
    const unsigned needed = bit_OSXSAVE | bit_AVX | bit_F16C, saved_state = 6;
    unsigned a, b, c, d;
    bool usable = __get_cpuid(1, &a, &b, &c, &d) && (c & needed) == needed &&
                  (_xgetbv(0) & saved_state) == saved_state &&
                  __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_AVX2);
    return usable ? &avx2 : &baseline;
}

#else

static const struct instructions *best_instructions(void)
{
    return &baseline;
}

#endif

static _Atomic(const struct instructions *) chosen;

void sn_reduce_use_baseline(bool use)
{
    chosen = use ? &baseline : NULL;
}

static const struct instructions *instructions(void)
{
    const struct instructions *set = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (SN_UNLIKELY(!set))
        chosen = set = best_instructions();
    return set;
}

/* ---- Averages ---- */

void sn_widen(uint32_t type, char *out, const char *in, uint64_t count)
{
    uint64_t width = sn_type_size(type), sign = (uint64_t)(type <= SENNIT_TYPE_INT64)
                                                << (8 * width - 1) % 64;
    if (type == SENNIT_TYPE_FLOAT16) {
        instructions()->widen[0](out, in, count);
        return;
    }
    for (uint64_t i = 0; i < count; i++) {
        uint64_t number = 0;
        memcpy(&number, in + i * width, width);
        sn_store64(out + i * sizeof number, (number ^ sign) - sign);
    }
}

void sn_narrow(uint32_t type, char *out, const char *in, uint64_t count)
{
    uint64_t width = sn_type_size(type);
    if (type == SENNIT_TYPE_FLOAT16) {
        instructions()->narrow[0](out, in, count);
        return;
    }
    for (uint64_t i = 0; i < count; i++)
        memcpy(out + i * width, in + i * sizeof(uint64_t), width);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): types. */
#define DIVIDE(type, by)                                                                           \
    for (; at + sizeof(type) <= size; at += sizeof(type)) {                                        \
        type number;                                                                               \
        memcpy(&number, data + at, sizeof number);                                                 \
        number /= (by);                                                                            \
        memcpy(data + at, &number, sizeof number);                                                 \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

static void divide(uint32_t type, char *data, size_t size, uint32_t divisor)
{
    typedef float floats __attribute__((vector_size(16)));
    typedef double doubles __attribute__((vector_size(16)));
    size_t at = 0;
    if (type == SENNIT_TYPE_FLOAT32) {
        DIVIDE(floats, (float)divisor)
        DIVIDE(float, (float)divisor)
    } else if (type == SENNIT_TYPE_FLOAT64) {
        DIVIDE(doubles, (double)divisor)
        DIVIDE(double, (double)divisor)
    } else if (type == SENNIT_TYPE_INT64) {
        DIVIDE(int64_t, divisor)
    } else if (type == SENNIT_TYPE_UINT64) {
        DIVIDE(uint64_t, divisor)
    }
}

/* ---- Blocks ---- */

struct block {
    const struct instructions *set;
    struct sn_reduction reduction;
    const char *const *vectors;
    uint32_t count;
    size_t at, size;
};

static void reduce_halves(const struct block *block, char *out)
{
    _Alignas(SN_CACHE_LINE) char total[2 * BLOCK], next[2 * BLOCK];
    bool brain = block->reduction.type == SENNIT_TYPE_BFLOAT16;
    kernel *combine = block->set->kernels[block->reduction.code][SENNIT_TYPE_FLOAT32];
    block->set->widen[brain](total, block->vectors[0] + block->at, block->size / 2);
    for (uint32_t i = 1; i < block->count; i++) {
        block->set->widen[brain](next, block->vectors[i] + block->at, block->size / 2);
        combine(total, total, next, 2 * block->size);
    }
    if (block->reduction.divisor > 1)
        divide(SENNIT_TYPE_FLOAT32, total, 2 * block->size, block->reduction.divisor);
    block->set->narrow[brain](out, total, block->size / 2);
}

/* Only the last step writes `out`, which may be a vector that is yet to be read. */
static void reduce_block(const struct block *block, char *out)
{
    _Alignas(SN_CACHE_LINE) char total[BLOCK];
    kernel *combine = block->set->kernels[block->reduction.code][block->reduction.type];
    const char *so_far = block->vectors[0] + block->at;
    if (block->count == 1)
        memmove(out, so_far, block->size);
    for (uint32_t i = 1; i < block->count; i++, so_far = total)
        combine(i + 1 < block->count ? total : out, so_far, block->vectors[i] + block->at,
                block->size);
    if (block->reduction.divisor > 1)
        divide(block->reduction.type, out, block->size, block->reduction.divisor);
}

void sn_reduce(struct sn_reduction reduction, char *out, const char *const *vectors, uint32_t count,
               uint64_t size)
{
    struct block block = {instructions(), reduction, vectors, count, 0, 0};
    bool halves = reduction.type == SENNIT_TYPE_FLOAT16 || reduction.type == SENNIT_TYPE_BFLOAT16;
    if (count == 2 && !halves && reduction.divisor == 0) {
        block.set->kernels[reduction.code][reduction.type](out, vectors[0], vectors[1], size);
        return;
    }
    for (; block.at < size; block.at += BLOCK) {
        block.size = sn_min(BLOCK, size - block.at);
        if (halves)
            reduce_halves(&block, out + block.at);
        else
            reduce_block(&block, out + block.at);
    }
}
