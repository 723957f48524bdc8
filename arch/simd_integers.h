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
