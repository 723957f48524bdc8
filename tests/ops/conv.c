// conv2d: what it means, what it refuses, and its record.
#include "tests/generators.h"
#include "tests/ops/conv_cpu.h"
#include "tests/ops/conv_gemm.h"
#include "tests/ops/conv_halo.h"
#include "tests/ops/conv_thin.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "kernels/ops/conv/conv.h"

#include <math.h>

// ---- Sweep

static void conv2d_of_every_kind_of_window(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=1 c=8 h=1 w=1 out=8 kernel=7 padding=3",
        "n=3 c=72 h=9 w=11 out=136 kernel=3 padding=1 bias=1 act=relu add=before",
        "n=2 c=64 h=16 w=17 out=64 kernel=3 stride=2 padding=0 padding_end=1 add=after act=silu",
        "n=2 c=40 h=13 w=12 out=24 kernel=1x5 dilation=1x3 padding=0x6 bias=1",
        "n=2 c=16 h=10 w=9 out=33 kernel=2x3 stride=3x1 padding=4x0 padding_end=0x5 act=gelu",
        "n=5 c=136 h=7 w=7 out=72 kernel=1 bias=1 add=before act=relu",
        "n=2 c=64 h=9 w=8 out=128 kernel=1 stride=2",
        "n=2 c=5 h=6 w=7 out=3 kernel=3 padding=1 bias=1 add=after align=1",
        "n=2 c=48 h=8 w=9 out=96 kernel=3 padding=1 groups=3 bias=1 add=after",
        "n=2 c=24 h=5 w=6 out=40 kernel=3 padding=1 upsample=1 bias=1 add=before",
        "n=1 c=8 h=5 w=6 out=8 kernel=4x2 stride=3x1 dilation=1x2 upsample=1",
    };
    for (int i = 0; i < 2 * VO_COUNT(shapes); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("conv2d layout=%s %s", layouts[i % 2], shapes[i / 2])});
}

// ---- Corners

static void a_window_is_not_mirrored_and_its_padding_is_zeros(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "conv2d n=1 c=1 h=1 w=4 out=1 kernel=1x2 "
                                                 "dilation=1x2 padding=0x2 padding_end=0x1 bias=1",
                                         VALUES(CONV2D_INPUT, 1, 2, 3, 4),
                                         VALUES(CONV2D_WEIGHT, 1, 8),
                                         VALUES(CONV2D_BIAS, 0.5),
                                         VALUES(CONV2D_OUTPUT, 8.5, 16.5, 25.5, 34.5, 3.5)});
}

static void an_addend_comes_before_or_after_the_activation(void **state) {
    (void)state;
    for (int after = 0; after < 2; after++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("conv2d n=1 c=1 h=1 w=2 out=1 kernel=1 act=relu add=%s",
                                          after ? "after" : "before"),
                           VALUES(CONV2D_INPUT, -3, 1),
                           VALUES(CONV2D_WEIGHT, 1),
                           VALUES(CONV2D_ADDEND, 2, -2),
                           VALUES(CONV2D_OUTPUT, after ? 2 : 0, after ? -1 : 0)});
}

// ---- Typed calls

static void conv2d_names_what_is_wrong_with_a_problem(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"h=4 kernel=3 groups=4", "groups=4: does not divide c=6"},
        {"h=4 kernel=3 groups=3", "groups=3: does not divide out=4"},
        {"h=4 kernel=3 groups=0", "groups=0"},
        {"h=4 kernel=3 stride=0", "stride=0"},
        {"h=4 kernel=3 dilation=1x0", "dilation=1x0"},
        {"h=4 kernel=3x7 padding=1", "kernel=3x7: spans 3x7 pixels, and the padded image has 6x6"},
        {"h=4 kernel=3 dilation=2", "kernel=3x3: spans 5x5 pixels, and the padded image has 4x4"},
        {"h=2..9 kernel=3", "kernel=3x3: spans 3x3 pixels, and the padded image has 2x4"},
    };
    visops_plan *plan;
    for (int i = 0; i < VO_COUNT(cases); i++)
        assert_invalid(visops_select(test_context,
                                     format("conv2d dtype=f32 n=1 c=6 out=4 w=4 %s", cases[i][0]),
                                     NULL, &plan),
                       cases[i][1]);
}

