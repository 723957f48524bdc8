// The clips of epilogue.h on the CPU.
#pragma once

#include "arch/simd_lanes.h"
#include "kernels/epilogue.h"

// A clip's bounds for VO_LANES columns.
typedef struct limits {
    vo_vec low, high;
} limits;

// Past the last of `columns`, it is 0, which keeps padding at 0.
VO_INLINE vo_vec bound_as(visops_dtype dtype, vo_bound bound, int64_t first, int64_t columns) {
    const int64_t count = columns - first;
    float values[VO_LANES];
    vo_vec_store(VISOPS_F32, values, 0,
                 vo_vec_load_some(bound.is_f32 ? VISOPS_F32 : dtype, bound.data,
                                  bound.by_column ? first : 0, bound.by_column ? count : 1));
    for (int i = VO_LANES - 1; i >= 0 && !bound.by_column; i--)
        values[i] = i < count ? values[0] : 0;
    vo_vec_store(dtype, values, 0, vo_vec_load(VISOPS_F32, values, 0));
    return vo_vec_load(dtype, values, 0);
}

// Fills `count` vectors from column `first` on, unless the clip is switched off.
static inline void load_limits(visops_dtype dtype, vo_clip clip, int64_t first, int64_t columns,
                               limits *to, int64_t count) {
    for (int64_t i = 0; i < count && clip.low.data; i++, first += VO_LANES)
        VO_WITH_CONSTANT_DTYPE(dtype,
                               (to[i] = (limits){bound_as(DTYPE, clip.low, first, columns),
                                                 bound_as(DTYPE, clip.high, first, columns)}));
}

VO_INLINE vo_vec clip_to(limits l, vo_vec x) {
    const vo_vec inside = vo_vec_min(l.high, vo_vec_max(l.low, x));
    return vo_select(vo_is_nan(l.low) | vo_is_nan(l.high), vo_splat(NAN), inside);
}
