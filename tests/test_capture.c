// A graph can capture each CUDA variant's very first run in a process, and a wide plan's first call
// of a size, which prepares a kernel and may load its code.
#include "tests/generators.h"
#include "tests/specimens.h"
#include "tests/wide.h"

#include "tuner/stopwatch.h"
#include "tuner/verify.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_VARIANTS = 64, WIDE_PLANS = 6, CALLS_OF_A_PLAN = 4 };

// A stopwatch's first lap captures the calls and replays them.
static int replay_equals_direct_run(const visops_plan *plan, const vo_problem *call) {
    vo_fixture fixture;
    vo_track track;
    vo_stopwatch watch;
    vo_finding finding;
    double seconds;
    assert_ok(vo_fixture_create(&test_context->device, call, 1, &fixture));
    assert_ok(vo_fixture_expect(&fixture, 1000));
    assert_ok(vo_fixture_place_for_checking(&fixture));
    assert_ok(vo_track_open(&fixture, visops_plan_workspace_size(plan), &track));
    assert_ok(vo_stopwatch_open(&track, plan, INFINITY, &watch));
    assert_ok(vo_stopwatch_lap(&watch, &seconds));
    void *replayed = download_outputs(&fixture);
    assert_ok(vo_verify(&fixture, plan, &finding));
    void *direct = download_outputs(&fixture);
    const bool differs = memcmp(replayed, direct, output_bytes(&fixture)) != 0;
    free(replayed);
    free(direct);
    vo_stopwatch_close(&watch);
    vo_track_close(&track);
    vo_fixture_destroy(&fixture);
    char key[VO_MAX_KEY];
    vo_print_key(call, key);
    if (differs || finding.fault[0])
        print_error("%s\ncalled as %s\n%s\n", plan->sku.text, key,
                    differs ? "the replay differs" : finding.fault);
    return differs || finding.fault[0] ? EXIT_FAILURE : EXIT_SUCCESS;
}

static pid_t start_process(const vo_operator *op, const vo_variant *variant) {
    const pid_t child = fork_with_context();
    if (child)
        return child;
    if (!vo_variant_serves(variant, &test_context->device))
        _exit(EXIT_SUCCESS);
    const visops_plan *plan = plan_for_variant(op, variant);
    _exit(replay_equals_direct_run(plan, &plan->problem));
}

// An operator's processes run side by side, since most of their time goes into starting CUDA.
static void replay_of_the_first_run_equals_a_direct_run(void **state) {
    const vo_operator *op = *state;
    pid_t children[MAX_VARIANTS];
    int count = 0, failures = 0;
    for (const vo_variant *const *variant = op->variants; *variant; variant++) {
        assert_true(count < MAX_VARIANTS);
        if ((*variant)->backend != VISOPS_BACKEND_CPU)
            children[count++] = start_process(op, *variant);
    }
    assert_true(count > 0);
    while (count--)
        failures += await_child(children[count]) != EXIT_SUCCESS;
    assert_int_equal(failures, 0);
}

static int capture_new_sizes(const vo_operator *op) {
    vo_random random = {1};
    for (int number = 0; number < WIDE_PLANS; number++) {
        const vo_line wide = widen(random_line(op, &random), true, 2, &random);
        visops_plan *plan = select_line(&wide, NULL);
        for (int i = 0; i < CALLS_OF_A_PLAN; i++) {
            const vo_line call = draw_call(&wide, &random);
            if (replay_equals_direct_run(plan, &call.problem) != EXIT_SUCCESS)
                return EXIT_FAILURE;
        }
        visops_plan_release(plan);
    }
    return EXIT_SUCCESS;
}

static void replay_of_a_new_size_equals_a_direct_run(void **state) {
    const pid_t child = fork_with_context();
    if (!child)
        _exit(capture_new_sizes(*state));
    assert_int_equal(await_child(child), EXIT_SUCCESS);
}

int test_capture(void) {
    if (!has_device())
        return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replay_of_the_first_run_equals_a_direct_run),
        cmocka_unit_test(replay_of_a_new_size_equals_a_direct_run),
    };
    return run_for_each_operator(tests, VO_COUNT(tests));
}
