// pool2d: windows of every kind, and the values that a maximum or a sum could get wrong.
#include "tests/generators.h"
#include "tests/ops/slices.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/pool/pool.h"

#include <float.h>
#include <math.h>

static const char *const modes[] = {"max", "mean"};

// ---- Sweep

static void pool2d_of_every_kind_of_window(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=1 c=1 h=1 w=1 kernel=7 padding=3",
        "n=5 c=72 h=3 w=3 kernel=3",
        "n=2 c=68 h=7 w=7 kernel=7",
        "n=1 c=3 h=112 w=111 kernel=3 stride=2 padding=1",
        "n=2 c=8 h=9 w=37 kernel=2 stride=1 padding=1",
        "n=1 c=6 h=20 w=20 kernel=5 stride=1 padding=2",
        "n=2 c=2 h=40 w=75 kernel=2x3 stride=7x19 align=1",
        "n=3 c=4 h=33 w=30 kernel=33x30",
        "n=3 c=20 h=5 w=9 whole=1",
        "n=1 c=2 h=4 w=3 kernel=9 padding=1 whole=1",
        "n=1 c=1 h=3 w=4500 kernel=3 stride=1x2 padding=1",
        "n=1 c=2 h=2 w=4200 kernel=1x2100 stride=1x700 padding=0x40",
        "n=1 c=1 h=3000 w=2 kernel=300x1 stride=90x1 padding=150x0",
    };
    for (int i = 0; i < 4 * VO_COUNT(shapes); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("pool2d layout=%s mode=%s %s", layouts[i % 2],
                                          modes[i / 2 % 2], shapes[i / 4])});
}

static void pool2d_of_channel_slices(void **state) {
    (void)state;
    static const char *const shapes[] = {"c=1", "c=12", "c=33 align=1", "c=64", "c=1100"};
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_with_gaps(format(
            "pool2d layout=nhwc pitched=1 n=2 h=5 w=6 kernel=3 stride=2 padding=1 mode=%s %s",
            modes[i % 2], shapes[i]));
}

// ---- Corners

static void a_maximum_keeps_nan_and_ignores_the_padding(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "pool2d n=1 c=1 h=1 w=12 kernel=1x2 padding=0x1",
                                         VALUES(POOL_INPUT, -3, NAN, INFINITY, 1, -NAN, -INFINITY,
                                                -INFINITY, -0.0, 0, 0, -0.0, -0.0),
                                         VALUES(POOL_OUTPUT, -3, NAN, NAN, -INFINITY, 0, 0, -0.0)});
}

// Few values make ties common, and whole packs of channels take the kernels' widest paths.
static void put_zeros_and_nans(vo_fixture *fixture, const void *detail) {
    (void)detail;
    static const double values[] = {0, -0.0, -0.0, -0.0, -1, -1, -INFINITY, -INFINITY};
    const visops_tensor *x = &fixture->host[POOL_INPUT];
    vo_random random = {1};
    for (int64_t i = 0, end = vo_tensor_elements(x); i < end; i++)
        vo_store(x->dtype, x->data, i, draw(&random, 0, 40) ? ONE_OF(&random, values) : NAN);
}

static void every_kernel_breaks_a_tie_of_zeros_alike(void **state) {
    (void)state;
    for (int i = 0; i < 6; i++)
        check_kernels(&(kernel_case){
            .line =
                format("pool2d dtype=%s layout=%s n=1 c=16 h=9 w=21 kernel=3 stride=2 padding=1",
                       vo_dtypes[VISOPS_F32 + i / 2].name, layouts[i % 2]),
            .arrange = put_zeros_and_nans});
}

static void a_mean_counts_the_padding(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "pool2d n=1 c=1 h=1 w=6 kernel=2 padding=1 mode=mean",
                       VALUES(POOL_INPUT, 8, INFINITY, -INFINITY, INFINITY, 1, -2),
                       VALUES(POOL_OUTPUT, 2, NAN, INFINITY, -0.5)});
}

// PyTorch adds the first window up in an order that cancels, and overflows in the second.
static void a_mean_of_finite_numbers_is_finite(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "pool2d dtype=f32 n=1 c=2 h=2 w=2 kernel=2 mode=mean",
                                 VALUES(POOL_INPUT, FLT_MAX, -FLT_MAX, FLT_MAX, -FLT_MAX, FLT_MAX,
                                        FLT_MAX, FLT_MAX, FLT_MAX),
                                 VALUES(POOL_OUTPUT, 0, FLT_MAX),
                                 .tolerance = 0x1p-22 * FLT_MAX});
}

// ---- Typed calls

static void pool2d_names_what_is_wrong_with_a_window(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"h=4 kernel=2 stride=0", "stride=0"},
        {"h=4 kernel=2 stride=1x0", "stride=1x0"},
        {"h=4 kernel=0", "kernel=0"},
        {"h=4", "kernel=0x0: must be from 1, unless whole=1"},
        {"h=4 kernel=3x7 padding=1", "kernel=3x7: is larger than the padded image, which is 6x6"},
        {"h=2..9 kernel=3", "kernel=3x3: is larger than the padded image, which is 2x4"},
        {"h=4 kernel=3 padding=1x2", "padding=1x2: must be at most half of kernel=3x3"},
    };
    visops_plan *plan;
    for (int i = 0; i < VO_COUNT(cases); i++)
        assert_invalid(visops_select(test_context,
                                     format("pool2d dtype=f32 n=1 c=1 w=4 %s", cases[i][0]), NULL,
                                     &plan),
                       cases[i][1]);
}

