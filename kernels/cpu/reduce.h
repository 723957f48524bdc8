// Reductions across the lanes of a vector, in a fixed order.
#pragma once

#include "arch/simd_lanes.h"

VO_INLINE float vo_sum_of_lanes(vo_vec x) {
    VO_UNROLL for (int distance = VO_LANES / 2; distance; distance /= 2) {
        x += vo_permute(x, vo_lane_numbers() ^ distance);
    }
    return x[0];
}
