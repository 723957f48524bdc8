// nms: all kernels are held to the one reference, so they keep the same boxes.
#include "tests/generators.h"
#include "tests/records.h"
#include "tests/typed.h"

#include "core/dtype.h"
#include "kernels/ops/nms/nms.h"

#include <math.h>

// ---- Corners

#define APART                                                                                      \
    0, 0, 1, 1, /**/ 2, 0, 3, 1, /**/ 4, 0, 5, 1, /**/ 6, 0, 7, 1, /**/ 8, 0, 9, 1, /**/ 10, 0,    \
        11, 1

static void an_iou_at_the_threshold_keeps_both(void **state) {
    (void)state;
    for (int below = 0; below < 2; below++)
        check_kernels(&(kernel_case){
            .line = format("nms dtype=f32 boxes=2 iou=%s", below ? "0.4999999" : "0.5"),
            VALUES(NMS_BOXES, 0, 0, 2, 1, /**/ 0, 0, 1, 1),
            VALUES(NMS_SCORES, 2, 1),
            VALUES(NMS_KEEP, 0, below ? -1 : 1),
            VALUES(NMS_COUNT, 2 - below)});
}

static void ties_go_to_the_lower_index(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "nms dtype=f32 boxes=6",
                                 VALUES(NMS_BOXES, APART),
                                 VALUES(NMS_SCORES, -0.0, 3, 0, -INFINITY, 3, -0.0),
                                 VALUES(NMS_KEEP, 1, 4, 0, 2, 5, 3)});
}

static void low_scores_and_nan_are_dropped(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "nms dtype=f32 boxes=6 min_score=-0.05",
                                 VALUES(NMS_BOXES, APART),
                                 VALUES(NMS_SCORES, NAN, -0.05, -0.0500001, INFINITY, -NAN, 1e-45),
                                 VALUES(NMS_KEEP, 3, 5, 1, -1, -1, -1),
                                 VALUES(NMS_COUNT, 3)});
    check_kernels(&(kernel_case){.line = "nms dtype=f32 boxes=999 min_score=inf",
                                 VALUES(NMS_KEEP, -1),
                                 VALUES(NMS_COUNT, 0)});
}

static void classes_do_not_suppress_each_other(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "nms dtype=f32 boxes=3 classes=1",
                                 VALUES(NMS_BOXES, 0, 0, 5, 5, /**/ 0, 0, 5, 5, /**/ 0, 0, 5, 5),
                                 VALUES(NMS_SCORES, 3, 2, 1),
                                 VALUES(NMS_CLASSES, INT32_MIN, INT32_MIN, INT32_MAX),
                                 VALUES(NMS_KEEP, 0, 2, -1)});
}

// With room for the same shape in the other dtype, and nothing in it.
static void *retype(visops_tensor *tensor, visops_dtype dtype) {
    vo_host_ops.release(tensor->data);
    tensor->dtype = dtype;
    assert_ok(vo_host_ops.allocate(vo_tensor_bytes(tensor), &tensor->data));
    return tensor->data;
}

// Scores that no 16-bit type tells apart rise with the index. Classes differ in one bit each.
static void widen_scores_and_classes(vo_fixture *fixture, const void *detail) {
    (void)detail;
    static const int64_t ids[] = {5, 5 + (INT64_C(1) << 32), 5 + INT64_MIN, 4};
    float *scores = retype(&fixture->host[NMS_SCORES], VISOPS_F32);
    int64_t *classes = retype(&fixture->host[NMS_CLASSES], VISOPS_I64);
    for (int64_t i = 0; i < fixture->host[NMS_SCORES].shape[0]; i++) {
        scores[i] = 1 + 0x1p-23F * (float)i;
        classes[i] = ids[i % VO_COUNT(ids)];
    }
}

static void pile_up_with_wide_classes(vo_fixture *fixture, const void *detail) {
    widen_scores_and_classes(fixture, detail);
    const visops_tensor *boxes = &fixture->host[NMS_BOXES];
    for (int64_t i = 0; i < vo_tensor_elements(boxes); i++)
        vo_store(boxes->dtype, boxes->data, i, i % NMS_BOX_VALUES < 2 ? 0 : 10);
}

static void scores_in_f32_and_classes_in_i64_keep_all_their_bits(void **state) {
    for (int pitched = 0; pitched < 2; pitched++) {
        const char *line =
            format("nms dtype=%s classes=1 pitched=%d", (const char *)*state, pitched);
        check_kernels(&(kernel_case){.line = format("%s boxes=200", line),
                                     .arrange = pile_up_with_wide_classes,
                                     VALUES(NMS_KEEP, 199, 198, 197, 196, -1),
                                     VALUES(NMS_COUNT, 4)});
    }
    check_kernels(
        &(kernel_case){.line = format("nms dtype=%s classes=1 boxes=3000", (const char *)*state),
                       .arrange = widen_scores_and_classes});
}

