// Element types, and packs of them that move in one instruction.
#pragma once

#include "core/sizes.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

namespace vo {

// The type that sums of T are kept in.
template <typename T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

// How many T make the widest access.
template <typename T>
constexpr int kVector = 16 / sizeof(T);

template <typename T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
    T values[N];

    __device__ T &operator[](int i) { return values[i]; }
    __device__ const T &operator[](int i) const { return values[i]; }
};

template <int kBytes>
using Bits = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<kBytes == 8, uint2, std::conditional_t<kBytes == 4, uint32_t, uint16_t>>>;

// By value: a memcpy straight from memory is compiled to a load for each byte.
template <typename To, typename From>
__device__ __forceinline__ To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(static_cast<void *>(&to), &from, sizeof to);
    return to;
}

// Through plain words, as the compiler splits copies of 16-bit structs.
template <typename P>
__device__ __forceinline__ P load(const P *address) {
    return bit_cast<P>(*reinterpret_cast<const Bits<sizeof(P)> *>(address));
}

// Keeps a pointer in registers, where the compiler would compute it anew for each use.
template <typename T>
__device__ __forceinline__ T *opaque(T *pointer) {
    asm("" : "+l"(pointer));
    return pointer;
}

// For a result that this kernel will not read: it should not push inputs out of L2.
template <typename P>
__device__ __forceinline__ void store_streaming(P *address, const P &value) {
    __stcs(reinterpret_cast<Bits<sizeof(P)> *>(address), bit_cast<Bits<sizeof(P)>>(value));
}

template <int kCount, typename T, int N>
__device__ __forceinline__ Pack<T, kCount> slice(const Pack<T, N> &pack, int first) {
    Pack<T, kCount> part;
#pragma unroll
    for (int i = 0; i < kCount; i++)
        part[i] = pack[first + i];
    return part;
}

template <typename To, typename From, int N>
__device__ __forceinline__ Pack<To, N> convert(const Pack<From, N> &from) {
    Pack<To, N> to;
#pragma unroll
    for (int i = 0; i < N; i++)
        to[i] = To(from[i]);
    return to;
}

template <typename real, typename T, int N>
__device__ __forceinline__ Pack<real, N> scale(real weight, const Pack<T, N> &values) {
    Pack<real, N> products;
#pragma unroll
    for (int i = 0; i < N; i++)
        products[i] = weight * real(values[i]);
    return products;
}

// sums += weight * values
template <typename real, typename T, int N>
__device__ __forceinline__ void accumulate(Pack<real, N> &sums, real weight,
                                           const Pack<T, N> &values) {
#pragma unroll
    for (int i = 0; i < N; i++)
        sums[i] = fma(weight, real(values[i]), sums[i]);
}

// Calls `function` with a value of the type that `dtype` names.
template <typename Function>
auto with_type(visops_dtype dtype, Function function) {
    switch (dtype) {
    case VISOPS_F16:
        return function(__half());
    case VISOPS_BF16:
        return function(__nv_bfloat16());
    case VISOPS_F64:
        return function(double());
    default:
        return function(float());
    }
}

} // namespace vo
