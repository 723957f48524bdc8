// What the CUDA kernels of both norms share: their arguments, and the step from moments to output.
#pragma once

#include "kernels/common/moments.cuh"
#include "kernels/common/ragged.cuh"
#include "kernels/norm/norm.h"

#include <initializer_list>

namespace vo {

struct Statistics {
    float mean, gain; // the gain is 1 / sqrt(variance + eps)
};

struct Affine {
    float gamma, beta;
};

// Subtracting first costs one instruction more than a folded offset, and gives exactly beta where
// all values are equal.
__device__ __forceinline__ float normalise(float x, Statistics statistics, Affine affine) {
    return fmaf(x - statistics.mean, statistics.gain * affine.gamma, affine.beta);
}

struct Norm {
    norm_shape shape;
    Bounds input;
    const void *gamma, *beta; // either may be null
    void *output;

    Norm(const vo_kernel *kernel, const vo_call *call)
        : shape(vo_norm_shape(kernel->problem, call)),
          input(call->data[NORM_INPUT], vo_tensor_bytes(&call->tensors[NORM_INPUT])),
          gamma(call->data[NORM_GAMMA]), beta(call->data[NORM_BETA]),
          output(call->data[NORM_OUTPUT]) {}

    template <typename T>
    __device__ const T *input_at(int64_t offset) const {
        return reinterpret_cast<const T *>(input.begin) + offset;
    }

    template <typename T>
    __device__ T *output_at(int64_t offset) const {
        return static_cast<T *>(output) + offset;
    }

    template <typename T>
    __device__ __forceinline__ Affine affine(int64_t channel) const {
        return {gamma ? float(static_cast<const T *>(gamma)[channel]) : 1,
                beta ? float(static_cast<const T *>(beta)[channel]) : 0};
    }

    // For weights that are first needed after a wait for DRAM, which would else be followed by
    // another.
    template <typename T>
    __device__ __forceinline__ void prefetch_weights(int64_t channel) const {
        for (const void *weights : {gamma, beta})
            if (weights)
                asm volatile(
                    "prefetch.global.L2 [%0];" ::"l"(static_cast<const T *>(weights) + channel));
    }

    __device__ Statistics statistics(Moments moments) const {
        return {moments.mean,
                rsqrtf(fmaf(fmaxf(moments.squares, 0), fast_reciprocal(moments.count), shape.eps))};
    }

    template <typename T>
    __device__ __forceinline__ T finish(float x, Statistics statistics, int64_t channel) const {
        return T(activate(shape.act, normalise(x, statistics, affine<T>(channel))));
    }

    // For a pack of a planar group that starts `left` pixels before the end of `channel`'s plane.
    // Values past the last channel are stray.
    template <typename T>
    __device__ __forceinline__ Floats<T> normalise_planar(Floats<T> values, Statistics statistics,
                                                          int64_t channel, Affine weights,
                                                          int64_t left) const {
        if (left >= kVector<T>) {
#pragma unroll
            for (int i = 0; i < kVector<T>; i++)
                values[i] = normalise(values[i], statistics, weights);
            return values;
        }
        int next_plane = int(left);
#pragma unroll
        for (int i = 0; i < kVector<T>; i++) {
            if (i == next_plane && channel + 1 < shape.groups * shape.width) {
                weights = affine<T>(++channel);
                next_plane += int(vo_min(shape.pixels, kVector<T>));
            }
            values[i] = normalise(values[i], statistics, weights);
        }
        return values;
    }
};

// The lanes' moments of a block's threads, in shared memory.
template <int N>
struct LaneTable {
    float2 *entries;
    int even_share, longer_entries;

    VO_INLINE int bytes(int threads) { return threads * N * int(sizeof(float2)); }

    // For a whole block; the table is ready on return. `shares` is the packs divided by the
    // threads: the first threads took one more than the others.
    __device__ LaneTable(void *shared, const LaneMoments<N> &own, Division<int> shares)
        : entries(static_cast<float2 *>(shared)), even_share(shares.quotient),
          longer_entries(shares.remainder * N) {
        static_cast<Pack<float2, N> *>(shared)[threadIdx.x] = own.lanes;
        __syncthreads();
    }

    // Entry t * N + i is lane i of thread t.
    __device__ Moments operator[](int entry) const {
        return {float(even_share + (entry < longer_entries)), entries[entry].x, entries[entry].y};
    }
};

// The merges from a thread's moments to a block's, and from those to the whole's.
constexpr int kMergeSteps = 40;

inline int element_bytes(const vo_problem *problem) {
    return int(visops_dtype_size(problem->desc.common.dtype));
}

} // namespace vo
