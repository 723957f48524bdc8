// layer_norm and rms_norm: addends, the sum, the sandwich, the clip, and statistics far from 1.
#include "tests/extremes.h"
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/norm/norm.h"

#include <math.h>

#define SANDWICH "add=before sum=1 sandwich=1"

static const char *const additions[] = {"",
                                        "add=before",
                                        "add=before sum=1",
                                        "add=after act=silu",
                                        SANDWICH,
                                        "add=before sum=1 sandwich=1 clip=1",
                                        "add=after clip=1",
                                        "add=before sum=1 sandwich=1 act=gelu"};
static const unsigned no_weights = 1U << NORM_GAMMA | 1U << NORM_BETA;

// ---- Sweep

static void every_addition_at_ragged_widths(void **state) {
    static const int widths[] = {1, 7, 64, 200, 1153, 9001};
    for (int i = 0; i < VO_COUNT(additions); i++)
        for (int k = 0; k < VO_COUNT(widths); k++)
            check_in_float_dtypes(
                &(kernel_case){.line = format("%s rows=3 c=%d pitched=%d %s", (const char *)*state,
                                              widths[k], (i + k) % 2, additions[i])});
}

// From one lane for a row to the most warps, each with packs to spare and without.
static void every_addition_in_teams_of_every_size(void **state) {
    static const int widths[] = {8, 24, 64, 72, 256, 768, 1152, 1280, 4104, 10240};
    for (int i = 0; i < VO_COUNT(additions); i++)
        for (int k = 0; k < VO_COUNT(widths); k++)
            check_in_float_dtypes(&(kernel_case){
                .line = format("%s rows=%d c=%d pitched=%d %s %s", (const char *)*state,
                               3 + 2000 / widths[k], widths[k], (i + k) % 2, additions[i],
                               (i + k) % 3 ? "" : "weight_dtype=f32"),
                .absent = (unsigned)(i + k / 2) % 4 << NORM_GAMMA |
                          (k % 3 ? 0 : 1U << ROW_NORM_BRANCH_GAMMA)});
}

// ---- Corners

static void keep_three_addends(vo_fixture *fixture, const void *detail) {
    (void)detail;
    fixture->host[ROW_NORM_ADDEND].shape[0] = 3;
}

static void an_addend_with_fewer_rows_repeats(void **state) {
    for (int i = 1; i < VO_COUNT(additions); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("%s rows=42 c=40 %s", (const char *)*state, additions[i]),
                           .arrange = keep_three_addends});
}

// 256 + 1 is no bf16, so the two elements are equal only once they are rounded.
static void the_norm_is_of_the_sum_as_stored(void **state) {
    (void)state;
    for (int sum = 0; sum < 2; sum++)
        check_kernels(&(kernel_case){
            .line = format("layer_norm dtype=bf16 rows=1 c=2 add=before sum=%d", sum),
            VALUES(NORM_INPUT, 256, 256),
            VALUES(ROW_NORM_ADDEND, 0, 1),
            VALUES(ROW_NORM_OUTPUT, sum ? 0 : -1, sum ? 0 : 1),
            .absent = no_weights});
}

static void an_addend_after_the_norm_is_not_activated(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "rms_norm dtype=f16 rows=1 c=2 add=after act=relu",
                                 VALUES(NORM_INPUT, 5, -5),
                                 VALUES(ROW_NORM_ADDEND, 10, -10),
                                 VALUES(ROW_NORM_OUTPUT, 11, -10),
                                 .absent = no_weights});
}

// 256 + 1 and 256 + 0.5 are both 256 in bf16.
static void a_sandwich_normalises_its_sum_as_stored(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "layer_norm dtype=bf16 rows=1 c=8 " SANDWICH,
                                 VALUES(NORM_INPUT, 3, -3, 3, -3, 3, -3, 3, -3),
                                 VALUES(ROW_NORM_BRANCH_GAMMA, 1, -0.5, 1, -0.5, 1, -0.5, 1, -0.5),
                                 VALUES(ROW_NORM_ADDEND, 256, 256, 256, 256, 256, 256, 256, 256),
                                 VALUES(ROW_NORM_SUM, 256, 256, 256, 256, 256, 256, 256, 256),
                                 VALUES(ROW_NORM_OUTPUT, 0, 0, 0, 0, 0, 0, 0, 0),
                                 .absent = no_weights});
}

