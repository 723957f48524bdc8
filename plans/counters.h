// How often each step of each problem has been called, until a recording takes the numbers.
#pragma once

#include "core/hash.h"
#include "plans/line.h"
#include "plans/steps.h"

#include <stdatomic.h>

typedef struct vo_counted {
    vo_line line;
    uint32_t untuned; // a bit for each step
    int step_count;
    atomic_ullong *calls;
} vo_counted;

// All zeros is an empty set. Its owner keeps threads apart, except that any may add to `calls`.
typedef struct vo_counters {
    vo_counted *lines;
    size_t count, capacity;
    vo_map places, lines_of_operator;
    atomic_ullong *memory;
} vo_counters;

// The counters of a line's steps, which last as long as the set. NULL if it has `limit` lines of
// the operator already, or memory is short.
atomic_ullong *vo_counters_for(vo_counters *counters, const vo_counted *wanted, int64_t limit);
bool vo_has_calls(const vo_counted *counted, uint32_t steps);
void vo_counters_free(vo_counters *counters);
