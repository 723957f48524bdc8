// RoIAlign's operands as CUDA kernels take them, and the ways from sums to the output.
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

// Writes N neighbouring channels of a bin, of which at least the first exists.
template <typename T, int N, typename Stride = int>
struct ChannelWriter {
    T *at;
    Stride channel_stride;
    int channels; // that are left from `at` on
    bool in_vectors;

    // For the output in either layout. `channel` is a multiple of N, or all N channels exist.
    __device__ static ChannelWriter to_output(const Pooling &pooling, int64_t box, int channel,
                                              int64_t bin) {
        const roi_shape &shape = pooling.shape;
        return {pooling.output_at<T>(box, channel, bin), Stride(shape.output_channel),
                shape.c - channel, shape.output_channel == 1 && shape.output_in_vectors};
    }

    __device__ void operator()(const Pack<Real<T>, N> &sums) const {
        if (in_vectors) {
            constexpr int kStep = N < kVector<T> ? N : kVector<T>;
#pragma unroll
            for (int i = 0; i < N; i += kStep)
                if (i == 0 || i < channels)
                    store_streaming(reinterpret_cast<Pack<T, kStep> *>(at + i),
                                    convert<T>(slice<kStep>(sums, i)));
        } else {
#pragma unroll
            for (int i = 0; i < N; i++)
                if (i == 0 || i < channels)
                    at[i * channel_stride] = T(sums[i]);
        }
    }
};

// A column of bins is scattered in planar output, so a box's results may gather in shared memory
// first. A pack's channels take one 16-byte vector for each bin there.
struct Staging {
    Divisor bins;
    int pitch; // between packs, in vectors; 0 if results go straight to the output

    static bool suits(const visops_roi_align_desc *desc) {
        return desc->out_layout == VISOPS_NCHW && vo_roi_shape(desc).output_in_vectors;
    }

    template <typename T, int N>
    __device__ ChannelWriter<T, N> writer(uint4 *stage, int pack, int bin) const {
        return {reinterpret_cast<T *>(stage + pack * pitch) + bin, bins.value, N, false};
    }

    __device__ void flush(const uint4 *stage, void *output, int packs, int thread,
                          int threads) const {
        const int padding = pitch - bins.value;
#pragma unroll 4
        for (int i = thread; i < packs * bins.value; i += threads)
            __stcs(static_cast<uint4 *>(output) + i, stage[i + divide(i, bins).quotient * padding]);
    }
};

} // namespace vo
