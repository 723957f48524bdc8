// conv_transpose2x2 and mask_upscale, at sizes around those of runs, tiles, chunks and blocks.
#include "tests/sweeps.h"

static const char *const layouts[] = {"nchw", "nhwc"};

static void check_in_both_layouts(const char *op, const char *keys) {
    for (int layout = 0; layout < VO_COUNT(layouts); layout++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("%s layout=%s math=tf32 %s", op, layouts[layout], keys)});
}

static void conv_transpose2x2_in_every_dtype_and_layout(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=2 c=128 h=6 w=16 out=64",
        "n=5 c=72 h=14 w=14 out=40 act=relu",
        "n=3 c=19 h=7 w=9 out=5 act=gelu",
        "n=2 c=136 h=4 w=5 out=104 act=silu",
        "n=1 c=24 h=2 w=301 out=8 act=gelu_tanh align=1",
        "n=1 c=1000 h=40 w=30 out=24", // more than a block's shared memory holds
        "n=3 c=8 h=120 w=100 out=8",   // several tiles for each block
        "n=3 c=37 h=24 w=50 out=1 act=silu",
        "n=2 c=9 h=21 w=31 out=4",
        "n=2 c=0 h=3 w=3 out=3 act=gelu",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_in_both_layouts("conv_transpose2x2", shapes[i]);
}

static void mask_upscale_in_every_dtype_and_layout(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "n=2 c=256 h=3 w=8",
        "n=2 c=256 h=4 w=10 masks=4 skips=1",
        "n=3 c=256 h=3 w=5 skips=1 eps=0.5",
        "n=3 c=256 h=2 w=3 masks=19",
        "n=2 c=256 h=1 w=7 masks=3 skips=1 align=1",
        "n=2 c=8 h=5 w=7",
        "n=1 c=40 h=2 w=301 skips=1",
        "n=2 c=72 h=6 w=6 masks=5 skips=1",
        "n=3 c=160 h=3 w=5 masks=6",
        "n=2 c=288 h=5 w=3 skips=1",
        "n=1 c=1048 h=1 w=3",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_in_both_layouts("mask_upscale", shapes[i]);
}

// Only here does a block take several tiles, and `staged` several batches.
static void mask_upscale_of_many_pixels(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    check_in_both_layouts("mask_upscale", "n=13 c=256 h=62 w=60 masks=3 skips=1");
    check_in_both_layouts("mask_upscale", "n=7 c=256 h=63 w=65");
}

int sweep_upscale(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(conv_transpose2x2_in_every_dtype_and_layout),
        cmocka_unit_test(mask_upscale_in_every_dtype_and_layout),
        cmocka_unit_test(mask_upscale_of_many_pixels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
