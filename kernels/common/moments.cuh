// Mean and variance without cancellation: distances are always taken from a running mean (Welford),
// and parts are merged through the distance between their means (Chan).
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/common/reduce.cuh"

namespace vo {

struct Moments {
    float count, mean;
    float squares; // of the distances from the mean
};

__device__ __forceinline__ Moments merge(Moments a, Moments b) {
    const float count = a.count + b.count;
    const float distance = b.mean - a.mean;
    // An exact share of 1 keeps the mean of equal values exact.
    const float step = distance * (a.count ? b.count * fast_reciprocal(count) : 1);
    return {count, a.mean + step, fmaf(step * a.count, distance, a.squares + b.squares)};
}

// Adds the first `count` values of a pack.
template <int N>
__device__ __forceinline__ void add_values(Moments &moments, const Pack<float, N> &values,
                                           int count = N) {
    const float centre = moments.count ? moments.mean : values[0];
    float sum = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < N; i++) {
        const float distance = i < count ? values[i] - centre : 0;
        sum += distance;
        squares = fmaf(distance, distance, squares);
    }
    moments.count += float(count);
    const float step = sum * fast_reciprocal(moments.count);
    moments.mean = centre + step;
    moments.squares += fmaf(-step, sum, squares);
}

// The moments of each position in a thread's packs, apart from the others.
template <int N>
struct LaneMoments {
    float count = 0;
    Pack<float2, N> lanes = {}; // mean and squares

    __device__ __forceinline__ void add(const Pack<float, N> &values) {
        const float share = fast_reciprocal(++count); // exactly 1 at first
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float distance = values[i] - lanes[i].x;
            lanes[i].x = fmaf(distance, share, lanes[i].x);
            lanes[i].y = fmaf(distance, values[i] - lanes[i].x, lanes[i].y);
        }
    }
};

} // namespace vo
