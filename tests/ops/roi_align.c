// roi_align: strange boxes, large maps, live counts and workspace.
#include "tests/generators.h"
#include "tests/ops/boxes.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/roi_align/roi_align.h"

#include <math.h>
#include <stdlib.h>

// ---- Corners

static void half_pixel_conventions(void **state) {
    (void)state;
    enum { CHANNELS = 8, COUNT = CHANNELS * 16 };
    for (int i = 0; i < 4; i++) {
        const int aligned = i % 2, layout = i / 2;
        double columns[COUNT], wanted[CHANNELS];
        for (int k = 0; k < COUNT; k++) {
            columns[k] = (layout ? k / CHANNELS : k) % 4;
            wanted[k % CHANNELS] = aligned ? 1.5 : 2;
        }
        check_kernels(&(kernel_case){.line = format("roi_align dtype=f32 layout=%s n=1 c=8 h=4 w=4 "
                                                    "rois=1 pooled=1x1 sampling=2 aligned=%d",
                                                    layouts[layout], aligned),
                                     .values[ROI_INPUT] = columns,
                                     .counts[ROI_INPUT] = COUNT,
                                     VALUES(ROI_BOXES, 0, 1, 1, 3, 3),
                                     .values[ROI_OUTPUT] = wanted,
                                     .counts[ROI_OUTPUT] = CHANNELS});
    }
}

// The boxes after the listed ones are ordinary, and must be unaffected.
static void bad_rows_give_zeros(void **state) {
    (void)state;
    static const double zeros[9 * 8 * 6];
    for (int i = 0; i < 8; i++)
        check_kernels(&(kernel_case){
            .line = format(
                "roi_align dtype=%s layout=%s n=1 c=8 h=12 w=12 rois=12 pooled=2x3 sampling=%d",
                i / 4 ? "f64" : "f32", layouts[i % 2], i & 2),
            ROWS(ROI_BOXES, bad_rows),
            .values[ROI_OUTPUT] = zeros,
            .counts[ROI_OUTPUT] = VO_COUNT(zeros)});
}

static void strange_boxes(void **state) {
    (void)state;
    static const int samplings[] = {0, 1, 2, 19};
    for (int i = 0; i < 32; i++)
        check_kernels(
            &(kernel_case){.line = format("roi_align dtype=%s layout=%s n=2 c=8 h=37 w=52 rois=%d "
                                          "pooled=7x4 aligned=%d sampling=%d",
                                          i / 16 ? "f64" : "f32", layouts[i % 2],
                                          VO_COUNT(strange_rows), i / 2 % 2, samplings[i / 4 % 4]),
                           ROWS(ROI_BOXES, strange_rows)});
}

// Its grid has 10^18 samples; the margin is for a busy machine.
static void a_huge_box_costs_what_the_map_costs(void **state) {
    (void)state;
    for (int layout = 0; layout < 2; layout++) {
        visops_plan **plans = plan_all(format(
            "roi_align dtype=f32 layout=%s n=1 c=8 h=64 w=64 rois=1 pooled=1x1", layouts[layout]));
        for (visops_plan **plan = plans; *plan; plan++)
            assert_true(seconds_for_box(*plan, 0, 1e9F) < 3 * seconds_for_box(*plan, 0, 64) + 0.05);
        release_all(plans);
    }
}

static void nan_reaches_only_the_bins_that_read_it(void **state) {
    (void)state;
    for (int i = 0; i < 6; i++)
        check_kernels(&(kernel_case){
            .line =
                format("roi_align dtype=%s layout=%s n=1 c=8 h=8 w=8 rois=2 pooled=4x4 sampling=2",
                       (const char *[]){"f32", "f16", "bf16"}[i / 2], layouts[i % 2]),
            VALUES(ROI_INPUT, NAN),
            VALUES(ROI_BOXES, 0, 0, 0, 7, 7, /**/ 0, 1, 0, 7, 7),
            VALUES(ROI_OUTPUT, NAN)});
}

static void every_width_and_channel_count(void **state) {
    (void)state;
    for (int size = 1; size <= 67; size++) {
        check_line(format("roi_align dtype=f32 layout=%s n=2 c=9 h=5 w=%d rois=3 pooled=2x3",
                          layouts[size % 7 == 0], size));
        check_line(format("roi_align dtype=f16 layout=%s out_layout=%s n=2 c=%d h=5 w=8 rois=3 "
                          "pooled=3x2 sampling=2",
                          layouts[size % 3 != 0], layouts[size % 5 < 2], size));
    }
}

// Boxes that cross from one part of a map to the next, some with bins far larger than usual.
static void a_map_larger_than_shared_memory(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++)
        check_kernels(&(kernel_case){
            .line = format("roi_align dtype=%s n=2 c=21 h=150 w=211 rois=60 pooled=7x5 sampling=%d",
                           i / 2 ? "bf16" : "f32", i % 2 * 2),
            VALUES(ROI_BOXES, 1, 0, 0, 211, 150, /**/ 0, 200, 140, 9, 3, /**/ 1, -90, 70, 400, 75,
                   /**/ 0, 100, -50, 104, 300, /**/ 2, 50, 50, 60, 60)});
}

