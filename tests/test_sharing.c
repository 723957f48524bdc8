// One plan among many threads, and one SKU among many thread counts.
#include "tests/callers.h"
#include "tests/specimens.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 8 };

static void threads_with_their_own_streams_get_the_serial_results(void **state) {
    const vo_operator *op = *state;
    for (const vo_variant *const *variant = op->variants; *variant; variant++) {
        if (!vo_variant_serves(*variant, &test_context->device))
            continue;
        visops_plan *found = plan_for_variant(op, *variant);
        call_from_threads(found, 4, 1, MIXED_STREAMS);
        visops_plan_release(found);
    }
}

static void run_backwards(void *calls, int32_t count, void (*task)(void *, int32_t),
                          void *argument) {
    ++*(int *)calls;
    while (count--)
        task(argument, count);
}

static void a_sku_gives_the_same_bits_on_any_threads(void **state) {
    if (on_cuda())
        skip();
    int calls = 0;
    visops_context_options options = test_options;
    options.threads = 7;
    options.parallel_for = run_backwards;
    options.parallel_for_user = &calls;
    visops_context *other;
    assert_ok(visops_context_create(&options, &other));
    const char *line;
    for (int i = 0; (line = specimen(*state, i)); i++) {
        visops_plan **plans = plan_all(line);
        vo_fixture fixture;
        assert_ok(vo_fixture_create(&test_context->device, &plans[0]->problem, 1, &fixture));
        assert_ok(vo_fixture_place_for_checking(&fixture));
        for (visops_plan **plan = plans; *plan; plan++) {
            visops_preference preference = VISOPS_PREFERENCE_INIT;
            visops_plan *pinned;
            preference.pin = visops_plan_sku(*plan)->text;
            assert_ok(visops_select(other, line, &preference, &pinned));
            void *ours = serial_result(&fixture, *plan), *theirs = serial_result(&fixture, pinned);
            assert_memory_equal(ours, theirs, output_bytes(&fixture));
            free(ours);
            free(theirs);
            visops_plan_release(pinned);
        }
        vo_fixture_destroy(&fixture);
        release_all(plans);
    }
    visops_context_release(other);
    assert_true(calls > 0);
}

static void *select_often(void *failures) {
    for (int rows = 1; rows <= 2000; rows++) {
        char line[64];
        vo_text text = VO_TEXT(line);
        vo_append(&text, "roi_align dtype=f32 n=1 c=8 h=8 w=8 rois=%d", rows);
        visops_plan *plan;
        *(int *)failures += visops_select(test_context, line, NULL, &plan) != VISOPS_OK ||
                            strcmp(visops_plan_choice(plan)->problem, line) != 0;
        visops_plan_release(plan);
    }
    return NULL;
}

static void threads_select_while_the_cache_turns_over(void **state) {
    (void)state;
    pthread_t threads[THREADS];
    int failures[THREADS] = {0};
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, select_often, &failures[i]), 0);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(failures[i], 0);
    }
}

int test_sharing(void) {
    const struct CMUnitTest each[] = {
        cmocka_unit_test(threads_with_their_own_streams_get_the_serial_results),
        cmocka_unit_test(a_sku_gives_the_same_bits_on_any_threads),
    };
    const struct CMUnitTest once[] = {cmocka_unit_test(threads_select_while_the_cache_turns_over)};
    const int failures = run_for_each_operator(each, VO_COUNT(each));
    return failures + cmocka_run_group_tests(once, NULL, NULL);
}
