// resize_bilinear and resize_bicubic: taps, coordinates and slices.
#include "tests/extremes.h"
#include "tests/ops/resample.h"
#include "tests/ops/slices.h"

#include <float.h>
#include <math.h>

// ---- Sweep

// Channels around a vector, a pack and the CPU's stage; one tap, two and many; several tiles.
static void channel_slices(void **state) {
    const char *name = *state;
    static const char *const shapes[] = {
        "n=1 c=1 h=1 w=1 size=1x1",
        "n=2 c=1 h=9 w=40 size=5x131",
        "n=2 c=3 h=20 w=150 size=7x140 antialias=1",
        "n=1 c=4 h=19 w=300 size=3x70 antialias=1",
        "n=3 c=6 h=5 w=1 size=18x1",
        "n=2 c=8 h=7 w=9 size=7x9",
        "n=2 c=12 h=7 w=10 size=9x7 align=1",
        "n=1 c=19 h=5 w=70 size=19x141",
        "n=2 c=64 h=9 w=11 size=6x8 align=64",
        "n=1 c=150 h=12 w=13 size=5x6 antialias=1",
        "n=1 c=301 h=2 w=5 size=3x17",
        "n=1 c=2056 h=2 w=2 size=2x5",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_with_gaps(format("%s layout=nhwc pitched=1 %s", name, shapes[i]));
}

// ---- Corners

static void centres_lie_at_half_pixels(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "resize_bilinear n=1 c=1 h=1 w=2 size=1x4",
                                         VALUES(RESAMPLE_INPUT, 0, 4),
                                         VALUES(RESAMPLE_OUTPUT, 0, 1, 3, 4)});
    check_in_float_dtypes(&(kernel_case){.line = "resize_bilinear n=1 c=1 h=4 w=1 size=2x1",
                                         VALUES(RESAMPLE_INPUT, 7, 7, 14, 28),
                                         VALUES(RESAMPLE_OUTPUT, 7, 21)});
    check_in_float_dtypes(
        &(kernel_case){.line = "resize_bilinear n=1 c=1 h=4 w=1 size=2x1 antialias=1",
                       VALUES(RESAMPLE_INPUT, 7, 7, 14, 28),
                       VALUES(RESAMPLE_OUTPUT, 8, 19),
                       .tolerance = 1e-5});
}

static void corners_lie_on_corners(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "resize_bilinear n=1 c=1 h=1 w=3 size=1x5 corners=1",
                       VALUES(RESAMPLE_INPUT, 0, 4, 16),
                       VALUES(RESAMPLE_OUTPUT, 0, 2, 4, 10, 16)});
    check_in_float_dtypes(&(kernel_case){.line = "resize_bicubic n=1 c=1 h=3 w=1 size=1 corners=1",
                                         VALUES(RESAMPLE_INPUT, 5, 7, 9),
                                         VALUES(RESAMPLE_OUTPUT, 5)});
}

// Halfway between pixels, the weights are -3, 19, 19 and -3 over 32, and -1, 9, 9 and -1 over 16
// with antialiasing. Without it, the edge pixels repeat.
static void the_cubic_has_two_constants(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "resize_bicubic n=1 c=1 h=1 w=4 size=1x7 corners=1",
                       VALUES(RESAMPLE_INPUT, 32, 0, 0, 0),
                       VALUES(RESAMPLE_OUTPUT, 32, 16, 0, -3, 0, 0, 0),
                       .tolerance = 1e-5});
    check_kernels(
        &(kernel_case){.line = "resize_bicubic dtype=f32 n=1 c=1 h=4 w=1 size=5x1 antialias=1",
                       VALUES(RESAMPLE_INPUT, 0, 0, 0, 16),
                       VALUES(RESAMPLE_OUTPUT, 0, 0, -1),
                       .tolerance = 1e-5});
}

static void copy_input(const vo_fixture *fixture, void *output) {
    memcpy(output, fixture->host[RESAMPLE_INPUT].data,
           (size_t)vo_tensor_bytes(&fixture->host[RESAMPLE_INPUT]));
}

// 1 / 82 * 82 is not 1 in f32.
static void the_same_size_changes_no_value(void **state) {
    const char *name = *state;
    for (int i = 0; i < 4; i++)
        check_kernels(&(kernel_case){
            .line = format("%s dtype=f32 layout=%s n=1 c=8 h=41 w=47 size=41x47 antialias=%d", name,
                           layouts[i % 2], i / 2),
            .oracle = copy_input});
}

