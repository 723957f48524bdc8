// How many threads a context takes among a host's threads and limits, and the pool that holds them.
#include "tests/hosts.h"

#include "arch/quota.h"
#include "arch/shares.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static visops_plan *shared_plan;
static atomic_bool is_over;

static void *stay_idle(void *unused) {
    pause();
    return unused;
}

static void *live_briefly(void *unused) {
    usleep(200);
    return unused;
}

static void *keep_starting_threads(void *unused) {
    while (!is_over)
        pthread_join(start_thread(live_briefly, NULL), NULL);
    return unused;
}

static int64_t default_threads(void) {
    visops_context *context;
    assert_ok(visops_context_create(&test_options, &context));
    const int64_t threads = context->device.threads;
    visops_context_release(context);
    return threads;
}

// With so many, no walk over all threads ends before they have changed, even on busy CPUs.
static void contexts_are_created_while_threads_come_and_go(void) {
    const int64_t undisturbed = default_threads();
    for (int i = 0; i < (IS_SANITIZED ? 200 : 1500); i++)
        start_thread(stay_idle, NULL);
    pthread_t starters[4];
    for (int i = 0; i < VO_COUNT(starters); i++)
        starters[i] = start_thread(keep_starting_threads, NULL);
    for (int i = 0; i < 200; i++)
        assert_int_equal(default_threads(), undisturbed);
    is_over = true;
    for (int i = 0; i < VO_COUNT(starters); i++)
        pthread_join(starters[i], NULL);
}

static void openmps_variables_limit_the_default_threads(void) {
    const int64_t unlimited = default_threads();
    skip_if(unlimited == 1, "there is one core");
    const struct {
        const char *name, *value;
        int64_t threads;
    } cases[] = {
        {"OMP_NUM_THREADS", "1", 1},         {"OMP_NUM_THREADS", " 1 ,8", 1},
        {"OMP_THREAD_LIMIT", "1", 1},        {"OMP_NUM_THREADS", "99999", unlimited},
        {"OMP_NUM_THREADS", "0", unlimited}, {"OMP_NUM_THREADS", "1x", unlimited},
    };
    for (int i = 0; i < VO_COUNT(cases); i++) {
        setenv(cases[i].name, cases[i].value, 1);
        assert_int_equal(default_threads(), cases[i].threads);
        unsetenv(cases[i].name);
    }
    setenv("OMP_NUM_THREADS", "1", 1);
    setenv("VISOPS_THREADS", "3", 1);
    assert_int_equal(default_threads(), 3);
}

// libgomp then pins this thread to one CPU as it is loaded.
static void binding_openmps_threads_keeps_the_count(void) {
    const int64_t unbound = default_threads();
    skip_if(unbound == 1, "there is one core");
    setenv("OMP_PROC_BIND", "true", 1);
    skip_if(!dlopen("libgomp.so.1", RTLD_NOW), "there is no libgomp");
    assert_int_equal(default_threads(), unbound);
}

static void put(const char *name, const char *text) {
    write_file(scratch_path(name), text, strlen(text));
}

// `mount` is the end of a line of mountinfo, after the mount point. That is the folder "c g".
static void enter_cgroup(const char *groups, const char *root, const char *mount) {
    static char cgroup_file[PATH_MAX], mountinfo_file[PATH_MAX];
    snprintf(cgroup_file, sizeof cgroup_file, "%s", scratch_path("cgroup"));
    snprintf(mountinfo_file, sizeof mountinfo_file, "%s", scratch_path("mountinfo"));
    vo_cgroup_file = cgroup_file;
    vo_mountinfo_file = mountinfo_file;
    put("cgroup", groups);
    put("mountinfo", format("1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:9 %s %s %s\n", root,
                            scratch_path("c\\040g"), mount));
    mkdir(scratch_path("c g"), 0700);
    mkdir(scratch_path("c g/pod"), 0700);
}

