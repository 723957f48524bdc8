// resize_bilinear, preprocess and mask_postprocess: taps, coordinates, canvases and thresholds.
#include "tests/extremes.h"
#include "tests/generators.h"
#include "tests/ops/slices.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/resample/resample.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

// ---- Sweep

// Channels around a vector, a pack and the CPU's stage; one tap, two and many; several tiles.
static void resize_bilinear_of_channel_slices(void **state) {
    (void)state;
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
        check_with_gaps(format("resize_bilinear layout=nhwc pitched=1 %s", shapes[i]));
}

// ---- Corners of images and frames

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

static void copy_input(const vo_fixture *fixture, void *output) {
    memcpy(output, fixture->host[RESAMPLE_INPUT].data,
           (size_t)vo_tensor_bytes(&fixture->host[RESAMPLE_INPUT]));
}

// 1 / 82 * 82 is not 1 in f32.
static void the_same_size_changes_no_value(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++)
        check_kernels(&(kernel_case){
            .line = format(
                "resize_bilinear dtype=f32 layout=%s n=1 c=8 h=41 w=47 size=41x47 antialias=%d",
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
static void what_is_not_finite_stays_under_its_triangle(void **state) {
    (void)state;
    static const char *const sizes[] = {"size=7x12", "size=63x80", "size=9x15 antialias=1",
                                        "size=4x5 antialias=1"};
    for (int i = 0; i < 2 * VO_COUNT(sizes); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("resize_bilinear layout=%s n=1 c=8 h=21 w=36 %s",
                                          layouts[i % 2], sizes[i / 2]),
                           .arrange = sprinkle});
}

// Coordinates in f32 would be off by up to half a pixel here, and the input is noise.
static void image_coordinates_stay_exact_above_2_to_the_23(void **state) {
    (void)state;
    check_sparsely("resize_bilinear dtype=f32 n=1 c=1 h=1 w=9000001 size=1x8500003");
    check_sparsely("resize_bilinear dtype=f16 n=1 c=1 h=3000001 w=1 size=8500003x1");
}

static void frame_coordinates_stay_exact_above_2_to_the_23(void **state) {
    (void)state;
    check_sparsely("preprocess dtype=f32 n=1 h=1 w=8400001 size=1x1200007 antialias=1");
}

static void shrinking_by_30_times(void **state) {
    for (int i = 0; i < 4; i++)
        check_random_line(format("%s dtype=f32 layout=%s n=1 h=180 w=960 size=6x32 antialias=%d",
                                 (const char *)*state, layouts[i % 2], i / 2));
}

static void shrinking_to_one_pixel(void **state) {
    (void)state;
    check_line("resize_bilinear dtype=f32 n=1 c=2 h=300 w=301 size=1x1 antialias=1");
}

static void a_frame_is_normalised_in_rgb_on_its_canvas(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "preprocess n=1 h=1 w=1 size=1x1 canvas=1x2 offset=0x1 fill=9 "
                               "order=bgr mean=0.5,0,1 std=0.25,0.1,2",
                       VALUES(RESAMPLE_INPUT, 0, 51, 255),
                       VALUES(RESAMPLE_OUTPUT, 9, 2, 9, 2, 9, -0.5),
                       .tolerance = 1e-6});
}

// Gives the output, which the caller frees. The frames end where their allocation does.
static void *run_pitched(const visops_plan *plan, const vo_fixture *fixture, int row_gap,
                         int image_gap) {
    const vo_device_ops *ops = fixture->device->ops;
    vo_bound_args bound;
    vo_fixture_bind(fixture, 0, NULL, &bound);
    visops_tensor *frames = &bound.tensors[RESAMPLE_INPUT];
    const int64_t h = frames->shape[1], row_bytes = frames->strides[1];
    frames->strides[1] += row_gap;
    frames->strides[0] = h * frames->strides[1] + image_gap;
    const size_t span = (size_t)vo_tensor_span(frames);
    char *spread = memset(malloc(span), 0xa5, span);
    for (int64_t row = 0; row < frames->shape[0] * h; row++)
        memcpy(spread + row / h * frames->strides[0] + row % h * frames->strides[1],
               (char *)fixture->host[RESAMPLE_INPUT].data + row * row_bytes, (size_t)row_bytes);
    assert_ok(ops->allocate((int64_t)span, &frames->data));
    assert_ok(ops->copy(frames->data, spread, (int64_t)span, NULL));
    void *output = run_and_download(plan, fixture, &bound);
    ops->release(frames->data);
    free(spread);
    return output;
}

