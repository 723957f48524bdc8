// Every variant and configuration of every operator against its reference.
#include "tests/specimens.h"
#include "tests/sweeps.h"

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

static void roi_align_at_random(void **state) {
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
    }
}

static int count_configurations(const vo_operator *op, const vo_variant *variant) {
    int count = 1;
    for (int i = 0; i < VO_MAX_KNOBS && variant->knobs[i].name; i++)
        count *= variant->knobs[i].count;
    // No problem takes the quarter with TF32 and three or four warpgroups, for lack of registers.
    const bool is_fused = strcmp(op->name, "mask_upscale") == 0 && strstr(variant->name, "mma");
    return is_fused ? count - count / 4 : count;
}

// The last test: a kernel that no case above reaches is a kernel that nobody has checked.
static void nothing_was_left_out(void **state) {
    const vo_operator *op = *state;
    int serving = 0, incomplete = 0;
    for (int i = 0; specimen(op, i); i++)
        check_line(specimen(op, i));
    for (const vo_variant *const *variant = op->variants; *variant; variant++) {
        if (!vo_variant_serves(*variant, &test_context->device))
            continue;
        serving++;
        // A search may list configurations that then decline, and other GPUs than sm_90 lack the
        // clusters or the shared memory for some.
        const bool takes_all = !on_cuda() || test_context->device.compute_capability == 90;
        const int wanted =
            (*variant)->search || !takes_all ? 1 : count_configurations(op, *variant);
        if (count_exercised(*variant) < wanted) {
            print_error("%s: only %d of %d configurations ran\n", (*variant)->name,
                        count_exercised(*variant), wanted);
            incomplete++;
        }
    }
    assert_true(serving > 0);
    assert_int_equal(incomplete, 0);
}

int test_variants(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(roi_align_in_every_dtype_and_layout),
        cmocka_unit_test(roi_align_at_random),
    };
    const struct CMUnitTest last[] = {cmocka_unit_test(nothing_was_left_out)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    failures += sweep_norms();
    failures += sweep_gelu();
    failures += sweep_movement();
    failures += sweep_arg_reduce();
    failures += sweep_rgb();
    failures += sweep_upscale();
    failures += sweep_linear();
    failures += sweep_recurrent();
    return failures + run_for_each_operator(last, VO_COUNT(last));
}