// Their areas overflow f16, and 16 bits could not tell their IoU of 255 / 256 from either
// threshold.
static void sixteen_bit_boxes_overlap_in_f32(void **state) {
    for (int below = 0; below < 2; below++)
        check_kernels(
            &(kernel_case){.line = format("nms dtype=%s boxes=2 iou=%s", (const char *)*state,
                                          below ? "0.996093" : "0.996094"),
                           VALUES(NMS_BOXES, 0, 0, 1024, 1024, /**/ 0, 0, 1024, 1020),
                           VALUES(NMS_SCORES, 2, 1),
                           VALUES(NMS_KEEP, 0, below ? -1 : 1)});
}

// On CUDA, the larger count has its scores gathered first.
static void each_input_has_its_own_pitch(void **state) {
    for (int boxes = 99; boxes < 10000; boxes *= 100)
        for (int dense = -1; dense <= NMS_CLASSES; dense++) {
            kernel_case c = {.line =
                                 format("nms dtype=%s boxes=%d classes=1 pitched=1 max_keep=300",
                                        (const char *)*state, boxes),
                             .gaps = {81, 84, 5},
                             .sparse = true};
            if (dense >= 0)
                c.gaps[dense] = VO_NO_GAP;
            check_kernels(&c);
        }
}

// Boxes of 10x10 with falling or equal scores, each `step` to the right of the one before.
typedef struct row_of_boxes {
    float step, fall;
} row_of_boxes;

static void line_up(vo_fixture *fixture, const void *detail) {
    const row_of_boxes *row = detail;
    float *boxes = fixture->host[NMS_BOXES].data, *scores = fixture->host[NMS_SCORES].data;
    for (int64_t i = 0; i < fixture->host[NMS_SCORES].shape[0]; i++) {
        const float left = row->step * (float)i;
        memcpy(boxes + i * NMS_BOX_VALUES, (const float[]){left, 0, left + 10, 10},
               NMS_BOX_VALUES * sizeof left);
        scores[i] = -row->fall * (float)i;
    }
}

// The larger count has more rivals than a CUDA block lists.
static void identical_boxes_leave_the_first(void **state) {
    (void)state;
    for (int boxes = 130; boxes < 10000; boxes *= 70)
        check_kernels(&(kernel_case){.line = format("nms dtype=f32 boxes=%d", boxes),
                                     .arrange = line_up,
                                     .detail = &(row_of_boxes){0, 0},
                                     VALUES(NMS_KEEP, 0, -1),
                                     VALUES(NMS_COUNT, 1)});
}

// Each verdict hangs on the one before.
static void a_suppressed_box_suppresses_nothing(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "nms dtype=f32 boxes=3001",
                                 .arrange = line_up,
                                 .detail = &(row_of_boxes){2, 1},
                                 VALUES(NMS_KEEP, 0, 2, 4),
                                 VALUES(NMS_COUNT, 1501)});
}

static void keep_may_have_any_length(void **state) {
    (void)state;
    static const int lengths[] = {0, 1, 31, 32, 33, 64, 199, 200, 201, 5000};
    for (int i = 0; i < VO_COUNT(lengths); i++)
        check_kernels(
            &(kernel_case){.line = format("nms dtype=f32 boxes=200 max_keep=%d", lengths[i]),
                           .arrange = line_up,
                           .detail = &(row_of_boxes){20, 1},
                           VALUES(NMS_COUNT, (double)vo_min(lengths[i], 200))});
}

static void no_boxes_give_a_count_of_zero(void **state) {
    (void)state;
    check_kernels(&(kernel_case){.line = "nms dtype=f32 boxes=0", VALUES(NMS_COUNT, 0)});
    check_kernels(&(kernel_case){.line = "nms dtype=f32 boxes=70 max_keep=2",
                                 .live_line = "nms dtype=f32 boxes=0 max_keep=2",
                                 VALUES(NMS_KEEP, -1, -1),
                                 VALUES(NMS_COUNT, 0)});
}

static void spoil_corners(vo_fixture *fixture, const void *detail) {
    (void)detail;
    static const float strange[] = {NAN, INFINITY, -INFINITY, 3e38F, -3e38F, 0, 1e-42F, 1e19F};
    float *corners = fixture->host[NMS_BOXES].data;
    vo_random random = {5};
    for (int64_t i = 0; i < vo_tensor_elements(&fixture->host[NMS_BOXES]); i++)
        corners[i] = draw(&random, 0, 3) ? corners[i] : ONE_OF(&random, strange);
}