static void pool2d_steps_by_its_kernel_at_any_size_of_its_range(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2, 3, 4, 9, /**/ 5, 6, 7, 8, 9}, y[2] = {0};
    visops_pool2d_desc most = VISOPS_POOL2D_DESC_INIT;
    most.n = most.c = 1;
    most.h = most.w = 9;
    most.kernel[0] = most.kernel[1] = 2;
    most.mode = VISOPS_POOL_MEAN;
    visops_pool2d_desc least = most;
    least.h = least.w = 2;
    visops_plan *plan;
    assert_ok(visops_pool2d_select_range(test_context, &least, &most, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 5);
    visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 3);
    const visops_pool2d_args args = ARGS(pool2d, POOL2D, .input = &input, .output = &output);
    assert_invalid(visops_pool2d_can_implement(plan, &args),
                   "output has shape [1, 1, 1, 3], expected [1, 1, 1, 2]");
    output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 2);
    assert_ok(visops_pool2d_run(plan, &args));
    ASSERT_FLOATS(y, 3.5F, 5.5F);
    visops_plan_release(plan);
}

// ---- Record

static void draw_pool2d(vo_random *random, vo_text *line) {
    const int n = put(line, "n", draw_size(random, 4)), c = put(line, "c", draw_width(random, 70));
    int size[2], kernel[2], stride[2], padding[2];
    size[0] = put(line, "h", draw_size(random, 30));
    size[1] = put(line, "w", draw_rest(random, 20000, n * c * size[0]));
    const int side = draw(random, 0, 1) ? draw(random, 2, 3) : 0;
    for (int i = 0; i < 2; i++) {
        kernel[i] = side ? side : draw_size(random, 20);
        padding[i] = kernel[i] > size[i] ? kernel[i] / 2 : draw(random, 0, kernel[i] / 2);
        stride[i] = draw_size(random, kernel[i] + 2);
    }
    put_pair(line, "kernel", kernel);
    put_pair(line, "stride", stride);
    put_pair(line, "padding", padding);
}

const test_record pool2d_record = {
    .specimens =
        {
            "pool2d dtype=f32 n=3 c=5 h=7 w=9 kernel=3 stride=2 padding=1 mode=mean",
            "pool2d dtype=f16 n=2 c=3 h=75 w=101 kernel=3 stride=2 padding=1",
            "pool2d dtype=bf16 layout=nhwc n=2 c=72 h=17 w=19 kernel=17 stride=1 mode=mean",
            "pool2d dtype=f32 layout=nhwc pitched=1 n=2 c=72 h=23 w=21 kernel=2",
        },
    .draw_numbers = draw_pool2d,
    .random_lines = 80,
    .mutants = {{"pool2d layout=nhwc n=32 c=768 h=3 w=3 kernel=3 mode=mean",
                 {{"input", 2}, {"input", 3}}},
                {"pool2d n=1 c=16 h=112 w=112 kernel=3 stride=2 padding=1", {{"input", 3}}}},
    .typed = {TEST(pool2d_names_what_is_wrong_with_a_window),
              TEST(pool2d_steps_by_its_kernel_at_any_size_of_its_range)},
    .corners =
        {
            TEST(a_maximum_keeps_nan_and_ignores_the_padding),
            TEST(every_kernel_breaks_a_tie_of_zeros_alike),
            TEST(a_mean_counts_the_padding),
            TEST(a_mean_of_finite_numbers_is_finite),
            TEST_ON(offsets_past_2_to_the_31_change_no_bit,
                    STRINGS("pool2d dtype=f16 layout=nhwc pitched=1 n=2 c=40 h=4 w=3 kernel=2")),
        },
    .sweep = {TEST(pool2d_of_every_kind_of_window), TEST(pool2d_of_channel_slices)},
    .extents =
        {
            {"pool2d dtype=%s n=%d c=%d h=%d w=%d kernel=3 stride=2 padding=1", 4, .least = 1},
            {"pool2d dtype=%s layout=nhwc n=%d c=%d h=%d w=%d kernel=2 padding=1 mode=mean", 4,
             .least = 1},
            {"pool2d dtype=%s layout=nhwc n=%d c=%d h=%d w=%d whole=1 mode=mean", 4, .least = 1},
        },
    .large =
        {
            {"pool2d dtype=f16 c=3 h=20 w=25 kernel=2 stride=1 padding=1 n" GROWS, 3, 477300, 0},
            {"pool2d dtype=f16 layout=nhwc c=24 h=5 w=7 kernel=3 stride=1 padding=1 n" GROWS, 3,
             852200, 0},
        },
    .races = {"pool2d dtype=f16 layout=nhwc pitched=1 n=1 c=19 h=131 w=67 kernel=2",
              "pool2d dtype=f16 n=1 c=19 h=131 w=67 kernel=2"},
    .defaults =
        {
            {"pool2d dtype=bf16 n=32 c=64 h=112 w=112 kernel=3 stride=2 padding=1", "tiles",
             "tile_kib:32"},
            {"pool2d dtype=bf16 n=32 c=96 h=56 w=56 kernel=56 mode=mean", "windows", "team:64"},
            {"pool2d dtype=bf16 layout=nhwc n=1 c=2048 h=7 w=7 kernel=7 mode=mean", "windows",
             "team:8"},
        },
};
