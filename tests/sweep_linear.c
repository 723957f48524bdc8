// The linear layer, at sizes around those of packs, slices, tiles and clusters.
#include "tests/sweeps.h"

#include "kernels/common/activation.h"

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
    check_in_float_dtypes(&(kernel_case){.line = "linear rows=9001 in=70 out=1202 act=gelu"});
}

static void linear_at_random(void **state) {
    (void)state;
    vo_random random = {23};
    for (int i = 0; i < 30; i++) {
        const char *common = draw_common_keys(&random);
        int v[6];
        const int limits[VO_COUNT(v)] = {300, 600, 400, 2, 2, 5};
        for (int k = 0; k < VO_COUNT(v); k++)
            v[k] = k < 3 ? draw_size(&random, limits[k]) : draw(&random, 0, limits[k] - 1);
        check_random_line(format("linear %s rows=%d in=%d out=%d bias=%d clip=%d act=%s", common,
                                 v[0], v[1], v[2], v[3], v[4], vo_activation_names[v[5]]));
    }
}

int sweep_linear(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(linear_in_every_dtype),
        cmocka_unit_test(linear_of_many_tiles),
        cmocka_unit_test(linear_at_random),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
