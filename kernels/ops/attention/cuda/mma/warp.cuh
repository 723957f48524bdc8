// A warp's attention on mma.sync: 16 queries of one head, against keys and values in shared memory.
#pragma once

#include "kernels/gemm/split.cuh"
#include "kernels/ops/attention/cuda/direct.cuh"
#include "kernels/ops/attention/cuda/rows.cuh"
#include "kernels/ops/attention/cuda/softmax.cuh"
#include "kernels/ops/attention/cuda/tasks.cuh"

namespace vo::attention {

template <typename Math, int kWidth>
class WarpAttention {
  public:
    using T = Element<Math>;

    OnlineSoftmax<T> softmax;
    Accumulator<kWidth> sums = {};

    __device__ __forceinline__ explicit WarpAttention(Rows queries) : q_(queries.as_a<kSteps>()) {}

    // scores += q * keys^T
    template <int kKeys>
    __device__ __forceinline__ void score(Accumulator<kKeys> &scores, Rows keys) const {
        if constexpr (kIsSplit) {
            score_in_parts(scores, keys);
        } else {
#pragma unroll
            for (int step = 0; step < kSteps; step++) {
#pragma unroll
                for (int key = 0; key < kKeys; key += 16) {
                    const Fragment b = ldmatrix(keys.from(key).across_first() + step * kStepBytes);
                    mma_sync<Math>(scores.values + key / 2, q_.steps[step], b[0], b[1]);
                    mma_sync<Math>(scores.values + key / 2 + 4, q_.steps[step], b[2], b[3]);
                }
            }
        }
    }

    template <int kKeys>
    __device__ __forceinline__ void average(Accumulator<kKeys> &scores, float factor, Rows values) {
        scale_rows(sums, softmax.weigh(scores, factor));
        if constexpr (kIsSplit) {
            add_in_parts(as_operand<T, kKeys / 8>(scores), values);
        } else {
            const auto weights = as_operand<T, kKeys / 16>(scores);
#pragma unroll
            for (int step = 0; step < kKeys / 16; step++) {
#pragma unroll
                for (int column = 0; column < kWidth; column += 16) {
                    const Fragment b =
                        ldmatrix_trans(values.from(16 * step).down_first() + 2 * column);
                    mma_sync<Math>(sums.values + column / 2, weights.steps[step], b[0], b[1]);
                    mma_sync<Math>(sums.values + column / 2 + 4, weights.steps[step], b[2], b[3]);
                }
            }
        }
    }

    // See kSplitScale. The same in all lanes.
    __device__ __forceinline__ bool may_have_overflowed() const {
        return kIsSplit && !__all_sync(~0U, is_surely_finite(sums));
    }

  private:
    static constexpr bool kIsSplit = kParts<Math> > 1;
    static constexpr int kSteps = kWidth * sizeof(T) / kStepBytes;

    // The small terms have an accumulator of their own, as each step truncates the sum.
    template <int kKeys>
    __device__ __forceinline__ void score_in_parts(Accumulator<kKeys> &scores, Rows keys) const {
        Accumulator<kKeys> large = {}, small = {};
#pragma unroll
        for (int step = 0; step < kSteps; step++) {
            const SplitOperand<Math, 1> a(Operand<1>{{q_.steps[step]}});
#pragma unroll
            for (int key = 0; key < kKeys; key += 16) {
                const SplitOperand<Math, 1> b(
                    Operand<1>{{ldmatrix(keys.from(key).across_first() + step * kStepBytes)}});
                for_each_term<Math, 1>([&](auto math, int, int of_a, int of_b) {
                    float *d = (of_a || of_b ? small : large).values + key / 2;
                    const Fragment left = a.parts[of_a].steps[0], right = b.parts[of_b].steps[0];
                    mma_sync<decltype(math)>(d, left, right[0], right[1]);
                    mma_sync<decltype(math)>(d + 4, left, right[2], right[3]);
                });
            }
        }
#pragma unroll
        for (int i = 0; i < kKeys / 2; i++) {
            const float product = large.values[i] + small.values[i];
            // An overflow makes NaN, and cannot pass for a mask.
            scores.values[i] = fmaf(product, 0, fmaf(product, kSplitUnscale, scores.values[i]));
        }
    }

    // A lane has the weights of keys 2q and 2q + 1 of each step, so it reads those values.
    template <int kKeySteps>
    __device__ __forceinline__ void add_in_parts(const Operand<kKeySteps> &weights, Rows values) {
        const SplitOperand<Math, kKeySteps> a(weights);
        const int lane = threadIdx.x % kWarp;
#pragma unroll
        for (int column = 0; column < kWidth; column += 8) {
            Pack<uint32_t, 2> b[kKeySteps][2];
#pragma unroll
            for (int i = 0; i < 2 * kKeySteps; i++)
                b[i / 2][i % 2] = parts_of<Math>(in_shared<uint32_t>(
                    values.from(i / 2 * 8 + lane % 4 * 2 + i % 2).address)[column + lane / 4]);
            float batch[4] = {};
            for_each_term<Math, kKeySteps>([&](auto math, int step, int of_a, int of_b) {
                mma_sync<decltype(math)>(batch, a.parts[of_a].steps[step], b[step][0][of_b],
                                         b[step][1][of_b]);
            });
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums.values[column / 2 + i] =
                    fmaf(batch[i], kSplitUnscale, sums.values[column / 2 + i]);
        }
    }

    Operand<kSteps> q_;
};

// Writes some columns of the warp's results in place of those that may have overflowed.
template <typename T>
__device__ __forceinline__ void attend_without_parts(const attention_call &call, const Task &task,
                                                     int row, int head, int column = 0,
                                                     int columns = kDirectColumns) {
    const Raster &r = task.queries;
    const int first = task.first_query + row;
#pragma unroll 1
    for (int query = first; query < min(first + kWarpRows, r.count()); query++) {
        const auto [y, x] = r.at(query);
        attend_directly<T>(call,
                           {task.batch, r.top + y, r.left + x, task.head + head, column, columns});
    }
}

} // namespace vo::attention
