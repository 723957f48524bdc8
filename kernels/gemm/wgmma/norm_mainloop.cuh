// The main loop of a product whose A is normalised. The tensor cores take A as it is, while the
// warps sum its rows and their squares from the same stages. The norm then applies to the sums:
//
//     (A - mean) * gain * B^T + bias  =  gain * (A * B^T) + (bias - gain * mean * sum of B's row)
//
// That would cancel under a large mean, and it leaves the range of f32 sooner. A warp with such a
// row or column computes its part again on the FMA units, from normalised rows.
#pragma once

#include "kernels/gemm/wgmma/mainloops.cuh"

namespace vo::gemm {

template <typename T, int kN>
class NormMainloop {
  public:
    using Element = T;
    using Result = Accumulator<kN>[1];
    static constexpr int kRowsOfColumn = 1;
    static constexpr bool kHasSlack = false, kNormalises = true;

    __device__ NormMainloop(const Problem &p, int warp, Limits<T> limits)
        : p_(p), products_(p, warp, limits),
          a_(kept_by_lane(warp * kWarpRows * kSwizzleBytes + fragment_offset())) {}

    // `at` is of the warp's rows. Of two splits of K, the first takes the terms of the columns.
    __device__ __forceinline__ void operator()(Result &d, Consumer &consumer, int first, int end,
                                               Handover handover, Tile at) const {
        float4 terms[kBoxes] = {}; // of two columns in each box
#pragma unroll
        for (int box = 0; box < kBoxes; box++)
            if (const int column = at.column + box * kBoxColumns + threadIdx.x % kWarp * 2;
                column < p_.n)
                terms[box] = __ldcg(reinterpret_cast<const float4 *>(p_.norm.terms + column));

        float2 moments[2] = {}; // the sum and the sum of squares, of the lane's part of each row
        products_(d, consumer, first, end, handover,
                  [&](int, Consumer::Stage stage) { measure(stage, moments); });
        finish_rows(moments);

        float gains[2], shifts[2];
        bool is_trusted = true;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float mean = p_.norm.row.centres ? moments[half].x * p_.norm.share : 0;
            const float variance =
                fmaf(moments[half].y, p_.norm.share, fmaf(-mean, mean, p_.norm.eps));
            gains[half] = rsqrtf(variance);
            shifts[half] = -mean * gains[half];
            is_trusted &= at.row + d[0].row_of(half) >= p_.m ||
                          (variance >= kLeastVariance && variance <= kMostVariance &&
                           fabsf(shifts[half]) <= kMostShift);
        }
#pragma unroll
        for (const float4 &pair : terms)
            is_trusted &= !isnan(pair.x + pair.z);

        if (__builtin_expect(!__all_sync(~0U, is_trusted), 0))
            multiply_plainly(d[0], at, first == 0);
        else if (first == 0)
            apply(d[0], gains, shifts, terms);
        else
            scale(d[0], gains);
    }

  private:
    static constexpr int kBoxes = (kN + kBoxColumns - 1) / kBoxColumns;
    // With kMostColumnSum, no sum that matters overflows or underflows.
    static constexpr float kLeastVariance = 0x1p-60F, kMostVariance = 0x1p60F;
    static constexpr float kMostShift = 8; // deviations; the variance then keeps 17 bits

