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

template <typename P>
__device__ __forceinline__ void store(P *address, const P &value) {
    *reinterpret_cast<Bits<sizeof(P)> *>(address) = bit_cast<Bits<sizeof(P)>>(value);
}

// Whole words, from an address that has only an element's alignment.
template <typename Words, typename T>
__device__ __forceinline__ Words load_elements(const T *address) {
    const auto *elements = reinterpret_cast<const Bits<sizeof(T)> *>(address);
    Pack<uint32_t, sizeof(Words) / 4> words;
#pragma unroll
    for (int i = 0; i < int(sizeof words / 4); i++)
        words[i] = sizeof(T) == 4 ? elements[i]
                                  : __byte_perm(elements[2 * i], elements[2 * i + 1], 0x5410);
    return bit_cast<Words>(words);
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
    Pack<T, kCount> some;
#pragma unroll
    for (int i = 0; i < kCount; i++)
        some[i] = pack[first + i];
    return some;
}

template <typename To, typename From, int N>
__device__ __forceinline__ Pack<To, N> convert(const Pack<From, N> &from) {
    Pack<To, N> to;
#pragma unroll
    for (int i = 0; i < N; i++)
        to[i] = To(from[i]);
    return to;
}

// The values of 16 bytes of T, to compute with.
template <typename T>
using Floats = Pack<float, kVector<T>>;

// Unlike `convert`, the next ones take 16-bit values in pairs, which halves the instructions.
template <typename T, int N>
__device__ __forceinline__ float float_in(const Pack<uint32_t, N> &words, int i) {
    if constexpr (std::is_same_v<T, float>)
        return __uint_as_float(words[i]);
    else if constexpr (std::is_same_v<T, __half>)
        return bit_cast<Pack<T, 2>>(words[i / 2])[i % 2];
    else
        return __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
}

template <typename T>
__device__ __forceinline__ Floats<T> widen(uint4 bits) {
    const auto words = bit_cast<Pack<uint32_t, 4>>(bits);
    Floats<T> values;
#pragma unroll
    for (int i = 0; i < kVector<T>; i++)
        values[i] = float_in<T>(words, i);
    return values;
}

// As `widen`, for an access of any width.
template <typename T, int N>
__device__ __forceinline__ Pack<float, N> floats_of(Bits<N * sizeof(T)> bits) {
    if constexpr (N == kVector<T>)
        return widen<T>(bits);
    else
        return convert<float>(bit_cast<Pack<T, N>>(bits));
}

// Word `i` of the floats source(0), source(1) and so on, as T.
template <typename T, typename Source>
__device__ __forceinline__ uint32_t word_of(Source source, int i) {
    if constexpr (std::is_same_v<T, float>)
        return __float_as_uint(source(i));
    else if constexpr (std::is_same_v<T, __half>)
        return bit_cast<uint32_t>(__floats2half2_rn(source(2 * i), source(2 * i + 1)));
    else
        return bit_cast<uint32_t>(__floats2bfloat162_rn(source(2 * i), source(2 * i + 1)));
}

template <typename T>
__device__ __forceinline__ uint4 narrow(const Floats<T> &values) {
    Pack<uint32_t, 4> words;
#pragma unroll
    for (int i = 0; i < 4; i++)
        words[i] = word_of<T>([&](int k) { return values[k]; }, i);
    return bit_cast<uint4>(words);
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

// These call `function` with a value of the type that their first argument names.
template <typename Function>
auto with_float_type(visops_dtype dtype, Function function) {
    if (dtype == VISOPS_F32)
        return function(float());
    return dtype == VISOPS_F16 ? function(__half()) : function(__nv_bfloat16());
}

template <typename Function>
auto with_type(visops_dtype dtype, Function function) {
    return dtype == VISOPS_F64 ? function(double()) : with_float_type(dtype, function);
}

} // namespace vo
