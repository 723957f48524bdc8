// One head of rope, of any width and any values. A warp takes it, and each lane some of its pairs,
// an element at a time. With a norm, the second reading comes from L1.
#pragma once

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/weights.cuh"
#include "kernels/ops/rope/rope.h"
#include "kernels/variance.h"

namespace vo {

template <typename Sum, typename T>
__device__ Sum sum_of_squares(const T *input, int64_t width) {
    Sum squares = 0;
    for (int64_t i = threadIdx.x % kWarp; i < width; i += kWarp) {
        const Sum x = float(input[i]);
        squares = fma(x, x, squares);
    }
    return combine_by_shuffles(squares, [](Sum a, Sum b) { return a + b; });
}

// Every lane has the same sum, so the warp takes one path.
template <typename T>
__device__ float gain_of(const rope_call &call, const T *input) {
    const float squares = sum_of_squares<float>(input, call.width);
    const float mean = squares / float(call.width) + float(call.eps);
    if (squares >= vo_least_squares(call.eps) && squares <= VO_MOST_SQUARES && vo_squares_fit(mean))
        return rsqrtf(mean);
    const double exact = sum_of_squares<double>(input, call.width);
    return isinf(exact) ? NAN : float(vo_norm_gain(exact / double(call.width), call.eps));
}

// Without kParts, the call has one part.
template <typename T, bool kParts>
__device__ __forceinline__ void turn_head(const rope_call &call, int64_t row, int64_t head) {
    const T *input =
        static_cast<const T *>(call.input.data) + row * call.input.row + head * call.input.head;
    T *output =
        static_cast<T *>(call.output.data) + row * call.output.row + head * call.output.head;
    const float *cos = static_cast<const float *>(call.cos.data) + vo_row_start(&call.cos, row);
    const float *sin = static_cast<const float *>(call.sin.data) + vo_row_start(&call.sin, row);
    const float gain = call.normalises ? gain_of(call, input) : 1;
    __syncwarp(); // in place, lanes overwrite what others have read for the norm
    const int64_t part = kParts ? head / call.part_heads : 0;
    if (kParts && part >= call.turned) {
        for (int64_t column = threadIdx.x % kWarp; column < call.width; column += kWarp)
            output[column] = T(float(input[column]) * gain);
        return;
    }
    const auto normalised = [&](int64_t column) {
        return float(input[column]) * gain *
               weight_or<T>(call.gamma, call.gamma_dtype, part * call.width + column, 1);
    };
    for (int64_t pair = threadIdx.x % kWarp; 2 * pair < call.width; pair += kWarp) {
        const int64_t first = rope_first_of_pair(call.span, pair), second = first + call.span;
        const float a = normalised(first), b = normalised(second);
        output[first] = T(fmaf(a, cos[pair], -b * sin[pair]));
        output[second] = T(fmaf(b, cos[pair], a * sin[pair]));
    }
}

} // namespace vo