static void a_version_2_quota_limits_the_default_threads(void) {
    enter_cgroup("0::/pod\n", "/", "rw shared:4 - cgroup2 cgroup2 rw");
    put("c g/pod/cpu.max", "max 100000\n");
    assert_int_equal(vo_cgroup_quota(), VO_MAX_THREADS);
    put("c g/pod/cpu.max", "250000 100000\n");
    assert_int_equal(vo_cgroup_quota(), 3);
    put("c g/cpu.max", "50000 100000\n");
    assert_int_equal(default_threads(), 1);
}

static void a_version_1_quota_limits_the_default_threads(void) {
    enter_cgroup("3:cpuset:/other\n2:cpu,cpuacct:/docker/pod\n0::/\n", "/docker",
                 "rw - cgroup cgroup rw,cpu,cpuacct");
    put("c g/pod/cpu.cfs_period_us", "50000\n");
    put("c g/pod/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(vo_cgroup_quota(), VO_MAX_THREADS);
    put("c g/pod/cpu.cfs_quota_us", "200000\n");
    assert_int_equal(vo_cgroup_quota(), 4);
    put("c g/pod/cpu.cfs_quota_us", "50000\n");
    assert_int_equal(default_threads(), 1);
}

// The callers stay until the threads have been counted, and so would any that each had of its own.
static void *call_and_stay(void *meeting) {
    pthread_barrier_wait(meeting);
    for (int i = 0; i < 3; i++)
        assert_right(shared_plan);
    pthread_barrier_wait(meeting);
    pthread_barrier_wait(meeting);
    return NULL;
}

static void callers_share_one_pool_that_ends_with_the_last_plan(void) {
    enum { CALLERS = 32, THREADS = 16 };
    const int hosts_threads = count_hosts_threads();
    shared_plan = plan_gelu(with_threads(THREADS));
    pthread_barrier_t meeting;
    pthread_t callers[CALLERS];
    pthread_barrier_init(&meeting, NULL, CALLERS + 1);
    for (int i = 0; i < CALLERS; i++)
        callers[i] = start_thread(call_and_stay, &meeting);
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    const int workers = (int)vo_max(THREADS, sysconf(_SC_NPROCESSORS_ONLN)) - 1;
    assert_threads_at_most(hosts_threads + CALLERS + workers);
    pthread_barrier_wait(&meeting);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    visops_plan_release(shared_plan);
    assert_threads_at_most(hosts_threads);
}

static void *create_run_and_release(void *threads) {
    for (int i = 0; i < 10; i++) {
        visops_plan *plan = plan_gelu(with_threads(*(const int *)threads));
        assert_right(plan);
        visops_plan_release(plan);
    }
    return NULL;
}

static void the_pool_grows_and_shrinks_during_calls(void) {
    const int hosts_threads = count_hosts_threads();
    int threads[] = {2, 3, 5, 9};
    pthread_t callers[VO_COUNT(threads)];
    for (int i = 0; i < VO_COUNT(threads); i++)
        callers[i] = start_thread(create_run_and_release, &threads[i]);
    for (int i = 0; i < VO_COUNT(threads); i++)
        pthread_join(callers[i], NULL);
    assert_threads_at_most(hosts_threads);
}

// Each task waits until all have begun, so none can do another's.
static void meet(const void *argument, int64_t index, int worker) {
    (void)index, (void)worker;
    pthread_barrier_wait(*(pthread_barrier_t *const *)argument);
}

static void sleeping_workers_all_come_to_help(void) {
    enum { THREADS = 40 }; // more than one system call wakes
    const visops_plan *plan = plan_gelu(with_threads(THREADS));
    pthread_barrier_t barrier, *meeting = &barrier;
    pthread_barrier_init(meeting, NULL, THREADS);
    for (unsigned pause = 0; pause < 2000; pause += 20) {
        vo_parallel(plan->kernel.device, THREADS, THREADS, meet, &meeting);
        usleep(pause);
    }
}

static void note_worker(const void *argument, int64_t index, int worker) {
    (void)index;
    atomic_fetch_or(*(atomic_uint *const *)argument, 1U << worker);
    usleep(1000);
}

static void a_calls_count_limits_the_pools_workers(void) {
    const visops_plan *plan = plan_gelu(with_threads(8));
    vo_device limited = *plan->kernel.device;
    limited.thread_limit = 3;
    atomic_uint workers = 0, *seen = &workers;
    while (workers < 7)
        vo_parallel(&limited, 8, 100, note_worker, &seen);
    assert_int_equal(workers, 7);
}

enum { SHARED_TASKS = 101 };

typedef struct tally {
    atomic_int runs[SHARED_TASKS];
    atomic_int_fast64_t firsts[2];
    pthread_barrier_t meeting;
} tally;

static void count_run(const void *argument, int64_t index, int worker) {
    (void)worker;
    (*(tally *const *)argument)->runs[index]++;
}

static void shares_run_each_task_once(void) {
    const visops_plan *plan = plan_gelu(with_threads(40)); // more than there are shares
    for (int workers = 1; workers <= 40; workers += 3)
        for (int count = 0; count <= SHARED_TASKS; count++) {
            tally counted = {0}, *t = &counted;
            vo_parallel_in_shares(plan->kernel.device, workers, count, count_run, &t);
            for (int i = 0; i < SHARED_TASKS; i++)
                assert_int_equal(t->runs[i], i < count);
        }
}

static void meet_at_first_task(const void *argument, int64_t index, int worker) {
    tally *t = *(tally *const *)argument;
    if (t->firsts[worker] < 0) {
        t->firsts[worker] = index;
        pthread_barrier_wait(&t->meeting);
    }
}

static void each_worker_starts_with_its_own_share(void) {
    const visops_plan *plan = plan_gelu(with_threads(2));
    tally counted = {.firsts = {-1, -1}}, *t = &counted;
    pthread_barrier_init(&t->meeting, NULL, 2);
    vo_parallel_in_shares(plan->kernel.device, 2, SHARED_TASKS, meet_at_first_task, &t);
    assert_int_equal(t->firsts[0], 0);
    assert_int_equal(t->firsts[1], SHARED_TASKS / 2);
}

// No process can have such a stack. Limits on threads would not bind root.
static void forbid_new_threads(void) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstacksize(&attributes, (size_t)1 << 60), 0);
    assert_int_equal(pthread_setattr_default_np(&attributes), 0);
}