static void boxes_that_are_inverted_or_not_finite(void **state) {
    (void)state;
    for (int tenths = 0; tenths <= 10; tenths += 5)
        check_kernels(
            &(kernel_case){.line = format("nms dtype=f32 boxes=2000 iou=%g", tenths / 10.0),
                           .arrange = spoil_corners});
}

// Pairs whose IoU is within a few roundings of the threshold, where cores only just touch, at every
// magnitude from subnormal areas to infinite ones.
static void pair_up_at_the_threshold(vo_fixture *fixture, const void *detail) {
    (void)detail;
    const double iou = nms_desc_of(&fixture->problem)->iou;
    float *box = fixture->host[NMS_BOXES].data;
    int32_t *classes = fixture->host[NMS_CLASSES].data;
    vo_random random = {6};
    for (int32_t i = 0; i < fixture->host[NMS_BOXES].shape[0]; i += 2, box += 8) {
        const double side = ldexp(1 + vo_random_uniform(&random), draw(&random, -76, 66));
        const double start = side * ldexp(vo_random_normal(&random), draw(&random, -4, 4));
        const double shift = side * (1 - iou) / (1 + iou) * (1 + 1e-6 * vo_random_normal(&random));
        for (int k = 0; k < 8; k++)
            box[k] =
                (float)(start + (k & 2 ? side : 0) + (k >= 4 && k % 2 == i / 2 % 2 ? shift : 0));
        classes[i] = classes[i + 1] = i;
    }
}

static void the_quick_test_misses_no_pair(void **state) {
    (void)state;
    static const char *const ious[] = {"0", "0.009", "0.01", "0.3", "0.7", "0.999"};
    for (int i = 0; i < VO_COUNT(ious); i++)
        check_kernels(
            &(kernel_case){.line = format("nms dtype=f32 boxes=3000 classes=1 iou=%s", ious[i]),
                           .arrange = pair_up_at_the_threshold,
                           .sparse = true});
}

static void every_count_of_boxes(void **state) {
    (void)state;
    for (int boxes = 1; boxes <= 130; boxes++)
        check_sparsely(format("nms dtype=f32 boxes=%d iou=0.6", boxes));
}

static void a_hundred_thousand_boxes_need_little_workspace(void **state) {
    (void)state;
    visops_plan **plans = plan_all("nms dtype=f32 boxes=100000 classes=1");
    for (visops_plan **plan = plans; *plan; plan++)
        assert_true(visops_plan_workspace_size(*plan) < 100000 * 64 + 65536);
    release_all(plans);
    check_line("nms dtype=f32 boxes=100000 max_keep=2000");
    check_line(format("nms dtype=f32 boxes=%d iou=0.3", on_cuda() ? 65536 : 10000));
}

static void bad_keys_are_refused(void **state) {
    (void)state;
    static const char *const refusals[][2] = {
        {"dtype=f32 boxes=9 iou=1.5", "iou=1.5: must be from 0 to 1"},
        {"dtype=f32 boxes=9 iou=-0.1", "iou=-0.1: must be a finite number from 0"},
        {"dtype=f32 boxes=9 min_score=nan", "min_score=nan: must be a number"},
        {"dtype=f32 boxes=9 max_keep=-2", "max_keep=-2"},
        {"dtype=f32 boxes=16777217", "from 0 to 16777216"},
        {"dtype=f64 boxes=9", "must be one of f32, f16, bf16"},
    };
    visops_plan *plan;
    for (int i = 0; i < VO_COUNT(refusals); i++)
        assert_invalid(visops_select(test_context, format("nms %s", refusals[i][0]), NULL, &plan),
                       refusals[i][1]);
}

// ---- Typed calls

static void nms_keeps_as_many_as_keep_holds(void **state) {
    (void)state;
    float corners[] = {0, 0, 4, 4, /**/ 0, 0, 4, 3, /**/ 5, 5, 6, 6}, values[] = {1, 3, 2};
    int32_t kept[3] = {0}, number = 0;
    visops_plan *plan;
    visops_nms_desc desc = VISOPS_NMS_DESC_INIT;
    desc.boxes = 8;
    assert_ok(visops_nms_select(test_context, &desc, NULL, &plan));
    assert_string_equal(visops_plan_choice(plan)->problem, "nms dtype=f32 boxes=8");
    const visops_tensor boxes = visops_matrix(corners, VISOPS_F32, 3, 4),
                        scores = f32_vector(values, 3);
    const visops_tensor count = visops_vector(&number, VISOPS_I32, 1);
    visops_tensor keep = visops_vector(kept, VISOPS_I32, 3);
    visops_nms_args args =
        ARGS(nms, NMS, .boxes = &boxes, .scores = &scores, .keep = &keep, .count = &count);
    assert_ok(visops_nms_run(plan, &args));
    assert_memory_equal(kept, ((const int32_t[]){1, 2, -1}), sizeof kept);
    assert_int_equal(number, 2);
    keep.shape[0] = 1;
    assert_ok(visops_nms_run(plan, &args));
    assert_int_equal(number, 1);
    args.classes = &keep;
    assert_invalid(visops_nms_can_implement(plan, &args),
                   "classes is given, but the plan has classes=0");
    visops_plan_release(plan);
}

