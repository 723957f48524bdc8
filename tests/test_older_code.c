// A build for an older architecture on a later GPU, planned for as the GPU that it is.
#include "tests/specimens.h"

// This also shows that the other suites of this build run the older code paths.
static void clusters_are_declined(void **state) {
    (void)state;
    const vo_problem problem = parse("arg_reduce dtype=f32 outer=2 reduced=200003 inner=1").problem;
    const vo_request request = {&problem, &test_context->device, &vo_default_preference, NULL};
    vo_candidate candidates[VO_MAX_CANDIDATES];
    int declined = 0;
    for (int i = vo_list_candidates(&request, candidates); i-- > 0;) {
        if (strcmp(candidates[i].variant->name, "cluster") != 0)
            continue;
        vo_kernel kernel;
        assert_status(vo_prepare(&request, &candidates[i], &kernel), VISOPS_UNSUPPORTED,
                      "it needs code for sm_90");
        declined++;
    }
    assert_true(declined > 0);
}

// The sm_90a kernels are in every build, and may call on older code, as for packing their weights.
static void whatever_is_accepted_keeps_its_guarantee(void **state) {
    for (int i = 0; specimen(*state, i); i++)
        check_sparsely(specimen(*state, i));
}

int test_older_code(void) {
    if (!OLDER_CODE || visops_context_create(&test_options, &test_context) != VISOPS_OK)
        return EXIT_SKIPPED;
    const struct CMUnitTest once[] = {cmocka_unit_test(clusters_are_declined)};
    const struct CMUnitTest each[] = {cmocka_unit_test(whatever_is_accepted_keeps_its_guarantee)};
    const int failures = cmocka_run_group_tests(once, NULL, NULL);
    return failures + run_for_each_operator(each, VO_COUNT(each));
}
