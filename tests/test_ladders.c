// Plans for many sizes, on every operator: right at each, within one workspace, and with the kernel
// that a plan for those very sizes would have.
#include "tests/generators.h"
#include "tests/specimens.h"
#include "tests/wide.h"
#include "tuner/verify.h"

#include <stdlib.h>

enum { PLANS = 12, CALLS_OF_A_PLAN = 3, DESCRIBED_PLANS = 40, DESCRIBED_CALLS = 40 };

static void check_call(const visops_plan *plan, const vo_line *call, uint64_t seed) {
    vo_fixture fixture;
    vo_finding finding;
    char text[VO_MAX_KEY];
    vo_print_canonical(call, text);
    assert_ok(vo_fixture_create(&test_context->device, &call->problem, seed, &fixture));
    assert_ok(vo_fixture_expect(&fixture, 512));
    assert_ok(vo_fixture_place_for_checking(&fixture));
    if (vo_verify(&fixture, plan, &finding) != VISOPS_OK)
        fail_msg("%s, called as %s: %s", plan->problem_text, text, visops_last_error());
    if (finding.fault[0])
        fail_msg("%s, called as %s: %s", plan->problem_text, text, finding.fault);
    vo_fixture_destroy(&fixture);
}

static void calls_of_any_size_meet_the_guarantee(void **state) {
    vo_random random = {1};
    for (int number = 0; number < PLANS; number++) {
        const vo_line wide = widen(random_line(*state, &random), number % 3, 2, &random);
        visops_plan *plan = select_line(&wide, NULL);
        for (int i = 0; i < CALLS_OF_A_PLAN; i++) {
            const vo_line call = draw_call(&wide, &random);
            check_call(plan, &call, vo_random_bits(&random));
        }
        visops_plan_release(plan);
    }
}

static bool exceeds_any_memory(const vo_problem *problem) {
    visops_tensor tensors[VO_MAX_OPERANDS];
    problem->op->describe(&problem->desc, tensors);
    double bytes = 0;
    for (int i = 0; i < vo_operand_count(problem->op); i++)
        bytes += (double)vo_tensor_bytes(&tensors[i]);
    return bytes > 1e12;
}

// Few sizes may need more than select has set aside, and those have a slower kernel, but have one.
static void extents_get_the_kernel_of_an_exact_plan(void **state) {
    vo_random random = {2};
    int calls = 0, others = 0;
    for (int number = 0; number < DESCRIBED_PLANS; number++) {
        const vo_line wide = widen(random_line(*state, &random), true, 60, &random);
        if (!wide.range.has_extents || exceeds_any_memory(&wide.problem))
            continue;
        visops_plan *plan = select_line(&wide, NULL);
        for (int i = 0; i < DESCRIBED_CALLS; i++, calls++) {
            const vo_line call = draw_call(&wide, &random);
            const visops_kernel_info info = kernel_for(plan, &call.problem);
            vo_line exact = parse(info.problem);
            exact.preference = wide.preference;
            exact.preference.backend = on_cuda() ? VISOPS_BACKEND_CUDA : VISOPS_BACKEND_CPU;
            visops_plan *own;
            assert_ok(vo_select(test_context, &exact, &own));
            if (strcmp(info.sku, own->sku.text) != 0 && others++ < 3)
                print_message("%s has %s for %s\n", plan->problem_text, info.sku, info.problem);
            visops_plan_release(own);
        }
        visops_plan_release(plan);
    }
    if (!calls)
        skip(); // all its other sizes are those of weights
    assert_in_range(others, 0, calls / 50);
}

static void counts_get_a_kernel_for_not_many_more(void **state) {
    vo_random random = {3};
    for (int number = 0; number < DESCRIBED_PLANS; number++) {
        const vo_line wide = widen(random_line(*state, &random), false, 200, &random);
        visops_plan *plan = select_line(&wide, NULL);
        const vo_steps *steps = &plan->ladder->steps;
        for (int i = 0; i < DESCRIBED_CALLS; i++) {
            const vo_line call = draw_call(&wide, &random);
            const vo_line prepared = parse(kernel_for(plan, &call.problem).problem);
            for (int k = 0; k < wide.range.count; k++) {
                const vo_live_size *size = &wide.range.sizes[k];
                const int64_t count = vo_size_in(&call.problem, size);
                // On CUDA, a step has no kernel if none packs the weights as the largest does.
                const int64_t most =
                    on_cuda() ? size->most : (wide.range.count > 1 ? 48 : 3) * count;
                assert_in_range(vo_size_in(&prepared.problem, size), count,
                                vo_max(most, steps->sizes[0][k]));
            }
        }
        visops_plan_release(plan);
    }
}

static void its_own_pin_gives_a_plan_the_same_kernels(void **state) {
    vo_random random = {4};
    for (int number = 0; number < PLANS; number++) {
        const vo_line wide = widen(random_line(*state, &random), number % 2, 30, &random);
        vo_line lenient = wide;
        lenient.preference.math = number / 2 % 2 ? VISOPS_MATH_TF32 : VISOPS_MATH_FULL;
        lenient.preference.deterministic = number / 4 % 2;
        visops_plan *plan = select_line(&lenient, NULL),
                    *again = select_line(&wide, visops_plan_pin(plan));
        assert_string_equal(visops_plan_pin(again), visops_plan_pin(plan));
        assert_int_equal(visops_plan_workspace_size(again), visops_plan_workspace_size(plan));
        for (int i = 0; i < DESCRIBED_CALLS; i++) {
            const vo_line call = draw_call(&wide, &random);
            const visops_kernel_info first = kernel_for(plan, &call.problem),
                                     second = kernel_for(again, &call.problem);
            assert_string_equal(first.sku, second.sku);
            assert_string_equal(first.problem, second.problem);
        }
        visops_plan_release(again);
        visops_plan_release(plan);
    }
}

int test_ladders(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_of_any_size_meet_the_guarantee),
        cmocka_unit_test(extents_get_the_kernel_of_an_exact_plan),
        cmocka_unit_test(counts_get_a_kernel_for_not_many_more),
        cmocka_unit_test(its_own_pin_gives_a_plan_the_same_kernels),
    };
    return run_for_each_operator(tests, VO_COUNT(tests));
}
