// pixel_shuffle: strands of every count, length and alignment, in both directions.
#include "tests/generators.h"
#include "tests/ops/slices.h"
#include "tests/records.h"
#include "tests/typed.h"

// With the smaller image's height and width, and the larger one's channels.
typedef struct shuffle {
    int n, c, h, w, factor;
} shuffle;

static const char *keys_of(shuffle s, bool is_inverse) {
    const int f = s.factor;
    return format("n=%d c=%d h=%d w=%d factor=%d inverse=%d", s.n, is_inverse ? s.c : s.c * f * f,
                  is_inverse ? s.h * f : s.h, is_inverse ? s.w * f : s.w, f, is_inverse);
}

// ---- Sweep

static void pixel_shuffle_of_every_kind_of_strand(void **state) {
    (void)state;
    static const shuffle shapes[] = {
        {1, 1, 1, 1, 1},   {2, 24, 3, 40, 1},   {3, 3, 17, 41, 2},   {2, 16, 9, 32, 2},
        {2, 18, 5, 22, 3}, {1, 20, 7, 36, 4},   {1, 2, 3, 19, 5},    {1, 1, 2, 17, 8},
        {90, 5, 2, 1, 2},  {1, 1, 1, 33001, 2}, {1, 17000, 1, 1, 2}, {1, 2, 1, 1, 100},
        {1, 2, 3, 511, 3}, {1, 131, 2, 3, 3},
    };
    for (int i = 0; i < 4 * VO_COUNT(shapes); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("pixel_shuffle layout=%s %s", layouts[i % 2],
                                          keys_of(shapes[i / 4], i & 2))});
}

static void pixel_shuffle_of_channel_slices(void **state) {
    (void)state;
    static const shuffle shapes[] = {{2, 1, 30, 21, 1},
                                     {2, 3, 5, 70, 2},
                                     {1, 64, 4, 9, 2},
                                     {2, 17, 3, 2, 3},
                                     {1, 2200, 1, 2, 2}};
    for (int i = 0; i < 2 * VO_COUNT(shapes); i++)
        check_with_gaps(format("pixel_shuffle layout=nhwc pitched=1 %s %s",
                               keys_of(shapes[i / 2], i % 2), i / 2 == 3 ? "align=1" : ""));
}

// ---- Typed

static void pixel_shuffle_fills_each_block_row_by_row(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 5, /**/ 2, 6, /**/ 3, 7, /**/ 4, 8}, y[8] = {0};
    visops_pixel_shuffle_desc desc = VISOPS_PIXEL_SHUFFLE_DESC_INIT;
    desc.n = desc.h = 1;
    desc.c = 4;
    desc.w = desc.factor = 2;
    visops_plan *plan;
    assert_ok(visops_pixel_shuffle_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 4, 1, 2),
                        output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 4);
    const visops_pixel_shuffle_args args =
        ARGS(pixel_shuffle, PIXEL_SHUFFLE, .input = &input, .output = &output);
    assert_ok(visops_pixel_shuffle_can_implement(plan, &args));
    assert_ok(visops_pixel_shuffle_run(plan, &args));
    ASSERT_FLOATS(y, 1, 2, 5, 6, /**/ 3, 4, 7, 8);
    visops_plan_release(plan);
}

static void pixel_shuffle_names_what_is_wrong_with_a_factor(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"c=6 h=2 w=2 factor=2", "factor=2: its square does not divide c=6"},
        {"c=4 h=3 w=2 factor=2 inverse=1", "factor=2: does not divide h=3"},
        {"c=4 h=2 w=5 factor=2 inverse=1", "factor=2: does not divide w=5"},
        {"c=36 h=1..9 w=2 factor=2..3",
         "factor=2..3: a call's tensors show only its product with h"},
        {"c=4 h=2 w=2 factor=0", "factor=0"},
    };
    visops_plan *plan;
    for (int i = 0; i < VO_COUNT(cases); i++)
        assert_invalid(visops_select(test_context,
                                     format("pixel_shuffle dtype=f32 n=1 %s", cases[i][0]), NULL,
                                     &plan),
                       cases[i][1]);
}

// ---- Record

// The direction is drawn apart, so the sizes suit both.
static void draw_pixel_shuffle(vo_random *random, vo_text *line) {
    const int f = put(line, "factor", draw(random, 1, 4)), n = put(line, "n", draw_size(random, 3));
    const int c = put(line, "c", f * f * draw_width(random, 20));
    const int h = put(line, "h", f * draw_size(random, 6));
    put(line, "w", f * draw_rest(random, 40000, n * c * h * f));
}

const test_record pixel_shuffle_record = {
    .specimens =
        {
            "pixel_shuffle dtype=f32 n=3 c=8 h=5 w=7 factor=2",
            "pixel_shuffle dtype=f16 n=2 c=3 h=99 w=201 factor=3 inverse=1",
            "pixel_shuffle dtype=bf16 layout=nhwc n=2 c=128 h=17 w=19 factor=2",
            "pixel_shuffle dtype=f32 layout=nhwc pitched=1 n=2 c=20 h=24 w=36 factor=4 inverse=1",
        },
    .draw_numbers = draw_pixel_shuffle,
    .random_lines = 60,
    .mutants = {{"pixel_shuffle n=1 c=64 h=64 w=64 factor=2", {{"input", 3}}}},
    .typed = {TEST(pixel_shuffle_fills_each_block_row_by_row),
              TEST(pixel_shuffle_names_what_is_wrong_with_a_factor)},
    .corners = {TEST_ON(
        offsets_past_2_to_the_31_change_no_bit,
        STRINGS("pixel_shuffle dtype=f16 layout=nhwc pitched=1 n=2 c=64 h=1 w=3 factor=2",
                "pixel_shuffle dtype=f16 layout=nhwc pitched=1 n=1 c=3 h=4 w=4 factor=2 "
                "inverse=1"))},
    .sweep = {TEST(pixel_shuffle_of_every_kind_of_strand), TEST(pixel_shuffle_of_channel_slices)},
    .extents =
        {
            {"pixel_shuffle dtype=%s n=%d c=8 h=%d w=%d factor=2", 3, .least = 0},
            {"pixel_shuffle dtype=%s layout=nhwc n=%d c=%d h=2 w=4 factor=2 inverse=1", 2,
             .least = 0},
        },
    .large =
        {
            {"pixel_shuffle dtype=f16 c=12 h=5 w=24 factor=2 n" GROWS, 3, 497200, 0},
            {"pixel_shuffle dtype=f16 layout=nhwc c=96 h=3 w=5 factor=2 n" GROWS, 3, 497200, 0},
        },
    .races = {"pixel_shuffle dtype=f16 layout=nhwc pitched=1 n=1 c=76 h=31 w=67 factor=2",
              "pixel_shuffle dtype=f16 n=1 c=19 h=130 w=66 factor=2 inverse=1"},
    .defaults =
        {
            {"pixel_shuffle dtype=f16 layout=nhwc n=1 c=48 h=540 w=960 factor=4", "columns", ""},
            {"pixel_shuffle dtype=bf16 layout=nhwc n=1 c=24 h=720 w=1280 factor=2 inverse=1",
             "tiles", ""},
        },
};