static void sprinkle(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *input = &fixture->host[RESAMPLE_INPUT];
    for (int64_t i = 0; i < vo_tensor_elements(input); i += 211)
        vo_store(input->dtype, input->data, i, i % 2 ? INFINITY : NAN);
}

// The reference says which outputs these reach.
static void what_is_not_finite_stays_under_its_filter(void **state) {
    const char *name = *state;
    static const char *const sizes[] = {"size=7x12", "size=63x80", "size=9x15 antialias=1",
                                        "size=4x5 antialias=1"};
    for (int i = 0; i < 2 * VO_COUNT(sizes); i++)
        check_in_float_dtypes(&(kernel_case){
            .line = format("%s layout=%s n=1 c=8 h=21 w=36 %s", name, layouts[i % 2], sizes[i / 2]),
            .arrange = sprinkle});
}

// Coordinates in f32 would be off by up to half a pixel here, and the input is noise.
static void image_coordinates_stay_exact_above_2_to_the_23(void **state) {
    const char *name = *state;
    check_sparsely(format("%s dtype=f32 n=1 c=1 h=1 w=9000001 size=1x8500003", name));
    check_sparsely(format("%s dtype=f16 n=1 c=1 h=3000001 w=1 size=8500003x1", name));
}

static void shrinking_to_one_pixel(void **state) {
    const char *name = *state;
    check_line(format("%s dtype=f32 n=1 c=2 h=300 w=301 size=1x1 antialias=1", name));
}

static void nothing_to_resize(void **state) {
    const char *name = *state;
    for (int i = 0; i < 4; i++)
        check_line(format("%s dtype=f32 layout=%s n=%d c=%d h=3 w=3 size=5", name, layouts[i % 2],
                          i / 2, 1 - i / 2));
}

// The CPU holds two columns of up to 2,048 channels, and a task starts at every 128th output.
static void enlarging_pixels_of_many_channels(void **state) {
    const char *name = *state;
    check_in_float_dtypes(
        &(kernel_case){.line = format("%s layout=nhwc n=2 c=301 h=3 w=43 size=4x171", name)});
    check_line(format("%s dtype=f32 layout=nhwc n=1 c=2048 h=2 w=3 size=2x9", name));
    check_line(format("%s dtype=f16 layout=nhwc n=1 c=2049 h=2 w=3 size=2x9", name));
}

// The last planes do not fill a vector or a block.
static void many_tiny_planes(void **state) {
    static const char *const sizes[] = {"h=7 w=7 size=14", "h=14 w=14 size=7 antialias=1",
                                        "h=5 w=9 size=13x6 corners=1", "h=1 w=1 size=3"};
    for (int i = 0; i < VO_COUNT(sizes); i++)
        check_in_float_dtypes(&(kernel_case){
            .line = format("%s n=7 c=59 %s", (const char *)*state, sizes[i]), .sparse = true});
}

// ---- Extremes

static void a_mean_of_the_largest_numbers_is_finite(void **state) {
    (void)state;
    assert_within(2e-7, "resize_bilinear dtype=f32 n=1 c=3 h=37 w=41 size=64x90",
                  CHANGES(ALL("input", -FLT_MAX)));
}

// ---- Typed calls

static void resize_bilinear_takes_its_size_from_the_descriptor(void **state) {
    (void)state;
    _Alignas(16) float x[] = {0, 4}, y[4] = {0};
    visops_plan *plan;
    visops_resize_bilinear_desc desc = VISOPS_RESIZE_BILINEAR_DESC_INIT;
    desc.n = desc.c = desc.h = desc.size[0] = 1;
    desc.w = 2;
    desc.size[1] = 4;
    assert_ok(visops_resize_bilinear_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 2);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 4);
    assert_ok(visops_resize_bilinear_run(
        plan, &ARGS(resize_bilinear, RESIZE_BILINEAR, .input = &input, .output = &output)));
    ASSERT_FLOATS(y, 0, 1, 3, 4);
    visops_plan_release(plan);
}

