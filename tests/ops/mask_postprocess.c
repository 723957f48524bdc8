// mask_postprocess: thresholds, crops, boxes and widths.
#include "tests/ops/resample.h"

#include <math.h>

enum { MASKS = RESAMPLE_OUTPUT };

// The row becomes -4, -2, 2, 4.
static void a_mask_holds_the_pixels_above_the_threshold(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "mask_postprocess n=1 h=1 w=2 size=2x4 margin=3",
                                         VALUES(RESAMPLE_INPUT, -4, 4),
                                         VALUES(MASKS, 0, 0, 1, 1, 0, 0, 1, 1),
                                         VALUES(MASK_STATS, 4, 2, 6, 2, 0, 3, 1)});
}

static void the_comparisons_are_strict(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "mask_postprocess n=1 h=1 w=5 size=1x5 threshold=2",
                       VALUES(RESAMPLE_INPUT, 1, 2, 3, 4, 2),
                       VALUES(MASKS, 0, 0, 1, 1, 0),
                       VALUES(MASK_STATS, 2, 1, 4, 2, 0, 3, 0)});
    check_in_float_dtypes(
        &(kernel_case){.line = "mask_postprocess n=1 h=1 w=2 size=3x7 threshold=-0 margin=0",
                       VALUES(RESAMPLE_INPUT, 0, -0.0),
                       VALUES(MASK_STATS, 0, 0, 0)});
}

static void bits_are_packed_as_numpy_packs_them(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "mask_postprocess n=1 h=1 w=10 size=2x10 out=bits",
                                         VALUES(RESAMPLE_INPUT, 1, -1, 1, 1, -1, -1, -1, -1, 1, 1),
                                         VALUES(MASKS, 0xb0, 0xc0, 0xb0, 0xc0)});
}

// Without the crop, the right half would be above the threshold.
static void only_the_crop_is_kept_and_an_empty_mask_has_a_box_of_zeros(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "mask_postprocess n=2 h=1 w=2 canvas=4x8 crop=4x3 size=5x9",
                       VALUES(RESAMPLE_INPUT, -8, 8, 8, -8),
                       VALUES(MASK_STATS, 0, 0, 0, 0, 0, 0, 0, /**/ 45, 45, 45, 0, 0, 8, 4)});
}

// The canvas's rows are -8, -8, -6, -2, 2, 6, 8, 8.
static void the_crop_lies_at_its_offset(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){
        .line = "mask_postprocess n=1 h=1 w=2 canvas=4x8 crop=2x4 offset=1x3 size=1x4",
        VALUES(RESAMPLE_INPUT, -8, 8),
        VALUES(MASKS, 0, 1, 1, 1)});
    check_line("mask_postprocess dtype=f32 n=2 h=160 w=160 canvas=640x640 crop=360x640 "
               "offset=140x0 size=270x480");
}

static void light_one_pixel_each(vo_fixture *fixture, const void *detail) {
    const visops_tensor *input = &fixture->host[RESAMPLE_INPUT];
    for (int64_t i = 0; i < vo_tensor_elements(input); i++)
        vo_store(input->dtype, input->data, i, -5);
    vo_random random = {3};
    for (int64_t mask = 0; mask < input->shape[0]; mask++)
        vo_store(input->dtype, input->data,
                 mask * input->strides[0] + vo_random_below(&random, input->strides[0]),
                 *(const double *)detail);
}

// Noise would make every box the whole mask.
static void small_objects_anywhere_get_their_boxes(void **state) {
    (void)state;
    static const double brightness[] = {9, INFINITY, NAN};
    static const char *const steps[] = {"", "canvas=64x256 crop=40x250", "canvas=9x30"};
    for (int i = 0; i < 9; i++)
        check_kernels(
            &(kernel_case){.line = format("mask_postprocess dtype=f32 n=9 h=16 w=64 size=90x%d %s",
                                          i % 2 ? 2100 : 1104, steps[i / 3]),
                           .arrange = light_one_pixel_each,
                           .detail = &brightness[i % 3],
                           .sparse = true});
}

// Rows of these widths start at every offset from a boundary.
static void every_width_around_a_tile(void **state) {
    (void)state;
    for (int width = 495; width <= 531; width++)
        check_sparsely(format("mask_postprocess dtype=f16 n=1 h=5 w=90 size=17x%d out=%s", width,
                              width % 3 ? "u8" : "bits"));
}

// A GPU may take four masks at a time, in narrower tiles.
static void every_count_of_masks_around_a_narrow_tile(void **state) {
    (void)state;
    for (int width = 120; width <= 146; width++)
        check_random_line(format("mask_postprocess dtype=f32 n=%d h=5 w=30 size=17x%d out=%s",
                                 width % 9 + 1, width, width % 5 ? "u8" : "bits"));
}

