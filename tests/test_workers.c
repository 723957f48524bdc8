// Calls that bring the engine's threads: by a parallel-for, or as workers with (index, count).
#include "tests/hosts.h"
#include "tests/specimens.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 4, MOST_WORKERS = 40 };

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

static void on_new_threads(int32_t count, void (*task)(void *, int32_t), void *argument) {
    pthread_t threads[MOST_WORKERS];
    member members[MOST_WORKERS];
    for (int32_t i = 0; i < count; i++) {
        members[i] = (member){task, argument, i};
        threads[i] = start_thread(do_task, &members[i]);
    }
    for (int32_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

// What an engine's parallel-for was asked for.
typedef struct tally {
    int phases, widest;
} tally;

static void threaded_for(void *user, int32_t count, void (*task)(void *, int32_t), void *argument) {
    tally *t = user;
    t->phases++;
    t->widest = (int)vo_max(t->widest, count);
    on_new_threads(count, task, argument);
}

static visops_threads threads_of(tally *t, int64_t count) {
    return (visops_threads){sizeof(visops_threads), threaded_for, t, count};
}

// Of the context's own, which also fills the fixtures.
static _Thread_local int context_phases;

static void context_for(void *user, int32_t count, void (*task)(void *, int32_t), void *argument) {
    context_phases++;
    visops_serial_for(user, count, task, argument);
}

// A plan's call, and the outputs that it gives on one thread.
typedef struct trial {
    const visops_plan *plan;
    vo_fixture fixture;
    vo_bound_args bound;
    void *expected;
} trial;

static void spoil_outputs(const trial *t) {
    for (int i = 0; i < t->fixture.operand_count; i++)
        if (vo_is_output(&t->fixture, i) && t->bound.tensors[i].data)
            memset(t->bound.tensors[i].data, 0xff, (size_t)vo_fixture_span(&t->fixture, i));
}

static void open_trial(const visops_plan *plan, trial *t) {
    t->plan = plan;
    assert_ok(vo_fixture_create(plan->kernel.device, &plan->problem, 1, &t->fixture));
    assert_ok(vo_fixture_place_for_checking(&t->fixture));
    vo_fixture_bind(&t->fixture, 0, NULL, &t->bound);
    t->bound.args.workspace_size = visops_plan_workspace_size(plan);
    t->bound.args.workspace = malloc(t->bound.args.workspace_size + 1);
    assert_ok(visops_run(plan, &t->bound.args));
    t->expected = download_outputs(&t->fixture);
    spoil_outputs(t);
}

static bool is_whole(const trial *t) {
    void *outputs = download_outputs(&t->fixture);
    const bool whole = !memcmp(outputs, t->expected, output_bytes(&t->fixture));
    free(outputs);
    return whole;
}

static void close_trial(trial *t) {
    free(t->expected);
    free(t->bound.args.workspace);
    vo_fixture_destroy(&t->fixture);
}

// One configuration of each variant, for each specimen.
static void for_each_trial(const vo_operator *op, void (*check)(trial *t, void *user), void *user) {
    for (int i = 0; specimen(op, i); i++) {
        visops_plan **plans = plan_all(specimen(op, i));
        for (int p = 0; plans[p]; p++) {
            if (!is_first_of_its_variant(plans, p))
                continue;
            trial t;
            open_trial(plans[p], &t);
            check(&t, user);
            close_trial(&t);
        }
        release_all(plans);
    }
}

static void pack_and_run(trial *t, const visops_threads *threads) {
    const uint64_t size = visops_plan_packed_size(t->plan);
    void *memory = malloc(size + 1);
    visops_packed packed = VISOPS_PACKED_INIT;
    assert_ok(visops_pack(t->plan, &t->bound.args, memory, size, &packed));
    vo_bound_args bound;
    vo_fixture_bind(&t->fixture, 0, &packed, &bound);
    bound.args.workspace = t->bound.args.workspace;
    bound.args.workspace_size = t->bound.args.workspace_size;
    bound.args.threads = threads;
    spoil_outputs(t);
    assert_ok(visops_run(t->plan, &bound.args));
    free(memory);
}

static void check_parallel_for(trial *t, void *user) {
    const visops_threads threads = threads_of(user, THREADS - 1);
    t->bound.args.threads = &threads;
    context_phases = 0;
    assert_ok(visops_run(t->plan, &t->bound.args));
    assert_true(is_whole(t));
    if (visops_plan_packed_size(t->plan)) {
        pack_and_run(t, &threads);
        assert_true(is_whole(t));
    }
    assert_int_equal(context_phases, 0);
}

static void a_calls_parallel_for_runs_and_packs_with_the_same_bits(void **state) {
    tally seen = {0};
    for_each_trial(*state, check_parallel_for, &seen);
    assert_in_range(seen.widest, 2, THREADS - 1);
}

// An engine that calls each worker, and what they found on their return.
typedef struct crew {
    trial *trial;
    visops_rendezvous rendezvous;
    int32_t count;
    unsigned lateness_us; // for each index
    const char *error;    // what the message must hold, if the call is to fail
    atomic_int satisfied;
} crew;

static void work(void *untyped, int32_t index) {
    crew *c = untyped;
    if (c->lateness_us)
        usleep(c->lateness_us * (unsigned)(c->count - 1 - index));
    const visops_status status = visops_run_as_worker(c->trial->plan, &c->trial->bound.args,
                                                      &c->rendezvous, index, c->count);
    c->satisfied += c->error
                        ? status == VISOPS_INVALID_ARGUMENT && strstr(visops_last_error(), c->error)
                        : status == VISOPS_OK && is_whole(c->trial);
}

static void in_turn(int32_t count, void (*task)(void *, int32_t), void *argument) {
    while (count--)
        task(argument, count);
}

static void call_crew(crew *c, __typeof__(in_turn) *engine, int32_t count, unsigned lateness_us) {
    c->count = count;
    c->lateness_us = lateness_us;
    c->satisfied = 0;
    spoil_outputs(c->trial);
    engine(count, work, c);
    assert_int_equal(c->satisfied, count);
}

static void check_workers(trial *t, void *user) {
    crew *c = user;
    c->trial = t;
    context_phases = 0;
    call_crew(c, in_turn, 3, 0);
    assert_int_equal(context_phases, 0);
    call_crew(c, on_new_threads, THREADS, 0);
    call_crew(c, on_new_threads, THREADS + 2, 200);
}

static void workers_return_to_whole_outputs_however_they_arrive(void **state) {
    crew c = {.rendezvous = VISOPS_RENDEZVOUS_INIT};
    for_each_trial(*state, check_workers, &c);
}

#define LINEAR_LINE "linear dtype=f32 rows=256 in=256 out=512"

static int open_linear(void **state) {
    visops_plan *plan;
    assert_ok(visops_select(test_context, LINEAR_LINE, NULL, &plan));
    open_trial(plan, *state = malloc(sizeof(trial)));
    return 0;
}

static int close_linear(void **state) {
    trial *t = *state;
    visops_plan *plan = (visops_plan *)t->plan;
    close_trial(t);
    visops_plan_release(plan);
    free(t);
    return 0;
}

static void the_count_and_the_contexts_count_both_bound_a_call(void **state) {
    trial *t = *state;
    const int widths[][2] = {{0, THREADS}, {1, 0}, {2, 2}, {1000, THREADS}};
    for (int i = 0; i < VO_COUNT(widths); i++) {
        tally seen = {0};
        const visops_threads threads = threads_of(&seen, widths[i][0]);
        t->bound.args.threads = &threads;
        spoil_outputs(t);
        assert_ok(visops_run(t->plan, &t->bound.args));
        assert_true(is_whole(t));
        assert_int_equal(seen.widest, widths[i][1]);
    }
}

static void a_count_alone_limits_the_contexts_threads_for_that_call(void **state) {
    trial *t = *state;
    visops_threads threads = VISOPS_THREADS_INIT;
    t->bound.args.threads = &threads;
    for (threads.count = 1; threads.count <= 2; threads.count++) {
        context_phases = 0;
        assert_ok(visops_run(t->plan, &t->bound.args));
        assert_int_equal(context_phases > 0, threads.count > 1);
    }
    t->bound.args.threads = NULL;
    context_phases = 0;
    assert_ok(visops_run(t->plan, &t->bound.args));
    assert_true(context_phases > 0 && is_whole(t));
}

static void bad_threads_are_refused(void **state) {
    trial *t = *state;
    const struct {
        visops_threads threads;
        const char *words;
    } cases[] = {
        {{0}, "threads has struct_size 0"},
        {{.struct_size = sizeof(visops_threads) + 8}, "from a later release"},
        {{sizeof(visops_threads), .count = -1}, "threads has the count -1"},
    };
    for (int i = 0; i < VO_COUNT(cases); i++) {
        visops_packed packed = VISOPS_PACKED_INIT;
        t->bound.args.threads = &cases[i].threads;
        assert_invalid(visops_can_implement(t->plan, &t->bound.args), cases[i].words);
        assert_invalid(visops_run(t->plan, &t->bound.args), cases[i].words);
        assert_invalid(visops_pack(t->plan, &t->bound.args, NULL, 0, &packed), cases[i].words);
    }
}

static void typed_arguments_bring_threads_too(void **state) {
    trial *t = *state;
    tally seen = {0};
    const visops_threads threads = threads_of(&seen, 2);
    visops_linear_args args = VISOPS_LINEAR_ARGS_INIT;
    args.workspace = t->bound.args.workspace;
    args.workspace_size = t->bound.args.workspace_size;
    args.input = t->bound.pointers[operand_named(&t->fixture, "input")];
    args.weight = t->bound.pointers[operand_named(&t->fixture, "weight")];
    args.output = t->bound.pointers[operand_named(&t->fixture, "output")];
    args.threads = &threads;
    assert_ok(visops_linear_run(t->plan, &args));
    assert_true(seen.widest == 2 && is_whole(t));
}

static void weigh_heap(void *bytes, int32_t count, void (*task)(void *, int32_t), void *argument) {
    visops_serial_for(NULL, count, task, argument);
    *(size_t *)bytes = heap_bytes();
}

static void bringing_threads_allocates_nothing(void **state) {
    trial *t = *state;
    size_t during = SIZE_MAX;
    t->bound.args.threads = &(visops_threads){sizeof(visops_threads), weigh_heap, &during, 0};
    const size_t before = heap_bytes();
    assert_ok(visops_run(t->plan, &t->bound.args));
    assert_int_equal(during, before);
}

static void call_with_own_threads(void *plan, int32_t index) {
    trial t;
    open_trial(plan, &t);
    for (int call = 0; call < 3; call++) {
        tally seen = {0};
        const visops_threads threads = threads_of(&seen, 2 + index);
        t.bound.args.threads = &threads;
        visops_plan_retain(plan);
        assert_ok(visops_run(plan, &t.bound.args));
        visops_plan_release(plan);
        assert_true(seen.widest == 2 + index && is_whole(&t));
    }
    close_trial(&t);
}

static void callers_that_share_a_plan_keep_to_their_own_threads(void **state) {
    on_new_threads(THREADS - 1, call_with_own_threads, (void *)((trial *)*state)->plan);
}

static void every_worker_learns_of_a_failure_and_the_next_call_works(void **state) {
    trial *t = *state;
    crew c = {t, VISOPS_RENDEZVOUS_INIT, .error = "workspace has 0 bytes"};
    t->bound.args.workspace_size = 0;
    call_crew(&c, on_new_threads, MOST_WORKERS, 0);
    call_crew(&c, in_turn, VISOPS_MAX_WORKERS, 0);
    t->bound.args.workspace_size = visops_plan_workspace_size(t->plan);
    t->bound.args.threads = &(visops_threads)VISOPS_THREADS_INIT;
    c.error = "args has threads";
    call_crew(&c, on_new_threads, 2, 0);
    t->bound.args.threads = NULL;
    c.error = NULL;
    call_crew(&c, on_new_threads, MOST_WORKERS, 0);
}

static void bad_workers_are_refused(void **state) {
    const trial *t = *state;
    const visops_args *args = &t->bound.args;
    visops_rendezvous r = VISOPS_RENDEZVOUS_INIT, unset = {0};
    assert_invalid(visops_run_as_worker(t->plan, args, NULL, 0, 1), "VISOPS_RENDEZVOUS_INIT");
    assert_invalid(visops_run_as_worker(t->plan, args, &unset, 0, 1), "VISOPS_RENDEZVOUS_INIT");
    assert_invalid(visops_run_as_worker(t->plan, args, &r, 0, 0), "count is 0");
    assert_invalid(visops_run_as_worker(t->plan, args, &r, 0, 1025), "from 1 to 1024");
    assert_invalid(visops_run_as_worker(t->plan, args, &r, -1, 2), "index is -1");
    assert_invalid(visops_run_as_worker(t->plan, args, &r, 2, 2), "index is 2");
    assert_invalid(visops_run_as_worker(NULL, args, &r, 0, 1), "the plan is NULL");
    assert_invalid(visops_run_as_worker(t->plan, NULL, &r, 0, 1), "args is NULL");
    assert_ok(visops_run_as_worker(t->plan, args, &r, 0, 2));
    assert_invalid(visops_run_as_worker(t->plan, args, &r, 2, 3), "in a call of 2 workers");
    assert_invalid(visops_run_as_worker(t->plan, args, &r, 1, 3), "in a call of 2 workers");
    for (int32_t index = 0; index < 3; index++)
        assert_ok(visops_run_as_worker(t->plan, args, &r, index, 3));
}

// These stand in for a kernel, in `play`.
static pthread_barrier_t meeting;
static int calls_run;

static void meet(const void *argument, int64_t index, int worker) {
    (void)argument, (void)index, (void)worker;
    pthread_barrier_wait(&meeting);
}

// Each task waits until all have begun, so none can do another's. In the pauses, workers fall
// asleep.
static visops_status run_meetings(const vo_kernel *kernel, const vo_call *call) {
    (void)call;
    for (unsigned pause = 0; pause < 2000; pause += 100) {
        vo_parallel(kernel->device, THREADS, THREADS, meet, NULL);
        usleep(pause);
    }
    return VISOPS_OK;
}

static visops_status run_pause(const vo_kernel *kernel, const vo_call *call) {
    (void)kernel, (void)call;
    usleep(300000);
    return VISOPS_OK;
}

// Every third call fails, and says which it is.
static visops_status run_count(const vo_kernel *kernel, const vo_call *call) {
    (void)kernel, (void)call;
    const int number = calls_run++;
    return number % 3 ? VISOPS_OK : vo_fail(VISOPS_DEVICE_ERROR, "%d", number);
}

enum { CALLS = 300 };

typedef struct script {
    const trial *trial;
    visops_rendezvous rendezvous;
    int32_t count;
} script;

static void play(const trial *t, __typeof__(run_count) *run, int32_t count,
                 void (*part)(void *s, int32_t index)) {
    vo_kernel *kernel = largest_kernel(t->plan);
    const vo_variant *real = kernel->variant;
    kernel->variant = &(vo_variant){.run = run};
    on_new_threads(count, part, &(script){t, VISOPS_RENDEZVOUS_INIT, count});
    kernel->variant = real;
}

static visops_status attend(script *s, int32_t index) {
    return visops_run_as_worker(s->trial->plan, &s->trial->bound.args, &s->rendezvous, index,
                                s->count);
}

static void attend_once(void *s, int32_t index) {
    assert_ok(attend(s, index));
}

static void attend_all(void *s, int32_t index) {
    for (int call = 0; call < CALLS; call++) {
        assert_int_equal(attend(s, index), call % 3 ? VISOPS_OK : VISOPS_DEVICE_ERROR);
        if (call % 3 == 0)
            assert_int_equal(strtol(visops_last_error(), NULL, 10), call);
        if (call % 100 == index)
            usleep(2000);
    }
}

static void all_workers_help_in_every_phase(void **state) {
    pthread_barrier_init(&meeting, NULL, THREADS);
    play(*state, run_meetings, THREADS, attend_once);
    play(*state, run_meetings, THREADS + 3, attend_once);
    pthread_barrier_destroy(&meeting);
}

static void calls_follow_each_other_without_a_barrier(void **state) {
    const int32_t counts[] = {1, 2, MOST_WORKERS};
    for (int i = 0; i < VO_COUNT(counts); i++) {
        calls_run = 0;
        play(*state, run_count, counts[i], attend_all);
        assert_int_equal(calls_run, CALLS);
    }
}

static void attend_cheaply(void *s, int32_t index) {
    struct timespec before, after;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &before);
    assert_ok(attend(s, index));
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &after);
    const int64_t used_ms =
        (after.tv_sec - before.tv_sec) * 1000 + (after.tv_nsec - before.tv_nsec) / 1000000;
    assert_true(used_ms < 50);
}

