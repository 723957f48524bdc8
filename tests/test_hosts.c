// Hosts that unload the library, fork, end their main thread, have small stacks, or change the
// floating-point mode.
#include "tests/hosts.h"
#include "tests/specimens.h"

#include <dlfcn.h>
#include <fenv.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { STATED_STACK = 64 << 10 };

#define LOAD(library, name)                                                                        \
    __typeof__(name) *loaded_##name;                                                               \
    assert_non_null(*(void **)&loaded_##name = dlsym(library, #name))

static void load_run_and_unload(bool releases) {
    char program[PATH_MAX] = "";
    skip_if(readlink("/proc/self/exe", program, sizeof program - 1) < 0, "there is no /proc");
    const char *path = format("%s/libvisops.so", dirname(program));
    const int hosts_threads = count_hosts_threads();
    void *library = dlopen(path, RTLD_NOW);
    assert_non_null(library);
    LOAD(library, visops_context_create);
    LOAD(library, visops_context_release);
    LOAD(library, visops_select);
    LOAD(library, visops_run);
    LOAD(library, visops_plan_release);

    const visops_context_options options = with_threads(2);
    visops_context *context;
    visops_plan *plan;
    assert_ok(loaded_visops_context_create(&options, &context));
    assert_ok(loaded_visops_select(context, GELU_LINE, NULL, &plan));
    assert_right_by(loaded_visops_run, plan);
    if (releases) {
        loaded_visops_plan_release(plan);
        loaded_visops_context_release(context);
    }
    assert_int_equal(dlclose(library), 0);
    assert_threads_at_most(hosts_threads);
}

static void exit_at_once(void) {}

static void unloading_leaves_no_thread_and_no_fork_handler(void) {
    for (int i = 0; i < 3; i++)
        load_run_and_unload(true);
    assert_child_does(exit_at_once);
}

static void unloading_ends_the_threads_of_a_leaked_context(void) {
    load_run_and_unload(false);
}

static visops_plan *shared_plan;

static void run_on_two_threads_of_a_new_context(void) {
    assert_right(plan_gelu(with_threads(2)));
    assert_int_equal(count_threads(), 2);
}

static void run_on_two_threads_of_the_shared_plan(void) {
    assert_right(shared_plan);
    assert_int_equal(count_threads(), 2);
    visops_plan_release(shared_plan);
    assert_threads_at_most(1);
}

static void a_child_has_threads_as_its_parent_had(void) {
    skip_forks_if_sanitized();
    shared_plan = plan_gelu(with_threads(2));
    assert_right(shared_plan);
    assert_child_does(run_on_two_threads_of_the_shared_plan);
    assert_child_does(run_on_two_threads_of_a_new_context);
    assert_right(shared_plan);
}

static void end_the_main_thread(void) {
    assert_right(plan_gelu(with_threads(3)));
    pthread_exit(NULL);
}

static void end_the_main_thread_of_a_child(void) {
    assert_right(shared_plan);
    pthread_exit(NULL);
}

static bool has_outlived_the_main_thread;

static void *outlive_the_main_thread(void *unused) {
    sleep(1);
    assert_int_equal(count_threads(), 4); // the main thread stays listed
    assert_right(shared_plan);
    has_outlived_the_main_thread = true;
    return unused;
}

static void run_at_exit(void) {
    assert_true(has_outlived_the_main_thread);
    assert_right(shared_plan);
    visops_plan_release(shared_plan);
}

static void end_the_main_thread_before_another(void) {
    assert_right(shared_plan);
    atexit(run_at_exit);
    start_thread(outlive_the_main_thread, NULL);
    pthread_exit(NULL);
}

static void the_process_ends_with_the_hosts_last_thread(void) {
    skip_if(IS_SANITIZED, "a sanitizer may have threads of its own");
    assert_child_does(end_the_main_thread);
    shared_plan = plan_gelu(with_threads(3));
    assert_child_does(end_the_main_thread_of_a_child);
    assert_child_does(end_the_main_thread_before_another);
}

static void empty_region(void *argument) {
    (void)argument;
}

static void a_child_works_after_its_parents_openmp_region(void) {
    skip_forks_if_sanitized();
    void *libgomp = dlopen("libgomp.so.1", RTLD_NOW | RTLD_GLOBAL);
    skip_if(!libgomp, "there is no libgomp");
    void (*parallel)(void (*region)(void *), void *argument, unsigned threads, unsigned flags);
    *(void **)&parallel = dlsym(libgomp, "GOMP_parallel");
    parallel(empty_region, NULL, 2, 0);
    assert_child_does(run_on_two_threads_of_a_new_context);
}

static atomic_bool is_over;
static visops_context_options shared_options;

static void select_gelu(int count) {
    char line[64];
    snprintf(line, sizeof line, "gelu dtype=f32 count=%d", count);
    visops_plan *plan;
    assert_ok(visops_select(test_context, line, NULL, &plan));
    visops_plan_release(plan);
}

static void *keep_selecting(void *kinds) {
    for (int i = 0; !is_over; i = (i + 1) % *(const int *)kinds)
        select_gelu(1 + i);
    return NULL;
}

static void *keep_creating_and_running(void *unused) {
    while (!is_over) {
        visops_plan *plan = plan_gelu(shared_options);
        assert_right(plan);
        visops_plan_release(plan);
    }
    return unused;
}

static void use_old_and_new_context(void) {
    select_gelu(1);
    select_gelu(5000);
    visops_context_release(test_context);
    visops_plan *plan = plan_gelu(shared_options);
    assert_right(plan);
    visops_plan_release(plan);
}

// A database in test_database_path, and a file to record in.
static visops_context_options with_files(int threads) {
    visops_context_options options = with_threads(threads);
    vo_device device;
    const vo_line tuned = parse(GELU_LINE);
    assert_ok(vo_device_open(&options, &device));
    store_defaults(test_database_path, &tuned, 1, &device);
    static const char *const databases[] = {test_database_path};
    static char record[PATH_MAX];
    snprintf(record, sizeof record, "%s.txt", test_database_path);
    options.databases = databases;
    options.database_count = 1;
    options.record = record;
    return options;
}

static void a_child_works_whatever_other_threads_were_doing(void) {
    skip_forks_if_sanitized();
    shared_options = with_files(2);
    shared_options.cache_capacity = 8;
    assert_ok(visops_context_create(&shared_options, &test_context));
    int all_cached = 1, none_cached = 100;
    const pthread_t threads[] = {start_thread(keep_selecting, &all_cached),
                                 start_thread(keep_selecting, &none_cached),
                                 start_thread(keep_creating_and_running, NULL)};
    for (int i = 0; i < 40; i++)
        assert_child_does(use_old_and_new_context);
    is_over = true;
    for (int i = 0; i < VO_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
}

static const char *volatile current_line = "creating a context";
static visops_plan **current_plans;

static void name_the_line(int signal) {
    const char *line = current_line;
    _exit(write(STDERR_FILENO, line, strlen(line)) < 0 ? EXIT_FAILURE : signal);
}

static void *enter_small_stack(void *untyped) {
    static char spare[1 << 17];
    const host *h = untyped;
    sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, NULL);
    h->body();
    return NULL;
}

// No frame can reach past the guard.
static void on_the_stated_stack(void (*body)(void)) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    skip_if(pthread_attr_setstacksize(&attributes, STATED_STACK), "no stack can be so small");
    pthread_attr_setguardsize(&attributes, 16 << 20);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, &attributes, enter_small_stack, &(host){body}), 0);
    pthread_join(thread, NULL);
}

