// On these problems, another likely default measured much slower on Hopper.
#include "tests/support.h"

#include <string.h>

static const struct {
    const char *line, *variant, *knobs;
} expected[] = {
    {"resize_bilinear dtype=f16 layout=nhwc n=4 c=150 h=128 w=128 size=512x512", "lines", ""},
    {"resize_bilinear dtype=f16 layout=nhwc n=1 c=150 h=16 w=16 size=32x32", "columns", ""},
    {"resize_bilinear dtype=bf16 layout=nhwc n=2 c=768 h=33 w=43 size=129x171", "columns",
     "rows:16"},
    {"resize_bilinear dtype=bf16 n=256 c=3 h=65 w=65 size=40x40 antialias=1", "lines", ""},
    {"resize_bilinear dtype=f16 n=3 c=64 h=200 w=304 size=14x14 antialias=1", "lines", ""},
    {"resize_bilinear dtype=f16 n=64 c=256 h=7 w=7 size=14x14", "columns", ""},
    {"group_norm dtype=bf16 layout=nhwc n=256 c=96 h=20 w=20 groups=96", "cluster", "blocks:1,"},
    {"group_norm dtype=f32 layout=nhwc n=14 c=960 h=40 w=40 groups=960", "cluster", "blocks:4,"},
    {"layer_norm2d dtype=bf16 n=32 c=4 h=200 w=304", "columns", "threads:128,across:64"},
    {"conv_transpose2x2 dtype=bf16 layout=nhwc n=21 c=128 h=65 w=65 out=21", "gemm", ""},
    {"roi_align dtype=f16 layout=nhwc n=1 c=256 h=200 w=336 rois=50 scale=0.25", "pixels",
     "bands:4"},
    {"arg_reduce dtype=f16 outer=100 reduced=1203 inner=1", "rows", "lanes:256"},
    {"arg_reduce dtype=f16 outer=2000 reduced=21 inner=1", "rows", "lanes:16"},
    {"arg_reduce dtype=f16 outer=2 reduced=13 inner=16641", "columns", "lanes:8"},
    {"arg_reduce dtype=f32 outer=1 reduced=21 inner=50176", "columns", "lanes:4,batch:8"},
    {"linear dtype=bf16 rows=4888 in=1280 out=3420 bias=1", "wgmma", "rows:128,columns:192"},
};

static void defaults_avoid_kernels_that_measured_slow(void **state) {
    (void)state;
    const vo_device *device = &test_context->device;
    if (device->compute_capability != 90 || device->identity.units != 132)
        skip();
    for (int i = 0; i < (int)VO_COUNT(expected); i++) {
        visops_plan *plan;
        assert_ok(visops_select(test_context, expected[i].line, NULL, &plan));
        const visops_sku *sku = visops_plan_sku(plan);
        if (strcmp(sku->variant, expected[i].variant) != 0 ||
            !strstr(sku->configuration, expected[i].knobs))
            fail_msg("%s gets %s", expected[i].line, sku->text);
        visops_plan_release(plan);
    }
}

int test_defaults(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_avoid_kernels_that_measured_slow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
