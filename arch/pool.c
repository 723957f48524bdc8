// A caller hires free workers, offers each its work, and does the same work itself. An offer that
// has not been taken up by then is withdrawn, so a worker that gets no CPU delays nobody.
#include "arch/pool.h"

#include "arch/affinity.h"
#include "arch/float_mode.h"
#include "arch/threads.h"
#include "core/futex.h"

#include <math.h>
#include <string.h>

// Waking a thread costs tens of microseconds, so one that waits spins first, in rounds. But the
// host's threads may need the CPU, as OpenMP's do between a PyTorch program's calls. A worker
// yields after each round, and if that takes long, its CPU is crowded: for a multiple of the time
// that it lost, it sleeps after one round.
#define ROUND_SECONDS 25e-6
#define CROWDED_YIELD_SECONDS 100e-6
#define LONGEST_CROWDING_SECONDS 0.25
enum { CROWDING_FACTOR = 32, ROUNDS_BETWEEN_CALLS = 8, ROUNDS_WITHIN_A_CALL = 80 };

// A process ends with its last thread, and nothing tells the workers that only they are left. So
// the first of them looks, this often, while it sleeps.
#define WATCH_SECONDS 0.25

enum { LINE_PAIR = 128, WORKERS_PER_BELL = 32, LEAST_STACK = 1 << 20 };

// The caller moves IDLE to OFFERED and back, and WORKING to AWAITED before it sleeps.
enum { IDLE, OFFERED, WORKING, AWAITED, DISMISSED, ABANDONED };

typedef struct vo_pool_worker {
    _Alignas(LINE_PAIR) atomic_uint state;
    atomic_bool is_asleep;
    _Atomic double crowded_until;
    bool has_cpu; // the pool is not larger than the host allows, up to this worker
    int32_t seat;
    void (*work)(void *argument, int32_t seat);
    void *argument;

    // Apart from what the worker spins on, so that hiring it again misses no cache.
    _Alignas(LINE_PAIR) atomic_bool is_free;
    struct vo_pool_worker *hired_before;
    pthread_t thread;
} worker;

static struct {
    worker workers[VO_MAX_THREADS - 1];
    // Workers sleep on these, each under a bit of its own, so that one system call wakes a team.
    atomic_uint bells[VO_MAX_THREADS / WORKERS_PER_BELL];
    atomic_int size;
    atomic_int sought; // the most workers that were started, or tried in vain within a call
    atomic_int demand; // the workers that the present teams want
    atomic_int room;   // the workers that the host has CPUs for
    atomic_uint dismissals;

    vo_mutex lock; // for the rest, and for changing the size
    int64_t reserved;
    pid_t process;
} pool;

static atomic_uint *bell_of(const worker *w) {
    return &pool.bells[(w - pool.workers) / WORKERS_PER_BELL];
}

static unsigned bit_of(const worker *w) {
    return 1U << (w - pool.workers) % WORKERS_PER_BELL;
}

// Whether the worker's state changed within a round.
static bool spin_while(worker *w, unsigned state) {
    for (double end = 0;;) {
        for (int i = 0; i < 32; i++, vo_relax())
            if (atomic_load_explicit(&w->state, memory_order_acquire) != state)
                return true;
        const double now = vo_seconds();
        if (end == 0)
            end = now + ROUND_SECONDS;
        else if (now > end)
            return false;
    }
}

static bool is_crowded(worker *w) {
    return !w->has_cpu || vo_seconds() < w->crowded_until;
}

static void yield_cpu(worker *w) {
    const double start = vo_seconds();
    sched_yield();
    const double now = vo_seconds(), lost = now - start;
    if (lost > CROWDED_YIELD_SECONDS)
        w->crowded_until = now + fmin(CROWDING_FACTOR * lost, LONGEST_CROWDING_SECONDS);
}

// Without a dismissal in between, all the workers that `size` counts are among the threads found.
static bool is_abandoned(void) {
    const unsigned dismissals = pool.dismissals;
    return vo_main_thread_has_left(pool.size) && pool.dismissals == dismissals;
}

// Both sides update the bell between their store and their load, so one sees the other's store.
static void sleep_until_woken(worker *w) {
    w->is_asleep = true;
    for (;;) {
        const unsigned rings = atomic_fetch_add(bell_of(w), 0);
        if (w->state != IDLE || !w->is_asleep)
            break;
        if (w != pool.workers)
            vo_futex_wait(bell_of(w), rings, bit_of(w));
        else if (vo_futex_wait_until(bell_of(w), rings, bit_of(w), vo_seconds() + WATCH_SECONDS) &&
                 is_abandoned())
            w->state = ABANDONED;
    }
    w->is_asleep = false;
}

