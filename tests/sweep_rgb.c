// rgb_encode and rgb_decode, in shapes that reach every variant.
#include "tests/sweeps.h"

static const char *const encodings[] = {"unit", "symmetric"};
static const char *const operators[] = {"rgb_encode", "rgb_decode out=f32", "rgb_decode out=u8"};

// Encodings take turns; the `rgb` suite has every value in both.
static void check_factors(const char *op) {
    static const char *const shapes[] = {
        "factor=1 n=1 h=1 w=1",           "factor=1 n=3 h=16 w=224",  "factor=1 n=1 h=101 w=167",
        "factor=1 n=2 h=3 w=1917",        "factor=1 n=90 h=7 w=2",    "factor=2 n=2 h=8 w=640",
        "factor=2 n=3 h=34 w=10",         "factor=2 n=1 h=2 w=20002", "factor=3 n=2 h=6 w=1917",
        "factor=3 n=2 h=33 w=48 align=1", "factor=4 n=1 h=8 w=3840",  "factor=4 n=5 h=12 w=28",
        "factor=5 n=2 h=10 w=835",        "factor=5 n=7 h=5 w=5",     "factor=16 n=2 h=32 w=272",
        "factor=256 n=1 h=256 w=512",
    };
    for (int i = 0; i < VO_COUNT(shapes); i++)
        check_in_float_dtypes(
            &(kernel_case){.line = format("%s %s encoding=%s", op, shapes[i], encodings[i % 2])});
}

static void rgb_encode_by_every_factor(void **state) {
    (void)state;
    check_factors(operators[0]);
}

static void rgb_decode_to_floats_by_every_factor(void **state) {
    (void)state;
    check_factors(operators[1]);
}

static void rgb_decode_to_bytes_by_every_factor(void **state) {
    (void)state;
    check_factors(operators[2]);
}

int sweep_rgb(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rgb_encode_by_every_factor),
        cmocka_unit_test(rgb_decode_to_floats_by_every_factor),
        cmocka_unit_test(rgb_decode_to_bytes_by_every_factor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
