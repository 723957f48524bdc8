// An f32 factor as a high and a low f16 part. That keeps 22 bits of those near the largest of their
// row, once a power of two has taken that one to the top of f16's range.
//
// The split of kernels/gemm/split.cuh needs no such scale, but twice the registers, and the
// persistent kernels keep all of w_hh in theirs.
#pragma once

#include "kernels/cuda/reduce.cuh"

namespace vo::recurrent {

__device__ __forceinline__ float low_part(float x) {
    return x - float(__half(x));
}

// From 2^-126 to 2^127.
__device__ __forceinline__ float power_of_two(int exponent) {
    return __int_as_float((exponent + 127) << 23);
}

// Gives a lane its share of value(0) to value(count - 1), and then some zeros. A batch's loads are
// in flight together, as one warp's latency is what these short kernels take.
template <typename Value, typename Visit>
__device__ __forceinline__ void visit_in_batches(Value value, int64_t count, Visit visit) {
    constexpr int kBatch = 16;
    for (int64_t first = threadIdx.x % kWarp; first < count; first += kBatch * kWarp) {
        decltype(value(0)) batch[kBatch] = {};
#pragma unroll
        for (int i = 0; i < kBatch; i++)
            if (first + i * kWarp < count)
                batch[i] = value(first + i * kWarp);
#pragma unroll
        for (int i = 0; i < kBatch; i++)
            visit(batch[i]);
    }
}

// The largest magnitude in a row, which may be NaN, and the smallest that is not 0.
struct RowRange {
    float largest, smallest;

    // For a warp, of value(0) to value(count - 1).
    template <typename Value>
    __device__ static RowRange of(Value value, int64_t count) {
        int largest = 0, smallest = INT32_MAX; // magnitudes are in the order of their bits
        visit_in_batches(value, count, [&](float x) {
            const int bits = __float_as_int(x) & INT32_MAX;
            largest = max(largest, bits);
            smallest = min(smallest, bits ? bits : INT32_MAX);
        });
        return {__int_as_float(max_in_warp(largest)), __int_as_float(-max_in_warp(-smallest))};
    }

    // Takes the largest to between 2^14 and 2^15.
    __device__ int exponent() const {
        return min(14 - ((__float_as_int(largest) >> 23) - 127), 126);
    }
};

} // namespace vo::recurrent
