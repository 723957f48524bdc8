// A plan's kernels: one for each step of its range, and which of them a call takes.
#pragma once

#include "plans/candidates.h"
#include "plans/steps.h"

#include <stdatomic.h>

// A kernel with the problem that it points to.
typedef struct vo_rung {
    vo_problem problem;
    vo_kernel kernel; // without a variant, where a later step serves in this one's place
    visops_source source;
    double time_us;   // if it is tuned
    bool lost_winner; // it is tuned, but cannot have its best row
    // With extents: the nearest step, and the default at these sizes.
    int step;
    vo_candidate usual;
} vo_rung;

typedef struct vo_ladder {
    vo_steps steps;
    const vo_rung *serving[VO_MAX_STEPS];
    bool is_one_kernel;   // by a pin
    char *pin;            // for all of it, unless it is one kernel
    atomic_ullong *calls; // for each step, if the context records
    struct vo_fits *fits; // if extents vary
    vo_rung rungs[];
} vo_ladder;

// Gives a new plan, which has the kernel for its largest sizes, those for the rest of its range.
visops_status vo_build_ladder(visops_plan *plan, visops_preference preference);
void vo_ladder_free(vo_ladder *ladder);

// Gives the kernel for a call's sizes, which may be put in `storage`, and the step that the call
// counts for: the first above its counts, or with extents the nearest. The device must be current.
visops_status vo_climb(const visops_plan *plan, const int64_t *sizes, vo_rung *storage,
                       const vo_rung **rung, int *step);
