#include "tests/ops/boxes.h"

#include "tests/generators.h"
#include "tests/records.h"
#include "tuner/verify.h"

double seconds_for_box(const visops_plan *plan, float low, float high) {
    vo_fixture fixture;
    vo_finding finding;
    assert_ok(vo_fixture_create(&test_context->device, &plan->problem, 1, &fixture));
    const float box[ROI_BOX_VALUES] = {0, low, low, high, high};
    memcpy(fixture.host[ROI_BOXES].data, box, sizeof box);
    assert_ok(vo_fixture_place_for_checking(&fixture));
    assert_ok(vo_verify(&fixture, plan, &finding));
    vo_fixture_destroy(&fixture);
    return finding.seconds;
}

void in_every_dtype_and_layout(void **state) {
    static const char *const dtypes[] = {"f32", "f16", "bf16", "f64"};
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

void draw_pooling(vo_random *random, vo_text *line, int *map) {
    static const char *const scales[] = {"1", "0.25", "0.0625", "0.3"};
    put(line, "n", draw(random, 1, 3));
    put(line, "c", draw(random, 0, 1) ? draw(random, 1, 40) : draw_width(random, 140));
    map[0] = put(line, "h", draw(random, 1, 40));
    map[1] = put(line, "w", draw(random, 1, 40));
    put(line, "rois", draw(random, 0, 7) ? draw(random, 1, 12) : draw_size(random, 150));
    const int rows = draw(random, 1, 9);
    put_pair(line, "pooled", (const int[]){rows, draw(random, 1, 9)});
    put(line, "sampling", draw(random, 0, 4));
    vo_append(line, " scale=%s", ONE_OF(random, scales));
}

void draw_roi_align(vo_random *random, vo_text *line) {
    draw_pooling(random, line, (int[2]){0});
}
