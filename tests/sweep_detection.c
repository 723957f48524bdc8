// RoIAlign, its backward and FPN pooling over dtypes and layouts.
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

int sweep_detection(void) {
    static const char *const starts[] = {
        "roi_align", "roi_align_backward",
        "roi_align_fpn levels=3 canonical_level=3 canonical_size=40"};
    const struct CMUnitTest each[] = {cmocka_unit_test(in_every_dtype_and_layout)};
    int failures = 0;
    for (int i = 0; i < VO_COUNT(starts); i++)
        failures += run_tests_on(each, VO_COUNT(each), starts[i], starts[i]);
    return failures;
}
