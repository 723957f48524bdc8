// The clips of epilogue.h on the GPU.
#pragma once

#include "kernels/cuda/activation.cuh"
#include "kernels/epilogue.h"

namespace vo {

template <typename T>
__device__ __forceinline__ T bound_at(const vo_bound &bound, int64_t column) {
    const int64_t index = bound.by_column ? column : 0;
    return bound.is_f32 ? T(static_cast<const float *>(bound.data)[index])
                        : static_cast<const T *>(bound.data)[index];
}

__device__ __forceinline__ float clip_between(float x, float low, float high) {
    return -max_or_nan(-max_or_nan(x, low), -high);
}

// The bounds of the elements in one word.
template <typename T>
struct Limits {
    uint32_t low, high;

    // From `first` on. Columns outside the matrix get zeros, which keeps padding at 0.
    __device__ __forceinline__ static Limits at(const vo_clip &clip, int64_t first,
                                                int64_t columns) {
        const auto word = [&](const vo_bound &bound) {
            Pack<T, 4 / sizeof(T)> values;
#pragma unroll
            for (int i = 0; i < int(4 / sizeof(T)); i++)
                values[i] = uint64_t(first + i) < uint64_t(columns) ? bound_at<T>(bound, first + i)
                                                                    : T(0.0F);
            return bit_cast<uint32_t>(values);
        };
        return {word(clip.low), word(clip.high)};
    }

    // A bound's first value in each element of a word.
    __device__ __forceinline__ static uint32_t spread(const vo_bound &bound, float otherwise) {
        const float value = bound.data ? float(bound_at<T>(bound, 0)) : otherwise;
        return word_of<T>([=](int) { return value; }, 0);
    }

    // Of a clip that is the same in all columns, or is switched off.
    __device__ __forceinline__ static Limits of(const vo_clip &clip) {
        return {spread(clip.low, -INFINITY), spread(clip.high, INFINITY)};
    }

    // The zeros past the last column meet weights of zero, so they only have to stay finite.
    __device__ __forceinline__ bool spoil_padding() const {
        return !isfinite(float_in<T>(Pack<uint32_t, 1>{(*this)(0)}, 0));
    }

    // Lane i holds the bounds of a matrix's word i. This gives those of a lane's `word` of its A or
    // its rounded accumulator.
    __device__ __forceinline__ Limits of_word(int word) const {
        return of_lane(word / 2 * 4 + threadIdx.x % 4);
    }

    __device__ __forceinline__ Limits of_lane(int lane) const {
        return {__shfl_sync(~0U, low, lane), __shfl_sync(~0U, high, lane)};
    }

    __device__ __forceinline__ uint32_t operator()(uint32_t word) const {
        if constexpr (std::is_same_v<T, float>) {
            return __float_as_uint(
                clip_between(__uint_as_float(word), __uint_as_float(low), __uint_as_float(high)));
        } else {
            using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
            return bit_cast<uint32_t>(__hmin2_nan(
                __hmax2_nan(bit_cast<Pair>(word), bit_cast<Pair>(low)), bit_cast<Pair>(high)));
        }
    }
};

__host__ __device__ inline bool varies_by_column(const vo_clip &clip) {
    return clip.low.by_column || clip.high.by_column;
}

// For kernels that take one element at a time.
template <typename T>
__device__ __forceinline__ float clipped(const vo_clip &clip, int64_t column, float x) {
    return !clip.low.data
               ? x
               : clip_between(x, bound_at<T>(clip.low, column), bound_at<T>(clip.high, column));
}

} // namespace vo