static void nms_takes_a_detectors_rows(void **state) {
    (void)state;
    static const float values[][6] = {
        {9, 0, 0, 4, 4, 1}, {9, 0, 0, 4, 3, 3}, {9, 0, 0, 4, 4, 2}, {9, 5, 5, 6, 6, 0.5F}};
    const int64_t labels[][2] = {{7, 0}, {7, 1}, {7 + (INT64_C(1) << 40), 2}, {7, 3}};
    uint16_t rows[4][6];
    for (int i = 0; i < 4 * 6; i++)
        rows[i / 6][i % 6] = vo_float_to_f16(values[i / 6][i % 6]);
    int32_t kept[4] = {0}, number = 0;
    visops_plan *plan;
    visops_nms_desc desc = VISOPS_NMS_DESC_INIT;
    desc.dtype = VISOPS_F16;
    desc.boxes = 4;
    desc.classes = desc.pitched = 1;
    assert_ok(visops_nms_select(test_context, &desc, NULL, &plan));
    visops_tensor boxes = visops_matrix(&rows[0][1], VISOPS_F16, 4, 4),
                  scores = visops_vector(&rows[0][5], VISOPS_F16, 4),
                  classes = visops_vector(labels, VISOPS_I64, 4);
    boxes.strides[0] = scores.strides[0] = 6;
    classes.strides[0] = 2;
    const visops_tensor keep = visops_vector(kept, VISOPS_I32, 4),
                        count = visops_vector(&number, VISOPS_I32, 1);
    const visops_nms_args args = ARGS(nms, NMS, .boxes = &boxes, .scores = &scores,
                                      .classes = &classes, .keep = &keep, .count = &count);
    assert_ok(visops_nms_run(plan, &args));
    assert_memory_equal(kept, ((const int32_t[]){1, 2, 3, -1}), sizeof kept);
    assert_int_equal(number, 3);
    scores.dtype = VISOPS_BF16;
    assert_invalid(visops_nms_can_implement(plan, &args),
                   "scores has dtype bf16, expected f16 or f32");
    visops_plan_release(plan);
}

// ---- Record

static void draw_nms(vo_random *random, vo_text *line) {
    const int boxes = put(line, "boxes", draw_size(random, 3000));
    vo_append(line, " iou=%g", draw(random, 0, 20) / 20.0);
    if (draw(random, 0, 1))
        put(line, "max_keep", draw_size(random, 2 * boxes));
    if (!draw(random, 0, 3))
        vo_append(line, " min_score=0.6");
}

const test_record nms_record = {
    .specimens =
        {
            "nms dtype=f32 boxes=90 classes=1",
            "nms dtype=f32 boxes=2500 iou=0.8 max_keep=1100 min_score=0.25",
            "nms dtype=f16 boxes=150 classes=1 pitched=1",
            "nms dtype=bf16 boxes=150",
        },
    .draw_numbers = draw_nms,
    .random_lines = 60,
    .in_all_configurations = true,
    .mutants = {{"nms dtype=f32 boxes=1000 iou=0.5", {{"boxes", 1}}}},
    .typed = {TEST(nms_keeps_as_many_as_keep_holds), TEST(nms_takes_a_detectors_rows)},
    .corners =
        {
            TEST(an_iou_at_the_threshold_keeps_both),
            TEST(ties_go_to_the_lower_index),
            TEST(low_scores_and_nan_are_dropped),
            TEST(classes_do_not_suppress_each_other),
            TEST_ON(scores_in_f32_and_classes_in_i64_keep_all_their_bits,
                    STRINGS("f32", "f16", "bf16")),
            TEST_ON(sixteen_bit_boxes_overlap_in_f32, STRINGS("f16", "bf16")),
            TEST_ON(each_input_has_its_own_pitch, STRINGS("f32", "f16", "bf16")),
            TEST(identical_boxes_leave_the_first),
            TEST(a_suppressed_box_suppresses_nothing),
            TEST(keep_may_have_any_length),
            TEST(no_boxes_give_a_count_of_zero),
            TEST(boxes_that_are_inverted_or_not_finite),
            TEST(the_quick_test_misses_no_pair),
            TEST(every_count_of_boxes),
            TEST(a_hundred_thousand_boxes_need_little_workspace),
            TEST(bad_keys_are_refused),
        },
    .green = {{"nms dtype=f32 boxes=20000 iou=0.7", "ranked sorted"}},
};
