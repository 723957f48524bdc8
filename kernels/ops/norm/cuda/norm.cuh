// What the CUDA kernels of both norms share: their arguments, and the step from moments to output.
#pragma once

#include "kernels/cuda/moments.cuh"
#include "kernels/cuda/ragged.cuh"
#include "kernels/cuda/weights.cuh"
#include "kernels/ops/norm/norm.h"

namespace vo {

inline int element_bytes(const vo_problem *problem) {
    return int(visops_dtype_size(problem->desc.common.dtype));
}

// The widest access, up to a pack, to which runs of so many bytes are aligned at any pitch.
inline int widest_word(const vo_problem *problem, int64_t bytes) {
    const int limits =
        int(bytes | vo_max(problem->desc.common.align, element_bytes(problem)) | kPackBytes);
    return limits & -limits;
}

// Calls `function` with a word of so many bytes, which are less than a pack and hold whole T.
template <typename T, typename Function>
__device__ __forceinline__ void with_word(int bytes, Function function) {
    if (bytes == sizeof(uint2))
        function(uint2());
    else if (sizeof(T) == sizeof(uint32_t) || bytes == sizeof(uint32_t))
        function(uint32_t());
    else
        function(uint16_t());
}

struct Affine {
    float gamma, beta;
};

// The product of the gain and gamma alone could leave the range of f32.
__device__ __forceinline__ float normalise(float x, Statistics statistics, Affine affine) {
    return fmaf(statistics.standardise(x), affine.gamma, affine.beta);
}

// The place of entry `index` in a table of 8-byte entries in shared memory, such that threads which
// each take a pack's worth of adjacent entries meet no bank conflicts.
VO_INLINE int staggered(int index) {
    return index + (index >> 4);
}

struct Norm {
    norm_shape shape;
    Eps eps;
    Bounds input;
    const void *gamma, *beta; // either may be null
    void *output;

    Norm(const vo_kernel *kernel, const vo_call *call)
        : shape(vo_norm_shape(kernel->problem, call)), eps(shape.eps),
          input(call->data[NORM_INPUT],
                norm_extent(&shape, shape.input_gap) * element_bytes(kernel->problem)),
          gamma(call->data[NORM_GAMMA]), beta(call->data[NORM_BETA]),
          output(call->data[norm_output(kernel->problem)]) {}

    template <typename T>
    __device__ const T *input_at(int64_t offset) const {
        return reinterpret_cast<const T *>(input.begin) + offset;
    }

    template <typename T>
    __device__ T *output_at(int64_t offset) const {
        return static_cast<T *>(output) + offset;
    }

    template <typename W>
    __device__ __forceinline__ Affine affine(int64_t channel) const {
        return {gamma ? float(static_cast<const W *>(gamma)[channel]) : 1,
                beta ? float(static_cast<const W *>(beta)[channel]) : 0};
    }

    // For a whole block, before a barrier. Weights are read from shared memory, as a load that hits
    // L1 still queues behind the misses of other warps.
    template <typename T, bool kStaggered = false>
    __device__ __forceinline__ void stage_weights(Affine *table, int64_t first_channel,
                                                  int count) const {
        with_weight_type<T>(shape.weight_dtype, [&](auto zero) {
#pragma unroll 2
            for (int i = threadIdx.x; i < count; i += blockDim.x)
                table[kStaggered ? staggered(i) : i] = affine<decltype(zero)>(first_channel + i);
        });
    }
};

// For a pack of a planar group that starts `left` pixels before the end of the plane of
// `weights[0]`.
template <int N>
__device__ __forceinline__ Pack<float, N>
normalise_planar(Pack<float, N> values, Statistics statistics, const Affine *weights, int left,
                 int plane) {
    if (left >= N) {
        const Affine affine = *weights;
#pragma unroll
        for (int i = 0; i < N; i++)
            values[i] = normalise(values[i], statistics, affine);
    } else {
#pragma unroll
        for (int i = 0; i < N; i++) {
            weights += i == left;
            left += i == left ? plane : 0;
            values[i] = normalise(values[i], statistics, *weights);
        }
    }
    return values;
}

VO_INLINE int lane_table_bytes(int entries) {
    return kPackBytes * packs_for(staggered(entries) * sizeof(float2));
}

// The lanes' moments of a block's threads, in shared memory.
template <int N>
struct LaneTable {
    float2 *entries;
    int even_share, longer_entries;

    // For a whole block; the table is ready on return. `shares` is the packs divided by the
    // threads: the first threads took one more than the others. This one's were value(pack, lane).
    template <typename Value>
    __device__ LaneTable(void *shared, const LaneMoments<N> &own, Division<int> shares,
                         const Eps &eps, Value value)
        : entries(static_cast<float2 *>(shared)), even_share(shares.quotient),
          longer_entries(shares.remainder * N) {
        float2 *lanes = entries + staggered(threadIdx.x * N);
        bool is_trusted = true;
#pragma unroll
        for (int i = 0; i < N; i++) {
            lanes[i] = own.lanes[i];
            is_trusted &= eps.trusts(own.lanes[i].y);
        }
#pragma unroll 1
        for (int i = is_trusted ? N : 0; i < N; i++) {
            const Moments lane = eps.checked({own.count, lanes[i].x, lanes[i].y},
                                             [&](int pack) { return value(pack, i); });
            lanes[i] = {lane.mean, lane.squares};
        }
        __syncthreads();
    }

    // Entry t * N + i is lane i of thread t.
    __device__ Moments operator[](int entry) const {
        const float2 lane = entries[staggered(entry)];
        return {float(even_share + (entry < longer_entries)), lane.x, lane.y};
    }
};

// For a kernel whose threads each take up to `steps` steps before their moments are merged.
inline double norm_error_bound(const vo_problem *problem, int64_t steps) {
    constexpr int kMergeSteps = 40;
    return vo_norm_error_bound(problem, steps + kMergeSteps);
}

} // namespace vo
