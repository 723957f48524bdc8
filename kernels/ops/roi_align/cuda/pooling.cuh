// Writing RoIAlign's output from CUDA kernels.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mean.cuh"
#include "kernels/ops/roi_align/geometry.h"

namespace vo {

template <typename T>
__device__ T *output_at(const roi_shape &shape, int64_t box, int channel, int64_t bin) {
    return static_cast<T *>(shape.output) + box * shape.output_box +
           channel * shape.output_channel + bin * shape.output_bin;
}

// To 16-byte aligned channels, of which whole vectors may be missing from `count` on.
template <typename T, int N>
__device__ __forceinline__ void store_vectors(T *at, const Pack<Real<T>, N> &sums, int count = N) {
    constexpr int kStep = N < kVector<T> ? N : kVector<T>;
#pragma unroll
    for (int i = 0; i < N; i += kStep)
        if (i == 0 || i < count)
            store_streaming(reinterpret_cast<Pack<T, kStep> *>(at + i),
                            convert<T>(slice<kStep>(sums, i)));
}

template <typename T, int N, typename Stride>
__device__ __forceinline__ void store_elements(T *at, Stride stride, const Pack<Real<T>, N> &sums,
                                               int count = N) {
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i == 0 || i < count)
            store_streaming(at + i * stride, T(sums[i]));
}

} // namespace vo
