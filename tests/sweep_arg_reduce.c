// arg_reduce, in shapes that reach every variant.
#include "tests/sweeps.h"

static const char *const modes[] = {"max", "min"};
static const char *const indices[] = {"i64", "i32", "f32"};

static void check_shapes(const char *const *shapes, int count) {
    for (int i = 0; i < 2 * count; i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("arg_reduce %s mode=%s index=%s", shapes[i / 2],
                                          modes[i % 2], indices[i % 3])});
}

static void arg_reduce_along_rows(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "inner=1 outer=1000 reduced=1",   "inner=1 outer=3001 reduced=2",
        "inner=1 outer=2000 reduced=19",  "inner=1 outer=515 reduced=64",
        "inner=1 outer=101 reduced=167",  "inner=1 outer=70 reduced=1000 align=1",
        "inner=1 outer=33 reduced=1917",  "inner=1 outer=150 reduced=6625",
        "inner=1 outer=3 reduced=32768",  "inner=1 outer=5 reduced=70001 align=1",
        "inner=1 outer=1 reduced=262144", "inner=1 outer=1 reduced=3000017",
    };
    check_shapes(shapes, VO_COUNT(shapes));
}

static void arg_reduce_along_a_strided_axis(void **state) {
    (void)state;
    static const char *const shapes[] = {
        "outer=3 reduced=1 inner=100",    "outer=500 reduced=5 inner=2",
        "outer=40 reduced=301 inner=3",   "outer=2 reduced=70001 inner=3",
        "outer=1 reduced=70000 inner=8",  "outer=7 reduced=150 inner=33",
        "outer=2 reduced=1000 inner=64",  "outer=2 reduced=19 inner=1917 align=1",
        "outer=1 reduced=7 inner=16867",  "outer=2 reduced=19 inner=2048",
        "outer=1 reduced=150 inner=4096", "outer=1 reduced=2 inner=300001",
        "outer=1 reduced=2051 inner=167",
    };
    check_shapes(shapes, VO_COUNT(shapes));
}

int sweep_arg_reduce(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arg_reduce_along_rows),
        cmocka_unit_test(arg_reduce_along_a_strided_axis),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
