// Reading a gamma or a beta. Its type is known only at run time: the data's, or f32.
#pragma once

#include "arch/simd.h"

// `dtype` is the data's, and a constant.
VO_INLINE vo_vec vo_weights_or(visops_dtype dtype, const void *weights, visops_dtype weight_dtype,
                               int64_t index, int64_t count, float absent) {
    if (!weights)
        return vo_splat(absent);
    return weight_dtype == VISOPS_F32 ? vo_vec_load_some(VISOPS_F32, weights, index, count)
                                      : vo_vec_load_some(dtype, weights, index, count);
}