// As a decoder does, which has put other features into the remaining channel.
static void resize_bilinear_fills_a_slice_of_a_concatenation(void **state) {
    (void)state;
    float x[] = {0, 8, NAN, NAN, /**/ 4, 0}, y[] = {7, 0, 0, 7, 0, 0, 7, 0, 0, 7, 0, 0};
    visops_plan *plan;
    visops_resize_bilinear_desc desc = VISOPS_RESIZE_BILINEAR_DESC_INIT;
    desc.n = desc.h = desc.size[0] = desc.align = desc.pitched = 1;
    desc.c = desc.w = 2;
    desc.size[1] = 4;
    assert_invalid(visops_resize_bilinear_select(test_context, &desc, NULL, &plan),
                   "pitched=1 needs layout=nhwc");
    desc.layout = VISOPS_NHWC;
    assert_ok(visops_resize_bilinear_select(test_context, &desc, NULL, &plan));
    const visops_tensor input =
        with_pixel_pitch(visops_image(x, VISOPS_F32, VISOPS_NHWC, 1, 2, 1, 2), 4);
    const visops_tensor output =
        with_pixel_pitch(visops_image(y + 1, VISOPS_F32, VISOPS_NHWC, 1, 2, 1, 4), 3);
    assert_ok(visops_resize_bilinear_run(
        plan, &ARGS(resize_bilinear, RESIZE_BILINEAR, .input = &input, .output = &output)));
    ASSERT_FLOATS(y, 7, 0, 8, 7, 1, 6, 7, 3, 2, 7, 4, 0);
    visops_plan_release(plan);
}

static void resize_bicubic_takes_its_options_from_the_descriptor(void **state) {
    (void)state;
    _Alignas(16) float x[] = {0, 32, 0}, y[5] = {0};
    visops_plan *plan;
    visops_resize_bicubic_desc desc = VISOPS_RESIZE_BICUBIC_DESC_INIT;
    desc.n = desc.c = desc.h = desc.size[0] = desc.corners = 1;
    desc.w = 3;
    desc.size[1] = 5;
    assert_ok(visops_resize_bicubic_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 3);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 5);
    assert_ok(visops_resize_bicubic_run(
        plan, &ARGS(resize_bicubic, RESIZE_BICUBIC, .input = &input, .output = &output)));
    ASSERT_FLOATS(y, 0, 19, 32, 19, 0);
    visops_plan_release(plan);
}

// ---- Records

static const char *const awkward_images[] = {
    "resize_bilinear dtype=f16 n=1 c=1 h=2 w=2 size=9000x9000000",
    "resize_bilinear dtype=f16 n=1 c=1 h=1 w=900000 size=1x1 antialias=1",
    "resize_bilinear dtype=f16 layout=nhwc n=1 c=90000 h=2 w=2 size=3x3",
    NULL,
};

// The offsets grow along a row, down a column, and from image to image.
static const char *const far_pixels[] = {
    "resize_bilinear dtype=f16 layout=nhwc pitched=1 n=1 c=8 h=1 w=4 size=1x9",
    "resize_bilinear dtype=f16 layout=nhwc pitched=1 n=1 c=3 h=1 w=200 size=1x170",
    "resize_bilinear dtype=f16 layout=nhwc pitched=1 n=1 c=72 h=5 w=1 size=4x1",
    "resize_bilinear dtype=f16 layout=nhwc pitched=1 n=1 c=20 h=24 w=9 size=4x3 antialias=1",
    "resize_bilinear dtype=f16 layout=nhwc pitched=1 n=4 c=1 h=1 w=2 size=2x1",
    NULL,
};

