// Values at which a fast path must give way, and how close every variant then comes to the
// reference. The guarantee, a worst case, would allow more.
#include "tests/extremes.h"
#include "tests/records.h"

#include "core/dtype.h"

#include <math.h>
#include <stdlib.h>

static void apply(vo_fixture *fixture, const change *c) {
    const visops_tensor *t = &fixture->host[operand_named(fixture, c->operand)];
    for (int64_t i = c->only ? c->only - 1 : 0; i < (c->only ? c->only : vo_tensor_elements(t));
         i++)
        vo_store(t->dtype, t->data, i, vo_load(t->dtype, t->data, i) * c->times + c->plus);
}

// Of the first output, in the 2-norm. What is not finite must be the same.
static double relative_error(const vo_fixture *fixture, const void *outputs) {
    int operand = 0;
    while (!vo_is_output(fixture, operand))
        operand++;
    double errors = 0, values = 0;
    for (int64_t i = 0; i < fixture->expected_count[operand]; i++) {
        const vo_expected *e = &fixture->expected[operand][i];
        const double value = vo_load(fixture->host[operand].dtype, outputs, e->offset);
        if (!isfinite(value) || !isfinite(e->value)) {
            errors += value == e->value || (isnan(value) && isnan(e->value)) ? 0 : INFINITY;
            continue;
        }
        errors += (value - e->value) * (value - e->value);
        values += e->value * e->value;
    }
    return errors > 0 ? sqrt(errors / values) : 0;
}

static void assert_plans_within(double limit, const char *line, const change *changes,
                                visops_plan *const *plans) {
    const vo_problem problem = parse(line).problem;
    vo_fixture fixture;
    assert_ok(vo_fixture_create(&test_context->device, &problem, 1, &fixture));
    for (const change *c = changes; c->operand; c++)
        apply(&fixture, c);
    assert_ok(vo_fixture_expect(&fixture, 1 << 15));
    assert_ok(vo_fixture_place_for_checking(&fixture));
    int failures = 0;
    for (int i = 0; plans[i]; i++) {
        if (!is_first_of_its_variant(plans, i))
            continue;
        vo_bound_args bound;
        vo_fixture_bind(&fixture, 0, NULL, &bound);
        void *outputs = run_and_download(plans[i], &fixture, &bound);
        const double error = relative_error(&fixture, outputs);
        free(outputs);
        if (!(error <= limit)) {
            print_error("%s is %.2g off\n", plans[i]->sku.fields.variant, error);
            failures++;
        }
    }
    vo_fixture_destroy(&fixture);
    if (failures)
        fail_msg("%s: %d variants are further than %g", line, failures, limit);
}

void assert_within(double limit, const char *line, const change *changes) {
    visops_plan **plans = plan_all(line);
    assert_plans_within(limit, line, changes, plans);
    release_all(plans);
}

void assert_default_within(double limit, const char *line, const change *changes) {
    visops_plan *plans[2] = {NULL};
    assert_ok(visops_select(test_context, line, NULL, plans));
    assert_plans_within(limit, line, changes, plans);
    visops_plan_release(plans[0]);
}

int test_extremes(void) {
    int failures = 0;
    for (const vo_operator *const *op = vo_operators; *op; op++)
        failures += run_record_tests(record_of(*op)->extremes, *op);
    return failures;
}