static void a_thread_that_cannot_start_gives_a_status(void) {
    const visops_plan *earlier = plan_gelu(with_threads(2));
    forbid_new_threads();
    const visops_context_options options = with_threads(3);
    visops_context *context;
    assert_status(visops_context_create(&options, &context), VISOPS_DEVICE_ERROR,
                  "cannot start 3 threads");
    assert_null(context);
    assert_right(earlier);
}

static void run_the_shared_plan_alone(void) {
    forbid_new_threads();
    assert_right(shared_plan);
}

static void a_child_that_can_start_no_thread_runs_alone(void) {
    skip_forks_if_sanitized();
    shared_plan = plan_gelu(with_threads(2));
    assert_child_does(run_the_shared_plan_alone);
}

int test_threads(void) {
    const struct CMUnitTest tests[] = {
        HOST(contexts_are_created_while_threads_come_and_go),
        HOST(openmps_variables_limit_the_default_threads),
        HOST(binding_openmps_threads_keeps_the_count),
        HOST(a_version_2_quota_limits_the_default_threads),
        HOST(a_version_1_quota_limits_the_default_threads),
        HOST(callers_share_one_pool_that_ends_with_the_last_plan),
        HOST(the_pool_grows_and_shrinks_during_calls),
        HOST(sleeping_workers_all_come_to_help),
        HOST(a_calls_count_limits_the_pools_workers),
        HOST(shares_run_each_task_once),
        HOST(each_worker_starts_with_its_own_share),
        HOST(a_thread_that_cannot_start_gives_a_status),
        HOST(a_child_that_can_start_no_thread_runs_alone),
    };
    return cmocka_run_group_tests(tests, expect_from_one_thread, NULL);
}