static void conv2d_enlarges_its_input_at_any_size_of_its_range(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2}, w[] = {1, 10, 100, 1000}, y[3] = {0};
    visops_conv2d_desc most = VISOPS_CONV2D_DESC_INIT;
    most.n = most.c = most.out = most.upsample = 1;
    most.h = most.w = 9;
    most.kernel[0] = most.kernel[1] = 2;
    visops_conv2d_desc least = most;
    least.h = least.w = 1;
    visops_plan *plan;
    assert_ok(visops_conv2d_select_range(test_context, &least, &most, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 2),
                        weight = visops_image(w, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 2),
                        output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 3);
    const visops_conv2d_args args =
        ARGS(conv2d, CONV2D, .input = &input, .weight = &weight, .output = &output);
    assert_ok(visops_conv2d_run(plan, &args));
    ASSERT_FLOATS(y, 1111, 2121, 2222);
    visops_plan_release(plan);
}

// ---- Record

// Most problems are of the kinds that have kernels of their own.
static void draw_conv2d(vo_random *random, vo_text *line) {
    enum { DEPTHWISE, FEW_INPUTS, FEW_OUTPUTS, GROUPED, PATCHES, KINDS = 9 };
    const int kind = draw(random, 0, KINDS - 1);
    const int groups = kind == DEPTHWISE ? draw_width(random, 80)
                       : kind == GROUPED ? draw(random, 2, 4)
                                         : 1;
    const int c = kind == DEPTHWISE                       ? 1
                  : kind == FEW_INPUTS || kind == PATCHES ? draw(random, 1, 4)
                                                          : draw_width(random, 100 / groups);
    const int out = kind == DEPTHWISE     ? 1 + !draw(random, 0, 7)
                    : kind == FEW_OUTPUTS ? draw(random, 1, 4)
                                          : draw_width(random, 140 / groups);
    put(line, "groups", groups);
    put(line, "c", groups * c);
    put(line, "out", groups * out);

    static const int sides[] = {0, 0, 1, 3, 3, 3, 5, 7};
    const int side = kind == PATCHES ? draw(random, 2, 16) : ONE_OF(random, sides);
    const int step = kind == PATCHES ? side : 1 + !draw(random, 0, 2);
    int kernel[2], stride[2], dilation[2], padding[2], padding_end[2], least[2];
    for (int i = 0; i < 2; i++) {
        kernel[i] = side ? side : draw_size(random, 6);
        stride[i] = side ? step : draw_size(random, 4);
        dilation[i] = side ? 1 : draw_size(random, 3);
        padding[i] = kind == PATCHES ? 0 : side ? side / 2 : draw(random, 0, 4);
        padding_end[i] = side ? padding[i] : draw(random, 0, 4);
        least[i] = (int)vo_max(dilation[i] * (kernel[i] - 1) - padding[i] - padding_end[i], 0);
    }
    put_pair(line, "kernel", kernel);
    put_pair(line, "stride", stride);
    put_pair(line, "dilation", dilation);
    put_pair(line, "padding", padding);
    put_pair(line, "padding_end", padding_end);
    const int n = put(line, "n", draw_size(random, 3));
    const int h = put(line, "h", least[0] + draw_size(random, 20));
    const int terms = n * h * groups * c * out * kernel[0] * kernel[1] / (stride[0] * stride[1]);
    put(line, "w", least[1] + (int)vo_min(draw_rest(random, 1000000, terms + 1), 150));
}

// An implicit GEMM on mma.sync has only square tiles.
static int count_unreachable(const vo_variant *variant, int configurations) {
    return strcmp(variant->name, "mma") == 0 ? configurations / 2 : 0;
}