static void thousands_of_boxes_in_one_place(void **state) {
    (void)state;
    check_line("roi_align dtype=f32 n=1 c=8 h=6 w=8 rois=70000 pooled=1x2");
    check_line("roi_align dtype=f32 n=2 c=2200 h=6 w=8 rois=2500 pooled=1x1");
}

static void any_one_extent_beyond_a_grid(void **state) {
    (void)state;
    for (int i = 0; i < 14; i++) {
        int e[7] = {1, 1, 1, 1, 1, 1, 1};
        e[i / 2] = 65536;
        check_line(format("roi_align dtype=f32 layout=%s n=%d c=%d h=%d w=%d rois=%d pooled=%dx%d",
                          layouts[i % 2], e[0], e[1], e[2], e[3], e[4], e[5], e[6]));
    }
}

static void counts_below_the_maximum(void **state) {
    (void)state;
    static const char *const counts[] = {"n=3 rois=1", "n=1 rois=17", "n=2 rois=0", "n=0 rois=5"};
    for (int i = 0; i < 2 * VO_COUNT(counts); i++) {
        const char *rest = format("roi_align dtype=f32 layout=%s c=16 h=10 w=12", layouts[i % 2]);
        check_kernels(&(kernel_case){.line = format("%s n=3 rois=40", rest),
                                     .live_line = format("%s %s", rest, counts[i / 2])});
    }
    check_line("roi_align dtype=f32 n=1 c=0 h=4 w=4 rois=3");
    check_line("roi_align dtype=f32 layout=nhwc n=0 c=0 h=4 w=4 rois=0");
}

static void every_dtype_and_layout_runs_without_workspace(void **state) {
    (void)state;
    visops_preference preference = VISOPS_PREFERENCE_INIT;
    preference.max_workspace = 0;
    for (int i = 0; i < 16; i++) {
        visops_plan *plan;
        assert_ok(visops_select(
            test_context,
            format("roi_align dtype=%s layout=%s out_layout=%s n=1 c=256 h=200 w=336 rois=1000",
                   vo_dtypes[VISOPS_F32 + i / 4].name, layouts[i % 2], layouts[i / 2 % 2]),
            &preference, &plan));
        assert_int_equal(visops_plan_workspace_size(plan), 0);
        assert_true(visops_plan_precision_guarantee(plan)->deterministic);
        visops_plan_release(plan);
    }
}

static void workspace_stays_within_the_input_plus_32_mib(void **state) {
    (void)state;
    static const char *const shapes[] = {"c=1 h=4000 w=4000", "c=256 h=200 w=336",
                                         "c=9 h=1500 w=1500"};
    for (int i = 0; i < VO_COUNT(shapes); i++) {
        visops_plan **plans = plan_all(format("roi_align dtype=f16 n=1 rois=100000 %s", shapes[i]));
        for (visops_plan **plan = plans; *plan; plan++)
            assert_true((int64_t)visops_plan_workspace_size(*plan) <=
                        vo_tensor_bytes(&(*plan)->tensors[ROI_INPUT]) + 32 * VO_MIB);
        release_all(plans);
    }
}

// Only the last of 2^31 elements and more are ever touched, so the host commits no memory to the
// rest.
static void an_input_above_32_bit_indices(void **state) {
    (void)state;
    enum { IMAGES = 2100 };
    const vo_device_ops *ops = test_context->device.ops;
    for (int layout = 0; layout < 2; layout++) {
        const char *rest =
            format("roi_align dtype=f16 layout=%s c=16 h=256 w=256 rois=1", layouts[layout]);
        const vo_line one = parse(format("%s n=1", rest));
        vo_fixture small;
        assert_ok(vo_fixture_create(&test_context->device, &one.problem, 1, &small));
        assert_ok(vo_fixture_expect(&small, INT32_MAX));
        vo_store(VISOPS_F32, small.host[ROI_BOXES].data, 0, IMAGES - 1);
        assert_ok(vo_fixture_place_for_checking(&small));

        vo_bound_args bound;
        vo_fixture_bind(&small, 0, NULL, &bound);
        visops_tensor *input = &bound.tensors[ROI_INPUT];
        const int64_t image_bytes = vo_tensor_bytes(input);
        input->shape[0] = IMAGES;
        assert_ok(ops->allocate(IMAGES * image_bytes, &input->data));
        assert_ok(ops->copy((char *)input->data + (IMAGES - 1) * image_bytes,
                            small.host[ROI_INPUT].data, image_bytes, NULL));

        visops_plan **plans = plan_all(format("%s n=%d", rest, IMAGES));
        for (visops_plan **plan = plans; *plan; plan++) {
            void *output = run_and_download(*plan, &small, &bound);
            for (int64_t i = 0; i < small.expected_count[ROI_OUTPUT]; i++)
                assert_true(fabs(vo_load(VISOPS_F16, output, i) -
                                 small.expected[ROI_OUTPUT][i].value) < 2e-3);
            free(output);
        }
        release_all(plans);
        ops->release(input->data);
        vo_fixture_destroy(&small);
    }
}

