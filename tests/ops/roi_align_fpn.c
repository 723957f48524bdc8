// roi_align_fpn: the choice of level, and the levels' sizes.
#include "tests/generators.h"
#include "tests/ops/boxes.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/roi_align/roi_align.h"

#include <math.h>

// ---- Corners

// Level i holds i + 1 everywhere.
static void number_levels(vo_fixture *fixture, const void *detail) {
    (void)detail;
    for (int level = 0; level < VISOPS_MAX_LEVELS; level++) {
        const visops_tensor *map = &fixture->host[level];
        for (int64_t i = 0; i < vo_tensor_elements(map); i++)
            vo_store(map->dtype, map->data, i, level + 1);
    }
}

static void check_levels(const char *keys, const double *sides, const int *levels, int count) {
    enum { CHANNELS = 8, MOST = 16 };
    double rows[MOST][ROI_BOX_VALUES] = {{0}}, wanted[MOST * CHANNELS];
    for (int i = 0; i < count * CHANNELS; i++) {
        rows[i / CHANNELS][3] = rows[i / CHANNELS][4] = sides[i / CHANNELS];
        const int level = levels[i / CHANNELS];
        wanted[i] = level + 1;
    }
    for (int i = 0; i < 4; i++)
        check_kernels(
            &(kernel_case){.line = format("roi_align_fpn dtype=%s layout=%s n=1 c=8 h=256 w=256 "
                                          "rois=%d pooled=1 sampling=1 %s",
                                          i / 2 ? "f64" : "f32", layouts[i % 2], count, keys),
                           .arrange = number_levels,
                           .values[FPN_BOXES] = (const double *)rows,
                           .counts[FPN_BOXES] = (int64_t)count * ROI_BOX_VALUES,
                           .values[FPN_OUTPUT] = wanted,
                           .counts[FPN_OUTPUT] = (int64_t)count * CHANNELS,
                           .tolerance = 1e-5,
                           .sparse = true});
}

static void a_box_takes_the_level_for_its_size(void **state) {
    (void)state;
    const double sides[] = {0, 16, 111.99, 112, 223.99, 224, 447.99, 448, 1000};
    check_levels("levels=4 scale=0.25", sides, (const int[]){0, 0, 0, 1, 1, 2, 2, 3, 3}, 9);
    check_levels("levels=2 scale=0.125", sides, (const int[]){0, 0, 0, 0, 0, 1, 1, 1, 1}, 9);
    check_levels("levels=8 scale=0.25 canonical_level=6 canonical_size=112", sides,
                 (const int[]){0, 1, 3, 4, 4, 5, 5, 6, 7}, 9);
}

// Areas one step apart, from well below each boundary to above it.
static void step_over_boundaries(vo_fixture *fixture, const void *detail) {
    number_levels(fixture, detail);
    float *row = fixture->host[FPN_BOXES].data;
    for (int boundary = 112; boundary <= 448; boundary *= 2) {
        float width = (float)boundary;
        for (int step = 0; step < 60; step++, row += ROI_BOX_VALUES) {
            memcpy(row, (const float[]){0, 0, 0, width, (float)boundary},
                   ROI_BOX_VALUES * sizeof *row);
            width = nextafterf(width, 0);
        }
    }
}

static void kernels_round_at_a_boundary_as_the_formula_does(void **state) {
    (void)state;
    for (int layout = 0; layout < 2; layout++)
        check_kernels(
            &(kernel_case){.line = format("roi_align_fpn dtype=f32 layout=%s n=1 c=8 h=128 w=128 "
                                          "rois=180 pooled=1 sampling=1 levels=4 scale=0.25",
                                          layouts[layout]),
                           .arrange = step_over_boundaries,
                           .sparse = true});
}

