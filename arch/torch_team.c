#include "arch/torch_team.h"

#include "arch/device.h"
#include "arch/pool.h"
#include "arch/threads.h"
#include "core/locks.h"

#include <dlfcn.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LOOK_SPACING = 256 }; // looking for the team takes one part in this many of the time

// A thread's wait after a trial that found no team. It doubles each time.
#define FIRST_BACKOFF_SECONDS 0.25
#define LONGEST_BACKOFF_SECONDS 16.0

// omp_pause_soft. GNU's OpenMP then ends the calling thread's team. The others, which survive a
// fork, put theirs to sleep.
enum { PAUSE_SOFT = 1 };

// GNU's OpenMP would wait in a child for the threads that only its parent has.
static bool is_forked = true;

static void note_fork(void) {
    is_forked = true;
}

// The child may also be the first to load visops. While a pthread_once runs, glibc marks it with 1
// plus a multiple of the forks since the program began.
static pthread_once_t fork_probe = PTHREAD_ONCE_INIT;

static void read_fork_probe(void) {
#ifdef __GLIBC__
    is_forked = fork_probe != 1;
#endif
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_once(&fork_probe, read_fork_probe);
    pthread_atfork(NULL, NULL, note_fork);
}

// GNU's entry points, which LLVM's and Intel's runtimes have too.
static struct {
    void (*parallel)(void (*region)(void *), void *argument, unsigned threads, unsigned flags);
    int (*size)(void);
    int (*seat)(void);
    int (*level)(void);
    int (*pause)(int kind);
    atomic_bool is_found;
} team;

// The loader keeps a library in which another has looked up a symbol.
static void find_entry_points(void) {
    *(void **)&team.parallel = dlsym(RTLD_DEFAULT, "GOMP_parallel");
    *(void **)&team.size = dlsym(RTLD_DEFAULT, "omp_get_max_threads");
    *(void **)&team.seat = dlsym(RTLD_DEFAULT, "omp_get_thread_num");
    *(void **)&team.level = dlsym(RTLD_DEFAULT, "omp_get_level");
    *(void **)&team.pause = dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
    team.is_found = team.parallel && team.size && team.seat && team.level && team.pause;
}

void vo_torch_team_look_for(void) {
    static atomic_flag has_seen_torch = ATOMIC_FLAG_INIT;
    if (is_forked || team.is_found)
        return;
    vo_hold_forks();
    void *torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    if (torch && !atomic_flag_test_and_set(&has_seen_torch))
        find_entry_points();
    if (torch)
        dlclose(torch);
    dlerror();
    vo_allow_forks();
}

// The stack that OpenMP gives its threads, if a variable sets it: a number and B, K, M or G.
static size_t openmp_stack_bytes(void) {
    const char *value = getenv(getenv("OMP_STACKSIZE") ? "OMP_STACKSIZE" : "GOMP_STACKSIZE");
    if (!value)
        return 0;
    static const char units[] = "bBkKmMgG";
    const char *unit = strpbrk(value, units);
    return strtoul(value, NULL, 10) << 10 * (unit ? (strchr(units, *unit) - units) / 2 : 1);
}

// The caller is one of those that run.
static bool seems_to_spin(const vo_threads *threads, int size) {
    int running = 0;
    for (int i = 0; i < threads->count && running <= size / 2; i++)
        running += vo_is_running_host_thread(threads->ids[i]);
    return running > size / 2;
}

static _Thread_local bool was_in_trial;

typedef struct trial {
    const vo_threads *earlier;
    atomic_bool has_earlier_member;
} trial;

static void enter_trial(void *untyped) {
    trial *t = untyped;
    if (team.seat() == 0)
        return;
    was_in_trial = true;
    const pid_t own = vo_thread_id();
    for (int i = 0; i < t->earlier->count; i++)
        if (t->earlier->ids[i] == own)
            t->has_earlier_member = true;
}

// OpenMP does not tell whether this thread has a team, but a region does: if all its members are
// new, it has started one. That would hang PyTorch in later children, so it is undone. OpenMP ends
// the process if a member cannot start, so stand-ins go first.
static bool passes_trial(const vo_threads *earlier, int size) {
    if (!vo_can_start_threads(size - 1, openmp_stack_bytes()))
        return false;
    trial t = {earlier, false};
    team.parallel(enter_trial, &t, 0, 0);
    if (!t.has_earlier_member)
        team.pause(PAUSE_SOFT);
    return t.has_earlier_member;
}

// A clock that stands still while this thread waits for a CPU.
static double busy_seconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec + 1e-9 * (double)used.tv_nsec;
}

// Any busy threads can seem to be a team. They only decide when a trial is worth its cost.
static bool finds_team(int size) {
    static _Atomic double next_look;
    static _Thread_local double next_trial, backoff;
    const double start = vo_seconds();
    if (start < next_look || start < next_trial || !vo_pool_is_idle() ||
        atomic_exchange(&next_look, INFINITY) == INFINITY)
        return false;
    const int cancel_state = vo_forbid_cancelling();
    const double busy_before = busy_seconds();
    const vo_threads threads = vo_list_threads();
    const bool is_worth_trial = seems_to_spin(&threads, size);
    const double cost = busy_seconds() - busy_before;
    const bool is_found = is_worth_trial && passes_trial(&threads, size);
    if (is_worth_trial && !is_found) {
        backoff = fmin(fmax(2 * backoff, FIRST_BACKOFF_SECONDS), LONGEST_BACKOFF_SECONDS);
        next_trial = vo_seconds() + backoff;
    }
    free(threads.ids);
    pthread_setcancelstate(cancel_state, NULL);
    next_look = start + LOOK_SPACING * cost;
    return is_found;
}

// OpenMP gives each calling thread a team of its own. The first to find one leads it, for as long
// as it stays the team of that trial.
static atomic_bool has_leader;
static _Thread_local int led_size;

static void resign(void) {
    led_size = 0;
    has_leader = false;
}

static bool leads_team_of(int size) {
    if (led_size && led_size != size)
        resign();
    if (!has_leader && finds_team(size) && !atomic_exchange(&has_leader, true))
        led_size = size;
    return led_size;
}

typedef struct region {
    int workers;
    void (*work)(void *argument, int32_t seat);
    void *argument;
    bool is_new_team;
} region;

// Seat 1 outlives smaller regions, so it has a new thread only if the host has ended the team.
static void enter_region(void *untyped) {
    region *r = untyped;
    const int seat = team.seat();
    if (seat == 1 && !was_in_trial)
        r->is_new_team = true;
    if (seat < r->workers)
        r->work(r->argument, seat);
}

bool vo_torch_team_run(int threads, int workers, void (*work)(void *argument, int32_t seat),
                       void *argument) {
    // A region within a region would have threads of its own.
    if (!team.is_found || is_forked || team.size() < threads || team.level() > 0 ||
        !leads_team_of(team.size()))
        return false;
    // The whole team enters, as GNU's OpenMP ends the threads that a smaller one leaves out.
    region r = {workers, work, argument, false};
    team.parallel(enter_region, &r, 0, 0);
    if (r.is_new_team) {
        const int cancel_state = vo_forbid_cancelling();
        team.pause(PAUSE_SOFT);
        pthread_setcancelstate(cancel_state, NULL);
        resign();
    }
    return true;
}
