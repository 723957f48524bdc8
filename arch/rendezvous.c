#include "arch/rendezvous.h"

#include "arch/device.h"
#include "arch/threads.h"
#include "core/futex.h"

#include <inttypes.h>
#include <stdio.h>

// The serial parts between phases are mostly short, and waking a thread costs tens of microseconds.
// So a worker spins, then offers its CPU to threads that have work, and only then sleeps.
#define SPIN_SECONDS 10e-6
#define YIELD_SECONDS 500e-6

// Below what late claims can make of 0, as each worker makes one at most.
enum { CALL_IS_OVER = -2 * VISOPS_MAX_WORKERS };

static void await_change(vo_rendezvous *r, atomic_uint *word, unsigned value) {
    const double start = vo_seconds();
    for (double waited = 0; waited < YIELD_SECONDS;) {
        for (int i = 0; i < 16; i++, vo_relax())
            if (*word != value)
                return;
        waited = vo_seconds() - start;
        if (waited > SPIN_SECONDS)
            sched_yield();
    }
    r->sleepers++;
    while (*word == value)
        vo_futex_wait(word, value, VO_ANY_SLEEPER);
    r->sleepers--;
}

// After a change to the word.
static void wake(vo_rendezvous *r, atomic_uint *word, int count) {
    if (r->sleepers)
        vo_futex_wake(word, count, VO_ANY_SLEEPER);
}

typedef struct vo_phase {
    void (*task)(void *argument, int32_t index);
    void *argument;
    int32_t count;
    atomic_uint taken[VISOPS_MAX_WORKERS / 32]; // a bit for each task
} phase;

// A claim ensures that some task is left. The one of the worker's own index comes first, as its
// data may still be in that core's cache from the last phase or call.
static void run_claimed_task(phase *p, int32_t worker) {
    for (int32_t index = worker % p->count;; index = (index + 1) % p->count) {
        atomic_uint *word = &p->taken[index / 32];
        const unsigned bit = 1U << index % 32;
        if ((index == worker || !(*word & bit)) && !(atomic_fetch_or(word, bit) & bit)) {
            p->task(p->argument, index);
            return;
        }
    }
}

// Runs tasks until none is on offer, and gives what `unclaimed` then held. A claim belongs to the
// phase in which it succeeds, and that phase cannot end before the task has. It is a subtraction,
// as workers that compare and swap all at once would mostly fail.
static int take_tasks(vo_rendezvous *r, int32_t worker) {
    int unclaimed;
    while ((unclaimed = (int)r->unclaimed) > 0) {
        if ((int)atomic_fetch_sub(&r->unclaimed, 1) <= 0)
            continue;
        run_claimed_task(r->phase, worker);
        if (atomic_fetch_sub(&r->unfinished, 1) == 1)
            wake(r, &r->unfinished, 1);
    }
    return unclaimed;
}

void vo_rendezvous_for(void *rendezvous, int32_t count, void (*task)(void *argument, int32_t index),
                       void *argument) {
    vo_rendezvous *r = rendezvous;
    phase own = {.task = task, .argument = argument, .count = count};
    const int32_t leader = r->leader, first = leader % count;
    atomic_init(&own.taken[first / 32], 1U << first % 32);
    r->phase = &own;
    r->unfinished = (unsigned)count - 1;
    r->unclaimed = (unsigned)count - 1;
    wake(r, &r->unclaimed, count - 1);
    task(argument, first);
    take_tasks(r, leader);
    for (unsigned left; (left = r->unfinished);)
        await_change(r, &r->unfinished, left);
}

// A worker whose bit is still set has come for the next call.
static void arrive(vo_rendezvous *r, int32_t index) {
    atomic_uint *word = &r->present[index / 32];
    const unsigned bit = 1U << index % 32;
    for (unsigned seen; (seen = atomic_fetch_or(word, bit)) & bit;)
        await_change(r, word, seen);
}

// The last one clears the bits last, as they let workers into the next call.
static void depart(vo_rendezvous *r, unsigned count) {
    if (atomic_fetch_add(&r->departed, 1) + 1 < count)
        return;
    r->departed = r->unclaimed = r->count = 0;
    for (atomic_uint *word = r->present; word <= &r->present[(count - 1) / 32]; word++) {
        *word = 0;
        wake(r, word, INT_MAX);
    }
}

static visops_status end_call(vo_rendezvous *r, visops_status status) {
    r->status = status;
    if (status != VISOPS_OK)
        snprintf(r->message, sizeof r->message, "%s", visops_last_error());
    r->unclaimed = (unsigned)CALL_IS_OVER;
    wake(r, &r->unclaimed, INT_MAX);
    return status;
}

static visops_status help(vo_rendezvous *r, int32_t index) {
    for (int unclaimed; (unclaimed = take_tasks(r, index)) > CALL_IS_OVER;)
        await_change(r, &r->unclaimed, (unsigned)unclaimed);
    return r->status == VISOPS_OK ? VISOPS_OK : vo_fail(r->status, "%s", r->message);
}

// A worker that the call expects still departs, so that the next call can begin.
static visops_status turn_away(vo_rendezvous *r, int32_t index, int32_t count, unsigned expected) {
    if ((unsigned)index < expected)
        depart(r, expected);
    else
        r->present[index / 32] &= ~(1U << index % 32);
    return vo_invalid("count is %" PRId32 ", but the rendezvous is in a call of %u workers", count,
                      expected);
}

visops_status vo_rendezvous_attend(vo_rendezvous *r, int32_t index, int32_t count,
                                   visops_status (*lead)(const void *argument),
                                   const void *argument) {
    arrive(r, index);
    unsigned expected = r->count;
    const bool leads =
        !expected && atomic_compare_exchange_strong(&r->count, &expected, (unsigned)count);
    if (!leads && expected != (unsigned)count)
        return turn_away(r, index, count, expected);
    if (leads)
        r->leader = index;
    const visops_status status = leads ? end_call(r, lead(argument)) : help(r, index);
    depart(r, (unsigned)count);
    return status;
}
