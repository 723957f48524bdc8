// roi_align_backward: the adjoint of the forward, with the same bits every time.
#include "tests/generators.h"
#include "tests/ops/boxes.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/roi_align_backward/roi_align_backward.h"

#include <math.h>
#include <stdlib.h>

// ---- Corners

static void open_fixture(const visops_plan *plan, vo_fixture *fixture) {
    assert_ok(vo_fixture_create(&test_context->device, &plan->problem, 1, fixture));
}

// The caller frees the output.
static void *run_on(const visops_plan *plan, const vo_fixture *fixture) {
    vo_bound_args bound;
    vo_fixture_bind(fixture, 0, NULL, &bound);
    return run_and_download(plan, fixture, &bound);
}

// Frees `values`.
static double dot(double *values, const visops_tensor *tensor) {
    long double sum = 0;
    for (int64_t i = 0; i < vo_tensor_elements(tensor); i++)
        sum += (long double)values[i] * vo_load(tensor->dtype, tensor->data, i);
    free(values);
    return (double)sum;
}

// <forward(x), g> = <x, backward(g)>, between the kernels themselves.
static void it_is_the_adjoint_of_the_forward(void **state) {
    (void)state;
    for (int i = 0; i < 16; i++) {
        const char *keys = format("dtype=f64 layout=%s out_layout=%s n=2 c=33 h=37 w=52 rois=40 "
                                  "pooled=5x7 sampling=%d aligned=%d",
                                  layouts[i % 2], layouts[i / 2 % 2], i / 4 % 2 * 2, i / 8);
        visops_plan *forward, **plans = plan_all(format("roi_align_backward %s", keys));
        assert_ok(visops_select(test_context,
                                format("roi_align%s", strchr(plans[0]->problem_text, ' ')), NULL,
                                &forward));
        vo_fixture there, back;
        open_fixture(forward, &there);
        open_fixture(plans[0], &back);
        memcpy(there.host[ROI_BOXES].data, strange_rows, sizeof strange_rows);
        memcpy(back.host[GRAD_BOXES].data, there.host[ROI_BOXES].data,
               (size_t)vo_tensor_bytes(&back.host[GRAD_BOXES]));
        assert_ok(vo_fixture_place_for_checking(&there));
        assert_ok(vo_fixture_place_for_checking(&back));
        const double wanted = dot(run_on(forward, &there), &back.host[GRAD_OUTPUT]);
        assert_true(fabs(wanted) > 1e-3);
        for (visops_plan **plan = plans; *plan; plan++)
            assert_true(fabs(dot(run_on(*plan, &back), &there.host[ROI_INPUT]) - wanted) < 1e-10);
        vo_fixture_destroy(&there);
        vo_fixture_destroy(&back);
        visops_plan_release(forward);
        release_all(plans);
    }
}

// Atomic sums of these would differ from run to run.
static void overlapping_boxes_give_the_same_bits_every_time(void **state) {
    (void)state;
    static const char *const channels[] = {"c=4", "c=64"};
    for (int i = 0; i < VO_COUNT(channels); i++) {
        visops_plan **plans =
            plan_all(format("roi_align_backward dtype=f32 n=1 h=8 w=8 rois=512 %s", channels[i]));
        vo_fixture fixture;
        open_fixture(plans[0], &fixture);
        assert_ok(vo_fixture_place_for_checking(&fixture));
        for (int k = 0; plans[k]; k++) {
            assert_true(plans[k]->kernel.guarantee.deterministic);
            float *first = run_on(plans[k], &fixture);
            assert_true(isfinite(first[0]));
            for (int run = 0; run < (!k && !i ? 100 : 2); run++) {
                void *again = run_on(plans[k], &fixture);
                assert_memory_equal(again, first, output_bytes(&fixture));
                free(again);
            }
            free(first);
        }
        vo_fixture_destroy(&fixture);
        release_all(plans);
    }
}

static void bad_rows_give_no_gradient(void **state) {
    (void)state;
    static const double zeros[32 * 12 * 12];
    for (int i = 0; i < 8; i++)
        check_kernels(&(kernel_case){.line = format("roi_align_backward dtype=%s layout=%s n=1 "
                                                    "c=32 h=12 w=12 rois=%d pooled=2x3 sampling=%d",
                                                    i / 4 ? "f64" : "f32", layouts[i % 2],
                                                    VO_COUNT(bad_rows), i & 2),
                                     ROWS(GRAD_BOXES, bad_rows),
                                     .values[GRAD_INPUT] = zeros,
                                     .counts[GRAD_INPUT] = VO_COUNT(zeros)});
}