// Wakes the sleepers among the workers from `first` to just before `end`, which share a bell.
static void wake(worker *first, const worker *end) {
    atomic_uint *bell = bell_of(first);
    unsigned sleepers = 0;
    atomic_fetch_add(bell, 1);
    for (worker *w = first; w != end; w = w->hired_before) {
        if (w->is_asleep) {
            atomic_store_explicit(&w->is_asleep, false, memory_order_relaxed);
            sleepers |= bit_of(w);
        }
    }
    if (sleepers) {
        atomic_fetch_add(bell, 1);
        vo_futex_wake(bell, INT_MAX, sleepers);
    }
}

static void await_offer(worker *w) {
    for (int rounds = 0, free_rounds = 0;
         w->has_cpu && rounds < ROUNDS_WITHIN_A_CALL && free_rounds < ROUNDS_BETWEEN_CALLS;
         rounds++, free_rounds += w->is_free) {
        if (spin_while(w, IDLE))
            return;
        if (is_crowded(w))
            break;
        yield_cpu(w);
    }
    sleep_until_woken(w);
}

static bool hire(worker *w) {
    return atomic_load_explicit(&w->is_free, memory_order_relaxed) &&
           atomic_exchange(&w->is_free, false);
}

// The workers must be hired, or not yet be part of the pool.
static void dismiss(int first, int end) {
    pool.dismissals++;
    for (worker *w = &pool.workers[first]; w < &pool.workers[end]; w++) {
        w->state = DISMISSED;
        w->hired_before = NULL;
        wake(w, NULL);
    }
    for (int i = first; i < end; i++)
        pthread_join(pool.workers[i].thread, NULL);
}

// It stops at a worker that a call has hired. A child that was made without the fork handlers has
// only the records of its parent's workers.
static void shrink_to(int64_t size) {
    if (pool.process != getpid())
        return;
    const int end = pool.size;
    while (pool.size > size && hire(&pool.workers[pool.size - 1]))
        pool.size--;
    pool.sought = (int)vo_min(pool.sought, size);
    dismiss(pool.size, end);
}

// The host's exit handlers will run on this thread, and find an empty pool, as a child does.
static void end_last(worker *first) {
    shrink_to(1);
    pthread_detach(first->thread);
    first->is_free = false;
    pool.size = pool.sought = 0;
}

static void *serve(void *untyped) {
    worker *w = untyped;
    vo_enter_default_float_mode();
    for (;;) {
        await_offer(w);
        unsigned state = OFFERED;
        if (atomic_compare_exchange_strong(&w->state, &state, WORKING)) {
            w->work(w->argument, w->seat);
            if (atomic_exchange(&w->state, IDLE) == AWAITED)
                vo_futex_wake(&w->state, 1, VO_ANY_SLEEPER);
        } else if (state == DISMISSED) {
            return NULL;
        } else if (state == ABANDONED) {
            end_last(w);
            return NULL;
        }
    }
}

// Gives an errno. It starts all or none, so that a failure leaves the host the threads that it had.
static int grow_to(int size, const vo_allowance *allowed) {
    const int first = pool.size;
    pool.room = allowed->busy_threads - 1;
    for (int i = first; i < size; i++) {
        worker *w = &pool.workers[i];
        w->state = IDLE;
        w->is_asleep = false;
        w->crowded_until = 0;
        w->has_cpu = i < pool.room;
        const int error = vo_start_thread(&w->thread, LEAST_STACK, serve, w);
        if (error) {
            dismiss(first, i);
            return error;
        }
        pthread_setaffinity_np(w->thread, sizeof allowed->cpus, allowed->cpus.set);
    }
    pool.process = getpid();
    for (int i = first; i < size; i++, pool.size++)
        pool.workers[i].is_free = true;
    pool.sought = (int)vo_max(pool.sought, size);
    return 0;
}

visops_status vo_pool_reserve(int threads, const vo_allowance *allowed) {
    if (threads <= 1)
        return VISOPS_OK;
    const int cancel_state = vo_forbid_cancelling();
    vo_lock(&pool.lock);
    const int error = grow_to(threads - 1, allowed);
    if (!error)
        pool.reserved += threads - 1;
    vo_unlock(&pool.lock);
    pthread_setcancelstate(cancel_state, NULL);
    return error ? vo_fail(VISOPS_DEVICE_ERROR,
                           "cannot start %d threads (the option, or VISOPS_THREADS): %s", threads,
                           strerror(error))
                 : VISOPS_OK;
}