static void masks_shrink_by_30_times(void **state) {
    (void)state;
    check_line("mask_postprocess dtype=f32 n=2 h=900 w=600 size=30x20");
    check_line("mask_postprocess dtype=f32 n=2 h=900 w=600 canvas=30x20 size=70x50");
}

// These leave a GPU no room for its table.
static void mask_coordinates_stay_exact_above_2_to_the_23(void **state) {
    (void)state;
    check_sparsely("mask_postprocess dtype=f32 n=1 h=1 w=3000001 canvas=1x9000001 crop=1x8999999 "
                   "size=1x8400003");
    check_sparsely("mask_postprocess dtype=f16 n=1 h=50001 w=1 size=140003x2");
}

static void bad_mask_keys_are_refused(void **state) {
    (void)state;
    static const char *const refusals[][2] = {
        {"size=9 canvas=8x8 crop=8x9", "crop=8x9 reaches outside canvas=8x8"},
        {"size=9 canvas=8x8 crop=4x8 offset=5x0", "at offset=5x0 reaches outside canvas=8x8"},
        {"size=9 offset=1x0", "offset=1x0 needs a canvas"},
        {"size=9 crop=4x4", "crop=4x4 needs a canvas"},
        {"size=9 canvas=0x8", "canvas has one side of 0"},
        {"size=9 canvas=8x8 crop=8x0", "crop has one side of 0"},
        {"size=0x9", "size=0x9: must be"},
        {"size=65536x32768", "more pixels than the i32 of stats can count"},
        {"size=9 margin=-1", "margin=-1: must be"},
        {"size=9 threshold=inf", "threshold=inf and margin=1 go beyond the range of f32"},
    };
    visops_plan *plan;
    for (int i = 0; i < VO_COUNT(refusals); i++)
        assert_invalid(
            visops_select(test_context,
                          format("mask_postprocess dtype=f32 n=1 h=4 w=4 %s", refusals[i][0]), NULL,
                          &plan),
            refusals[i][1]);
}

// ---- Typed calls