static void a_sandwich_has_a_gamma_on_each_side(void **state) {
    (void)state;
    check_in_float_dtypes(&(kernel_case){.line = "rms_norm rows=1 c=8 clip=1 " SANDWICH,
                                         VALUES(NORM_INPUT, 9, -9, 9, -9, 9, -9, 9, -9),
                                         VALUES(ROW_NORM_BRANCH_GAMMA, 1, 2, 3, 4, 5, 6, 7, 8),
                                         VALUES(ROW_NORM_ADDEND, 3, 6, 1, 8, -9, 2, -11, 4),
                                         VALUES(ROW_NORM_SUM, 4, 4, 4, 4, -4, -4, -4, -4),
                                         VALUES(NORM_GAMMA, 1, 2, 3, 4, 1, 2, 3, 4),
                                         VALUES(ROW_NORM_OUTPUT_MIN, -2),
                                         VALUES(ROW_NORM_OUTPUT_MAX, 3),
                                         VALUES(ROW_NORM_OUTPUT, 1, 2, 3, 3, -1, -2, -2, -2),
                                         .tolerance = 1e-5,
                                         .absent = 1U << NORM_BETA});
}

// A bit of the detail for each bound that has a value for each column. Some cross, and one is NaN.
static void vary_bounds(vo_fixture *fixture, const void *detail) {
    for (int side = 0; side < 2; side++) {
        visops_tensor *bound = &fixture->host[ROW_NORM_OUTPUT_MIN + side];
        if (!(*(const int *)detail >> side & 1))
            continue;
        bound->shape[0] = fixture->host[NORM_INPUT].shape[1];
        for (int64_t i = 0; i < bound->shape[0]; i++)
            vo_store(bound->dtype, bound->data, i,
                     i == 5 + side ? NAN : (side ? 0.1 : -0.1) * (double)(i % (11 + side) - 2));
    }
}

static void bounds_may_go_by_column(void **state) {
    static const int widths[] = {13, 72, 768, 4104};
    for (int sides = 1; sides < 4; sides++)
        for (int k = 0; k < VO_COUNT(widths); k++)
            check_in_float_dtypes(
                &(kernel_case){.line = format("%s rows=9 c=%d clip=1 %s", (const char *)*state,
                                              widths[k], (sides + k) % 2 ? SANDWICH : ""),
                               .arrange = vary_bounds,
                               .detail = &sides,
                               .shifts = {[ROW_NORM_OUTPUT_MIN] = -1}});
}

// ---- Extremes

static const int extreme_widths[] = {777, 40, 2000};

static void statistics_hold_at_any_magnitude(void **state) {
    for (int i = 0; i < VO_COUNT(extreme_widths); i++) {
        char line[VO_MAX_KEY];
        vo_text text = VO_TEXT(line);
        vo_append(&text, "%s dtype=f32 rows=24 c=%d eps=0 add=before", (const char *)*state,
                  extreme_widths[i]);
        assert_within(1e-6, line, CHANGES(TIMES("input", 1e30)));
        assert_within(1e-6, line, CHANGES(TIMES("input", 1e-30), TIMES("addend", 1e-30)));
        assert_within(2e-3, line, CHANGES(PLUS("addend", 1e4)));
        assert_within(1e-6, line, CHANGES(ONE("input", 800, INFINITY), ONE("addend", 5, NAN)));
        assert_within(1e-6, line, CHANGES(ONE("input", 130, 1e30)));
    }
}

// Either norm alone may leave the range of f32, in some rows or in all.
static void a_sandwich_holds_at_any_magnitude(void **state) {
    for (int i = 0; i < VO_COUNT(extreme_widths); i++) {
        char line[VO_MAX_KEY];
        vo_text text = VO_TEXT(line);
        vo_append(&text, "%s dtype=f32 rows=24 c=%d eps=0 clip=1 " SANDWICH, (const char *)*state,
                  extreme_widths[i]);
        assert_within(1e-6, line, CHANGES(TIMES("input", 1e30)));
        assert_within(1e-6, line, CHANGES(TIMES("addend", 1e-30), TIMES("branch_gamma", 1e-30)));
        assert_within(1e-6, line, CHANGES(ONE("input", 130, 1e30), ONE("addend", 900, 1e30)));
        assert_within(1e-6, line, CHANGES(ONE("input", 800, INFINITY), ONE("addend", 5, NAN)));
    }
}