static void an_output_above_32_bit_indices(void **state) {
    (void)state;
    if (test_context->info.kind != VISOPS_DEVICE_CUDA)
        skip(); // minutes of work for a CPU
    for (int layout = 0; layout < 2; layout++)
        check_line(
            format("roi_align dtype=f16 layout=%s n=1 c=1024 h=12 w=12 rois=11000 pooled=14x14",
                   layouts[layout]));
}

// ---- Typed calls

static void roi_align_takes_its_count_from_the_boxes(void **state) {
    (void)state;
    _Alignas(16) float x[] = {0, 4, 8, 12}, row[] = {0, 0, 0.25F, 1, 1.25F}, y[] = {0, -1};
    visops_plan *plan;
    visops_roi_align_desc desc = VISOPS_ROI_ALIGN_DESC_INIT;
    desc.n = desc.c = desc.pooled[0] = desc.pooled[1] = 1;
    desc.h = desc.w = desc.rois = 2;
    assert_ok(visops_roi_align_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 2);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 1);
    const visops_tensor rois = visops_matrix(row, VISOPS_F32, 1, 5);
    const visops_roi_align_args args =
        ARGS(roi_align, ROI_ALIGN, .input = &input, .rois = &rois, .output = &output);
    assert_ok(visops_roi_align_can_implement(plan, &args));
    assert_ok(visops_roi_align_run(plan, &args));
    ASSERT_FLOATS(y, 8, -1);
    visops_plan_release(plan);
}

static void roi_align_takes_columns_of_a_wider_array(void **state) {
    (void)state;
    _Alignas(16) float x[] = {0, 4, 8, 12}, y[2] = {0};
    _Alignas(16) float rows[] = {NAN, 0, 0, 0.25F, 1, 1.25F, NAN, /**/ NAN, 0, 0, 0, 1, 1, NAN};
    visops_plan *plan;
    visops_roi_align_desc desc = VISOPS_ROI_ALIGN_DESC_INIT;
    desc.n = desc.c = desc.pooled[0] = desc.pooled[1] = desc.pitched = 1;
    desc.h = desc.w = desc.rois = 2;
    assert_ok(visops_roi_align_select(test_context, &desc, NULL, &plan));
    const visops_tensor input = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 2);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 2, 1, 1, 1);
    visops_tensor rois = visops_matrix(rows + 1, VISOPS_F32, 2, 5);
    rois.strides[0] = 7;
    const visops_roi_align_args args =
        ARGS(roi_align, ROI_ALIGN, .input = &input, .rois = &rois, .output = &output);
    assert_ok(visops_roi_align_run(plan, &args));
    ASSERT_FLOATS(y, 8, 6);
    visops_plan_release(plan);
}

// ---- Record

const test_record roi_align_record = {
    .specimens =
        {
            "roi_align dtype=f32 n=2 c=40 h=20 w=24 rois=30 sampling=2",
            "roi_align dtype=f16 layout=nhwc n=2 c=40 h=20 w=24 rois=30",
            "roi_align dtype=f64 n=2 c=8 h=20 w=24 rois=30",
            "roi_align dtype=f64 layout=nhwc n=2 c=8 h=20 w=24 rois=30",
            "roi_align dtype=f32 n=2 c=16 h=12 w=14 rois=20 pitched=1",
            "roi_align dtype=bf16 layout=nhwc n=2 c=16 h=12 w=14 rois=20 pitched=1",
        },
    .draw_numbers = draw_roi_align,
    .random_lines = 60,
    .in_all_configurations = true,
    .mutants = {{"roi_align n=1 c=256 h=50 w=84 rois=300 scale=0.0625", {{"input", 3}}}},
    .typed = {TEST(roi_align_takes_its_count_from_the_boxes),
              TEST(roi_align_takes_columns_of_a_wider_array)},
    .corners =
        {
            TEST(half_pixel_conventions),
            TEST(bad_rows_give_zeros),
            TEST(strange_boxes),
            TEST(a_huge_box_costs_what_the_map_costs),
            TEST(nan_reaches_only_the_bins_that_read_it),
            TEST(every_width_and_channel_count),
            TEST(a_map_larger_than_shared_memory),
            TEST(thousands_of_boxes_in_one_place),
            TEST(any_one_extent_beyond_a_grid),
            TEST(counts_below_the_maximum),
            TEST(every_dtype_and_layout_runs_without_workspace),
            TEST(workspace_stays_within_the_input_plus_32_mib),
            TEST(an_input_above_32_bit_indices),
            TEST(an_output_above_32_bit_indices),
        },
    .sweep = {TEST(in_every_dtype_and_layout)},
    .defaults = {{"roi_align dtype=f16 layout=nhwc n=1 c=256 h=200 w=336 rois=50 scale=0.25",
                  "pixels", "packs:4,bands:8"}},
    .tma_stores = {"pixels", "repacked"},
};
