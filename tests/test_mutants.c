// The verifier, as the tuner runs it, rejects kernels that are a little wrong: at real sizes and in
// 16 bits, where rounding hides the most. A right kernel on changed inputs stands for a wrong one.
#include "tests/records.h"
#include "tests/specimens.h"

#include "core/dtype.h"
#include "tuner/verify.h"

#include <stdio.h>
#include <stdlib.h>

enum { CHECKED_ELEMENTS = 1 << 14 };

static bool is_rejected(vo_fixture *fixture, const visops_plan *plan) {
    vo_finding finding;
    assert_ok(vo_verify(fixture, plan, &finding));
    return finding.fault[0];
}

static void upload(const vo_fixture *fixture, int operand, const void *data) {
    assert_ok(vo_fixture_write(fixture, operand, data));
}

static bool omission_is_rejected(vo_fixture *fixture, const visops_plan *plan, omission o) {
    const int operand = operand_named(fixture, o.operand);
    const visops_tensor *t = &fixture->host[operand];
    void *changed = download(fixture, 0, operand);
    assert_true(o.axis < t->rank);
    for (int64_t i = 0; i < vo_tensor_elements(t); i++)
        if (o.axis == WHOLE || i / t->strides[o.axis] % t->shape[o.axis] == t->shape[o.axis] - 1)
            vo_store(t->dtype, changed, i, 0);
    upload(fixture, operand, changed);
    const bool rejected = is_rejected(fixture, plan);
    upload(fixture, operand, t->data);
    free(changed);
    return rejected;
}

static void divide_expected(vo_fixture *fixture, double gain) {
    for (int i = 0; i < fixture->operand_count; i++)
        for (int64_t k = 0; k < fixture->expected_count[i]; k++)
            fixture->expected[i][k].value /= gain;
}

static int count_survivors(const char *line, const omission *omissions) {
    const vo_problem problem = parse(line).problem;
    visops_plan **plans = plan_all(line);
    vo_fixture fixture;
    assert_ok(vo_fixture_create(&test_context->device, &problem, 1, &fixture));
    assert_ok(vo_fixture_expect(&fixture, CHECKED_ELEMENTS));
    assert_ok(vo_fixture_place_for_checking(&fixture));
    assert_false(is_rejected(&fixture, plans[0]));
    int survivors = 0;
    for (const omission *o = omissions; o->operand; o++) {
        if (omission_is_rejected(&fixture, plans[0], *o))
            continue;
        print_error("%s passes without %s%s\n", line, o->axis == WHOLE ? "" : "the last of ",
                    o->operand);
        survivors++;
    }
    // To 1% too large, and from there to 1% too small.
    for (int step = 0; step < 2; step++) {
        divide_expected(&fixture, step ? 0.99 / 1.01 : 1.01);
        if (is_rejected(&fixture, plans[0]))
            continue;
        print_error("%s passes when 1%% too %s\n", line, step ? "small" : "large");
        survivors++;
    }
    vo_fixture_destroy(&fixture);
    release_all(plans);
    return survivors;
}

static void no_mutant_survives(void **state) {
    const vo_operator *op = *state;
    int survivors = 0;
    for (const mutant_case *c = record_of(op)->mutants; c->line; c++) {
        const bool has_dtype = strstr(c->line, "dtype=");
        for (int bf16 = 0; bf16 < 2 - has_dtype; bf16++) {
            char line[VO_MAX_KEY];
            snprintf(line, sizeof line, "%s%s", c->line,
                     has_dtype ? ""
                     : bf16    ? " dtype=bf16"
                               : " dtype=f16");
            assert_ptr_equal(parse(line).problem.op, op);
            survivors += count_survivors(line, c->omissions);
        }
    }
    assert_int_equal(survivors, 0);
}

int test_mutants(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_mutant_survives)};
    return run_for_each_operator(tests, VO_COUNT(tests));
}