static void bad_rows_give_zeros(void **state) {
    (void)state;
    static const double zeros[VO_COUNT(bad_rows) * 8 * 6];
    for (int i = 0; i < 4; i++)
        check_kernels(&(kernel_case){
            .line = format("roi_align_fpn dtype=f32 layout=%s n=1 c=8 h=12 w=12 rois=12 pooled=2x3 "
                           "sampling=%d levels=3 canonical_size=60",
                           layouts[i % 2], i & 2),
            ROWS(FPN_BOXES, bad_rows),
            .values[FPN_OUTPUT] = zeros,
            .counts[FPN_OUTPUT] = VO_COUNT(zeros)});
}

static void strange_boxes_on_levels_of_any_size(void **state) {
    (void)state;
    static const char *const sizes[] = {"auto", "18x26,9x13,4x6", "37x1,1x52,1x1"};
    for (int i = 0; i < 24; i++)
        check_kernels(&(kernel_case){
            .line = format(
                "roi_align_fpn dtype=f32 layout=%s n=2 c=8 h=37 w=52 rois=40 pooled=7x4 aligned=%d "
                "sampling=%d levels=4 canonical_level=2 canonical_size=40 level_sizes=%s",
                layouts[i % 2], i / 2 % 2, i / 4 % 2 * 3, sizes[i / 8]),
            ROWS(FPN_BOXES, strange_rows)});
}

static const char *const pyramid = "roi_align_fpn dtype=f32 n=1 c=8 h=25 w=42 rois=9 levels=3";

