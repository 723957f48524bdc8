// Selecting, recording, running and releasing all at once, for ThreadSanitizer to watch. The
// kernels' tasks run on new threads, as the pool's caller may do them all before a worker wakes.
#include "tests/fake.h"
#include "tests/records.h"
#include "tests/specimens.h"

#include "tuner/verify.h"

#include <pthread.h>
#include <stdlib.h>

#define INDEX(name, weights) INDEX_OF_##name,
enum { VO_FOR_EACH_OPERATOR(INDEX) OPERATORS };
// The jobs are a tuned line, a range, two specimens of each operator, and NULL.
enum { TEAM = 3, CALLERS = 4, MAX_JOBS = 2 * OPERATORS + 3 };

typedef struct member {
    void (*task)(void *argument, int32_t index);
    void *argument;
    int32_t index;
} member;

static void *do_task(void *untyped) {
    const member *m = untyped;
    m->task(m->argument, m->index);
    return NULL;
}

static void run_on_new_threads(void *user, int32_t count, void (*task)(void *, int32_t),
                               void *argument) {
    atomic_fetch_add_explicit((atomic_int *)user, 1, memory_order_relaxed);
    pthread_t threads[TEAM];
    member members[TEAM];
    for (int i = 0; i < count; i++) {
        members[i] = (member){task, argument, i};
        if (pthread_create(&threads[i], NULL, do_task, &members[i]))
            abort();
    }
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static atomic_int teams_started, messages;

static void count_message(void *user, visops_log_level level, const char *message) {
    (void)user, (void)level, (void)message;
    atomic_fetch_add_explicit(&messages, 1, memory_order_relaxed);
}

static visops_context_options threaded_options(void) {
    visops_context_options options = test_options;
    options.threads = TEAM;
    options.parallel_for = run_on_new_threads;
    options.parallel_for_user = &teams_started;
    return options;
}

// Gives whether the plan kept its guarantee, on operands of this thread's own.
static bool runs_right(const visops_plan *plan) {
    vo_fixture fixture;
    vo_finding finding;
    const bool right =
        vo_fixture_create(plan->kernel.device, &plan->problem, 1, &fixture) == VISOPS_OK &&
        vo_fixture_expect(&fixture, 64) == VISOPS_OK &&
        vo_fixture_place_for_checking(&fixture) == VISOPS_OK &&
        vo_verify(&fixture, plan, &finding) == VISOPS_OK && !finding.fault[0];
    vo_fixture_destroy(&fixture);
    return right;
}

typedef struct caller {
    visops_context *context;
    const char *const *lines; // NULL ends the list
    pthread_barrier_t *all_selected;
    int failures, by_source[VISOPS_SOURCE_BORROWED + 1];
} caller;

// The last plan runs while the context is being released.
static void *select_and_run(void *untyped) {
    caller *c = untyped;
    visops_plan *last = NULL;
    for (const char *const *line = c->lines; *line; line++) {
        c->failures += last && !runs_right(last);
        visops_plan_release(last);
        if (visops_select(c->context, *line, NULL, &last) == VISOPS_OK)
            c->by_source[last->choice.source]++;
        else
            c->failures++;
    }
    pthread_barrier_wait(c->all_selected);
    c->failures += last && !runs_right(last);
    visops_plan_release(last);
    return NULL;
}

static void threads_select_record_and_run_on_one_context(void **state) {
    (void)state;
    const char *lines[MAX_JOBS] = {"gelu dtype=f32 count=4000"};
    int count = 1;
    lines[count++] = "resize_nearest2x dtype=f16 n=2 c=3 h=1..9 w=1..9";
    for (const vo_operator *const *op = vo_operators; *op; op++)
        for (int i = 0; i < 2 && specimen(*op, i); i++)
            lines[count++] = specimen(*op, i);

    visops_context_options options = threaded_options();
    vo_device device;
    const vo_line tuned = parse(lines[0]);
    assert_ok(vo_device_open(&options, &device));
    store_defaults(test_database_path, &tuned, 1, &device);
    options.databases = (const char *[]){test_database_path};
    options.database_count = 1;
    options.record = scratch_path("recorded.txt");
    options.cache_capacity = 3;
    visops_context *context;
    assert_ok(visops_context_create(&options, &context));

    pthread_barrier_t all_selected;
    pthread_t threads[CALLERS];
    caller callers[CALLERS];
    pthread_barrier_init(&all_selected, NULL, CALLERS + 1);
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (caller){context, lines, .all_selected = &all_selected};
        assert_int_equal(pthread_create(&threads[i], NULL, select_and_run, &callers[i]), 0);
    }
    visops_set_log_callback(count_message, NULL);
    pthread_barrier_wait(&all_selected);
    visops_context_release(context);
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(callers[i].failures, 0);
        assert_int_equal(callers[i].by_source[VISOPS_SOURCE_TUNED], 1);
        assert_int_equal(callers[i].by_source[VISOPS_SOURCE_BORROWED], 1);
    }
    visops_set_log_callback(NULL, NULL);
    pthread_barrier_destroy(&all_selected);
    assert_true(teams_started > 0 && messages > 0);
}

static void run_each_candidate(const char *line) {
    visops_plan **plans = plan_all(line);
    for (visops_plan **plan = plans; *plan; plan++)
        assert_true(runs_right(*plan));
    release_all(plans);
}

static void the_tasks_of_each_variant_keep_apart(void **state) {
    (void)state;
    const visops_context_options options = threaded_options();
    visops_context_release(test_context);
    assert_ok(visops_context_create(&options, &test_context));
    for (const vo_operator *const *op = vo_operators; *op; op++) {
        for (int i = 0; specimen(*op, i); i++)
            run_each_candidate(specimen(*op, i));
        for (const char *const *line = record_of(*op)->races; *line; line++)
            run_each_candidate(*line);
    }
}

int test_races(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(threads_select_record_and_run_on_one_context, use_new_database),
        cmocka_unit_test(the_tasks_of_each_variant_keep_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
