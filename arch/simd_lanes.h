// More wrappers, for floats only: comparing and moving lanes, and packing them for the way out.
// With VO_INTRINSIC, AVX2 and AVX-512 share a line; without it, the loop says what that line does.
#pragma once

#include "arch/simd.h"

#include <math.h>

typedef int16_t vo_vec_i16 __attribute__((vector_size(VO_VECTOR_BYTES)));

#if defined(VO_AVX512)
typedef __m512i vo_vec_native;
#elif defined(VO_AVX2)
typedef __m256i vo_vec_native;
#endif

VO_INLINE vo_vec_i32 vo_lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vo_vec_i32 vector;
    memcpy(&vector, numbers, sizeof vector);
    return vector;
}

// `mask` is the result of a comparison.
VO_INLINE vo_vec vo_select(vo_vec_i32 mask, vo_vec if_set, vo_vec if_clear) {
#ifdef VO_AVX2
    return _mm256_blendv_ps(if_clear, if_set, (vo_vec)mask);
#else
    return (vo_vec)((mask & (vo_vec_i32)if_set) | (~mask & (vo_vec_i32)if_clear));
#endif
}

VO_INLINE vo_vec_i32 vo_is_nan(vo_vec x) {
    return x != x; // NOLINT(misc-redundant-expression)
}

// Where either is NaN, these two give `b`.
VO_INLINE vo_vec vo_vec_max(vo_vec a, vo_vec b) {
#ifdef VO_INTRINSIC
    return VO_INTRINSIC(max_ps)(a, b);
#else
    return vo_select(a > b, a, b);
#endif
}

VO_INLINE vo_vec vo_vec_min(vo_vec a, vo_vec b) {
#ifdef VO_INTRINSIC
    return VO_INTRINSIC(min_ps)(a, b);
#else
    return vo_select(a < b, a, b);
#endif
}

VO_INLINE vo_vec vo_vec_abs(vo_vec x) {
    return (vo_vec)((vo_vec_bits)x & 0x7fffffff);
}

VO_INLINE vo_vec vo_vec_sqrt(vo_vec x) {
#ifdef VO_INTRINSIC
    return VO_INTRINSIC(sqrt_ps)(x);
#else
    for (int lane = 0; lane < VO_LANES; lane++)
        x[lane] = sqrtf(x[lane]);
    return x;
#endif
}

// To the nearest even integer, for x from 0 to 2^23.
VO_INLINE vo_vec vo_vec_round(vo_vec x) {
    return x + 0x1p23F - 0x1p23F;
}

VO_INLINE vo_vec vo_permute(vo_vec x, vo_vec_i32 from) {
#if defined(VO_AVX512)
    return _mm512_permutexvar_ps((__m512i)from, x);
#elif defined(VO_AVX2)
    return _mm256_permutevar8x32_ps(x, (__m256i)from);
#else
    return (vo_vec){x[from[0]], x[from[1]], x[from[2]], x[from[3]]};
#endif
}

#ifdef VO_INTRINSIC

// A pack instruction interleaves its `count` sources within each 16 bytes. This undoes that.
VO_INLINE vo_vec vo_unzip_packed(vo_vec_native packed, int count) {
    const int share = VO_LANES / count, run = 4 / count;
    const vo_vec_i32 source = vo_lane_numbers() / share, place = vo_lane_numbers() % share;
    return vo_permute((vo_vec)packed, place / run * 4 + source * run + place % run);
}

VO_INLINE vo_vec vo_pack_f16(const vo_vec x[2]) {
#ifdef VO_AVX512
    return (vo_vec)_mm512_inserti64x4(
        _mm512_castsi256_si512(_mm512_cvtps_ph(x[0], _MM_FROUND_TO_NEAREST_INT)),
        _mm512_cvtps_ph(x[1], _MM_FROUND_TO_NEAREST_INT), 1);
#else
    return (vo_vec)_mm256_set_m128i(_mm256_cvtps_ph(x[1], _MM_FROUND_TO_NEAREST_INT),
                                    _mm256_cvtps_ph(x[0], _MM_FROUND_TO_NEAREST_INT));
#endif
}

VO_INLINE vo_vec vo_pack_bf16(const vo_vec x[2]) {
    vo_vec_native halves[2];
    VO_UNROLL for (int i = 0; i < 2; i++) {
        const vo_vec_bits bits = (vo_vec_bits)x[i];
        halves[i] = (vo_vec_native)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
    return vo_unzip_packed(VO_INTRINSIC(packus_epi32)(halves[0], halves[1]), 2);
}

// NaN and large negative numbers convert to INT32_MIN, which saturates to 0.
VO_INLINE vo_vec vo_pack_u8(const vo_vec x[4]) {
    vo_vec_native whole[4];
    VO_UNROLL for (int i = 0; i < 4; i++) {
        whole[i] = VO_INTRINSIC(cvtps_epi32)(vo_vec_min(vo_splat(255), x[i]));
    }
    const vo_vec_native low = VO_INTRINSIC(packs_epi32)(whole[0], whole[1]);
    const vo_vec_native high = VO_INTRINSIC(packs_epi32)(whole[2], whole[3]);
    return vo_unzip_packed(VO_INTRINSIC(packus_epi16)(low, high), 4);
}

#endif

// The bits of a whole vector of `dtype`, from one, two or four of floats. All round to nearest
// even; u8 saturates and makes NaN 0. For bf16, a NaN's low 16 bits must be clear, which they are
// in anything computed from bf16 values.
VO_INLINE vo_vec vo_pack(visops_dtype dtype, const vo_vec *x) {
    if (dtype == VISOPS_F32)
        return x[0];
#ifdef VO_INTRINSIC
    return dtype == VISOPS_U8    ? vo_pack_u8(x)
           : dtype == VISOPS_F16 ? vo_pack_f16(x)
                                 : vo_pack_bf16(x);
#else
    vo_vec packed = {0};
    for (int64_t i = 0; i < (dtype == VISOPS_U8 ? 4 : 2); i++) {
        if (dtype != VISOPS_U8) {
            vo_vec_store(dtype, &packed, i * VO_LANES, x[i]);
            continue;
        }
        const vo_vec level = vo_vec_round(vo_vec_min(vo_vec_max(x[i], vo_splat(0)), vo_splat(255)));
        typedef uint8_t bytes __attribute__((vector_size(VO_LANES)));
        ((bytes *)&packed)[i] =
            __builtin_convertvector(__builtin_convertvector(level, vo_vec_i32), bytes);
    }
    return packed;
#endif
}

// A streaming store goes past the caches, which saves reading the line first. It needs a vector's
// alignment, and vo_stream_fence before another thread may look.
VO_INLINE void vo_put(void *to, vo_vec bits, bool streams) {
#ifdef VO_INTRINSIC
    if (streams) {
        VO_INTRINSIC(stream_ps)(to, bits);
        return;
    }
#endif
    (void)streams;
    memcpy(to, &bits, sizeof bits);
}

VO_INLINE void vo_stream_fence(void) {
#ifdef VO_INTRINSIC
    _mm_sfence();
#endif
}

// Asks for the line `distance` bytes from `at`, which may lie outside the tensor.
VO_INLINE void vo_prefetch(const void *at, int64_t distance) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch((const void *)((uintptr_t)at + (uintptr_t)distance));
}
