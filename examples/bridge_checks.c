#include "bridge_checks.h"

#include <glob.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

void fill_randomly(float *values, int64_t count, uint32_t seed) {
    for (int64_t i = 0; i < count; i++) {
        seed = seed * 1664525 + 1013904223;
        values[i] = (float)(seed >> 8) * 0x1p-23F - 1;
    }
}

void check_close(const float *got, const float *expected, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!(fabsf(got[i] - expected[i]) <= 2e-5F * (1 + fabsf(expected[i]))))
            fail("element %ld is %g, and the host's own is %g", (long)i, got[i], expected[i]);
}

void check_message(const char *message, const char *words) {
    if (!message || !strstr(message, words))
        fail("expected an error with '%s', and got '%s'", words, message ? message : "none");
}

typedef struct runner {
    void (*body)(void *argument, int index);
    void *argument;
    int index;
    pthread_t thread;
} runner;

static void *run_body(void *untyped) {
    const runner *r = untyped;
    r->body(r->argument, r->index);
    return NULL;
}

void run_concurrently(void (*body)(void *argument, int index), void *argument) {
    runner runners[TEST_THREADS];
    for (int i = 0; i < TEST_THREADS; i++) {
        runners[i] = (runner){.body = body, .argument = argument, .index = i};
        check(!pthread_create(&runners[i].thread, NULL, run_body, &runners[i]));
    }
    for (int i = 0; i < TEST_THREADS; i++)
        pthread_join(runners[i].thread, NULL);
}

static void sleep_ms(long milliseconds) {
    nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000}, NULL);
}

static struct {
    void *memory;
    size_t bytes;
    atomic_int writers;
    struct sigaction previous;
} watch;

// A thread comes here once, as the memory is open when it leaves.
static void await_writers(int signal, siginfo_t *fault, void *unused) {
    (void)unused;
    if ((uintptr_t)fault->si_addr - (uintptr_t)watch.memory >= watch.bytes) {
        sigaction(signal, &watch.previous, NULL);
        return;
    }
    watch.writers++;
    for (int waited = 0; waited < 20000 && watch.writers < 2; waited++)
        sleep_ms(1);
    mprotect(watch.memory, watch.bytes, PROT_READ | PROT_WRITE);
}

float *watch_writers(size_t bytes) {
    watch.memory = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    watch.bytes = bytes;
    watch.writers = 0;
    check(watch.memory != MAP_FAILED);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = await_writers, .sa_flags = SA_SIGINFO},
              &watch.previous);
    return watch.memory;
}

void check_hosts_threads_wrote(void) {
    sigaction(SIGSEGV, &watch.previous, NULL);
    munmap(watch.memory, watch.bytes);
    check(watch.writers >= 2);
    glob_t threads;
    check(!glob("/proc/self/task/*/comm", 0, NULL, &threads));
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char name[32] = "";
        FILE *file = fopen(threads.gl_pathv[i], "r");
        if (!file)
            continue; // it has ended
        check(!fgets(name, sizeof name, file) || strcmp(name, "visops\n") != 0);
        fclose(file);
    }
    globfree(&threads);
}

const int64_t timed_shapes[TIMED_SHAPES][4] = {
    {2, 320, 64, 64}, {2, 1280, 16, 16}, {1, 256, 256, 256}};

