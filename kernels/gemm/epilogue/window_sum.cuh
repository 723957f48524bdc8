// One sum of an implicit GEMM again, for a result that the tensor cores did not leave finite. Split
// factors overflow early, and so may the summed weights of phases, which also hide inf - inf.
#pragma once

#include "kernels/gemm/problem.cuh"

namespace vo::gemm {

// In f64, as one long chain in f32 would round too often. Without phases, weight_at(k) reads B.
template <typename T, typename WeightAt>
__device__ __forceinline__ float window_sum(const Problem &p, int row, int column,
                                            WeightAt weight_at) {
    const Windows &w = p.windows;
    const auto [phase, out] = divide(column, w.phase_columns);
    const Windows::Corner corner = w.corner_of(row, phase);
    const int taps = w.has_phases() ? 9 : w.y.kernel.value * w.x.kernel.value;
    const T *original = static_cast<const T *>(w.original_weight) + int64_t(out) * w.channels * 9;
    double sum = p.epilogue.bias ? float(static_cast<const T *>(p.epilogue.bias)[column]) : 0;
#pragma unroll 1
    for (int tap = 0; tap < taps && !isnan(sum); tap++) {
        const auto [down, across] = divide(tap, w.x.kernel);
        const int pixel = w.has_phases() ? w.pixel_at(corner, tap_of_phase(phase / 2, tap / 3),
                                                      tap_of_phase(phase % 2, tap % 3))
                                         : w.pixel_at(corner, down, across);
        const T *a = static_cast<const T *>(p.a.data) + pixel * p.a.pitch;
#pragma unroll 1
        for (int c = 0; c < w.channels && pixel >= 0 && !isnan(sum); c++)
            sum += double(float(a[c])) * (w.has_phases() ? float(original[9 * int64_t(c) + tap])
                                                         : weight_at(tap * w.tap_depth.value + c));
    }
    return float(sum);
}

} // namespace vo::gemm
