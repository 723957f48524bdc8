// What the resampling kernels do with a pixel on its way in and out.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mean.cuh"
#include "kernels/ops/resample/resample.h"

namespace vo {

// A source of luma bytes, whose chroma lies elsewhere.
struct Nv12 {
    uint8_t luma;
};

template <typename Source>
constexpr bool kIsFrame = sizeof(Source) == 1;

// A result of whichever type the job names, which may be repeated.
struct AnyType {};

// Calls `function` with a value of a frame's output type.
template <typename Function>
__device__ __forceinline__ void with_frame_type(visops_dtype dtype, Function function) {
    if (dtype == VISOPS_F32)
        function(float());
    else if (dtype == VISOPS_F16)
        function(__half());
    else if (dtype == VISOPS_BF16)
        function(__nv_bfloat16());
    else
        function(uint8_t());
}

template <typename T>
__device__ __forceinline__ T element_of(float value) {
    if constexpr (std::is_same_v<T, uint8_t>)
        return uint8_t(min(__float2uint_rn(value), 255U));
    else
        return T(value);
}

// The first `count` values of a frame, at these offsets from `start`.
template <int N, typename Offset>
__device__ __forceinline__ void scatter(const resample_job &job, int64_t start,
                                        Pack<Offset, N> offsets, Pack<float, N> values,
                                        int count = N) {
    with_frame_type(job.dtype, [&](auto zero) {
        using T = decltype(zero);
        T *to = static_cast<T *>(job.output) + start;
        int time = job.repeat;
#pragma unroll 1
        do {
#pragma unroll
            for (int i = 0; i < N; i++)
                if (i < count)
                    to[offsets[i]] = element_of<T>(values[i]);
            to += job.output_time;
        } while (--time);
    });
}

// One channel of one column of the output, which may lie outside the resized image.
template <typename Source>
struct Channel {
    int source; // the input's
    float gain, bias;

    __device__ Channel(const resample_job &job, int channel, bool is_inside) : source(channel) {
        if constexpr (kIsFrame<Source>) {
            source = std::is_same_v<Source, Nv12> ? channel : frame_byte_of(&job, channel);
            gain = job.gain[channel];
            bias = is_inside ? job.bias[channel] : job.fill[channel];
        }
    }

    // The sum is 0 outside.
    __device__ float finish(float sum) const {
        if constexpr (kIsFrame<Source>)
            return fma(sum, gain, bias);
        else
            return whole_mean<Source>(sum);
    }
};

// Undoes kMeanShare. A pack that shares a sector waits in L2 for the rest of it.
template <typename T>
__device__ __forceinline__ void store_means(T *to, Floats<T> sums, bool shares_sectors) {
    const uint4 bits = narrow<T>(whole_mean<T>(sums));
    if (shares_sectors)
        *reinterpret_cast<uint4 *>(to) = bits;
    else
        store_streaming(reinterpret_cast<uint4 *>(to), bits);
}

// A tile's rows or columns: those from `first` to before `end` lie in the resized image.
struct Extent {
    int start, count, first, end;

    __device__ Extent(int from, int most, int size, int offset, int inner_size)
        : start(from), count(min(most, size - from)), first(min(max(offset - from, 0), count)),
          end(min(max(offset + inner_size - from, 0), count)) {}

    __device__ bool holds(int index) const { return index >= first && index < end; }
};

inline visops_status accept_floats(const resample_job &job) {
    return job.rounds ? vo_decline("it does not round as Pillow does") : VISOPS_OK;
}

inline visops_status accept_two_taps(const resample_job &job) {
    return job.x.filter == RESAMPLE_TRIANGLE && resample_most_taps(job.y) <= 2 &&
                   resample_most_taps(job.x) <= 2
               ? VISOPS_OK
               : vo_decline("it takes two taps of a triangle along each axis");
}

inline visops_status accept_small_images(const resample_job &job) {
    return job.output_image <= INT32_MAX
               ? VISOPS_OK
               : vo_decline("it takes outputs of under 2^31 elements for each frame");
}

} // namespace vo
