// Products at the accuracy of f32 on tensor cores, whose operands have at most 11 bits.
//
// A factor x is split into two parts: `high`, which is x rounded to TF32, and `low`, the rest.
//
//     x * w = high(x) * high(w) + (low(x) * high(w) + high(x) * low(w))
//
// SplitTf32 takes three TF32 products for that. PairedTf32 takes the bracket as one bf16 product of
// the pairs (low(x), high(x)) and (high(w), low(w)), in two thirds of the time and with over
// twice the error.
//
// Tensor cores truncate after every step. That bias would show in f32, so a kernel starts each few
// steps from zero, and adds those batches on the FMA units.
#pragma once

#include "kernels/cuda/accumulator.cuh"

namespace vo {

// A kernel's arithmetic, or Math, is one of these, Tf32, __half or __nv_bfloat16.
struct SplitTf32 {};
struct PairedTf32 {};

template <typename Math>
using Element = std::conditional_t<std::is_empty_v<Math>, float, Math>;
template <typename Math>
constexpr int kPerWord = 4 / sizeof(Element<Math>);
template <typename Math>
constexpr int kParts = std::is_same_v<Math, SplitTf32> || std::is_same_v<Math, PairedTf32> ? 2 : 1;

// What the parts lack of a product, in f32 roundings. Each term of the bracket is under 2^-11 of
// the whole, and in pairs its two factors are within 2^-8.
template <typename Math>
constexpr int kSplitRoundings = std::is_same_v<Math, PairedTf32> ? 2 * 2 * (1 << (24 - 11 - 8)) + 8
                                                                 : 12;

// Calls `function` with a value of the dtype's arithmetic at full precision.
template <typename Function>
auto with_full_math(visops_dtype dtype, Function function) {
    if (dtype == VISOPS_F32)
        return function(SplitTf32());
    return dtype == VISOPS_F16 ? function(__half()) : function(__nv_bfloat16());
}

template <typename Function>
auto with_math(visops_dtype dtype, bool tf32, Function function) {
    return dtype == VISOPS_F32 && tf32 ? function(Tf32()) : with_full_math(dtype, function);
}

// The high part first. A product of parts is not finite if x is not, or rounds to infinity.
__device__ __forceinline__ Pack<uint32_t, 2> split_tf32(float x) {
    const uint32_t high = round_to_tf32(x);
    return {high, __float_as_uint(x - __uint_as_float(high))};
}

// Both factors are scaled up, so that the smallest keep their low parts. The largest then overflow,
// and a kernel computes each sum that is not finite again, without parts.
constexpr float kSplitScale = 0x1p16F, kSplitUnscale = 1 / (kSplitScale * kSplitScale);

// What the tensor cores take for a word of A, or with kOfB of B.
template <typename Math, bool kOfB = false>
__device__ __forceinline__ Pack<uint32_t, kParts<Math>> parts_of(uint32_t word) {
    if constexpr (kParts<Math> == 1) {
        return {std::is_same_v<Math, Tf32> ? round_to_tf32(__uint_as_float(word)) : word};
    } else {
        const Pack<uint32_t, 2> parts = split_tf32(__uint_as_float(word) * kSplitScale);
        const auto paired = [&](int i) { return __uint_as_float(parts[i == kOfB]); };
        return {parts[0],
                std::is_same_v<Math, PairedTf32> ? word_of<__nv_bfloat16>(paired, 0) : parts[1]};
    }
}

// The parts of a weight as they are packed. If they would not be finite, they are a NaN and the
// weight itself, so that it can be recovered.
template <typename Math>
__device__ __forceinline__ Pack<uint32_t, kParts<Math>> packed_parts_of(uint32_t word) {
    const auto parts = parts_of<Math, true>(word);
    if constexpr (kParts<Math> == 2)
        return isfinite(__uint_as_float(parts[0])) ? parts : Pack<uint32_t, 2>{0x7fffffff, word};
    else
        return parts;
}

template <typename Math>
__device__ __forceinline__ float recover(uint32_t high, uint32_t second) {
    const uint32_t low = std::is_same_v<Math, PairedTf32> ? second & 0xffff0000 : second;
    return isnan(__uint_as_float(high))
               ? __uint_as_float(second)
               : (__uint_as_float(high) + __uint_as_float(low)) / kSplitScale;
}

// A warp's A as the tensor cores take it.
template <typename Math, int kSteps>
struct SplitOperand {
    Operand<kSteps> parts[kParts<Math>];

    SplitOperand() = default;
    __device__ __forceinline__ explicit SplitOperand(const Operand<kSteps> &whole) {
#pragma unroll
        for (int i = 0; i < 4 * kSteps; i++) {
            const auto of_word = parts_of<Math>(whole.steps[i / 4][i % 4]);
#pragma unroll
            for (int part = 0; part < kParts<Math>; part++)
                parts[part].steps[i / 4][i % 4] = of_word[part];
        }
    }
};

// Calls term(math, step, part of A, part of B) for each product, the small ones first. `math` is a
// value of the instruction's type.
template <typename Math, int kSteps, typename Term>
__device__ __forceinline__ void for_each_term(Term term) {
    using Main = std::conditional_t<std::is_empty_v<Math>, Tf32, Math>;
#pragma unroll
    for (int step = 0; step < kSteps; step++) {
        if constexpr (std::is_same_v<Math, PairedTf32>) {
            term(__nv_bfloat16(), step, 1, 1);
        } else if constexpr (std::is_same_v<Math, SplitTf32>) {
            term(Main(), step, 1, 0);
            term(Main(), step, 0, 1);
        }
    }
#pragma unroll
    for (int step = 0; step < kSteps; step++)
        term(Main(), step, 0, 0);
}

template <int kN>
__device__ __forceinline__ void add_batch(Accumulator<kN> &total, const Accumulator<kN> &batch) {
#pragma unroll
    for (int i = 0; i < kN / 2; i++)
        total.values[i] = fmaf(batch.values[i], kSplitUnscale, total.values[i]);
}

} // namespace vo
