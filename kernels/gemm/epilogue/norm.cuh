// The steps of a product whose A is normalised, in 16 bits. The norm applies to the sums:
//
//     (A - mean) * gain * B^T + bias  =  gain * (A * B^T) + (bias - gain * mean * sum of B's row)
//
// That would cancel under a large mean, and it leaves the range of f32 sooner. A box with such a
// row or column is computed again on the FMA units, from normalised rows.
#pragma once

#include "kernels/gemm/epilogue/store.cuh"

namespace vo::gemm {

// Of a lane's two rows of A, and then of their squares.
using RowSums = Pack<float, 4>;

template <typename T>
struct Normalise {
    const Problem &p;
    RowSums rows;
    float4 terms[kBoxColumns / 8]; // of each two of the lane's columns

    template <int kN>
    __device__ __forceinline__ Accumulator<kN> operator()(Accumulator<kN> box, Place at) const {
        bool is_trusted = true;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float mean = p.norm.row.centres ? rows[half] * p.norm.share : 0;
            const float variance =
                fmaf(rows[2 + half], p.norm.share, fmaf(-mean, mean, p.norm.eps));
            const float gain = rsqrtf(variance), shift = -mean * gain;
            is_trusted &= at.row + box.row_of(half) >= p.m ||
                          (variance >= kLeastVariance && variance <= kMostVariance &&
                           fabsf(shift) <= kMostShift);
#pragma unroll
            for (int slot = 0; slot < box.kSlots; slot += 2) {
                const float4 pair = terms[slot / 2];
                box.at(half, slot) = fmaf(box.at(half, slot), gain, fmaf(shift, pair.x, pair.y));
                box.at(half, slot + 1) =
                    fmaf(box.at(half, slot + 1), gain, fmaf(shift, pair.z, pair.w));
                is_trusted &= !isunordered(pair.x, pair.z);
            }
        }
        if (__builtin_expect(!__all_sync(~0U, is_trusted), 0))
            multiply_plainly(box, at);
        return box;
    }

  private:
    // With kMostColumnSum, no sum that matters overflows or underflows.
    static constexpr float kLeastVariance = 0x1p-60F, kMostVariance = 0x1p60F;
    static constexpr float kMostShift = 8; // deviations; the variance then keeps 17 bits

    __device__ static bool isunordered(float a, float b) {
        return a != a || b != b;
    }

    // As registers cannot be indexed, the loop shifts the box.
    template <int kN>
    __device__ __forceinline__ void multiply_plainly(Accumulator<kN> &box, Place at) const {
        const auto row_at = [](const Matrix &matrix, int row, int rows) {
            return static_cast<const T *>(matrix.data) + min(row, rows - 1) * matrix.pitch;
        };
        Standardiser upper = {}, lower = {};
#pragma unroll 1
        for (int row = 0; row < kWarpRows; row++) {
            const auto found = Standardiser::of<1>(row_at(p.a, at.row + row, p.m), p.k, p.norm.row);
            upper = row == box.row_of(0) ? found : upper;
            lower = row == box.row_of(1) ? found : lower;
        }
#pragma unroll 1
        for (int i = 0; i < kN / 2; i++) {
            const int half = i / 2 % 2, column = at.column + box.column_of(i / 4 * 2 + i % 2);
            const Standardiser standardised = half ? lower : upper;
            const T *a = row_at(p.a, at.row + box.row_of(half), p.m), *b = row_at(p.b, column, p.n);
            float sum = p.norm.terms[min(column, p.n - 1)].y;
#pragma unroll 1
            for (int k = 0; k < p.k; k++)
                sum = fmaf(standardised(float(a[k])), float(b[k]), sum);
#pragma unroll
            for (int later = 1; later < kN / 2; later++)
                box.values[later - 1] = box.values[later];
            box.values[kN / 2 - 1] = sum;
        }
    }
};

// As Lookahead, for the columns' terms.
template <typename T>
class NormOperands {
  public:
    static constexpr int kColumns = kBoxColumns;

    RowSums rows = {};

    __device__ __forceinline__ void fetch(const Problem &p, Place at) {
#pragma unroll
        for (int i = 0; i < kBoxColumns / 8; i++)
            if (const int column = at.column + Accumulator<kBoxColumns>::column_of(2 * i);
                column < at.end)
                terms_[i] = *reinterpret_cast<const float4 *>(p.norm.terms + column);
    }

    __device__ __forceinline__ Normalise<T> land(const Problem &p, Place, uint32_t) const {
        Normalise<T> step = {p, rows};
#pragma unroll
        for (int i = 0; i < kBoxColumns / 8; i++)
            step.terms[i] = terms_[i];
        return step;
    }

  private:
    float4 terms_[kBoxColumns / 8] = {};
};

template <typename T>
struct NormSteps {
    using Element = T;
    using Operands = NormOperands<T>;
    static constexpr bool kCombines = true, kMayGate = false;

    template <typename Second>
    __device__ __forceinline__ static auto of(const Problem &p, Limits<T> limits, uint32_t buffer,
                                              const Normalise<T> &normalise, const Second &) {
        return chain(normalise, Activate{p.epilogue.act}, Round<T>(),
                     Clip<T>{p.epilogue.clip, limits}, Store<true>{p, buffer});
    }
};

} // namespace vo::gemm