static void mask_postprocess_names_its_statistics(void **state) {
    (void)state;
    _Alignas(16) float x[] = {-4, 4};
    _Alignas(16) uint8_t bits[1] = {0};
    int32_t numbers[VISOPS_MASK_STATS] = {0};
    visops_plan *plan;
    visops_mask_postprocess_desc desc = VISOPS_MASK_POSTPROCESS_DESC_INIT;
    desc.n = desc.h = desc.size[0] = 1;
    desc.w = 2;
    desc.size[1] = 4;
    desc.out = VISOPS_MASK_BITS;
    assert_ok(visops_mask_postprocess_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = f32_box(x, 1, 1, 2),
                        masks = visops_dense(bits, VISOPS_U8, 3, (const int64_t[]){1, 1, 1});
    const visops_tensor stats = visops_matrix(numbers, VISOPS_I32, 1, VISOPS_MASK_STATS);
    assert_ok(
        visops_mask_postprocess_run(plan, &ARGS(mask_postprocess, MASK_POSTPROCESS, .input = &input,
                                                .masks = &masks, .stats = &stats)));
    assert_int_equal(bits[0], 0x30);
    assert_int_equal(numbers[VISOPS_MASK_X1], 2);
    assert_int_equal(numbers[VISOPS_MASK_X2], 3);
    visops_plan_release(plan);
}

// Two prompts have three masks each, and the plan allows more.
static void mask_postprocess_takes_the_axes_of_mask_upscale(void **state) {
    (void)state;
    _Alignas(16) float x[] = {-4, 4, 4, -4, 4, 4, /**/ -4, -4, 1, -9, -1, 9};
    _Alignas(16) uint8_t pixels[6][4] = {{0}};
    int32_t numbers[6][VISOPS_MASK_STATS] = {{0}};
    visops_plan *plan;
    visops_mask_postprocess_desc desc = VISOPS_MASK_POSTPROCESS_DESC_INIT;
    desc.n = 8;
    desc.h = desc.size[0] = 1;
    desc.w = 2;
    desc.size[1] = 4;
    desc.margin = 3;
    assert_ok(visops_mask_postprocess_select(test_context, &desc, NULL, &plan));
    visops_tensor input = visops_dense(x, VISOPS_F32, 4, (const int64_t[]){2, 3, 1, 2});
    const visops_tensor masks = visops_dense(pixels, VISOPS_U8, 4, (const int64_t[]){2, 3, 1, 4});
    const visops_tensor stats =
        visops_dense(numbers, VISOPS_I32, 3, (const int64_t[]){2, 3, VISOPS_MASK_STATS});
    const visops_mask_postprocess_args args =
        ARGS(mask_postprocess, MASK_POSTPROCESS, .input = &input, .masks = &masks, .stats = &stats);
    assert_ok(visops_mask_postprocess_run(plan, &args));
    static const uint8_t wanted_pixels[][4] = {{0, 0, 1, 1}, {1, 1, 0, 0}, {1, 1, 1, 1},
                                               {0, 0, 0, 0}, {1, 0, 0, 0}, {0, 1, 1, 1}};
    static const int32_t wanted_numbers[][VISOPS_MASK_STATS] = {
        {2, 1, 3, 2, 0, 3, 0}, {2, 1, 3, 0, 0, 1, 0}, {4, 4, 4, 0, 0, 3, 0},
        {0, 0, 0, 0, 0, 0, 0}, {1, 0, 2, 0, 0, 0, 0}, {3, 2, 4, 1, 0, 3, 0}};
    assert_memory_equal(pixels, wanted_pixels, sizeof pixels);
    assert_memory_equal(numbers, wanted_numbers, sizeof numbers);

    input.shape[1] = 2;
    assert_invalid(visops_mask_postprocess_can_implement(plan, &args), "input has strides");
    input = visops_dense(x, VISOPS_F32, 4, input.shape);
    assert_invalid(visops_mask_postprocess_can_implement(plan, &args),
                   "masks has shape [2, 3, 1, 4], which does not fold to [4, 1, 4]");
    visops_plan_release(plan);
}

// ---- Record

static void draw_mask_postprocess(vo_random *random, vo_text *line) {
    put(line, "n", draw_size(random, 5));
    put(line, "h", draw_size(random, 200));
    put(line, "w", draw_size(random, 200));
    const bool has_canvas = draw(random, 0, 2);
    int canvas[2], crop[2], offset[2], size[2];
    for (int k = 0; k < 2; k++) {
        canvas[k] = has_canvas ? draw_size(random, 400) : 0;
        crop[k] = has_canvas ? draw(random, 1, canvas[k]) : 0;
        offset[k] = draw(random, 0, 1) ? draw(random, 0, canvas[k] - crop[k]) : 0;
        size[k] = draw_size(random, k ? 2500 : 200);
    }
    put_pair(line, "canvas", canvas);
    put_pair(line, "crop", crop);
    put_pair(line, "offset", offset);
    put_pair(line, "size", size);
    vo_append(line, " threshold=%g", 0.6 * draw(random, -1, 3));
    vo_append(line, " margin=%g", 0.3 * draw(random, 0, 3));
}

const test_record mask_postprocess_record = {
    .specimens =
        {
            "mask_postprocess dtype=f32 n=3 h=8 w=9 canvas=32x36 crop=19x36 size=70x45",
            "mask_postprocess dtype=f16 n=2 h=16 w=40 size=35x531 out=bits threshold=0.5",
        },
    .draw_numbers = draw_mask_postprocess,
    .random_lines = 90,
    .mutants = {{"mask_postprocess n=3 h=256 w=256 size=1080x1920", {{"input", 2}}}},
    .typed =
        {
            TEST(mask_postprocess_names_its_statistics),
            TEST(mask_postprocess_takes_the_axes_of_mask_upscale),
        },
    .corners =
        {
            TEST(a_mask_holds_the_pixels_above_the_threshold),
            TEST(the_comparisons_are_strict),
            TEST(bits_are_packed_as_numpy_packs_them),
            TEST(only_the_crop_is_kept_and_an_empty_mask_has_a_box_of_zeros),
            TEST(the_crop_lies_at_its_offset),
            TEST(small_objects_anywhere_get_their_boxes),
            TEST(every_width_around_a_tile),
            TEST(every_count_of_masks_around_a_narrow_tile),
            TEST(masks_shrink_by_30_times),
            TEST(mask_coordinates_stay_exact_above_2_to_the_23),
            TEST(bad_mask_keys_are_refused),
            TEST_ON(workspace_stays_within_the_input_plus_1_mib,
                    STRINGS("mask_postprocess dtype=f16 n=1 h=2 w=2 size=200x9000000",
                            "mask_postprocess dtype=f16 n=9000000 h=1 w=1 size=4x4")),
            TEST_ON(above_32_bit_indices,
                    STRINGS("mask_postprocess dtype=f16 n=2100 h=8 w=8 size=1000x1024")),
        },
    .extents =
        {
            {"mask_postprocess dtype=%1$s n=%2$d h=%3$d w=%4$d size=3x%4$d", 3, .least = 1,
             .resamples = true},
            {"mask_postprocess dtype=%s h=3 w=4 canvas=7x9 out=bits n=%d size=%dx%d", 3, .least = 1,
             .resamples = true},
        },
    .sm_75_defaults = {"mask_postprocess dtype=f32 n=1 h=256 w=256 size=256"},
};