static void equal_values_give_beta(void **state) {
    (void)state;
    for (int i = 0; i < VO_COUNT(extreme_widths); i++)
        assert_within(1e-6,
                      format("layer_norm dtype=f32 rows=2 c=%d add=before", extreme_widths[i]),
                      CHANGES(ALL("input", 12345.678), ALL("addend", 0.1)));
}

// ---- Typed calls

static void layer_norm_updates_its_residual_in_place(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 2, 8, 0}, residual[] = {0, 3, 1, 1};
    visops_plan *plan;
    visops_layer_norm_desc desc = VISOPS_LAYER_NORM_DESC_INIT;
    desc.rows = 9;
    desc.c = 2;
    desc.eps = 0;
    desc.sandwich = 1;
    assert_invalid(visops_layer_norm_select(test_context, &desc, NULL, &plan),
                   "sandwich=1 needs sum=1");
    desc.sandwich = 0;
    desc.sum = 1;
    assert_invalid(visops_layer_norm_select(test_context, &desc, NULL, &plan),
                   "sum=1 needs add=before");
    desc.add = VISOPS_ADD_BEFORE;
    assert_ok(visops_layer_norm_select(test_context, &desc, NULL, &plan));
    const visops_tensor a = f32_box(x, 1, 2, 2), b = f32_box(residual, 1, 2, 2);
    assert_invalid(visops_layer_norm_run(plan, &ARGS(layer_norm, LAYER_NORM, .input = &a,
                                                     .addend = &b, .output = &b, .sum = &b)),
                   "overlaps output");
    assert_ok(visops_layer_norm_run(
        plan, &ARGS(layer_norm, LAYER_NORM, .input = &a, .addend = &b, .output = &a, .sum = &b)));
    ASSERT_FLOATS(x, -1, 1, 1, -1);
    ASSERT_FLOATS(residual, 1, 5, 9, 1);
    visops_plan_release(plan);
}

static void rms_norm_keeps_the_mean(void **state) {
    (void)state;
    _Alignas(16) float x[] = {1, 7}, weights[] = {5, 10};
    visops_plan *plan;
    visops_rms_norm_desc desc = VISOPS_RMS_NORM_DESC_INIT;
    desc.rows = 1;
    desc.c = 2;
    assert_ok(visops_rms_norm_select(test_context, &desc, NULL, &plan));
    const visops_tensor row = f32_vector(x, 2), gamma = f32_vector(weights, 2);
    assert_ok(visops_rms_norm_run(
        plan, &ARGS(rms_norm, RMS_NORM, .input = &row, .gamma = &gamma, .output = &row)));
    ASSERT_FLOATS(x, 1, 14);
    visops_plan_release(plan);
}

// The bounds are f32, and 2.01 is 2.015625 in bf16.
static void rms_norm_rounds_its_bounds(void **state) {
    (void)state;
    _Alignas(16) uint16_t x[] = {0x4040, 0xc040}, weights[] = {0x4100, 0x4100}; // ±3, and 8
    float low = -INFINITY, high = 2.01F;
    visops_plan *plan;
    visops_rms_norm_desc desc = VISOPS_RMS_NORM_DESC_INIT;
    desc.dtype = VISOPS_BF16;
    desc.rows = desc.clip = 1;
    desc.c = 2;
    assert_ok(visops_rms_norm_select(test_context, &desc, NULL, &plan));
    const visops_tensor row = visops_vector(x, VISOPS_BF16, 2),
                        gamma = visops_vector(weights, VISOPS_BF16, 2), least = f32_vector(&low, 1),
                        most = f32_vector(&high, 1);
    assert_ok(visops_rms_norm_run(plan, &ARGS(rms_norm, RMS_NORM, .input = &row, .gamma = &gamma,
                                              .output_min = &least, .output_max = &most,
                                              .output = &row)));
    assert_int_equal(x[0], 0x4001);
    assert_int_equal(x[1], 0xc100);
    visops_plan_release(plan);
}