static void workers_that_wait_leave_their_cpus(void **state) {
    play(*state, run_pause, 2, attend_cheaply);
}

static void a_context_with_the_serial_for_starts_no_threads(void **state) {
    (void)state;
    const int hosts_threads = count_hosts_threads();
    visops_context_options options = with_threads(16);
    options.parallel_for = visops_serial_for;
    visops_plan *plan = plan_gelu(options);
    trial t;
    open_trial(plan, &t);
    assert_threads_at_most(hosts_threads);
    tally seen = {0};
    const visops_threads threads = threads_of(&seen, 0);
    t.bound.args.threads = &threads;
    assert_ok(visops_run(plan, &t.bound.args));
    assert_true(seen.widest == 16 && is_whole(&t));
    close_trial(&t);
    visops_plan_release(plan);
}

#define ON_LINEAR(test) cmocka_unit_test_setup_teardown(test, open_linear, close_linear)

int test_workers(void) {
    visops_context_options options = with_threads(THREADS);
    options.parallel_for = context_for;
    visops_context_release(test_context);
    assert_ok(visops_context_create(&options, &test_context));
    setenv("CMOCKA_TEST_ABORT", "1", 1); // assertions also fail on other threads
    const struct CMUnitTest each[] = {
        cmocka_unit_test(a_calls_parallel_for_runs_and_packs_with_the_same_bits),
        cmocka_unit_test(workers_return_to_whole_outputs_however_they_arrive),
    };
    const struct CMUnitTest once[] = {
        ON_LINEAR(the_count_and_the_contexts_count_both_bound_a_call),
        ON_LINEAR(a_count_alone_limits_the_contexts_threads_for_that_call),
        ON_LINEAR(bad_threads_are_refused),
        ON_LINEAR(typed_arguments_bring_threads_too),
        ON_LINEAR(bringing_threads_allocates_nothing),
        ON_LINEAR(callers_that_share_a_plan_keep_to_their_own_threads),
        ON_LINEAR(every_worker_learns_of_a_failure_and_the_next_call_works),
        ON_LINEAR(bad_workers_are_refused),
        ON_LINEAR(all_workers_help_in_every_phase),
        ON_LINEAR(calls_follow_each_other_without_a_barrier),
        ON_LINEAR(workers_that_wait_leave_their_cpus),
        cmocka_unit_test(a_context_with_the_serial_for_starts_no_threads),
    };
    const int failures = cmocka_run_group_tests(once, NULL, NULL);
    return failures + run_for_each_operator(each, VO_COUNT(each));
}
