// On the records' `defaults`, another likely kernel measured much slower on Hopper.
#include "tests/records.h"
#include "tests/specimens.h"

static void defaults_avoid_kernels_that_measured_slow(void **state) {
    const vo_device *device = &test_context->device;
    if (device->compute_capability != 90 || device->identity.units != 132)
        skip();
    for (const default_case *c = record_of(*state)->defaults; c->line; c++) {
        visops_plan *plan;
        assert_ok(visops_select(test_context, c->line, NULL, &plan));
        const visops_sku *sku = visops_plan_sku(plan);
        if (strcmp(sku->variant, c->variant) != 0 || !strstr(sku->configuration, c->knobs))
            fail_msg("%s gets %s", c->line, sku->text);
        visops_plan_release(plan);
    }
}

int test_defaults(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_avoid_kernels_that_measured_slow),
    };
    return run_for_each_operator(tests, VO_COUNT(tests));
}
