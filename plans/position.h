// Where a problem lies among others, for finding its neighbours.
#pragma once

#include "kernels/operator.h"

enum { VO_POSITION_AXES = 16, VO_OCTAVE = 256 }; // an octave is a factor of two in one size

typedef struct vo_position {
    uint64_t family; // a hash of the operator and of all that is not a size, such as the dtype
    int32_t total;   // of `at`; two totals differ by no more than the distance
    int16_t at[VO_POSITION_AXES]; // the sizes' logarithms
} vo_position;

vo_position vo_position_of(const vo_problem *problem);

// Within a family.
static inline int vo_distance(const vo_position *a, const vo_position *b) {
    int distance = 0;
    for (int axis = 0; axis < VO_POSITION_AXES; axis++) {
        const int16_t gap = (int16_t)(a->at[axis] - b->at[axis]);
        distance += (int16_t)(gap < 0 ? -gap : gap);
    }
    return distance;
}
