// The corners of resize_bilinear and preprocess, in every kernel.
#include "tests/cases.h"

#include "core/dtype.h"
#include "kernels/ops/resample/resample.h"

#include <math.h>
#include <stdlib.h>

static const char *const layouts[] = {"nchw", "nhwc"};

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
static void coordinates_stay_exact_above_2_to_the_23(void **state) {
    (void)state;
    check_sparsely("resize_bilinear dtype=f32 n=1 c=1 h=1 w=9000001 size=1x8500003");
    check_sparsely("resize_bilinear dtype=f16 n=1 c=1 h=3000001 w=1 size=8500003x1");
    check_sparsely("preprocess dtype=f32 n=1 h=1 w=8400001 size=1x1200007 antialias=1");
}

static void shrinking_by_30_times_and_more(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        const char *keys = format("dtype=f32 layout=%s n=1 h=180 w=960 size=6x32 antialias=%d",
                                  layouts[i % 2], i / 2);
        check_random_line(format("preprocess %s", keys));
        check_random_line(format("resize_bilinear c=4 %s", keys));
    }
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

static void workspace_stays_within_the_input_plus_1_mib(void **state) {
    (void)state;
    static const char *const lines[] = {
        "resize_bilinear dtype=f16 n=1 c=1 h=2 w=2 size=9000x9000000",
        "resize_bilinear dtype=f16 n=1 c=1 h=1 w=900000 size=1x1 antialias=1",
        "resize_bilinear dtype=f16 layout=nhwc n=1 c=90000 h=2 w=2 size=3x3",
        "preprocess dtype=f32 n=1 h=2160 w=3840 size=72x128 antialias=1",
        "mask_postprocess dtype=f16 n=1 h=2 w=2 size=200x9000000",
        "mask_postprocess dtype=f16 n=9000000 h=1 w=1 size=4x4",
    };
    for (int i = 0; i < VO_COUNT(lines); i++) {
        visops_plan **plans = plan_all(lines[i]);
        for (visops_plan **plan = plans; *plan; plan++)
            assert_true((int64_t)visops_plan_workspace_size(*plan) <=
                        vo_tensor_bytes(&(*plan)->tensors[RESAMPLE_INPUT]) + VO_MIB);
        release_all(plans);
    }
}

static void nothing_to_resize(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++)
        check_line(format("resize_bilinear dtype=f32 layout=%s n=%d c=%d h=3 w=3 size=5",
                          layouts[i % 2], i / 2, 1 - i / 2));
}

static void images_above_32_bit_indices(void **state) {
    (void)state;
    if (!on_cuda())
        skip(); // minutes of work for a CPU
    check_sparsely("resize_bilinear dtype=f16 n=1 c=1 h=500 w=500 size=32769x65540");
    check_sparsely("preprocess dtype=f16 n=1 h=26800 w=26800 size=700x900");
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

int test_resample(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(centres_lie_at_half_pixels),
        cmocka_unit_test(the_same_size_changes_no_value),
        cmocka_unit_test(what_is_not_finite_stays_under_its_triangle),
        cmocka_unit_test(coordinates_stay_exact_above_2_to_the_23),
        cmocka_unit_test(shrinking_by_30_times_and_more),
        cmocka_unit_test(a_frame_is_normalised_in_rgb_on_its_canvas),
        cmocka_unit_test(pitches_change_no_bit),
        cmocka_unit_test(workspace_stays_within_the_input_plus_1_mib),
        cmocka_unit_test(nothing_to_resize),
        cmocka_unit_test(images_above_32_bit_indices),
        cmocka_unit_test(bad_keys_are_refused),
        cmocka_unit_test(enlarging_pixels_of_many_channels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
