// What the resampling kernels do with a pixel on its way in and out.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mean.cuh"
#include "kernels/ops/resample/resample.h"

namespace vo {

template <typename Source>
constexpr bool kIsFrame = std::is_same_v<Source, uint8_t>;

// Calls function(source, result) with values of the job's two types.
template <typename Function>
auto with_types_of(const resample_job &job, Function function) {
    return with_float_type(job.dtype, [&](auto result) {
        return job.input_dtype == VISOPS_U8 ? function(uint8_t(), result)
                                            : function(result, result);
    });
}

// One channel of one column of the output, which may lie outside the resized image.
template <typename Source>
struct Channel {
    int source; // the input's
    float gain, bias;

    __device__ Channel(const resample_job &job, int channel, bool is_inside) : source(channel) {
        if constexpr (kIsFrame<Source>) {
            source = job.reverses ? FRAME_CHANNELS - 1 - channel : channel;
            gain = job.gain[channel];
            bias = is_inside ? job.bias[channel] : job.fill;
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

} // namespace vo