static void create_context_if_possible(void) {
    const visops_status status = visops_context_create(&shared_options, &test_context);
    assert_true(status == VISOPS_OK || status == VISOPS_NO_DEVICE);
}

static void select_and_run_each_plan(void) {
    visops_plan *selected;
    assert_ok(visops_select(test_context, current_line, NULL, &selected));
    vo_fixture fixture;
    assert_ok(vo_fixture_create(&test_context->device, &selected->problem, 1, &fixture));
    assert_ok(vo_fixture_place_for_checking(&fixture));
    for (visops_plan **plan = current_plans; *plan; plan++) {
        vo_bound_args bound;
        vo_fixture_bind(&fixture, 0, NULL, &bound);
        bound.args.workspace_size = visops_plan_workspace_size(*plan);
        bound.args.workspace = malloc(bound.args.workspace_size + 1);
        // The deepest way into a kernel.
        assert_ok(visops_run_as_worker(*plan, &bound.args,
                                       &(visops_rendezvous)VISOPS_RENDEZVOUS_INIT, 0, 1));
        free(bound.args.workspace);
    }
    vo_fixture_destroy(&fixture);
    visops_plan_release(selected);
}

// Listing the candidates is the tuner's work, and takes more.
static void run_each_candidate(const char *line) {
    current_plans = plan_all(current_line = line);
    on_the_stated_stack(select_and_run_each_plan);
    release_all(current_plans);
}

