// The linear layer, at sizes around those of packs, slices, tiles and clusters.
#include "tests/sweeps.h"

static void linear_in_every_dtype(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "rows=130 in=264 out=136",
        "rows=270 in=456 out=520 bias=1 clip=1",
        "rows=37 in=801 out=45 bias=1 clip=1 act=gelu",
        "rows=66 in=256 out=300 bias=1 act=silu",
        "rows=19 in=200 out=74 clip=1 act=relu",
        "rows=1 in=64 out=600 act=gelu_tanh",
        "rows=500 in=24 out=40 bias=1 clip=1 align=1",
        "rows=70 in=128 out=96 bias=1 math=tf32 deterministic=0",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_in_float_dtypes(&(kernel_case){.line = format("linear %s", shapes[i])});
}

// Only here does a block take several tiles and bands, and `cublaslt` several batches.
static void linear_of_many_tiles(void **state) {
    (void)state;
    if (!on_cuda())
        skip();
    check_in_float_dtypes(&(kernel_case){.line = "linear rows=2100 in=200 out=4616 bias=1 clip=1"});
    check_line("linear dtype=f32 rows=1300 in=352 out=4200 bias=1 clip=1");
    check_in_float_dtypes(&(kernel_case){.line = "linear rows=9001 in=70 out=1202 act=gelu"});
}

int sweep_linear(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(linear_in_every_dtype),
        cmocka_unit_test(linear_of_many_tiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