enum { ROUNDS = 5, LEAST_CALLS = 3, MOST_CALLS = 500, MOST_CONTENDERS = 7 };

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int by_value(const void *a, const void *b) {
    const double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

// The last contender's threads spin for a while.
static void await_quiet(void) {
    for (int turn = 0; turn < 25; turn++) {
        const double before = seconds(CLOCK_PROCESS_CPUTIME_ID);
        sleep_ms(20);
        if (seconds(CLOCK_PROCESS_CPUTIME_ID) - before < 0.002)
            return;
    }
}

static double median_us(const contender *c) {
    double times[MOST_CALLS];
    size_t calls = 0;
    await_quiet();
    for (const double end = seconds(CLOCK_MONOTONIC) + 0.06;
         calls < LEAST_CALLS || (calls < MOST_CALLS && seconds(CLOCK_MONOTONIC) < end); calls++) {
        const double start = seconds(CLOCK_MONOTONIC);
        c->run(c->argument);
        times[calls] = 1e6 * (seconds(CLOCK_MONOTONIC) - start);
    }
    qsort(times, calls, sizeof *times, by_value);
    return times[calls / 2] / (c->is_chain ? CHAIN : 1);
}

typedef struct direct_call {
    visops_plan *plan;
    visops_args args;
    visops_tensor spare; // a chain goes back and forth between this and the output
} direct_call;

static void run_directly(void *untyped) {
    const direct_call *call = untyped;
    require(visops_run(call->plan, &call->args));
}

static void run_chain_directly(void *untyped) {
    const direct_call *call = untyped;
    const visops_tensor *const *own = call->args.tensors,
                               *tensors[] = {NULL, own[1], own[2], own[0]};
    visops_args args = call->args;
    args.tensors = tensors;
    for (int i = 0; i < CHAIN; i++) {
        tensors[0] = tensors[3];
        tensors[3] = i % 2 ? own[3] : &call->spare;
        require(visops_run(call->plan, &args));
    }
}

void time_group_norm(const int64_t *shape, float *const *data, int threads,
                     const contender *contenders, int count) {
    const visops_tensor input = visops_dense(data[0], VISOPS_F32, 4, shape),
                        gamma = visops_vector(data[1], VISOPS_F32, shape[1]),
                        beta = visops_vector(data[2], VISOPS_F32, shape[1]),
                        output = visops_dense(data[3], VISOPS_F32, 4, shape);
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.device = "cpu";
    options.threads = threads;
    visops_context *context;
    direct_call call = {.args = VISOPS_ARGS_INIT};
    call.args.tensors = (const visops_tensor *[]){&input, &gamma, &beta, &output};
    call.args.tensor_count = 4;
    require(visops_context_create(&options, &context));
    require(visops_select_for(context, GROUP_NORM_LINE, call.args.tensors, 4, NULL, &call.plan));
    call.args.workspace_size = visops_plan_workspace_size(call.plan);
    call.args.workspace = host_allocate(call.args.workspace_size);
    call.spare = output;
    call.spare.data = aligned_alloc(64, (size_t)(shape[0] * output.strides[0]) * sizeof(float));
    check(call.spare.data && count + 2 <= MOST_CONTENDERS);

    contender all[MOST_CONTENDERS] = {{"direct", run_directly, &call, false},
                                      {"direct chain", run_chain_directly, &call, true}};
    memcpy(all + 2, contenders, (size_t)count * sizeof *all);
    count += 2;
    double least[MOST_CONTENDERS] = {0};
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < count; i++)
            least[i] = fmin(round ? least[i] : INFINITY, median_us(&all[i]));
    printf("%ldx%ldx%ldx%ld on %d threads:", (long)shape[0], (long)shape[1], (long)shape[2],
           (long)shape[3], threads);
    for (int i = 0; i < count; i++)
        printf("  %s %.1f us (%.2f)", all[i].name, least[i], least[i] / least[all[i].is_chain]);
    puts("");
    fflush(stdout);
    free(call.spare.data);
    free(call.args.workspace);
    visops_plan_release(call.plan);
    visops_context_release(context);
}

int threads_to_time(int argc, char **argv) {
    if (argc == 1)
        return 0;
    char *end = NULL;
    const long threads = argc == 3 && !strcmp(argv[1], "--time") ? strtol(argv[2], &end, 10) : 0;
    if (threads < 1 || threads > 512 || *end)
        fail("usage: %s [--time THREADS]", argv[0]);
    return (int)threads;
}
