// The main loop of a product whose A is normalised. The tensor cores take A as it is, while the
// warps sum its rows and their squares from the same stages. epilogue/norm.cuh applies the norm.
#pragma once

#include "kernels/gemm/epilogue/norm.cuh"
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

    __device__ __forceinline__ RowSums operator()(Result &d, Consumer &consumer, int first, int end,
                                                  Handover handover) const {
        RowSums sums = {};
        products_(d, consumer, first, end, handover,
                  [&](int, Consumer::Stage stage) { add_rows(stage, sums); });
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] = row_sum<1>([&](int) { return sums[i]; });
        if (p_.scheduler.pipelines > 1)
            add_other_split(sums);
        return sums;
    }

  private:
    __device__ __forceinline__ void add_rows(Consumer::Stage stage, RowSums &sums) const {
#pragma unroll
        for (int step = 0; step < kBlockSteps; step++) {
            const Fragment a = ldmatrix(stage.address + a_ ^ step * kStepBytes);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                const float x = float_in<T>(Pack<uint32_t, 1>{a[i % 4]}, i / 4);
                sums[i % 2] += x;
                sums[2 + i % 2] = fmaf(x, x, sums[2 + i % 2]);
            }
        }
    }

    // A block that splits K takes a single tile.
    __device__ __forceinline__ static void add_other_split(RowSums &sums) {
        __shared__ RowSums of_quad[kConsumerWarps * kWarp / 4];
        const int quad = threadIdx.x / 4 - kProducerWarps * kWarp / 4;
        if (threadIdx.x % 4 == 0)
            store(of_quad + quad, sums);
        bar_sync(kSplitK, kConsumerWarps * kWarp);
        accumulate(sums, 1.0F, load(of_quad + (quad ^ kWarpgroup / 4)));
    }

    const Problem &p_;
    PlainMainloop<T, kN, 1> products_;
    uint32_t a_; // in a stage
};

} // namespace vo::gemm