// ---- Records

static void draw_row_norm(vo_random *random, vo_text *line) {
    put(line, "c", draw_rest(random, 20000, put(line, "rows", draw_size(random, 200))));
    draw_eps(random, line);
}

const test_record layer_norm_record = {
    .specimens = {"layer_norm dtype=f32 rows=5 c=12 add=before sum=1 sandwich=1 clip=1",
                  "layer_norm dtype=f32 rows=5 c=12 add=before sum=1",
                  "layer_norm dtype=bf16 rows=101 c=1160 pitched=1 weight_dtype=f32",
                  "layer_norm dtype=bf16 rows=3 c=1288 add=before sum=1",
                  "layer_norm dtype=f16 rows=7 c=40 add=before sum=1 sandwich=1"},
    .draw_numbers = draw_row_norm,
    .random_lines = 30,
    .mutants = {{"layer_norm rows=257 c=768 add=before sum=1",
                 {{"input", 1}, {"beta", WHOLE}, {"addend", 1}}}},
    .typed = {TEST(layer_norm_updates_its_residual_in_place)},
    .corners = {TEST(the_norm_is_of_the_sum_as_stored), TEST(an_addend_with_fewer_rows_repeats),
                TEST(a_sandwich_normalises_its_sum_as_stored), TEST(bounds_may_go_by_column)},
    .sweep = {TEST(every_addition_at_ragged_widths), TEST(every_addition_in_teams_of_every_size)},
    .extremes = {TEST(statistics_hold_at_any_magnitude), TEST(a_sandwich_holds_at_any_magnitude),
                 TEST(equal_values_give_beta)},
    .extents = {{"layer_norm dtype=%s rows=%d c=%d add=after", 2, .reach = LONG_ON_CUDA}},
    .large = {{"layer_norm dtype=bf16 c=1000 add=after rows" GROWS, 7, 306800, 0}},
    .cohorts = {"layer_norm dtype=f32 rows=30 c=31 add=before sum=1"},
    .races = {"layer_norm dtype=f16 rows=9001 c=11 add=before sum=1"},
};

const test_record rms_norm_record = {
    .specimens = {"rms_norm dtype=f32 rows=5 c=12 add=before sum=1 sandwich=1 clip=1",
                  "rms_norm dtype=f32 rows=5 c=12 add=before sum=1",
                  "rms_norm dtype=f16 rows=101 c=1160 add=after act=gelu pitched=1",
                  "rms_norm dtype=bf16 rows=19 c=72 add=after",
                  "rms_norm dtype=bf16 rows=7 c=264 add=before sum=1 sandwich=1 clip=1",
                  "rms_norm dtype=f16 rows=3 c=1288 add=before sum=1 sandwich=1 weight_dtype=f32",
                  "rms_norm dtype=f16 rows=5 c=24 clip=1"},
    .draw_numbers = draw_row_norm,
    .random_lines = 30,
    .mutants =
        {{"rms_norm rows=257 c=1280 add=after", {{"input", 1}, {"gamma", 0}, {"addend", WHOLE}}},
         {"rms_norm rows=257 c=768 clip=1 " SANDWICH,
          {{"input", 1}, {"gamma", 0}, {"branch_gamma", 0}, {"addend", 1}, {"output_max", WHOLE}}}},
    .typed = {TEST(rms_norm_keeps_the_mean), TEST(rms_norm_rounds_its_bounds)},
    .corners = {TEST(an_addend_after_the_norm_is_not_activated),
                TEST(a_sandwich_has_a_gamma_on_each_side), TEST(bounds_may_go_by_column)},
    .sweep = {TEST(every_addition_at_ragged_widths), TEST(every_addition_in_teams_of_every_size)},
    .extremes = {TEST(statistics_hold_at_any_magnitude), TEST(a_sandwich_holds_at_any_magnitude)},
    .extents = {{"rms_norm dtype=%s rows=%d c=%d", 2, .reach = LONG_ON_CUDA}},
};
