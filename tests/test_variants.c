// Every variant and configuration of every operator against its reference.
#include "tests/support.h"

static const char *const dtypes[] = {"f32", "f16", "bf16", "f64"};
static const char *const layouts[] = {"nchw", "nhwc"};

static void roi_align_in_every_dtype_and_layout(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=2 c=72 h=25 w=44 rois=19 pooled=7x7 scale=0.25 sampling=2",
        "n=1 c=16 h=30 w=36 rois=11 pooled=14x14 scale=0.0625 aligned=1",
        "n=3 c=13 h=21 w=35 rois=9 pooled=3x5 aligned=1",
        "n=1 c=24 h=9 w=8 rois=5 pooled=2x1 sampling=3 align=1",
    };
    for (int dtype = 0; dtype < VO_COUNT(dtypes); dtype++)
        for (int layout = 0; layout < 4; layout++)
            for (int shape = 0; shape < VO_COUNT(shapes); shape++)
                check_line(format("roi_align dtype=%s layout=%s out_layout=%s %s", dtypes[dtype],
                                  layouts[layout / 2], layouts[layout % 2], shapes[shape]));
}

static void linear_in_every_dtype(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "rows=130 in=264 out=136",
        "rows=37 in=801 out=45",
        "rows=1 in=64 out=600",
        "rows=500 in=24 out=40 align=1",
        "rows=70 in=128 out=96 math=tf32 deterministic=0",
    };
    for (int dtype = 0; dtype < 3; dtype++)
        for (int shape = 0; shape < VO_COUNT(shapes); shape++)
            check_line(format("linear dtype=%s %s", dtypes[dtype], shapes[shape]));
}

static int draw(vo_random *random, int low, int high) {
    return low + (int)vo_random_below(random, high - low + 1);
}

static void random_problems(void **state) {
    (void)state;
    vo_random random = {7};
    for (int i = 0; i < 60; i++) {
        int v[12];
        const int limits[VO_COUNT(v)] = {4, 2, 2, 3, 40, 40, 40, 12, 9, 9, 5, 2};
        for (int k = 0; k < VO_COUNT(v); k++)
            v[k] = draw(&random, 1, limits[k]);
        check_line(format("roi_align dtype=%s layout=%s out_layout=%s n=%d c=%d h=%d w=%d rois=%d "
                          "pooled=%dx%d sampling=%d aligned=%d",
                          dtypes[v[0] - 1], layouts[v[1] - 1], layouts[v[2] - 1], v[3], v[4], v[5],
                          v[6], v[7], v[8], v[9], v[10] - 1, v[11] - 1));
        if (i % 4 == 0)
            check_line(format("linear dtype=%s rows=%d in=%d out=%d", dtypes[v[3] - 1], v[4],
                              v[5] * v[7], v[6] * v[0]));
    }
}

// The last test: a kernel that no case above reaches is a kernel that nobody has checked.
static void nothing_was_left_out(void **state) {
    (void)state;
    static vo_candidate candidates[VO_MAX_CANDIDATES];
    const vo_line lines[] = {parse("linear dtype=f32 rows=130 in=264 out=136"),
                             parse("roi_align dtype=f32 n=1 c=1 h=1 w=1 rois=1")};
    int index = 0;
    for (const vo_operator *const *op = vo_operators; *op; op++, index++) {
        assert_true(index < VO_COUNT(lines) && lines[index].problem.op == *op);
        const vo_request request = {&lines[index].problem, &test_context->device,
                                    &vo_default_preference};
        const int count = vo_list_candidates(&request, candidates);
        for (const vo_variant *const *variant = (*op)->variants; *variant; variant++) {
            int listed = 0, run = 0;
            for (int i = 0; i < count; i++) {
                listed += candidates[i].variant == *variant;
                run += candidates[i].variant == *variant && was_exercised(&candidates[i]);
            }
            // A search may list configurations that then decline.
            if (vo_variant_serves(*variant, request.device) &&
                run < ((*variant)->search ? 1 : vo_max(listed, 1)))
                fail_msg("%s %s: only %d of %d configurations ran", (*op)->name, (*variant)->name,
                         run, listed);
        }
    }
}

int test_variants(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(roi_align_in_every_dtype_and_layout),
        cmocka_unit_test(linear_in_every_dtype),
        cmocka_unit_test(random_problems),
        cmocka_unit_test(nothing_was_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
