// One row of layer_norm or rms_norm, of any width and any values. It is read twice, or in a
// sandwich three times, an element at a time. Each thread writes only what it has read itself, so
// any output may replace any input.
#pragma once

#include "kernels/cuda/clip.cuh"
#include "kernels/ops/norm/cuda/norm.cuh"

namespace vo {

constexpr int kRun = 64; // steps; after many more, updates of a large mean round away

template <typename T>
__device__ T *row_of(const vo_repeated_rows &rows, int64_t row) {
    return rows.data ? static_cast<T *>(rows.data) + vo_row_start(&rows, row) : nullptr;
}

// An infinity makes NaN, as it does about the mean.
__device__ inline Moments about_zero(Moments m) {
    const double squares = m.squares_in_f64() + double(m.mean) * m.mean * m.count;
    return Moments::of_f64(m.count, 0, isinf(squares) ? NAN : squares);
}

// For a warp, or for a whole block of a power of two.
template <typename T, bool kExtended>
__device__ __forceinline__ void normalise_row(const row_norm_call &call, const Eps &eps,
                                              int64_t row, int lanes) {
    const T *input = row_of<T>(call.input, row), *addend = row_of<T>(call.addend, row);
    T *output = row_of<T>(call.output, row), *sum = row_of<T>(call.sum, row);
    const int lane = threadIdx.x & (lanes - 1);
    const auto measure = [&](auto value_at) {
        Moments moments = {};
        for (int64_t i = lane; i < call.width;) {
            Moments run = {};
#pragma unroll 1
            for (int step = 0; step < kRun && i < call.width; step++, i += lanes)
                run = merge(run, {1, value_at(i), 0});
            moments = merge(moments, run);
        }
        moments = reduce_in_block(moments, lanes);
        return eps.statistics(call.centres ? moments : about_zero(moments));
    };
    const bool is_sandwich = kExtended && call.is_sandwich;
    const Statistics branch =
        is_sandwich ? measure([&](int64_t i) { return float(input[i]); }) : Statistics();
    const auto added = [&](int64_t i) {
        if (is_sandwich)
            return normalise(input[i], branch,
                             {weight_or<T>(call.branch_gamma, call.weight_dtype, i, 1), addend[i]});
        return call.add == VISOPS_ADD_BEFORE ? float(input[i]) + float(addend[i]) : float(input[i]);
    };
    const Statistics statistics =
        measure([&](int64_t i) { return sum ? float(sum[i] = T(added(i))) : added(i); });
#pragma unroll 1
    for (int64_t i = lane; i < call.width; i += lanes) {
        float y = normalise(sum ? float(sum[i]) : added(i), statistics,
                            {weight_or<T>(call.gamma, call.weight_dtype, i, 1),
                             weight_or<T>(call.beta, call.weight_dtype, i, 0)});
        with_activation(call.act, [&](auto activate) { y = activate(y); });
        y = call.add == VISOPS_ADD_AFTER ? y + float(addend[i]) : y;
        output[i] = T(kExtended ? clipped<T>(call.clip, i, y) : y);
    }
}

// The longest chain of a thread's merges.
inline int64_t steps_in_row(int64_t width, int lanes) {
    return vo_min(width / lanes, kRun + width / lanes / kRun);
}

} // namespace vo