void vo_pool_give_back(int threads) {
    if (threads <= 1)
        return;
    const int cancel_state = vo_forbid_cancelling();
    vo_lock(&pool.lock);
    pool.reserved -= threads - 1;
    shrink_to(pool.reserved);
    vo_unlock(&pool.lock);
    pthread_setcancelstate(cancel_state, NULL);
}

bool vo_pool_is_idle(void) {
    return !pool.demand;
}

__attribute__((noinline)) static void start_unreserved(int size) {
    const int cancel_state = vo_forbid_cancelling();
    vo_allowance allowed;
    vo_read_allowance(&allowed);
    vo_lock(&pool.lock);
    if (size > pool.sought)
        grow_to(size, &allowed);
    pool.sought = (int)vo_max(pool.sought, size);
    vo_unlock(&pool.lock);
    pthread_setcancelstate(cancel_state, NULL);
}

// Hiring comes first, as its atomic steps would each wait for the last offer to leave the core.
static void hire_under_one_bell(vo_team *team, int first, int end, int share) {
    const worker *earlier = team->latest;
    for (int i = first; i < end && team->hired < share; i++) {
        worker *w = &pool.workers[i];
        if (hire(w)) {
            w->hired_before = team->latest;
            team->latest = w;
            team->hired++;
        }
    }
    int32_t seat = team->hired;
    for (worker *w = team->latest; w != earlier; w = w->hired_before) {
        w->seat = seat--;
        w->work = team->work;
        w->argument = team->argument;
        atomic_store_explicit(&w->state, OFFERED, memory_order_release);
    }
    if (team->latest != earlier)
        wake(team->latest, earlier);
}

// In order, so that a thread keeps its seat, and that seat's scratch memory, from call to call.
void vo_team_grow(vo_team *team) {
    const int size = pool.size, demand = pool.demand;
    const int share =
        demand > size ? (int)vo_ceil_div((int64_t)team->wanted * size, demand) : team->wanted;
    for (int first = 0; first < size && team->hired < share; first += WORKERS_PER_BELL)
        hire_under_one_bell(team, first, (int)vo_min(first + WORKERS_PER_BELL, size), share);
}

// Calls at the same time share workers only once there are no CPUs for more.
void vo_team_form(vo_team *team, int threads) {
    const int demand = atomic_fetch_add(&pool.demand, team->wanted) + team->wanted;
    const int size = (int)vo_max(threads - 1, vo_min(demand, pool.room));
    if (size > pool.sought)
        start_unreserved(size);
    vo_team_grow(team);
}

// A worker on a crowded CPU may have lost it, and can have this thread's.
static void await_work(worker *w) {
    for (int rounds = 0; rounds < ROUNDS_WITHIN_A_CALL; rounds++) {
        if (spin_while(w, WORKING))
            return;
        if (is_crowded(w))
            break;
        sched_yield();
    }
    unsigned state = WORKING;
    if (atomic_compare_exchange_strong(&w->state, &state, AWAITED))
        while (w->state == AWAITED)
            vo_futex_wait(&w->state, AWAITED, VO_ANY_SLEEPER);
}

void vo_team_disband(vo_team *team) {
    for (worker *w = team->latest; w; w = w->hired_before) {
        unsigned state = w->state;
        if (state == OFFERED)
            atomic_compare_exchange_strong(&w->state, &state, IDLE);
    }
    for (worker *w = team->latest, *next; w; w = next) {
        await_work(w);
        next = w->hired_before;
        atomic_store_explicit(&w->is_free, true, memory_order_release);
    }
    pool.demand -= team->wanted;
}

// The child keeps the reservations of the contexts that it inherits. Its first call that needs the
// workers starts them, as most children only go on to exec.
static void forget_workers(void) {
    for (int i = 0; i < vo_min(pool.size + 1, VO_COUNT(pool.workers)); i++)
        pool.workers[i].is_free = false;
    pool.size = pool.sought = pool.demand = pool.room = 0;
}

__attribute__((constructor(VO_OUTERMOST))) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

// The workers of leaked contexts must not outlive their code. This also runs at exit, where it
// waits for no other thread's call.
__attribute__((destructor(VO_OUTERMOST))) static void end_workers(void) {
    if (!vo_try_lock(&pool.lock))
        return;
    shrink_to(0);
    vo_unlock(&pool.lock);
}
