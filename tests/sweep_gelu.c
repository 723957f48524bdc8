// GELU, at counts around the sizes of vectors, blocks and tasks.
#include "tests/sweeps.h"

static const char *const forms[] = {"erf", "tanh"};

static void gelu_in_every_dtype_and_form(void **state) {
    (void)state;
    static const char *const counts[] = {"1", "4096", "16867", "32769 align=1", "1000003"};
    for (int form = 0; form < VO_COUNT(forms); form++)
        for (int i = 0; i < VO_COUNT(counts); i++)
            check_in_float_dtypes(
                &(kernel_case){.line = format("gelu form=%s count=%s", forms[form], counts[i])});
}

int sweep_gelu(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gelu_in_every_dtype_and_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