static void pitches_change_no_bit(void **state) {
    (void)state;
    static const int gaps[][2] = {{1, 0}, {0, 7}, {16, 32}, {1001, 3}};
    for (int w = 44; w <= 45; w++) {
        visops_plan **plans =
            plan_all(format("preprocess dtype=f32 n=2 h=13 w=%d size=7x20 antialias=1", w));
        vo_fixture fixture;
        assert_ok(vo_fixture_create(&test_context->device, &plans[0]->problem, 1, &fixture));
        assert_ok(vo_fixture_place_for_checking(&fixture));
        for (visops_plan **plan = plans; *plan; plan++) {
            void *dense = run_pitched(*plan, &fixture, 0, 0);
            for (int i = 0; i < VO_COUNT(gaps); i++) {
                void *pitched = run_pitched(*plan, &fixture, gaps[i][0], gaps[i][1]);
                assert_memory_equal(pitched, dense, output_bytes(&fixture));
                free(pitched);
            }
            free(dense);
        }
        vo_bound_args bound;
        vo_fixture_bind(&fixture, 0, NULL, &bound);
        bound.tensors[RESAMPLE_INPUT].strides[1]--;
        assert_invalid(
            visops_run(plans[0], &bound.args),
            format("input has a row pitch of %d elements, expected at least %d", 3 * w - 1, 3 * w));
        vo_fixture_destroy(&fixture);
        release_all(plans);
    }
}

static void nothing_to_resize(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++)
        check_line(format("resize_bilinear dtype=f32 layout=%s n=%d c=%d h=3 w=3 size=5",
                          layouts[i % 2], i / 2, 1 - i / 2));
}

static void above_32_bit_indices(void **state) {
    if (!on_cuda())
        skip(); // minutes of work for a CPU
    check_sparsely(*state);
}

static void bad_keys_are_refused(void **state) {
    (void)state;
    static const char *const refusals[][2] = {
        {"std=1,0,1", "std[1] is 0"},
        {"std=1e-40", "std[0]=1e-40 take the output beyond the range of f32"},
        {"std=1e31", "std[0]=1e+31: must be at most 1e30"},
        {"fill=1e300", "fill=1e+300 is beyond the range of f32"},
        {"canvas=0x9", "reaches outside canvas=0x9"},
        {"mean=0,0,inf", "mean[2]=inf"},
        {"mean=0.5,0.5", "must be a number, or 3 joined by ','"},
        {"std=1,nan,1", "std=1,nan,1: must be"},
        {"canvas=8x5", "size=4x6 at offset=0x0 reaches outside canvas=8x5"},
        {"offset=1x0", "at offset=1x0 reaches outside canvas=4x6"},
        {"order=gbr", "one of rgb, bgr"},
    };
    visops_plan *plan;
    for (int i = 0; i < VO_COUNT(refusals); i++)
        assert_invalid(
            visops_select(test_context,
                          format("preprocess dtype=f32 n=1 h=9 w=9 size=4x6 %s", refusals[i][0]),
                          NULL, &plan),
            refusals[i][1]);
}

// The CPU holds two columns of up to 2,048 channels, and a task starts at every 128th output.
static void enlarging_pixels_of_many_channels(void **state) {
    (void)state;
    check_in_float_dtypes(
        &(kernel_case){.line = "resize_bilinear layout=nhwc n=2 c=301 h=3 w=43 size=4x171"});
    check_line("resize_bilinear dtype=f32 layout=nhwc n=1 c=2048 h=2 w=3 size=2x9");
    check_line("resize_bilinear dtype=f16 layout=nhwc n=1 c=2049 h=2 w=3 size=2x9");
}

static void workspace_stays_within_the_input_plus_1_mib(void **state) {
    visops_plan **plans = plan_all(*state);
    for (visops_plan **plan = plans; *plan; plan++)
        assert_true((int64_t)visops_plan_workspace_size(*plan) <=
                    vo_tensor_bytes(&(*plan)->tensors[RESAMPLE_INPUT]) + VO_MIB);
    release_all(plans);
}

// ---- Corners of masks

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

static void preprocess_has_a_canvas_of_its_size_unless_told(void **state) {
    (void)state;
    _Alignas(16) uint8_t frame[] = {0, 51, 255, 9, /**/ 102, 51, 255};
    _Alignas(16) float y[3] = {0};
    visops_plan *plan;
    visops_preprocess_desc desc = VISOPS_PREPROCESS_DESC_INIT;
    desc.n = desc.w = desc.size[0] = desc.size[1] = 1;
    desc.h = 2;
    desc.std[2] = 0.5;
    assert_ok(visops_preprocess_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem,
                        "preprocess dtype=f32 n=1 h=2 w=1 size=1x1 std=1,1,0.5");
    const visops_tensor input = visops_frames(frame, VISOPS_U8, 1, 2, 1, 4);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 3, 1, 1);
    assert_ok(visops_preprocess_run(
        plan, &ARGS(preprocess, PREPROCESS, .input = &input, .output = &output)));
    ASSERT_FLOATS(y, 0.2F, 0.2F, 2);
    visops_plan_release(plan);
}

