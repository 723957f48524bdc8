// Thin SIMD wrappers. The build compiles each CPU kernel once for each instruction set, and again
// with VO_F64 where a kernel has a double form. Vectors take C's arithmetic operators.
#pragma once

#include "arch/device.h"
#include "arch/simd_traits.h"
#include "core/dtype.h"

#if defined(VO_AVX512)
#define VO_ISA VO_ISA_AVX512
#define VO_ISA_NAME(name) name##_avx512
#define VO_INTRINSIC(name) _mm512_##name
#elif defined(VO_AVX2)
#define VO_ISA VO_ISA_AVX2
#define VO_ISA_NAME(name) name##_avx2
#define VO_INTRINSIC(name) _mm256_##name
#else
#define VO_ISA VO_ISA_PORTABLE
#define VO_ISA_NAME(name) name##_portable
#endif

#ifdef VO_INTRINSIC
#include <immintrin.h>
#endif

#ifdef VO_F64
typedef double real;
#define VO_REAL VISOPS_F64
#define VO_REAL_SUFFIX "_f64"
#define VO_SIMD_NAME(name) VO_ISA_NAME(name##_f64)
#define VO_REAL_INTRINSIC(name) name##_pd
#else
typedef float real;
#define VO_REAL VISOPS_F32
#define VO_REAL_SUFFIX ""
#define VO_SIMD_NAME(name) VO_ISA_NAME(name)
#define VO_REAL_INTRINSIC(name) name##_ps
#endif

// clang takes minutes to instrument the unrolled kernels.
#ifdef VO_FUZZING
#define VO_UNROLL
#else
#define VO_UNROLL _Pragma("GCC unroll 32")
#endif

enum { VO_LANES = VO_VECTOR_BYTES / sizeof(real), VO_CACHE_LINE = 64 };

typedef real vo_vec __attribute__((vector_size(VO_VECTOR_BYTES)));
typedef int32_t vo_vec_i32 __attribute__((vector_size(VO_VECTOR_BYTES)));
typedef uint32_t vo_vec_bits __attribute__((vector_size(VO_VECTOR_BYTES)));

// Unlike an addition, this keeps -0, so the compiler can drop it.
VO_INLINE vo_vec vo_splat(real value) {
    return value - (vo_vec){0};
}

// a * b + c; fused except in portable C, where a processor may lack the instruction.
VO_INLINE vo_vec vo_fma(vo_vec a, vo_vec b, vo_vec c) {
#if defined(VO_AVX512)
    return VO_REAL_INTRINSIC(_mm512_fmadd)(a, b, c);
#elif defined(VO_AVX2)
    return VO_REAL_INTRINSIC(_mm256_fmadd)(a, b, c);
#else
    return a * b + c;
#endif
}

// A bit for each lane in which a comparison of floats holds.
VO_INLINE uint32_t vo_lane_bits(vo_vec_i32 holds) {
#if defined(VO_AVX512)
    return _mm512_movepi32_mask((__m512i)holds);
#elif defined(VO_AVX2)
    return (uint32_t)_mm256_movemask_ps((__m256)holds);
#else
    const vo_vec_i32 bits = holds & (vo_vec_i32){1, 2, 4, 8};
    return (uint32_t)(bits[0] | bits[1] | bits[2] | bits[3]);
#endif
}

// Runs `statement` with DTYPE bound to the value of `dtype`, so that inlined loads and stores
// lose their branches.
#ifdef VO_F64
#define VO_WITH_CONSTANT_DTYPE(dtype, statement)                                                   \
    do {                                                                                           \
        enum { DTYPE = VISOPS_F64 };                                                               \
        (void)(dtype);                                                                             \
        statement;                                                                                 \
    } while (0)
#else
#define VO_WITH_CONSTANT_DTYPE(dtype, statement)                                                   \
    do {                                                                                           \
        if ((dtype) == VISOPS_F32) {                                                               \
            enum { DTYPE = VISOPS_F32 };                                                           \
            statement;                                                                             \
        } else if ((dtype) == VISOPS_F16) {                                                        \
            enum { DTYPE = VISOPS_F16 };                                                           \
            statement;                                                                             \
        } else {                                                                                   \
            enum { DTYPE = VISOPS_BF16 };                                                          \
            statement;                                                                             \
        }                                                                                          \
    } while (0)
#endif

VO_INLINE int64_t vo_element_bytes(visops_dtype dtype) {
    return dtype == VO_REAL ? (int64_t)sizeof(real) : 2;
}

