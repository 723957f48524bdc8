// gelu: counts around the sizes of vectors, blocks and tasks; its forms and tails.
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/gelu/gelu.h"

#include <math.h>

static const char *const forms[] = {"erf", "tanh"};

// ---- Sweep

static void gelu_in_every_dtype_and_form(void **state) {
    (void)state;
    static const char *const counts[] = {"1", "4096", "16867", "32769 align=1", "1000003"};
    for (int form = 0; form < VO_COUNT(forms); form++)
        for (int i = 0; i < VO_COUNT(counts); i++)
            check_in_float_dtypes(
                &(kernel_case){.line = format("gelu form=%s count=%s", forms[form], counts[i])});
}

// ---- Corners

enum { PATTERNS = 1 << 16 };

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

// ---- Typed calls

static void gelu_takes_its_count_from_the_input(void **state) {
    (void)state;
    _Alignas(16) float x[] = {-3, 1, -1, 7};
    visops_plan *plan;
    visops_gelu_desc desc = VISOPS_GELU_DESC_INIT;
    desc.count = 4;
    desc.form = 2;
    assert_invalid(visops_gelu_select(test_context, &desc, NULL, &plan), "form=2: must be one of");
    desc.form = VISOPS_ACT_GELU_TANH;
    desc.reserved = 1 << 24;
    assert_invalid(visops_gelu_select(test_context, &desc, NULL, &plan), "reserved must be 0");
    desc.reserved = 0;
    assert_ok(visops_gelu_select(test_context, &desc, NULL, &plan));
    const visops_tensor two = f32_vector(x, 2), five = f32_vector(x, 5);
    assert_invalid(
        visops_gelu_can_implement(plan, &ARGS(gelu, GELU, .input = &five, .output = &five)),
        "the plan is for count from 0 to 4");
    assert_ok(visops_gelu_run(plan, &ARGS(gelu, GELU, .input = &two, .output = &two)));
    ASSERT_FLOATS(x, -0.0036374F, 0.841192F, -1, 7);
    visops_plan_release(plan);
}

// ---- Record

static void draw_gelu(vo_random *random, vo_text *line) {
    put(line, "count", draw_rest(random, 50000, 1));
}

const test_record gelu_record = {
    .specimens =
        {
            "gelu dtype=f32 count=4099",
            "gelu dtype=bf16 count=300001 form=tanh",
        },
    .draw_numbers = draw_gelu,
    .random_lines = 30,
    .mutants = {{"gelu count=1048576", {{"input", 0}}}},
    .typed = {TEST(gelu_takes_its_count_from_the_input)},
    .corners =
        {
            TEST(the_forms_differ_and_the_tails_end),
            TEST(every_16_bit_pattern_is_within_one_ulp),
            TEST(every_magnitude_in_f32_keeps_the_guarantee),
        },
    .sweep = {TEST(gelu_in_every_dtype_and_form)},
    .extents = {{"gelu dtype=%s count=%d", 1, .least = 0}},
    .large = {{"gelu dtype=bf16 count" GROWS, 1001, 2146000, 0}},
};
