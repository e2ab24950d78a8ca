/* The kernels of reductions. The Python package's tests compare the chosen ones with NumPy. */
#include "collective/reduce.h"
#include "support.h"

enum {
    SIZE = 5000,
    HALVES = 1 << 16
};

static void reduce_by(bool baseline, struct sn_reduction reduction, void *out,
                      const char *const *vectors, uint32_t count, uint64_t size)
{
    sn_reduce_use_baseline(baseline);
    sn_reduce(reduction, out, vectors, count, size);
}

/* Which NaN comes of two depends on the order that the compiler gives them, so there are none. */
static void test_all_instructions_give_the_same_bits(void **state)
{
    static char inputs[3][SIZE + 1], outputs[2][SIZE];
    const char *vectors[] = {inputs[0], inputs[1] + 1, inputs[2]};
    uint64_t seed = 1;
    (void)state;
    for (size_t i = 0; i < sizeof inputs; i++)
        inputs[i % 3][i / 3] = (char)(random_below(&seed, 256) & ~(i / 3 % 16 < 8 ? 0x40 : 0x50));
    for (uint32_t type = SENNIT_TYPE_INT8; type <= SENNIT_TYPE_FLOAT64; type++) {
        uint32_t last = type <= SENNIT_TYPE_UINT64 ? SENNIT_OPERATOR_XOR : SENNIT_OPERATOR_AVERAGE;
        for (uint32_t code = SENNIT_OPERATOR_SUM; code <= last; code++) {
            uint32_t count = 2 + (uint32_t)random_below(&seed, 2);
            uint64_t size = SIZE - random_below(&seed, 40) * sn_type_size(type);
            struct sn_reduction reduction = {type, code,
                                             code == SENNIT_OPERATOR_AVERAGE ? count : 0};
            for (int baseline = 0; baseline < 2; baseline++)
                reduce_by(baseline, reduction, outputs[baseline], vectors, count, size);
            assert_memory_equal(outputs[0], outputs[1], size);
        }
    }
}

static void test_every_half_is_widened_and_rounded_alike(void **state)
{
    static uint16_t all[HALVES], factors[HALVES], outputs[2][HALVES];
    const char *vectors[] = {(char *)all, (char *)factors};
    uint64_t seed = 2;
    (void)state;
    for (uint32_t i = 0; i < HALVES; i++) {
        all[i] = (uint16_t)i;
        factors[i] = (uint16_t)(1 + random_below(&seed, 0x7bff));
    }
    for (uint32_t type = SENNIT_TYPE_FLOAT16; type <= SENNIT_TYPE_BFLOAT16; type++) {
        for (uint32_t code = SENNIT_OPERATOR_SUM; code <= SENNIT_OPERATOR_PRODUCT; code++) {
            for (int baseline = 0; baseline < 2; baseline++)
                reduce_by(baseline, (struct sn_reduction){type, code, 0}, outputs[baseline],
                          vectors, 2, sizeof all);
            assert_memory_equal(outputs[0], outputs[1], sizeof all);
        }
    }
}

static void test_halves_are_rounded_once_and_ties_go_to_even(void **state)
{
    /* In float16 these are 2048, 1 and 1; and in bfloat16 256, 1 and 1. */
    static const uint16_t terms[2][3] = {{0x6800, 0x3c00, 0x3c00}, {0x4380, 0x3f80, 0x3f80}};
    (void)state;
    for (int brain = 0; brain < 2; brain++) {
        const uint16_t *term = terms[brain];
        const char *vectors[] = {(char *)&term[0], (char *)&term[1], (char *)&term[2]};
        const struct sn_reduction sum = {SENNIT_TYPE_FLOAT16 + brain, SENNIT_OPERATOR_SUM, 0};
        uint16_t result;
        reduce_by(true, sum, &result, vectors, 2, sizeof result);
        assert_int_equal(result, term[0]);
        reduce_by(true, sum, &result, vectors, 3, sizeof result);
        assert_int_equal(result, term[0] + 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_all_instructions_give_the_same_bits),
        cmocka_unit_test(test_every_half_is_widened_and_rounded_alike),
        cmocka_unit_test(test_halves_are_rounded_once_and_ties_go_to_even)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