static void assert_sizes_read_as(const char *sizes, const char *canonical, int64_t last_height) {
    visops_plan *plan;
    assert_ok(
        visops_select(test_context, format("%s level_sizes=%s", pyramid, sizes), NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem, format("%s%s", pyramid, canonical));
    assert_int_equal(visops_plan_operand(plan, 2)->tensor->shape[2], last_height);
    assert_int_equal(visops_plan_operand(plan, 3)->role, VISOPS_UNUSED);
    visops_plan_release(plan);
}

static void sizes_have_one_spelling(void **state) {
    (void)state;
    assert_sizes_read_as("13x21,7x11", "", 7);
    assert_sizes_read_as("25x42,13x21,7x11", "", 7);
    assert_sizes_read_as("12x21,6x10", " level_sizes=12x21,6x10", 6);
    assert_sizes_read_as("25x42,12x21,6x10", " level_sizes=12x21,6x10", 6);
}

static void wrong_sizes_are_refused(void **state) {
    (void)state;
    static const char *const refusals[][2] = {
        {"13x21", "lists 1 of the levels=3: it must list all from the finest, 25x42, or all but"},
        {"24x42,13x21,7x11", "level_sizes lists 3 of"},
        {"13x43,7x11", "13x43, larger than the finest level's 25x42"},
        {"13x21,0x11", "each side an integer from 1"},
        {"13,7", "sizes such as 3x4"},
        {"1x1,1x1,1x1,1x1,1x1,1x1,1x1,1x1,1x1", "up to 8 sizes"},
    };
    visops_plan *plan;
    for (int i = 0; i < VO_COUNT(refusals); i++)
        assert_invalid(visops_select(test_context,
                                     format("%s level_sizes=%s", pyramid, refusals[i][0]), NULL,
                                     &plan),
                       refusals[i][1]);
}

static void no_images_give_zeros(void **state) {
    (void)state;
    for (int layout = 0; layout < 2; layout++) {
        const char *rest = format(
            "roi_align_fpn dtype=f32 layout=%s c=16 h=10 w=12 rois=9 levels=3 canonical_size=60",
            layouts[layout]);
        check_kernels(&(kernel_case){.line = format("%s n=3", rest),
                                     .live_line = format("%s n=0", rest),
                                     VALUES(FPN_OUTPUT, 0)});
    }
}

// ---- Typed calls

static void roi_align_fpn_takes_just_its_levels(void **state) {
    (void)state;
    _Alignas(16) float fine[] = {1, 1, 1, 1}, coarse[] = {2}, y[2] = {0};
    _Alignas(16) float rows[] = {0, 0, 0, 2, 2, /**/ 0, 0, 0, 1, 1};
    visops_plan *plan;
    visops_roi_align_fpn_desc desc = VISOPS_ROI_ALIGN_FPN_DESC_INIT;
    desc.n = desc.c = desc.pooled[0] = desc.pooled[1] = desc.canonical_level = 1;
    desc.h = desc.w = desc.rois = desc.levels = 2;
    desc.canonical_size = 2;
    assert_ok(visops_roi_align_fpn_select(test_context, &desc, NULL, &plan));
    const visops_tensor first = visops_image(fine, VISOPS_F32, VISOPS_NCHW, 1, 1, 2, 2);
    const visops_tensor second = visops_image(coarse, VISOPS_F32, VISOPS_NCHW, 1, 1, 1, 1);
    const visops_tensor output = visops_image(y, VISOPS_F32, VISOPS_NCHW, 2, 1, 1, 1);
    const visops_tensor rois = visops_matrix(rows, VISOPS_F32, 2, 5);
    visops_roi_align_fpn_args args = ARGS(roi_align_fpn, ROI_ALIGN_FPN, .levels = {&first, &second},
                                          .rois = &rois, .output = &output);
    assert_ok(visops_roi_align_fpn_run(plan, &args));
    ASSERT_FLOATS(y, 2, 1);
    args.levels[2] = &second;
    assert_invalid(visops_roi_align_fpn_can_implement(plan, &args),
                   "level2 is given, but the plan has levels=2");
    args.levels[1] = args.levels[2] = NULL;
    assert_invalid(visops_roi_align_fpn_run(plan, &args), "level1 is missing");
    visops_plan_release(plan);
}

// ---- Record

static void draw_roi_align_fpn(vo_random *random, vo_text *line) {
    int map[2];
    draw_pooling(random, line, map);
    const int levels = put(line, "levels", draw(random, 1, VISOPS_MAX_LEVELS));
    put(line, "canonical_level", draw(random, 2, 5));
    put(line, "canonical_size", draw(random, 10, 224));
    const bool halves = draw(random, 0, 2);
    for (int level = 1; level < levels && !halves; level++) {
        vo_append(line, "%s%d", level > 1 ? "," : " level_sizes=", draw(random, 1, map[0]));
        vo_append(line, "x%d", draw(random, 1, map[1]));
    }
}

const test_record roi_align_fpn_record = {
    .specimens =
        {
            "roi_align_fpn dtype=f32 n=2 c=24 h=20 w=24 rois=30 levels=8 scale=0.25 "
            "canonical_size=30",
            "roi_align_fpn dtype=f16 layout=nhwc n=2 c=40 h=20 w=24 rois=30 levels=3 scale=0.125",
            "roi_align_fpn dtype=f64 n=2 c=8 h=20 w=24 rois=30 levels=2 scale=0.125 "
            "canonical_size=80",
            "roi_align_fpn dtype=f64 layout=nhwc n=2 c=8 h=20 w=24 rois=30 levels=1 "
            "canonical_size=9",
            "roi_align_fpn dtype=f32 n=2 c=16 h=12 w=14 rois=20 levels=3 scale=0.125 pitched=1",
        },
    .draw_numbers = draw_roi_align_fpn,
    .random_lines = 60,
    .in_all_configurations = true,
    .mutants = {{"roi_align_fpn n=1 c=64 h=200 w=336 levels=4 rois=300 scale=0.25",
                 {{"level0", 3}}}},
    .typed = {TEST(roi_align_fpn_takes_just_its_levels)},
    .corners =
        {
            TEST(a_box_takes_the_level_for_its_size),
            TEST(kernels_round_at_a_boundary_as_the_formula_does),
            TEST(bad_rows_give_zeros),
            TEST(strange_boxes_on_levels_of_any_size),
            TEST(sizes_have_one_spelling),
            TEST(wrong_sizes_are_refused),
            TEST(no_images_give_zeros),
        },
    .sweep = {TEST_ON(in_every_dtype_and_layout,
                      STRINGS("roi_align_fpn levels=3 canonical_level=3 canonical_size=40"))},
    .tma_stores = {"pixels", "repacked"},
};
