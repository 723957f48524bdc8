// The operators' typed entry points, as an engine calls them.
#include "tests/records.h"
#include "tests/typed.h"

#include <math.h>

char typed_workspace[TYPED_WORKSPACE_BYTES];

void assert_floats(const float *got, const float *wanted, int count) {
    for (int i = 0; i < count; i++)
        if (!(fabsf(got[i] - wanted[i]) <= 1e-4F))
            fail_msg("element %d is %.9g, expected %.9g", i, got[i], wanted[i]);
}

int test_typed(void) {
    int failures = 0;
    for (const vo_operator *const *op = vo_operators; *op; op++)
        failures += run_record_tests(record_of(*op)->typed, *op);
    return failures;
}