VO_INLINE real vo_scalar_load(visops_dtype dtype, const void *data, int64_t index) {
    if (dtype == VO_REAL)
        return ((const real *)data)[index];
    const uint16_t bits = ((const uint16_t *)data)[index];
    return dtype == VISOPS_F16 ? vo_f16_to_float(bits) : vo_bf16_to_float(bits);
}

VO_INLINE void vo_scalar_store(visops_dtype dtype, void *data, int64_t index, real value) {
    if (dtype == VO_REAL)
        ((real *)data)[index] = value;
    else
        ((uint16_t *)data)[index] =
            dtype == VISOPS_F16 ? vo_float_to_f16((float)value) : vo_float_to_bf16((float)value);
}

// Rounds to nearest even in the low half of each lane, and keeps NaN.
VO_INLINE vo_vec_bits vo_bf16_bits(vo_vec vector) {
    const vo_vec_bits bits = (vo_vec_bits)vector;
    const vo_vec_bits is_nan = (vo_vec_bits)((bits & 0x7fffffff) > 0x7f800000);
    const vo_vec_bits rounded = bits + 0x7fff + (bits >> 16 & 1);
    return ((rounded & ~is_nan) | ((bits | 0x400000) & is_nan)) >> 16;
}

// vo_widen and vo_narrow convert a vector of f16 or bf16. For doubles they only have to compile.
#if defined(VO_F64)

VO_INLINE vo_vec vo_widen(visops_dtype dtype, const uint16_t *halves) {
    vo_vec vector = {0};
    for (int lane = 0; lane < VO_LANES; lane++)
        vector[lane] = vo_scalar_load(dtype, halves, lane);
    return vector;
}

VO_INLINE void vo_narrow(visops_dtype dtype, uint16_t *halves, vo_vec vector) {
    for (int lane = 0; lane < VO_LANES; lane++)
        vo_scalar_store(dtype, halves, lane, vector[lane]);
}

#elif defined(VO_INTRINSIC)
#include "arch/simd_x86.h"
#else
#include "arch/simd_portable.h"
#endif

#ifdef VO_F64

VO_INLINE void vo_transpose(vo_vec rows[VO_LANES]) {
    real columns[VO_LANES][VO_LANES];
    VO_UNROLL for (int i = 0; i < VO_LANES * VO_LANES; i++) {
        columns[i / VO_LANES][i % VO_LANES] = rows[i % VO_LANES][i / VO_LANES];
    }
    memcpy(rows, columns, sizeof columns);
}

#endif

// Loads and stores convert between `dtype` and `real`, and need only an element's alignment.
VO_INLINE vo_vec vo_vec_load(visops_dtype dtype, const void *data, int64_t index) {
    if (dtype != VO_REAL)
        return vo_widen(dtype, (const uint16_t *)data + index);
    vo_vec vector;
    memcpy(&vector, (const real *)data + index, sizeof vector);
    return vector;
}

VO_INLINE void vo_vec_store(visops_dtype dtype, void *data, int64_t index, vo_vec vector) {
    if (dtype == VO_REAL)
        memcpy((real *)data + index, &vector, sizeof vector);
    else
        vo_narrow(dtype, (uint16_t *)data + index, vector);
}

// These touch at most `count` elements, which may be any number. Lanes beyond load as zeros.
VO_INLINE vo_vec vo_vec_load_some(visops_dtype dtype, const void *data, int64_t index,
                                  int64_t count) {
    if (__builtin_expect(count >= VO_LANES, 1))
        return vo_vec_load(dtype, data, index);
    real staged[VO_LANES] = {0};
    if (count > 0)
        memcpy(staged, (const char *)data + index * vo_element_bytes(dtype),
               (size_t)(count * vo_element_bytes(dtype)));
    return vo_vec_load(dtype, staged, 0);
}

VO_INLINE void vo_vec_store_some(visops_dtype dtype, void *data, int64_t index, vo_vec vector,
                                 int64_t count) {
    if (__builtin_expect(count >= VO_LANES, 1)) {
        vo_vec_store(dtype, data, index, vector);
    } else if (count > 0) {
        real staged[VO_LANES] = {0};
        vo_vec_store(dtype, staged, 0, vector);
        memcpy((char *)data + index * vo_element_bytes(dtype), staged,
               (size_t)(count * vo_element_bytes(dtype)));
    }
}

// Declines a dtype that belongs to the kernel's other compilation.
static inline visops_status vo_accept_real(visops_dtype dtype) {
    if ((dtype == VISOPS_F64) != (sizeof(real) == sizeof(double)))
        return vo_decline("it does not take %s", vo_dtypes[dtype].name);
    return VISOPS_OK;
}
