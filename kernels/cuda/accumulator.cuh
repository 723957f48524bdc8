// A warp's accumulator of 16 rows by N columns, as mma.sync and wgmma leave it, and the operations
// on its rows. A quad of lanes holds two rows, and each lane N / 4 *slots* of both.
#pragma once

#include "kernels/cuda/ptx/mma.cuh"

#include <cmath>

namespace vo {

template <int kN>
struct Accumulator {
    static constexpr int kSlots = kN / 4;

    float values[kN / 2];

    // `half` is 0 or 1.
    __device__ float &at(int half, int slot) { return values[slot / 2 * 4 + half * 2 + slot % 2]; }

    __device__ static int row_of(int half) { return threadIdx.x % 32 / 4 + 8 * half; }
    __device__ static int column_of(int slot) {
        return slot / 2 * 8 + threadIdx.x % 4 * 2 + slot % 2;
    }
};

template <int kCount, int kN>
__device__ __forceinline__ Accumulator<kCount> columns_of(const Accumulator<kN> &whole,
                                                          int first = 0) {
    Accumulator<kCount> some;
#pragma unroll
    for (int i = 0; i < kCount / 2; i++)
        some.values[i] = whole.values[first / 2 + i];
    return some;
}

// Combines term(0) to term(kCount - 1) by halves, so that a sum of equal terms is exact.
template <int kCount, int kFirst = 0, typename Term, typename Combine>
__device__ __forceinline__ float reduce_pairwise(Term term, Combine combine) {
    if constexpr (kCount == 1)
        return term(kFirst);
    else
        return combine(reduce_pairwise<kCount / 2, kFirst>(term, combine),
                       reduce_pairwise<kCount - kCount / 2, kFirst + kCount / 2>(term, combine));
}

// For a whole warp. Of a row's value(slot) in the first kSlots slots of all four lanes, each of
// which gets the same bits.
template <int kSlots, typename Value, typename Combine>
__device__ __forceinline__ float reduce_row(Value value, Combine combine) {
    float result = reduce_pairwise<kSlots>(value, combine);
    result = combine(result, __shfl_xor_sync(~0U, result, 1));
    return combine(result, __shfl_xor_sync(~0U, result, 2));
}

template <int kSlots, typename Value>
__device__ __forceinline__ float row_sum(Value value) {
    return reduce_row<kSlots>(value, [](float a, float b) { return a + b; });
}

// It passes over NaN.
template <int kSlots, typename Value>
__device__ __forceinline__ float row_max(Value value) {
    return reduce_row<kSlots>(value, [](float a, float b) { return fmaxf(a, b); });
}

// A warp's A over some steps of K.
template <int kSteps>
struct Operand {
    Fragment steps[kSteps];

    // A lane has 2 * kSteps words of each of its rows.
    __device__ uint32_t &at(int half, int word) { return steps[word / 2][word % 2 * 2 + half]; }
    __device__ uint32_t at(int half, int word) const {
        return steps[word / 2][word % 2 * 2 + half];
    }
};

// Rounds the columns from `first_slot` on to T, as the A of another product. No lane needs
// another's values. In 16 bits K is then in the columns' order; for floats, B must be permuted to
// match.
template <typename T, int kSteps, int kN>
__device__ __forceinline__ Operand<kSteps> as_operand(Accumulator<kN> &accumulator,
                                                      int first_slot = 0) {
    Operand<kSteps> a;
#pragma unroll
    for (int i = 0; i < 4 * kSteps; i++)
        a.at(i % 2, i / 2) =
            word_of<T>([&](int slot) { return accumulator.at(i % 2, first_slot + slot); }, i / 2);
    return a;
}

// False if a value is not finite, and for some that are only huge. It takes two in an instruction.
template <int kN>
__device__ __forceinline__ bool is_surely_finite(const Accumulator<kN> &accumulator) {
    float products[2] = {};
#pragma unroll
    for (int i = 0; i < kN / 4; i++)
        products[i % 2] =
            fmaf(accumulator.values[2 * i], accumulator.values[2 * i + 1], products[i % 2]);
    return isfinite(products[0] + products[1]);
}

} // namespace vo
