// Each CUDA variant's very first run in a process can be captured in a graph.
#include "tests/support.h"

#include "tuner/stopwatch.h"
#include "tuner/verify.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OUTPUT = 2, DECLINED = 3, NO_DEVICE = 77 };

static const char *const lines[] = {
    "roi_align dtype=f32 n=2 c=40 h=20 w=24 rois=30 sampling=2",
    "roi_align dtype=f16 layout=nhwc n=2 c=40 h=20 w=24 rois=30",
    "linear dtype=bf16 rows=100 in=1000 out=264",
};

// A stopwatch's first lap captures the calls and replays them.
static int replay_equals_direct_run(const visops_plan *plan) {
    vo_fixture fixture;
    vo_track track;
    vo_stopwatch watch;
    vo_finding finding;
    double seconds;
    assert_ok(vo_fixture_create(&test_context->device, &plan->problem, 1, &fixture));
    assert_ok(vo_fixture_expect(&fixture, 1000));
    assert_ok(vo_fixture_place_for_checking(&fixture));
    assert_ok(vo_track_open(&fixture, visops_plan_workspace_size(plan), &track));
    assert_ok(vo_stopwatch_open(&track, plan, INFINITY, &watch));
    assert_ok(vo_stopwatch_lap(&watch, &seconds));
    void *replayed = download(&fixture, 0, OUTPUT);
    assert_ok(vo_verify(&fixture, plan, &finding));
    void *direct = download(&fixture, 0, OUTPUT);
    const bool differs =
        memcmp(replayed, direct, (size_t)vo_tensor_bytes(&fixture.host[OUTPUT])) != 0;
    free(replayed);
    free(direct);
    return differs || finding.fault[0] ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int first_run(const char *line, const vo_variant *variant) {
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    if (visops_context_create(&test_options, &test_context) != VISOPS_OK)
        return NO_DEVICE;
    for (visops_plan **plan = variant ? plan_all(line) : NULL; plan && *plan; plan++)
        if ((*plan)->kernel.variant == variant)
            return replay_equals_direct_run(*plan);
    return DECLINED;
}

static int in_new_process(const char *line, const vo_variant *variant) {
    fflush(NULL);
    const pid_t child = fork();
    if (!child)
        _exit(first_run(line, variant));
    int status;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status)
                                                                    : EXIT_FAILURE;
}

static void replay_of_the_first_run_equals_a_direct_run(void **state) {
    (void)state;
    for (const vo_operator *const *op = vo_operators; *op; op++) {
        for (const vo_variant *const *variant = (*op)->variants; *variant; variant++) {
            int result = (*variant)->backend == VISOPS_BACKEND_CPU ? EXIT_SUCCESS : DECLINED;
            for (int i = 0; i < VO_COUNT(lines) && result == DECLINED; i++)
                if (parse(lines[i]).problem.op == *op)
                    result = in_new_process(lines[i], *variant);
            if (result != EXIT_SUCCESS)
                fail_msg("%s %s: exit status %d", (*op)->name, (*variant)->name, result);
        }
    }
}

int test_capture(void) {
    if (in_new_process(NULL, NULL) == NO_DEVICE)
        return NO_DEVICE;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replay_of_the_first_run_equals_a_direct_run)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
