// GELU's forms and tails, in every kernel.
#include "tests/cases.h"

#include "core/dtype.h"
#include "kernels/ops/gelu/gelu.h"

#include <math.h>

enum { PATTERNS = 1 << 16 };

static const char *const forms[] = {"erf", "tanh"};

// The tolerance is an ulp of 3 and the last digit given; the forms are 4e-4 apart.
static void the_forms_differ_and_the_tails_end(void **state) {
    (void)state;
    static const double at_minus_3[] = {-0.0040497, -0.0036374};
    for (int form = 0; form < VO_COUNT(forms); form++)
        check_kernels(&(kernel_case){.line = format("gelu dtype=f32 count=5 form=%s", forms[form]),
                                     VALUES(GELU_INPUT, -INFINITY, -14, -3, INFINITY, NAN),
                                     VALUES(GELU_OUTPUT, 0, 0, at_minus_3[form], INFINITY, NAN),
                                     .tolerance = 3e-7});
}

// In f32, the patterns are the upper halves.
static void put_every_pattern(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *x = &fixture->host[GELU_INPUT];
    for (uint32_t bits = 0; bits < PATTERNS; bits++) {
        if (x->dtype == VISOPS_F32)
            ((uint32_t *)x->data)[bits] = bits << 16 | (bits % 128 ? vo_mix(bits) & 0xffff : 0);
        else
            ((uint16_t *)x->data)[bits] = (uint16_t)bits;
    }
}

// The guarantee's scale is |x|, which says nothing of the negative tail.
static double one_ulp(const vo_expected *expected, visops_dtype dtype) {
    if (isinf(expected->scale))
        return 0;
    if (fabs(expected->value) <= 0x1p-120)
        return fmax(0x1p-119, 2 * vo_dtypes[dtype].roundoff * vo_dtypes[dtype].smallest_normal);
    const double magnitude = fmax(fabs(expected->value), vo_dtypes[dtype].smallest_normal);
    return 2 * vo_dtypes[dtype].roundoff * exp2(floor(log2(magnitude)));
}

static void every_16_bit_pattern_is_within_one_ulp(void **state) {
    (void)state;
    for (visops_dtype dtype = VISOPS_F16; dtype <= VISOPS_BF16; dtype++)
        for (int form = 0; form < VO_COUNT(forms); form++)
            check_kernels(
                &(kernel_case){.line = format("gelu dtype=%s count=%d form=%s",
                                              vo_dtypes[dtype].name, PATTERNS, forms[form]),
                               .arrange = put_every_pattern,
                               .allowance = one_ulp});
}

static void every_magnitude_in_f32_keeps_the_guarantee(void **state) {
    (void)state;
    for (int form = 0; form < VO_COUNT(forms); form++)
        check_kernels(
            &(kernel_case){.line = format("gelu dtype=f32 count=%d form=%s", PATTERNS, forms[form]),
                           .arrange = put_every_pattern});
}

int test_gelu(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_forms_differ_and_the_tails_end),
        cmocka_unit_test(every_16_bit_pattern_is_within_one_ulp),
        cmocka_unit_test(every_magnitude_in_f32_keeps_the_guarantee),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
