// RoIAlign, its backward, FPN pooling and NMS over dtypes, layouts and random shapes.
#include "tests/sweeps.h"

static const char *const dtypes[] = {"f32", "f16", "bf16", "f64"};
static const char *const layouts[] = {"nchw", "nhwc"};

// The state is the start of a line.
static void in_every_dtype_and_layout(void **state) {
    static const char *const shapes[] = {
        "n=2 c=72 h=25 w=44 rois=19 pooled=7x7 scale=0.25 sampling=2",
        "n=1 c=16 h=30 w=36 rois=11 pooled=14x14 scale=0.0625 aligned=1",
        "n=3 c=13 h=21 w=35 rois=9 pooled=3x5 aligned=1",
        "n=1 c=24 h=9 w=8 rois=5 pooled=2x1 sampling=3 align=1",
    };
    for (int dtype = 0; dtype < VO_COUNT(dtypes); dtype++)
        for (int layout = 0; layout < 4; layout++)
            for (int shape = 0; shape < VO_COUNT(shapes); shape++)
                check_line(format("%s dtype=%s layout=%s out_layout=%s %s", (const char *)*state,
                                  dtypes[dtype], layouts[layout / 2], layouts[layout % 2],
                                  shapes[shape]));
}

static void at_random(void **state) {
    vo_random random = {7};
    for (int i = 0; i < 60; i++) {
        int v[12];
        const int limits[VO_COUNT(v)] = {4, 2, 2, 3, 40, 40, 40, 12, 9, 9, 5, 2};
        for (int k = 0; k < VO_COUNT(v); k++)
            v[k] = draw(&random, 1, limits[k]);
        check_line(format("%s dtype=%s layout=%s out_layout=%s n=%d c=%d h=%d w=%d rois=%d "
                          "pooled=%dx%d sampling=%d aligned=%d",
                          (const char *)*state, dtypes[v[0] - 1], layouts[v[1] - 1],
                          layouts[v[2] - 1], v[3], v[4], v[5], v[6], v[7], v[8], v[9], v[10] - 1,
                          v[11] - 1));
    }
}

static void nms_at_random(void **state) {
    (void)state;
    static const char *const cuts[] = {"", "max_keep=1", "max_keep=100", "min_score=0.6"};
    vo_random random = {8};
    for (int i = 0; i < 60; i++) {
        const int boxes = draw_size(&random, 3000), iou = draw(&random, 0, 20);
        check_line(format("nms dtype=f32 boxes=%d iou=%g classes=%d %s", boxes, iou / 20.0,
                          i % 3 == 0, ONE_OF(&random, cuts)));
    }
}

int sweep_detection(void) {
    static const char *const starts[] = {
        "roi_align", "roi_align_backward",
        "roi_align_fpn levels=3 canonical_level=3 canonical_size=40"};
    const struct CMUnitTest each[] = {
        cmocka_unit_test(in_every_dtype_and_layout),
        cmocka_unit_test(at_random),
    };
    const struct CMUnitTest once[] = {cmocka_unit_test(nms_at_random)};
    int failures = cmocka_run_group_tests(once, NULL, NULL);
    for (int i = 0; i < VO_COUNT(starts); i++)
        failures += run_tests_on(each, VO_COUNT(each), starts[i], starts[i]);
    return failures;
}
