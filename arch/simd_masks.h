// Loads and stores of some lanes of a vector of floats, for loops in which most vectors are ragged.
// Lane i belongs to element index + i, and the other lanes' elements are not touched.
#pragma once

#include "arch/simd_lanes.h"

// Lanes `first` to before `end` are loaded, and the rest are zeros. Both lie from 0 to VO_LANES.
VO_INLINE vo_vec vo_vec_load_lanes(visops_dtype dtype, const void *data, int64_t index,
                                   int64_t first, int64_t end) {
#if defined(VO_AVX512)
    const __mmask16 mask = (__mmask16)(((1U << end) - 1) & ~((1U << first) - 1));
    if (dtype == VISOPS_F32)
        return _mm512_maskz_loadu_ps(mask, (const float *)data + index);
    const __m256i halves = _mm256_maskz_loadu_epi16(mask, (const uint16_t *)data + index);
    return vo_widen(dtype, (const uint16_t *)&halves);
#else
    if (first == 0 && end == VO_LANES)
        return vo_vec_load(dtype, data, index);
#if defined(VO_AVX2)
    const vo_vec_i32 mask = (vo_lane_numbers() >= (int)first) & (vo_lane_numbers() < (int)end);
    if (dtype == VISOPS_F32)
        return _mm256_maskload_ps((const float *)data + index, (__m256i)mask);
#endif
    vo_vec vector = {0};
    VO_UNROLL for (int lane = 0; lane < VO_LANES; lane++) {
        if (lane >= first && lane < end)
            vector[lane] = vo_scalar_load(dtype, data, index + lane);
    }
    return vector;
#endif
}

// Stores the lanes before `end`, which lies from 0 to VO_LANES.
VO_INLINE void vo_vec_store_lanes(visops_dtype dtype, void *data, int64_t index, vo_vec vector,
                                  int64_t end) {
#if defined(VO_AVX512)
    const __mmask16 mask = (__mmask16)((1U << end) - 1);
    if (dtype == VISOPS_F32) {
        _mm512_mask_storeu_ps((float *)data + index, mask, vector);
        return;
    }
    __m256i halves;
    vo_narrow(dtype, (uint16_t *)&halves, vector);
    _mm256_mask_storeu_epi16((uint16_t *)data + index, mask, halves);
#else
    if (end == VO_LANES) {
        vo_vec_store(dtype, data, index, vector);
        return;
    }
    char staged[VO_VECTOR_BYTES];
    vo_vec_store(dtype, staged, 0, vector);
    const int64_t size = vo_element_bytes(dtype);
    VO_UNROLL for (int64_t lane = 0; lane < VO_LANES - 1; lane++) {
        if (lane < end)
            memcpy((char *)data + (index + lane) * size, staged + lane * size, (size_t)size);
    }
#endif
}