static void strange_boxes(void **state) {
    (void)state;
    static const int samplings[] = {0, 1, 2, 19};
    for (int i = 0; i < 32; i++)
        check_kernels(
            &(kernel_case){.line = format("roi_align_backward dtype=%s layout=%s n=2 c=6 h=37 w=52 "
                                          "rois=%d pooled=7x4 aligned=%d sampling=%d",
                                          i / 16 ? "f64" : "f32", layouts[i % 2],
                                          VO_COUNT(strange_rows), i / 2 % 2, samplings[i / 4 % 4]),
                           ROWS(GRAD_BOXES, strange_rows),
                           .sparse = !on_cuda()});
}

// The margin is for a busy machine.
static void a_huge_box_costs_what_the_map_costs(void **state) {
    (void)state;
    visops_plan **plans =
        plan_all("roi_align_backward dtype=f32 n=1 c=8 h=64 w=64 rois=1 pooled=1x1");
    for (visops_plan **plan = plans; *plan; plan++)
        assert_true(seconds_for_box(*plan, -5e8F, 5e8F) <
                    3 * seconds_for_box(*plan, -64, 64) + 0.05);
    release_all(plans);
}

// The reference says which pixels these reach.
static void what_is_not_finite_reaches_only_the_pixels_of_its_bin(void **state) {
    (void)state;
    for (int layout = 0; layout < 2; layout++)
        check_in_float_dtypes(&(kernel_case){
            .line = format(
                "roi_align_backward layout=%s n=1 c=32 h=16 w=16 rois=2 pooled=4x4 sampling=2",
                layouts[layout]),
            VALUES(GRAD_OUTPUT, NAN, 1, 1, INFINITY),
            VALUES(GRAD_BOXES, 0, 0.3, 0.3, 7, 7, /**/ 0, 1, 0, 15, 15),
            VALUES(GRAD_INPUT, NAN)});
}

static void set_to_ones(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *pooled = &fixture->host[GRAD_OUTPUT], *rois = &fixture->host[GRAD_BOXES];
    for (int64_t i = 0; i < vo_tensor_elements(pooled); i++)
        vo_store(pooled->dtype, pooled->data, i, 1);
    memset(rois->data, 0, (size_t)vo_tensor_bytes(rois));
}

static void set_to_half_the_largest(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const visops_tensor *pooled = &fixture->host[GRAD_OUTPUT];
    for (int64_t i = 0; i < vo_tensor_elements(pooled); i++)
        vo_store(pooled->dtype, pooled->data, i, vo_dtypes[pooled->dtype].largest / 2);
}

// The box is a point, and the second pixel has a hundredth of each bin.
static void a_small_share_of_huge_gradients_is_finite(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){
        .line = "roi_align_backward n=1 c=32 h=2 w=1 rois=1 pooled=7x7 sampling=1 aligned=1",
        .arrange = set_to_half_the_largest,
        VALUES(GRAD_BOXES, 0, 0.5, 0.51, 0.5, 0.51)});
}

// A sum in f16 would stop at 2048, and one in bf16 at 256.
static void sixteen_bit_gradients_are_summed_in_f32(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){
        .line = "roi_align_backward n=1 c=64 h=1 w=1 rois=1024 pooled=2x2 sampling=1",
        .arrange = set_to_ones,
        VALUES(GRAD_INPUT, 4096, 4096)});
}

static void every_width_and_channel_count(void **state) {
    (void)state;
    for (int size = 1; size <= 67; size++) {
        check_sparsely(format(
            "roi_align_backward dtype=%s layout=%s n=2 c=34 h=9 w=%d rois=4 pooled=%dx%d",
            size % 3 ? "f32" : "bf16", layouts[size % 7 == 0], size, 1 + size % 4, 1 + size % 33));
        check_sparsely(format("roi_align_backward dtype=f16 layout=%s out_layout=%s n=2 c=%d h=19 "
                              "w=24 rois=3 pooled=3x%d sampling=2",
                              layouts[size % 3 == 0], layouts[size % 5 < 2], size,
                              2 + size / 2 % 2));
    }
}

