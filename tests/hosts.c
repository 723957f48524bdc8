#include "tests/hosts.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { COUNT = 1 << 20, PATIENCE_SECONDS = 60 };

void skip_if(bool condition, const char *reason) {
    if (!condition)
        return;
    fprintf(stderr, "skipped: %s\n", reason);
    _exit(EXIT_SKIPPED);
}

void skip_forks_if_sanitized(void) {
    skip_if(IS_SANITIZED, "a sanitizer's runtime does not survive a fork among threads");
}

static pid_t start_child(void (*body)(void), unsigned seconds) {
    const pid_t child = fork();
    if (child)
        return child;
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    signal(SIGSEGV, SIG_DFL);
    // No thread may be left that takes SIGALRM.
    timer_t timer;
    timer_create(CLOCK_MONOTONIC,
                 &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = seconds}, NULL);
    body();
    _exit(EXIT_SUCCESS);
}

void assert_child_does(void (*body)(void)) {
    assert_int_equal(await_child(start_child(body, PATIENCE_SECONDS)), EXIT_SUCCESS);
}

pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, body, argument), 0);
    return thread;
}

static void *do_nothing(void *argument) {
    return argument;
}

int count_threads(void) {
    DIR *folder = opendir("/proc/self/task");
    skip_if(!folder, "there is no /proc");
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

// A thread stays listed for a moment after it has been joined.
void assert_threads_at_most(int most) {
    for (int i = 0; i < 5000 && count_threads() > most; i++)
        usleep(1000);
    assert_in_range(count_threads(), 1, most);
}

// ThreadSanitizer starts a thread of its own with the program's first.
int count_hosts_threads(void) {
    pthread_join(start_thread(do_nothing, NULL), NULL);
    usleep(100000);
    return count_threads();
}

visops_context_options with_threads(int threads) {
    visops_context_options options = test_options;
    options.threads = threads;
    return options;
}

visops_plan *plan_gelu(visops_context_options options) {
    visops_context *context;
    visops_plan *plan;
    assert_ok(visops_context_create(&options, &context));
    assert_ok(visops_select(context, GELU_LINE, NULL, &plan));
    visops_context_release(context);
    return plan;
}

// From -14 to 14: the lower tail's results are subnormal.
static _Alignas(64) float input[COUNT], expected[COUNT];

static void run_gelu(__typeof__(visops_run) *run, const visops_plan *plan, float *output) {
    const visops_tensor x = visops_vector(input, VISOPS_F32, COUNT);
    const visops_tensor y = visops_vector(output, VISOPS_F32, COUNT);
    visops_args args = VISOPS_ARGS_INIT;
    args.tensors = (const visops_tensor *[]){&x, &y};
    args.tensor_count = 2;
    assert_ok(run(plan, &args));
}

void assert_right_by(__typeof__(visops_run) *run, const visops_plan *plan) {
    void *output = calloc(COUNT, sizeof(float));
    run_gelu(run, plan, output);
    assert_int_equal(memcmp(output, (const void *)expected, sizeof expected), 0);
    free(output);
}

void assert_right(const visops_plan *plan) {
    assert_right_by(visops_run, plan);
}

int expect_from_one_thread(void **state) {
    (void)state;
    for (int i = 0; i < COUNT; i++)
        input[i] = 28.0F * (float)i / COUNT - 14;
    visops_plan *plan = plan_gelu(with_threads(1));
    run_gelu(visops_run, plan, expected);
    visops_plan_release(plan);
    return unsetenv("OMP_NUM_THREADS") | unsetenv("OMP_THREAD_LIMIT");
}

void run_host(void **state) {
    fflush(NULL);
    const int status = await_child(start_child(((host *)*state)->body, 5 * PATIENCE_SECONDS));
    if (status == EXIT_SKIPPED)
        skip();
    assert_int_equal(status, EXIT_SUCCESS);
}
