// One plan among many threads, and one SKU among many thread counts.
#include "tests/specimens.h"

#include "tuner/verify.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 8, SAMPLES = 4096 };
#define PER_THREAD_STREAM ((void *)0x2) // cudaStreamPerThread

typedef struct caller {
    const visops_plan *plan;
    vo_fixture fixture;
    vo_bound_args bound;
    int calls;
    visops_status status;
    char error[256]; // messages belong to the thread
} caller;

static void *call_often(void *argument) {
    caller *c = argument;
    for (int i = 0; i < c->calls && c->status == VISOPS_OK; i++)
        c->status = visops_run(c->plan, &c->bound.args);
    snprintf(c->error, sizeof c->error, "%s", visops_last_error());
    return NULL;
}

static void *serial_result(const vo_fixture *fixture, const visops_plan *plan) {
    vo_finding finding;
    assert_ok(vo_verify(fixture, plan, &finding));
    assert_string_equal(finding.fault, "");
    return download_outputs(fixture);
}

static void share(const visops_plan *plan, int calls) {
    const vo_device_ops *ops = test_context->device.ops;
    caller callers[THREADS];
    pthread_t threads[THREADS];
    void *serial[THREADS];
    for (int i = 0; i < THREADS; i++) {
        caller *c = &callers[i];
        *c = (caller){.plan = plan, .calls = calls};
        assert_ok(
            vo_fixture_create(&test_context->device, &plan->problem, (uint64_t)i, &c->fixture));
        if (!i)
            assert_ok(vo_fixture_expect(&c->fixture, SAMPLES));
        assert_ok(vo_fixture_place_for_checking(&c->fixture));
        serial[i] = serial_result(&c->fixture, plan);
        vo_fixture_bind(&c->fixture, 0, NULL, &c->bound);
        c->bound.args.stream = PER_THREAD_STREAM;
        c->bound.args.workspace_size = visops_plan_workspace_size(plan);
        assert_ok(ops->allocate((int64_t)c->bound.args.workspace_size, &c->bound.args.workspace));
        for (int k = 0; k < plan->operand_count; k++)
            if (vo_is_output(&c->fixture, k))
                assert_ok(
                    ops->fill(c->bound.tensors[k].data, 0xff, vo_tensor_bytes(&plan->tensors[k])));
    }
    assert_ok(ops->finish());
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, call_often, &callers[i]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_ok(ops->finish());
    for (int i = 0; i < THREADS; i++) {
        if (callers[i].status != VISOPS_OK)
            fail_msg("%s\n%s", plan->sku.text, callers[i].error);
        void *result = download_outputs(&callers[i].fixture);
        assert_memory_equal(result, serial[i], output_bytes(&callers[i].fixture));
        free(result);
        free(serial[i]);
        ops->release(callers[i].bound.args.workspace);
        vo_fixture_destroy(&callers[i].fixture);
    }
}

static void threads_with_their_own_streams_get_the_serial_results(void **state) {
    const vo_operator *op = *state;
    for (const vo_variant *const *variant = op->variants; *variant; variant++) {
        if (!vo_variant_serves(*variant, &test_context->device))
            continue;
        visops_plan *found = plan_for_variant(op, *variant);
        share(found, 4);
        visops_plan_release(found);
    }
}

// Their blocks wait for each other, and each call wants most of the GPU. Were two calls to get a
// part of their blocks each, neither would end.
static void persistent_kernels_finish_side_by_side(void **state) {
    (void)state;
    static const char *const lines[] = {
        "gru dtype=f32 batch=132 seq=60 input=16 hidden=96 bidirectional=1",
        "gru dtype=f32 batch=64 seq=40 input=16 hidden=256 layers=2 bidirectional=1",
        "rnn dtype=bf16 batch=128 seq=40 input=16 hidden=512",
        "gru dtype=f16 batch=64 seq=30 input=16 hidden=1024",
        "group_norm dtype=f16 n=1 c=64 h=256 w=256 groups=2",
    };
    if (!on_cuda())
        skip();
    alarm(120); // a deadlock ends the suite
    for (int i = 0; i < VO_COUNT(lines); i++) {
        visops_plan **plans = plan_all(lines[i]);
        for (int k = 0; plans[k]; k++) {
            const char *name = plans[k]->sku.fields.variant;
            if (!is_first_of_its_variant(plans, k) || !strstr("block cluster grid", name))
                continue;
            print_message("%s: %s %s\n", lines[i], name, plans[k]->sku.fields.configuration);
            share(plans[k], 25);
        }
        release_all(plans);
    }
}

static int cancel_alarm(void **state) {
    (void)state;
    alarm(0);
    return 0;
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
    const struct CMUnitTest once[] = {
        cmocka_unit_test(threads_select_while_the_cache_turns_over),
        cmocka_unit_test_teardown(persistent_kernels_finish_side_by_side, cancel_alarm),
    };
    const int failures = run_for_each_operator(each, VO_COUNT(each));
    return failures + cmocka_run_group_tests(once, NULL, NULL);
}
