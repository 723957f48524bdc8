// Wrappers for signed integers, in lanes of 16 bits if `narrow` and of 32 otherwise. With a
// constant `narrow`, one piece of code serves both.
#pragma once

#include "arch/simd_lanes.h"

typedef vo_vec_i32 vo_ints;

VO_INLINE int vo_ints_count(bool narrow) {
    return narrow ? 2 * VO_LANES : VO_LANES;
}

VO_INLINE vo_ints vo_ints_splat(bool narrow, int32_t value) {
    return narrow ? (vo_ints)((int16_t)value + (vo_vec_i16){0}) : value + (vo_ints){0};
}

VO_INLINE vo_ints vo_ints_numbers(bool narrow) {
    return narrow ? vo_lane_numbers() * 0x20002 + 0x10000 : vo_lane_numbers();
}

VO_INLINE int32_t vo_ints_at(bool narrow, const vo_ints *vectors, int64_t lane) {
    return narrow ? ((const int16_t *)vectors)[lane] : ((const int32_t *)vectors)[lane];
}

// It wraps around.
VO_INLINE vo_ints vo_ints_subtract(bool narrow, vo_ints a, vo_ints b) {
    typedef uint16_t halves __attribute__((vector_size(VO_VECTOR_BYTES)));
    return narrow ? (vo_ints)((halves)a - (halves)b) : (vo_ints)((vo_vec_bits)a - (vo_vec_bits)b);
}

VO_INLINE vo_ints vo_ints_greater(bool narrow, vo_ints a, vo_ints b) {
    return narrow ? (vo_ints)((vo_vec_i16)a > (vo_vec_i16)b) : a > b;
}

VO_INLINE vo_ints vo_ints_max(bool narrow, vo_ints a, vo_ints b) {
#ifdef VO_INTRINSIC
    return (vo_ints)(narrow ? VO_INTRINSIC(max_epi16)((vo_vec_native)a, (vo_vec_native)b)
                            : VO_INTRINSIC(max_epi32)((vo_vec_native)a, (vo_vec_native)b));
#else
    return b ^ ((a ^ b) & vo_ints_greater(narrow, a, b));
#endif
}

VO_INLINE vo_ints vo_ints_min(bool narrow, vo_ints a, vo_ints b) {
#ifdef VO_INTRINSIC
    return (vo_ints)(narrow ? VO_INTRINSIC(min_epi16)((vo_vec_native)a, (vo_vec_native)b)
                            : VO_INTRINSIC(min_epi32)((vo_vec_native)a, (vo_vec_native)b));
#else
    return a ^ ((a ^ b) & vo_ints_greater(narrow, a, b));
#endif
}

VO_INLINE int32_t vo_ints_largest(bool narrow, vo_ints x) {
    if (narrow)
        x = vo_ints_max(false, x >> 16, (vo_ints)((vo_vec_bits)x << 16) >> 16);
#if defined(VO_AVX512)
    return _mm512_reduce_max_epi32((__m512i)x);
#elif defined(VO_AVX2)
    __m128i half =
        _mm_max_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
    half = _mm_max_epi32(half, _mm_shuffle_epi32(half, 0x4e));
    return _mm_cvtsi128_si32(_mm_max_epi32(half, _mm_shuffle_epi32(half, 0xb1)));
#else
    return (int32_t)vo_max(vo_max(x[0], x[1]), vo_max(x[2], x[3]));
#endif
}

// Each lane of 32 bits holds two integers of 16. This gives the sum of their two products.
VO_INLINE vo_ints vo_dot_pairs(vo_ints a, vo_ints b) {
#ifdef VO_INTRINSIC
    return (vo_ints)VO_INTRINSIC(madd_epi16)((vo_vec_native)a, (vo_vec_native)b);
#else
    const vo_vec_i16 x = (vo_vec_i16)a, y = (vo_vec_i16)b;
    vo_ints sums = {0};
    for (int i = 0; i < VO_LANES; i++)
        sums[i] = x[2 * i] * y[2 * i] + x[2 * i + 1] * y[2 * i + 1];
    return sums;
#endif
}

// Clamps lanes of 32 bits to 0 to 255, and narrows them to 16: four of a's, four of b's, and so on.
VO_INLINE vo_ints vo_narrow_levels(vo_ints a, vo_ints b) {
#ifdef VO_INTRINSIC
    const vo_vec_native halves = VO_INTRINSIC(packus_epi32)((vo_vec_native)a, (vo_vec_native)b);
    return (vo_ints)VO_INTRINSIC(min_epu16)(halves, VO_INTRINSIC(set1_epi16)(255));
#else
    vo_vec_i16 halves = {0};
    for (int i = 0; i < 2 * VO_LANES; i++)
        halves[i] = (int16_t)vo_clamp((i < VO_LANES ? a : b)[i % VO_LANES], 0, 255);
    return (vo_ints)halves;
#endif
}
