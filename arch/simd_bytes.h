// Wrappers that pick bytes. The processors can do that only within windows of 16.
#pragma once

#include "arch/simd_lanes.h"

enum { VO_WINDOW = 16 };

typedef uint8_t vo_window __attribute__((vector_size(VO_WINDOW)));

VO_INLINE void vo_copy_grains(char *restrict to, const char *restrict from, vo_window picks,
                              int grain) {
    VO_UNROLL for (int i = 0; i < VO_WINDOW; i += grain) {
        memcpy(to + i, from + picks[i], (size_t)grain);
    }
}

// to[i] = from[picks[i]], for all 16 bytes. It helps portable C to know that they come in runs of
// `grain` bytes, a power of two.
VO_INLINE void vo_shuffle_window(char *restrict to, const char *restrict from, vo_window picks,
                                 int grain) {
#ifdef VO_INTRINSIC
    (void)grain;
    _mm_storeu_si128((__m128i_u *)to,
                     _mm_shuffle_epi8(_mm_loadu_si128((const __m128i_u *)from), (__m128i)picks));
#else
    if (grain >= VO_WINDOW)
        vo_copy_grains(to, from, picks, VO_WINDOW);
    else if (grain >= 4)
        vo_copy_grains(to, from, picks, 4);
    else if (grain == 2)
        vo_copy_grains(to, from, picks, 2);
    else
        vo_copy_grains(to, from, picks, 1);
#endif
}

// How many windows it takes to find four bytes that lie `stride` apart.
VO_INLINE int vo_gather_windows(int stride) {
    return 3 * stride < VO_WINDOW ? 1 : stride < VO_WINDOW ? 2 : 4;
}

#ifdef VO_INTRINSIC

// A vector of windows that start `distance` apart.
VO_INLINE vo_vec_native vo_load_windows(const uint8_t *from, int64_t distance) {
    const __m256i low =
        _mm256_loadu2_m128i((const __m128i_u *)(from + distance), (const __m128i_u *)from);
#ifdef VO_AVX512
    const __m256i high = _mm256_loadu2_m128i((const __m128i_u *)(from + 3 * distance),
                                             (const __m128i_u *)(from + 2 * distance));
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
#else
    return low;
#endif
}

#endif

// Lane i is from[i * stride]. Reads up to VO_WINDOW - 1 bytes beyond the last of them. `windows` is
// vo_gather_windows(stride), as a constant.
VO_INLINE vo_vec_i32 vo_gather_bytes(const uint8_t *from, int stride, int windows) {
    vo_vec_i32 gathered = {0};
#ifdef VO_INTRINSIC
    const int each = 4 / windows;
    const vo_vec_i32 place = vo_lane_numbers() % 4;
    VO_UNROLL for (int window = 0; window < windows; window++) {
        // A pick with its top bit set gives zero.
        const vo_vec_i32 picks = place % each * stride | ~0xff | (place / each != window);
        gathered |= (vo_vec_i32)VO_INTRINSIC(shuffle_epi8)(
            vo_load_windows(from + (int64_t)window * each * stride, 4 * (int64_t)stride),
            (vo_vec_native)picks);
    }
#else
    (void)windows;
    VO_UNROLL for (int64_t lane = 0; lane < VO_LANES; lane++) {
        gathered[lane] = from[lane * stride];
    }
#endif
    return gathered;
}

// A vector's worth of bytes, as floats.
VO_INLINE vo_vec vo_widen_bytes(const uint8_t *from) {
#if defined(VO_AVX512)
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i_u *)from)));
#elif defined(VO_AVX2)
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i_u *)from)));
#else
    return (vo_vec){from[0], from[1], from[2], from[3]};
#endif
}

// to[i] is bit i, for all 64.
VO_INLINE void vo_spread_bits(char *to, uint64_t bits) {
#if defined(VO_AVX512)
    _mm512_storeu_si512(to, _mm512_maskz_set1_epi8(bits, 1));
#elif defined(VO_AVX2)
    const int64_t each = 0x0101010101010101;
    VO_UNROLL for (int64_t half = 0; half < 2; half++) {
        const __m256i picks = _mm256_set_epi64x(3 * each, 2 * each, each, 0);
        const __m256i bytes =
            _mm256_shuffle_epi8(_mm256_set1_epi32((int)(bits >> 32 * half)), picks);
        const __m256i own = bytes & _mm256_set1_epi64x((int64_t)0x8040201008040201);
        _mm256_storeu_si256((__m256i_u *)to + half, _mm256_min_epu8(own, _mm256_set1_epi8(1)));
    }
#else
    VO_UNROLL for (int i = 0; i < 64; i += 4) {
        const uint32_t bytes =
            (uint32_t)(bits >> i & 15) * 0x00204081 & 0x01010101; // little-endian
        memcpy(to + i, &bytes, sizeof bytes);
    }
#endif
}
