// The corners of mask_postprocess, in every kernel.
#include "tests/cases.h"

#include "core/dtype.h"
#include "kernels/ops/resample/resample.h"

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

static void shrinking_by_30_times(void **state) {
    (void)state;
    check_line("mask_postprocess dtype=f32 n=2 h=900 w=600 size=30x20");
    check_line("mask_postprocess dtype=f32 n=2 h=900 w=600 canvas=30x20 size=70x50");
}

// These leave a GPU no room for its table.
static void coordinates_stay_exact_above_2_to_the_23(void **state) {
    (void)state;
    check_sparsely("mask_postprocess dtype=f32 n=1 h=1 w=3000001 canvas=1x9000001 crop=1x8999999 "
                   "size=1x8400003");
    check_sparsely("mask_postprocess dtype=f16 n=1 h=50001 w=1 size=140003x2");
}

static void masks_above_32_bit_indices(void **state) {
    (void)state;
    if (!on_cuda())
        skip(); // minutes of work for the reference on few cores
    check_sparsely("mask_postprocess dtype=f16 n=2100 h=8 w=8 size=1000x1024");
}

static void bad_keys_are_refused(void **state) {
    (void)state;
    static const char *const refusals[][2] = {
        {"size=9 canvas=8x8 crop=8x9", "crop=8x9 reaches outside canvas=8x8"},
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

int test_masks(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mask_holds_the_pixels_above_the_threshold),
        cmocka_unit_test(the_comparisons_are_strict),
        cmocka_unit_test(bits_are_packed_as_numpy_packs_them),
        cmocka_unit_test(only_the_crop_is_kept_and_an_empty_mask_has_a_box_of_zeros),
        cmocka_unit_test(small_objects_anywhere_get_their_boxes),
        cmocka_unit_test(every_width_around_a_tile),
        cmocka_unit_test(every_count_of_masks_around_a_narrow_tile),
        cmocka_unit_test(shrinking_by_30_times),
        cmocka_unit_test(coordinates_stay_exact_above_2_to_the_23),
        cmocka_unit_test(masks_above_32_bit_indices),
        cmocka_unit_test(bad_keys_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