const test_record conv2d_record = {
    .specimens =
        {
            "conv2d dtype=f32 n=3 c=4 h=7 w=9 out=6 kernel=3 stride=2 padding=1 groups=2 bias=1",
            "conv2d dtype=f16 layout=nhwc pitched=1 n=2 c=72 h=19 w=17 out=80 kernel=3 padding=1 "
            "bias=1 act=relu add=before",
            "conv2d dtype=f32 n=2 c=36 h=12 w=11 out=40 kernel=3 padding=1 bias=1 add=after",
            "conv2d dtype=f16 layout=nhwc n=2 c=8 h=21 w=18 out=40 kernel=3 stride=2 bias=1",
            "conv2d dtype=f32 n=2 c=19 h=9 w=12 out=19 groups=19 kernel=3 padding=1 bias=1",
            "conv2d dtype=f32 layout=nhwc n=1 c=8 h=5 w=6 out=24 kernel=3 padding=1 upsample=1",
            "conv2d dtype=bf16 n=2 c=40 h=6 w=10 out=128 kernel=3 padding=1 upsample=1 add=after",
            "conv2d dtype=f16 layout=nhwc n=2 c=24 h=5 w=16 out=128 kernel=3 padding=1 upsample=1 "
            "bias=1",
            "conv2d dtype=f16 layout=nhwc n=2 c=3 h=32 w=48 out=40 kernel=16 stride=16 bias=1",
            "conv2d dtype=bf16 n=2 c=3 h=30 w=43 out=24 kernel=14 stride=14",
            "conv2d dtype=f16 layout=nhwc pitched=1 n=2 c=20 h=15 w=13 out=20 kernel=7 padding=3 "
            "groups=20 bias=1 add=after",
            "conv2d dtype=bf16 n=2 c=5 h=15 w=16 out=5 kernel=7 padding=3 groups=5 act=silu",
            "conv2d dtype=bf16 layout=nhwc pitched=1 n=2 c=72 h=19 w=17 out=3 kernel=3 padding=1 "
            "bias=1 add=before",
        },
    .draw_numbers = draw_conv2d,
    .random_lines = 80,
    .mutants =
        {{"conv2d layout=nhwc n=1 c=64 h=28 w=28 out=64 kernel=3 padding=1 bias=1 add=after",
          {{"bias", WHOLE}, {"addend", WHOLE}, {"weight", 1}, {"weight", 2}, {"weight", 3}}}},
    .typed = {TEST(conv2d_names_what_is_wrong_with_a_problem),
              TEST(conv2d_enlarges_its_input_at_any_size_of_its_range)},
    .corners =
        {
            TEST(a_window_is_not_mirrored_and_its_padding_is_zeros),
            TEST(an_addend_comes_before_or_after_the_activation),
            TEST_ON(
                the_count_of_threads_changes_no_bit_of_conv2d,
                STRINGS("conv2d dtype=f32 layout=nhwc n=1 c=144 h=9 w=56 out=70 kernel=3 padding=1",
                        "conv2d dtype=f32 n=1 c=96 h=9 w=56 out=3 kernel=3 padding=1 bias=1",
                        "conv2d dtype=f32 n=1 c=70 h=29 w=31 out=70 groups=70 kernel=3")),
            TEST(a_nan_reaches_only_the_windows_that_hold_it),
            TEST(sizes_within_a_range_keep_their_kernels),
            TEST(summed_weights_do_not_overflow),
            TEST(an_infinity_meets_each_weight_of_an_enlargement),
            TEST(a_nan_reaches_only_its_own_windows_and_group),
        },
    .sweep =
        {
            TEST(conv2d_of_every_kind_of_window),
            TEST(conv2d_in_every_tiling),
            TEST(conv2d_of_patches),
            TEST(conv2d_of_enlargements),
            TEST(conv2d_of_channel_slices),
            TEST(conv2d_crosses_the_cpus_blocks),
            TEST(conv2d_takes_huge_windows),
            TEST(depthwise_crosses_the_cpus_blocks),
            TEST(depthwise_strips_of_every_height),
            TEST(few_outputs_in_tiles_of_every_size),
            TEST(groups_of_every_width),
            TEST(patches_of_packs_take_any_window),
            TEST(patches_of_cells_take_any_window),
            TEST(teams_take_one_tile_after_another),
        },
    .extremes =
        {
            TEST(weights_that_share_a_pixel_may_overflow_together),
            TEST(an_infinity_meets_each_weight_of_its_window),
            TEST(huge_inputs_of_conv2d_may_meet_tiny_weights),
            TEST(an_infinity_stays_within_its_windows),
        },
    .extents =
        {
            {"conv2d dtype=%s n=%d c=%d out=%d h=2 w=3 kernel=3 padding=1 bias=1", 3, .least = 0,
             .reach = LONG_ON_CUDA},
            {"conv2d dtype=%s layout=nhwc h=%d w=%d c=%d out=%d n=1 kernel=3 padding=1", 4,
             .least = 1, .reach = LONG_ON_CUDA},
            {"conv2d dtype=%s n=%d h=%d w=%d c=8 out=8 groups=8 kernel=3 padding=1", 3, .least = 1,
             .reach = LONG_ON_CUDA},
        },
    .large =
        {
            {"conv2d dtype=f16 layout=nhwc c=8 h=5 w=7 out=96 kernel=3 padding=1 n" GROWS, 3,
             213100, 0},
            {"conv2d dtype=bf16 layout=nhwc c=96 h=5 w=7 out=8 kernel=1 n" GROWS, 3, 213100, 0},
            {"conv2d dtype=f16 c=24 h=10 w=14 out=24 groups=24 kernel=3 padding=1 n" GROWS, 3,
             213100, 0},
        },
    .sm_75_defaults =
        {"conv2d dtype=f32 layout=nhwc n=8 c=384 h=14 w=14 out=384 groups=384 kernel=7 padding=3"},
    .races =
        {
            "conv2d dtype=f16 layout=nhwc pitched=1 n=1 c=19 h=9 w=47 out=101 kernel=3 add=after",
            "conv2d dtype=f32 n=1 c=8 h=9 w=47 out=19 kernel=3 padding=1 upsample=1 add=before",
            "conv2d dtype=bf16 layout=nhwc n=1 c=67 h=19 w=61 out=67 groups=67 kernel=3 add=after",
        },
    .count_unreachable = count_unreachable,
    .defaults =
        {
            {"conv2d dtype=f16 layout=nhwc n=1 c=128 h=512 w=512 out=128 kernel=3 padding=1 "
             "add=after",
             "pingpong", "cluster:0"},
            {"conv2d dtype=f16 layout=nhwc n=8 c=3 h=1024 w=1024 out=768 kernel=16 stride=16",
             "pingpong", "cluster:1"},
            {"conv2d dtype=f16 layout=nhwc n=32 c=512 h=7 w=7 out=512 kernel=3 padding=1", "wgmma",
             "rows:64,columns:128"},
            {"conv2d dtype=f32 n=1 c=256 h=256 w=256 out=256 kernel=3 padding=1", "split",
             "rows:128,columns:128"},
            {"conv2d dtype=f16 layout=nhwc n=32 c=96 h=56 w=56 out=96 groups=96 kernel=7 padding=3",
             "depthwise", "columns:7"},
            {"conv2d dtype=f16 n=32 c=768 h=7 w=7 out=768 groups=768 kernel=7 padding=3",
             "depthwise", "columns:2"},
            {"conv2d dtype=f16 layout=nhwc n=1 c=128 h=512 w=512 out=3 kernel=3 padding=1", "taps",
             "pixels:256"},
            {"conv2d dtype=f32 n=2 c=1280 h=16 w=16 out=1280 kernel=3 padding=1 upsample=1", "mma",
             ""},
            {"conv2d dtype=f16 layout=nhwc n=32 c=3 h=224 w=224 out=64 kernel=7 stride=2", "stem",
             "columns:64,pixels:256"},
            {"conv2d dtype=f16 layout=nhwc n=8 c=32 h=320 w=320 out=64 kernel=3 stride=2", "halo",
             "columns:64"},
            {"conv2d dtype=bf16 layout=nhwc n=8 c=80 h=80 w=80 out=80 kernel=3 padding=1", "halo",
             ""},
        },
    .other_gpus =
        {
            {"conv2d dtype=bf16 layout=nhwc n=2 c=72 h=19 w=17 out=136 kernel=3 padding=1", "mma"},
            {"conv2d dtype=f32 n=2 c=72 h=19 w=17 out=136 kernel=3 padding=1 add=after", "mma"},
            {"conv2d dtype=f32 n=2 c=3 h=40 w=36 out=64 kernel=7 stride=2 padding=3", "stem_mma"},
        },
    .tma_stores = {"wgmma", "pingpong", "stem"},
};