// More than a search, a page and a buffer hold; and boxes that take a whole buffer each.
static void many_boxes_over_one_tile(void **state) {
    (void)state;
    check_line("roi_align_backward dtype=f32 n=1 c=33 h=6 w=9 rois=2100 pooled=2x3");
    check_line("roi_align_backward dtype=f16 layout=nhwc n=2 c=40 h=9 w=17 rois=900");
    check_line("roi_align_backward dtype=f64 n=1 c=32 h=13 w=12 rois=900");
    check_line("roi_align_backward dtype=bf16 n=2 c=32 h=12 w=12 rois=9 pooled=32x32");
    check_sparsely(
        "roi_align_backward dtype=f32 n=2 c=34 h=150 w=211 rois=300 pooled=7x5 sampling=2");
}

static void any_one_extent_beyond_a_grid(void **state) {
    (void)state;
    for (int i = 0; i < 14; i++) {
        int e[7] = {1, i % 2 ? 64 : 1, 1, 1, 1, 1, 1};
        e[i / 2] = 65536;
        check_sparsely(format(
            "roi_align_backward dtype=f32 layout=%s n=%d c=%d h=%d w=%d rois=%d pooled=%dx%d",
            layouts[i % 2], e[0], i / 2 > 4 ? 1 : e[1], e[2], e[3], e[4], e[5], e[6]));
    }
}

static void no_boxes_give_zeros(void **state) {
    (void)state;
    static const double zeros[2 * 32 * 10 * 12];
    for (int most = 0; most <= 40; most += 40)
        check_kernels(&(kernel_case){
            .line = format("roi_align_backward dtype=f32 n=3 c=32 h=10 w=12 rois=%d", most),
            .live_line = "roi_align_backward dtype=f32 n=2 c=32 h=10 w=12 rois=0",
            .values[GRAD_INPUT] = zeros,
            .counts[GRAD_INPUT] = VO_COUNT(zeros)});
}

static void workspace_stays_within_both_gradients_in_f32(void **state) {
    (void)state;
    static const char *const shapes[] = {"c=1 h=4000 w=4000 rois=100000 pooled=1",
                                         "c=256 h=200 w=336 rois=1000", "c=2 h=9 w=9 rois=3",
                                         "c=8 h=1 w=9000 rois=50"};
    visops_preference none = VISOPS_PREFERENCE_INIT;
    none.max_workspace = 0;
    for (int i = 0; i < 4 * VO_COUNT(shapes); i++) {
        const char *line = format("roi_align_backward dtype=%s n=1 %s",
                                  vo_dtypes[VISOPS_F32 + i % 4].name, shapes[i / 4]);
        visops_plan *bare, **plans = plan_all(line);
        for (visops_plan **plan = plans; *plan; plan++)
            assert_true((int64_t)visops_plan_workspace_size(*plan) <=
                        4 * (vo_tensor_elements(&(*plan)->tensors[GRAD_OUTPUT]) +
                             vo_tensor_elements(&(*plan)->tensors[GRAD_INPUT])));
        assert_ok(visops_select(test_context, plans[0]->problem_text, &none, &bare));
        visops_plan_release(bare);
        release_all(plans);
    }
}

static void gradients_above_32_bit_indices(void **state) {
    (void)state;
    if (!on_cuda())
        skip(); // minutes of work for a CPU
    check_sparsely("roi_align_backward dtype=f16 n=33 c=1024 h=256 w=256 rois=330");
    check_sparsely("roi_align_backward dtype=f16 layout=nhwc n=33 c=1024 h=256 w=256 rois=330");
    check_sparsely("roi_align_backward dtype=f16 n=16 c=1024 h=40 w=40 rois=11000 pooled=14x14");
}

// ---- Typed calls

