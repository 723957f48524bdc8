// RoIAlign's operands as CUDA kernels take them.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/roi_align/geometry.h"

namespace vo {

struct Pooling {
    roi_shape shape;
    const void *input, *rois;
    void *output;

    Pooling() = default;
    explicit Pooling(const vo_call *call)
        : shape(vo_roi_shape(static_cast<const visops_roi_align_desc *>(call->desc))),
          input(call->data[ROI_INPUT]), rois(call->data[ROI_BOXES]),
          output(call->data[ROI_OUTPUT]) {}

    template <typename real>
    __device__ roi_box<real> box(int64_t index) const {
        return roi_box_of(&shape, static_cast<const real *>(rois), index);
    }

    template <typename T>
    __device__ T *output_at(int64_t box, int channel, int64_t bin) const {
        return static_cast<T *>(output) + box * shape.output_box + channel * shape.output_channel +
               bin * shape.output_bin;
    }
};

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