// With one thread, the caller's stack holds every task.
static void the_stated_stack_is_enough(void) {
    skip_if(IS_SANITIZED, "a sanitizer enlarges the frames");
#ifndef __OPTIMIZE__
    skip_if(true, "the need is that of an optimised build");
#endif
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = name_the_line, .sa_flags = SA_ONSTACK},
              NULL);
    shared_options = with_files(1);
    for (vo_isa isa = 0; isa < VO_ISA_COUNT; isa++) {
        shared_options.isa = vo_isa_names[isa];
        on_the_stated_stack(create_context_if_possible);
        if (!test_context)
            break;
        for (const vo_operator *const *op = vo_operators; *op; op++)
            for (int i = 0; specimen(*op, i); i++)
                run_each_candidate(specimen(*op, i));
        run_each_candidate("layer_norm2d dtype=f32 n=1 c=2000 h=9 w=9");
        visops_context_release(test_context);
    }
}

static void flush_to_zero(void) {
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040);
#elif defined(__aarch64__)
    uint64_t fpcr;
    __asm__ volatile("mrs %0, fpcr" : "=r"(fpcr));
    __asm__ volatile("msr fpcr, %0" : : "r"(fpcr | 1 << 24));
#else
    skip_if(true, "the test cannot set this processor's mode");
#endif
}

static void round_upward(void) {
    fesetround(FE_UPWARD);
}

static void run_in_the_hosts_mode(void *user, int32_t count, void (*task)(void *, int32_t),
                                  void *argument) {
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(user);
    for (int32_t i = 0; i < count; i++)
        task(argument, i);
    fesetenv(&callers);
}

// On the caller, on older workers, on workers that inherit the mode, and on the engine's threads.
static void assert_same_bits_after(void (*set_mode)(void)) {
    const visops_plan *earlier = plan_gelu(with_threads(2));
    assert_right(earlier);
    set_mode();
    fenv_t mode;
    fegetenv(&mode);
    visops_context_options engines = with_threads(2);
    engines.parallel_for = run_in_the_hosts_mode;
    engines.parallel_for_user = &mode;
    assert_right(earlier);
    assert_right(plan_gelu(with_threads(1)));
    assert_right(plan_gelu(with_threads(8)));
    assert_right(plan_gelu(engines));
}

static void flushing_to_zero_changes_no_bit(void) {
    assert_same_bits_after(flush_to_zero);
    volatile float tiny = 0x1p-126F;
    tiny /= 2;
    assert_true(tiny == 0);
}

static void rounding_upward_changes_no_bit(void) {
    assert_same_bits_after(round_upward);
    volatile float one = 1;
    one += 0x1p-40F;
    assert_true(one > 1);
}

static void rounding_changes_no_number_of_a_line(void) {
    static const char line[] = "nms dtype=f32 boxes=10 iou=0.7";
    visops_plan *plans[2];
    for (int i = 0; i < VO_COUNT(plans); i++) {
        assert_ok(open_test_context());
        assert_ok(visops_select(test_context, line, NULL, &plans[i]));
        round_upward();
    }
    assert_memory_equal(&plans[0]->problem.desc, &plans[1]->problem.desc,
                        plans[0]->problem.desc.common.struct_size);
    assert_int_equal(fegetround(), FE_UPWARD);
}

int test_hosts(void) {
    const struct CMUnitTest tests[] = {
        HOST(unloading_leaves_no_thread_and_no_fork_handler),
        HOST(unloading_ends_the_threads_of_a_leaked_context),
        HOST(a_child_has_threads_as_its_parent_had),
        HOST(the_process_ends_with_the_hosts_last_thread),
        HOST(a_child_works_after_its_parents_openmp_region),
        HOST(a_child_works_whatever_other_threads_were_doing),
        HOST(the_stated_stack_is_enough),
        HOST(flushing_to_zero_changes_no_bit),
        HOST(rounding_upward_changes_no_bit),
        HOST(rounding_changes_no_number_of_a_line),
    };
    return cmocka_run_group_tests(tests, expect_from_one_thread, NULL);
}