static void roi_align_backward_takes_the_forward_descriptor(void **state) {
    (void)state;
    _Alignas(16) float g[] = {8}, row[] = {0, 0, 0.25F, 1, 1.25F}, x[4] = {0};
    visops_plan *plan;
    visops_roi_align_desc desc = VISOPS_ROI_ALIGN_DESC_INIT;
    desc.n = desc.c = desc.rois = desc.pooled[0] = desc.pooled[1] = 1;
    desc.h = desc.w = 2;
    assert_ok(visops_roi_align_backward_select(test_context, &desc, NULL, &plan));
    const visops_tensor pooled = visops_image(g, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 1);
    const visops_tensor map = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 2);
    const visops_tensor rois = visops_matrix(row, VISOPS_F32, 1, 5);
    const visops_roi_align_backward_args args =
        ARGS(roi_align_backward, ROI_ALIGN_BACKWARD, .grad_output = &pooled, .rois = &rois,
             .grad_input = &map);
    assert_ok(visops_roi_align_backward_can_implement(plan, &args));
    assert_ok(visops_roi_align_backward_run(plan, &args));
    ASSERT_FLOATS(x, 1, 1, 3, 3);
    visops_plan_release(plan);
}

static void roi_align_backward_takes_columns_of_a_wider_array(void **state) {
    (void)state;
    _Alignas(16) float g[] = {8, 40}, x[4] = {0};
    _Alignas(16) float rows[] = {NAN, 0, 0, 0.25F, 1, 1.25F, /**/ NAN, 0, 0, 0, 1, 1};
    visops_plan *plan;
    visops_roi_align_desc desc = VISOPS_ROI_ALIGN_DESC_INIT;
    desc.n = desc.c = desc.pooled[0] = desc.pooled[1] = desc.pitched = 1;
    desc.h = desc.w = desc.rois = 2;
    assert_ok(visops_roi_align_backward_select(test_context, &desc, NULL, &plan));
    const visops_tensor pooled = visops_image(g, VISOPS_F32, VISOPS_NCHW, 2, 1, 1, 1);
    const visops_tensor map = visops_image(x, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 2);
    visops_tensor rois = visops_matrix(rows + 1, VISOPS_F32, 2, 5);
    rois.strides[0] = 6;
    const visops_roi_align_backward_args args =
        ARGS(roi_align_backward, ROI_ALIGN_BACKWARD, .grad_output = &pooled, .rois = &rois,
             .grad_input = &map);
    assert_ok(visops_roi_align_backward_run(plan, &args));
    ASSERT_FLOATS(x, 11, 11, 13, 13);
    visops_plan_release(plan);
}

// ---- Record

const test_record roi_align_backward_record = {
    .specimens =
        {
            "roi_align_backward dtype=f32 n=2 c=40 h=20 w=24 rois=30 sampling=2",
            "roi_align_backward dtype=f16 layout=nhwc n=2 c=40 h=20 w=24 rois=30",
            "roi_align_backward dtype=bf16 n=1 c=32 h=7 w=8 rois=260",
            "roi_align_backward dtype=f64 n=2 c=24 h=20 w=24 rois=30",
            "roi_align_backward dtype=f32 n=1 c=8 h=9 w=11 rois=9",
            "roi_align_backward dtype=f64 n=1 c=8 h=9 w=11 rois=9",
            "roi_align_backward dtype=f32 n=2 c=32 h=20 w=24 rois=30 pitched=1",
        },
    .draw_numbers = draw_roi_align,
    .random_lines = 60,
    .in_all_configurations = true,
    .mutants = {{"roi_align_backward n=1 c=256 h=50 w=84 rois=128 scale=0.0625",
                 {{"grad_output", 3}}}},
    .typed = {TEST(roi_align_backward_takes_the_forward_descriptor),
              TEST(roi_align_backward_takes_columns_of_a_wider_array)},
    .corners =
        {
            TEST(it_is_the_adjoint_of_the_forward),
            TEST(overlapping_boxes_give_the_same_bits_every_time),
            TEST(bad_rows_give_no_gradient),
            TEST(strange_boxes),
            TEST(a_huge_box_costs_what_the_map_costs),
            TEST(what_is_not_finite_reaches_only_the_pixels_of_its_bin),
            TEST(sixteen_bit_gradients_are_summed_in_f32),
            TEST(a_small_share_of_huge_gradients_is_finite),
            TEST(every_width_and_channel_count),
            TEST(many_boxes_over_one_tile),
            TEST(any_one_extent_beyond_a_grid),
            TEST(no_boxes_give_zeros),
            TEST(workspace_stays_within_both_gradients_in_f32),
            TEST(gradients_above_32_bit_indices),
        },
    .sweep = {TEST(in_every_dtype_and_layout)},
};
