// The steps of a range: the sizes at which kernels are chosen and tuned. A database holds each as a
// problem of its own, so a change to them leaves users' tunings unused.
#pragma once

#include "plans/range.h"

enum { VO_MAX_STEPS = 24 };

typedef struct vo_steps {
    int count;
    int64_t sizes[VO_MAX_STEPS][VO_MAX_LIVE]; // the last has the problem's own
} vo_steps;

void vo_list_steps(const vo_problem *largest, const vo_range *range, vo_steps *steps);
// For a range with extents: the sizes for which a call's kernel is prepared. Counts are rounded up
// to a power of two, so that many calls share one.
void vo_round_counts(const vo_range *range, int64_t *sizes);
// For a range with extents, by the sum of the octaves between each size and the step's.
double vo_step_distance(const vo_range *range, const int64_t *step, const int64_t *sizes);

// For a range of counts: the first step from `first` on whose kernel could take these sizes.
static inline int vo_step_above(const vo_steps *steps, int first, const vo_range *range,
                                const int64_t *sizes) {
    for (int step = first;; step++) {
        int held = 0;
        while (held < range->count && sizes[held] <= steps->sizes[step][held])
            held++;
        if (held == range->count)
            return step;
    }
}