const test_record resize_bilinear_record = {
    .specimens =
        {
            "resize_bilinear dtype=f32 n=2 c=3 h=12 w=16 size=30x45",
            "resize_bilinear dtype=bf16 layout=nhwc n=2 c=40 h=17 w=13 size=6x7 antialias=1",
            "resize_bilinear dtype=f16 layout=nhwc pitched=1 n=2 c=24 h=9 w=11 size=20x25",
        },
    .draw_numbers = draw_resize,
    .random_lines = 90,
    .mutants = {{"resize_bilinear n=1 c=3 h=1080 w=1920 size=576x1024 antialias=1",
                 {{"input", 3}}}},
    .typed =
        {
            TEST(resize_bilinear_takes_its_size_from_the_descriptor),
            TEST(resize_bilinear_fills_a_slice_of_a_concatenation),
        },
    .corners =
        {
            TEST(centres_lie_at_half_pixels),
            TEST(corners_lie_on_corners),
            TEST(many_tiny_planes),
            TEST(the_same_size_changes_no_value),
            TEST(what_is_not_finite_stays_under_its_filter),
            TEST(image_coordinates_stay_exact_above_2_to_the_23),
            TEST_ON(shrinking_by_30_times, STRINGS("resize_bilinear c=4")),
            TEST(shrinking_to_one_pixel),
            TEST_ON(workspace_stays_within_the_input_plus_1_mib, awkward_images),
            TEST(nothing_to_resize),
            TEST_ON(above_32_bit_indices,
                    STRINGS("resize_bilinear dtype=f16 n=1 c=1 h=500 w=500 size=32769x65540")),
            TEST(enlarging_pixels_of_many_channels),
            TEST_ON(offsets_past_2_to_the_31_change_no_bit, far_pixels),
        },
    .sweep = {TEST(channel_slices)},
    .extremes = {TEST(a_mean_of_the_largest_numbers_is_finite)},
    .extents =
        {
            {"resize_bilinear dtype=%s size=3x2 n=%d c=%d h=%d w=%d", 4, .least = 1,
             .resamples = true},
            {"resize_bilinear dtype=%s layout=nhwc h=3 w=4 n=%d c=%d size=%dx%d", 4, .least = 1,
             .resamples = true},
        },
    .races = {"resize_bilinear dtype=f16 layout=nhwc pitched=1 n=2 c=19 h=9 w=70 size=35x141"},
    .defaults =
        {
            {"resize_bilinear dtype=f16 layout=nhwc n=4 c=150 h=128 w=128 size=512x512", "lines",
             ""},
            {"resize_bilinear dtype=f16 layout=nhwc n=1 c=150 h=16 w=16 size=32x32", "columns", ""},
            {"resize_bilinear dtype=bf16 layout=nhwc n=2 c=768 h=33 w=43 size=129x171", "columns",
             "rows:16"},
            {"resize_bilinear dtype=bf16 n=256 c=3 h=65 w=65 size=40x40 antialias=1", "lines", ""},
            {"resize_bilinear dtype=f16 n=3 c=64 h=200 w=304 size=14x14 antialias=1", "lines", ""},
            {"resize_bilinear dtype=f16 n=64 c=256 h=7 w=7 size=14x14", "planes", ""},
        },
};

const test_record resize_bicubic_record = {
    .specimens =
        {
            "resize_bicubic dtype=f32 n=2 c=3 h=12 w=16 size=30x45",
            "resize_bicubic dtype=bf16 layout=nhwc n=2 c=40 h=17 w=13 size=6x7 antialias=1",
            "resize_bicubic dtype=f16 layout=nhwc pitched=1 n=2 c=24 h=9 w=11 size=20x25 corners=1",
        },
    .draw_numbers = draw_resize,
    .random_lines = 90,
    .mutants = {{"resize_bicubic n=1 c=3 h=1080 w=1920 size=576x1024 antialias=1", {{"input", 3}}}},
    .typed = {TEST(resize_bicubic_takes_its_options_from_the_descriptor)},
    .corners =
        {
            TEST(the_cubic_has_two_constants),
            TEST(the_same_size_changes_no_value),
            TEST(what_is_not_finite_stays_under_its_filter),
            TEST(image_coordinates_stay_exact_above_2_to_the_23),
            TEST_ON(shrinking_by_30_times, STRINGS("resize_bicubic c=4")),
            TEST(shrinking_to_one_pixel),
            TEST_ON(
                workspace_stays_within_the_input_plus_1_mib,
                STRINGS(
                    "resize_bicubic dtype=f16 layout=nhwc align=2 n=256 c=2304 h=48 w=48 size=12",
                    "resize_bicubic dtype=f16 n=1 c=1 h=1 w=2 size=1x268435456",
                    "resize_bicubic dtype=f16 n=1 c=1 h=2 w=2 size=9000x9000000",
                    "resize_bicubic dtype=f16 n=1 c=1 h=1 w=900000 size=1x1 antialias=1")),
            TEST(nothing_to_resize),
            TEST(enlarging_pixels_of_many_channels),
            TEST(many_tiny_planes),
        },
    .sweep = {TEST(channel_slices)},
    .defaults = {{"resize_bicubic dtype=f16 layout=nhwc n=2 c=256 h=64 w=64 size=128", "packs",
                  "rows:16"},
                 {"resize_bicubic dtype=f32 n=1 c=768 h=37 w=37 size=64x48", "lines", "rows:64"}},
    .extents =
        {
            {"resize_bicubic dtype=%s size=3x2 n=%d c=%d h=%d w=%d", 4, .least = 1,
             .resamples = true},
            {"resize_bicubic dtype=%s layout=nhwc h=3 w=4 n=%d c=%d size=%dx%d", 4, .least = 1,
             .resamples = true},
        },
};