// The frame has a row pitch, and the output may leave out its first axis or keep it.
static void preprocess_takes_one_frame_without_its_first_axis(void **state) {
    (void)state;
    _Alignas(16) uint8_t frame[] = {0, 51, 255, 9, /**/ 102, 153, 204};
    visops_plan *plan;
    visops_preprocess_desc desc = VISOPS_PREPROCESS_DESC_INIT;
    desc.n = 4;
    desc.h = desc.size[0] = 2;
    desc.w = desc.size[1] = 1;
    assert_ok(visops_preprocess_select(test_context, &desc, NULL, &plan));
    visops_tensor input = visops_dense(frame, VISOPS_U8, 3, (const int64_t[]){2, 1, 3});
    input.strides[0] = 4;
    for (int rank = 3; rank <= 4; rank++) {
        _Alignas(16) float y[6] = {0};
        const visops_tensor output =
            visops_dense(y, VISOPS_F32, rank, (const int64_t[]){1, 3, 2, 1} + 4 - rank);
        assert_ok(visops_preprocess_run(
            plan, &ARGS(preprocess, PREPROCESS, .input = &input, .output = &output)));
        ASSERT_FLOATS(y, 0, 0.4F, 0.2F, 0.6F, 1, 0.8F);
    }
    visops_plan_release(plan);
}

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

// ---- Records

static void draw_resize_bilinear(vo_random *random, vo_text *line) {
    static const int channels[] = {1, 2, 3, 4, 5, 8, 19, 40};
    const int c = put(line, "c", ONE_OF(random, channels));
    put(line, "n", draw_size(random, 2));
    put(line, "h", draw_size(random, 90));
    put(line, "w", draw_width(random, 2000 / c));
    const int height = draw_size(random, 90);
    put_pair(line, "size", (const int[]){height, draw_size(random, 2000 / c)});
}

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
    .draw_numbers = draw_resize_bilinear,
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
            TEST(the_same_size_changes_no_value),
            TEST(what_is_not_finite_stays_under_its_triangle),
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
    .sweep = {TEST(resize_bilinear_of_channel_slices)},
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
            {"resize_bilinear dtype=f16 n=64 c=256 h=7 w=7 size=14x14", "columns", ""},
        },
};

static void draw_preprocess(vo_random *random, vo_text *line) {
    put(line, "n", draw_size(random, 2));
    put(line, "h", draw_size(random, 90));
    put(line, "w", draw_width(random, 900));
    int size[2], canvas[2], offset[2];
    for (int k = 0; k < 2; k++) {
        size[k] = draw_size(random, k ? 700 : 70);
        offset[k] = draw_size(random, k ? 300 : 30) - 1;
        canvas[k] = offset[k] + size[k] + draw_size(random, k ? 300 : 30) - 1;
    }
    put_pair(line, "size", size);
    put_pair(line, "canvas", canvas);
    put_pair(line, "offset", offset);
    if (draw(random, 0, 3))
        vo_append(line, " fill=-0.3 mean=0.485,0.456,0.406 std=0.229,0.224,-2");
}

const test_record preprocess_record = {
    .specimens =
        {
            "preprocess dtype=f32 n=2 h=30 w=52 size=16x28 canvas=28x28 antialias=1 mean=0.4 "
            "std=0.2",
            "preprocess dtype=f16 layout=nhwc n=2 h=9 w=11 size=20x25 canvas=23x32 offset=2x3 "
            "order=bgr",
        },
    .draw_numbers = draw_preprocess,
    .random_lines = 90,
    .mutants = {{"preprocess n=1 h=1080 w=1920 size=576x1024 antialias=1", {{"input", 2}}}},
    .typed =
        {
            TEST(preprocess_has_a_canvas_of_its_size_unless_told),
            TEST(preprocess_takes_one_frame_without_its_first_axis),
        },
    .corners =
        {
            TEST(frame_coordinates_stay_exact_above_2_to_the_23),
            TEST(shrinking_by_30_times),
            TEST(a_frame_is_normalised_in_rgb_on_its_canvas),
            TEST(pitches_change_no_bit),
            TEST_ON(workspace_stays_within_the_input_plus_1_mib,
                    STRINGS("preprocess dtype=f32 n=1 h=2160 w=3840 size=72x128 antialias=1")),
            TEST_ON(above_32_bit_indices,
                    STRINGS("preprocess dtype=f16 n=1 h=26800 w=26800 size=700x900")),
            TEST(bad_keys_are_refused),
        },
    .extents =
        {
            {"preprocess dtype=%s antialias=1 size=2x3 n=%d h=%d w=%d", 3, .least = 1,
             .resamples = true},
            {"preprocess dtype=%s h=5 w=4 n=%d size=%dx%d", 3, .least = 1, .resamples = true},
        },
    .sm_75_defaults = {"preprocess dtype=f32 n=1 h=180 w=960 size=6x32 antialias=1"},
};

static void draw_mask_postprocess(vo_random *random, vo_text *line) {
    put(line, "n", draw_size(random, 5));
    put(line, "h", draw_size(random, 200));
    put(line, "w", draw_size(random, 200));
    const bool has_canvas = draw(random, 0, 2);
    int canvas[2], crop[2], size[2];
    for (int k = 0; k < 2; k++) {
        canvas[k] = has_canvas ? draw_size(random, 400) : 0;
        crop[k] = has_canvas ? draw(random, 1, canvas[k]) : 0;
        size[k] = draw_size(random, k ? 2500 : 200);
    }
    put_pair(line, "canvas", canvas);
    put_pair(line, "crop", crop);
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