    __device__ __forceinline__ void measure(Consumer::Stage stage, float2 (&moments)[2]) const {
#pragma unroll
        for (int step = 0; step < kBlockSteps; step++) {
            const Fragment a = ldmatrix(stage.address + a_ ^ step * kStepBytes);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                const float x = float_in<T>(Pack<uint32_t, 1>{a[i % 4]}, i / 4);
                moments[i % 2].x += x;
                moments[i % 2].y = fmaf(x, x, moments[i % 2].y);
            }
        }
    }

    // Sums over a quad's lanes, and over the block's two splits of K. They take a single tile.
    __device__ __forceinline__ void finish_rows(float2 (&moments)[2]) const {
        __shared__ float4 of_quad[kConsumerWarps * kWarp / 4];
#pragma unroll
        for (float2 &row : moments)
            row = {row_sum<1>([&](int) { return row.x; }), row_sum<1>([&](int) { return row.y; })};
        if (p_.scheduler.pipelines == 1)
            return;
        const int quad = threadIdx.x / 4 - kProducerWarps * kWarp / 4;
        if (threadIdx.x % 4 == 0)
            of_quad[quad] = {moments[0].x, moments[0].y, moments[1].x, moments[1].y};
        bar_sync(kSplitK, kConsumerWarps * kWarp);
        const float4 other = of_quad[quad ^ kWarpgroup / 4];
        moments[0] = {moments[0].x + other.x, moments[0].y + other.y};
        moments[1] = {moments[1].x + other.z, moments[1].y + other.w};
    }

    __device__ __forceinline__ static void scale(Accumulator<kN> &d, const float (&gains)[2]) {
#pragma unroll
        for (int i = 0; i < kN / 2; i++)
            d.at(i % 2, i / 2) *= gains[i % 2];
    }

    __device__ __forceinline__ static void apply(Accumulator<kN> &d, const float (&gains)[2],
                                                 const float (&shifts)[2],
                                                 const float4 (&terms)[kBoxes]) {
        constexpr int kBoxSlots = kBoxColumns / 4;
#pragma unroll
        for (int slot = 0; slot < d.kSlots; slot++) {
            const float4 &pair = terms[slot / kBoxSlots];
            const int holder = slot % kBoxSlots / 2 * 4 + threadIdx.x % 4;
            const float sum = __shfl_sync(~0U, slot % 2 ? pair.z : pair.x, holder);
            const float bias = __shfl_sync(~0U, slot % 2 ? pair.w : pair.y, holder);
#pragma unroll
            for (int half = 0; half < 2; half++)
                d.at(half, slot) =
                    fmaf(d.at(half, slot), gains[half], fmaf(shifts[half], sum, bias));
        }
    }

    // Over all of K, so a second split gives zeros. As registers cannot be indexed, the loop shifts
    // the accumulator.
    __device__ __forceinline__ void multiply_plainly(Accumulator<kN> &d, Tile at,
                                                     bool is_first) const {
        const auto row_at = [&](const Matrix &matrix, int row, int rows) {
            return static_cast<const T *>(matrix.data) + min(row, rows - 1) * matrix.pitch;
        };
        d = {};
        if (!is_first)
            return;
        Standardiser upper = {}, lower = {};
#pragma unroll 1
        for (int row = 0; row < kWarpRows; row++) {
            const auto found =
                Standardiser::of(row_at(p_.a, at.row + row, p_.m), p_.k, p_.norm.row);
            upper = row == d.row_of(0) ? found : upper;
            lower = row == d.row_of(1) ? found : lower;
        }
#pragma unroll 1
        for (int i = 0; i < kN / 2; i++) {
            const int half = i / 2 % 2, column = at.column + d.column_of(i / 4 * 2 + i % 2);
            const Standardiser standardised = half ? lower : upper;
            const T *a = row_at(p_.a, at.row + d.row_of(half), p_.m),
                    *b = row_at(p_.b, column, p_.n);
            float sum = p_.norm.terms[min(column, p_.n - 1)].y;
#pragma unroll 4
            for (int k = 0; k < p_.k; k++)
                sum = fmaf(standardised(float(a[k])), float(b[k]), sum);
#pragma unroll
            for (int later = 1; later < kN / 2; later++)
                d.values[later - 1] = d.values[later];
            d.values[kN / 2 - 1] = sum;
        }
    }

    const Problem &p_;
    PlainMainloop<T, kN, 1> products_;
    uint32_t a_; // in a stage
};

} // namespace vo::gemm
