// A mean of finite numbers is finite, but its rounded weights can add up to more than 1. Where the
// dtype has no headroom, a kernel's first pass therefore takes half of each weight.
#pragma once

#include "arch/simd.h"

VO_INLINE real vo_mean_share(visops_dtype dtype) {
    return dtype == VO_REAL ? (real)0.5 : 1;
}

// Undoes vo_mean_share. What overflows in doing so becomes the largest number.
VO_INLINE vo_vec vo_whole_mean(visops_dtype dtype, vo_vec half) {
    if (dtype != VO_REAL)
        return half;
    const vo_vec whole = half + half;
    const __typeof__(whole != half) overflows = (whole != half) & (whole == whole + whole);
    return (vo_vec)((__typeof__(whole != half))whole + overflows); // a true comparison gives -1
}
