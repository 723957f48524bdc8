// resize_nearest: its two rules, and pixels of every length.
#include "tests/ops/resample.h"

static void the_rules_take_the_corner_or_the_centre(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "resize_nearest dtype=u8 n=1 c=1 h=1 w=5 size=1x3",
                                 VALUES(RESAMPLE_INPUT, 1, 2, 3, 4, 5),
                                 VALUES(RESAMPLE_OUTPUT, 1, 2, 4)});
    check_in_float_dtypes(
        &(kernel_case){.line = "resize_nearest n=1 c=1 h=5 w=1 size=3x1 rule=centre",
                       VALUES(RESAMPLE_INPUT, 1, 2, 3, 4, 5),
                       VALUES(RESAMPLE_OUTPUT, 1, 3, 5)});
}

// In f32, 41 * (2 / 82) is below 1.
static void positions_round_as_in_pytorch(void **state) {
    (void)state;
    double wanted[43] = {[42] = 1};
    check_kernels(&(kernel_case){.line = "resize_nearest dtype=u8 n=1 c=1 h=1 w=2 size=1x82",
                                 VALUES(RESAMPLE_INPUT, 0, 1),
                                 .values[RESAMPLE_OUTPUT] = wanted,
                                 .counts[RESAMPLE_OUTPUT] = VO_COUNT(wanted)});
}

static void positions_are_exact_above_2_to_the_23(void **state) {
    (void)state;
    check_sparsely("resize_nearest dtype=u8 n=1 c=1 h=1 w=40000001 size=1x70003 rule=centre");
    check_sparsely("resize_nearest dtype=u8 n=1 c=1 h=300001 w=1 size=8400003x1");
}

static void pixels_of_every_length(void **state) {
    (void)state;
    for (int c = 1; c <= 300; c += c < 40 ? 1 : 13)
        check_sparsely(format("resize_nearest dtype=u8 layout=nhwc n=2 c=%d h=3 w=%d size=5x%d", c,
                              7 + c % 3 * 90, 5 + c % 4 * 60));
    check_line("resize_nearest dtype=f32 layout=nhwc n=1 c=2500 h=2 w=3 size=3x4");
}

static void resize_nearest_takes_its_rule_from_the_descriptor(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2, 3, 4}, y[2] = {0};
    visops_plan *plan;
    visops_resize_nearest_desc desc = VISOPS_RESIZE_NEAREST_DESC_INIT;
    desc.n = desc.c = desc.h = desc.size[0] = 1;
    desc.w = 4;
    desc.size[1] = 2;
    desc.rule = VISOPS_NEAREST_CENTRE;
    assert_ok(visops_resize_nearest_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 4);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 2);
    assert_ok(visops_resize_nearest_run(
        plan, &ARGS(resize_nearest, RESIZE_NEAREST, .input = &input, .output = &output)));
    ASSERT_FLOATS(y, 2, 4);
    visops_plan_release(plan);
}

const test_record resize_nearest_record = {
    .specimens =
        {
            "resize_nearest dtype=f32 n=2 c=3 h=12 w=16 size=30x45",
            "resize_nearest dtype=u8 layout=nhwc n=2 c=3 h=170 w=130 size=160x400 rule=centre",
            "resize_nearest dtype=f16 layout=nhwc n=2 c=24 h=9 w=11 size=20x25",
        },
    .draw_numbers = draw_resize,
    .random_lines = 90,
    .mutants = {{"resize_nearest n=1 c=3 h=270 w=480 size=576x1024", {{"input", 3}}}},
    .typed = {TEST(resize_nearest_takes_its_rule_from_the_descriptor)},
    .corners =
        {
            TEST(the_rules_take_the_corner_or_the_centre),
            TEST(positions_round_as_in_pytorch),
            TEST(positions_are_exact_above_2_to_the_23),
            TEST(pixels_of_every_length),
            TEST_ON(above_32_bit_indices,
                    STRINGS("resize_nearest dtype=u8 n=1 c=1 h=500 w=500 size=65537x65540")),
        },
    .extents =
        {
            {"resize_nearest dtype=%s size=3x2 n=%d c=%d h=%d w=%d", 4, .least = 1},
            {"resize_nearest dtype=%s layout=nhwc h=3 w=4 n=%d c=%d size=%dx%d", 4, .least = 1},
        },
};
