// A tile's bias in 16 bits, of which a lane holds two columns in each 64.
#pragma once

#include "kernels/cuda/accumulator.cuh"

namespace vo::gemm {

template <typename T, int kN>
class Bias {
  public:
    // A null bias gives zeros. With an even `n`, nothing waits for these loads until `spread`.
    __device__ __forceinline__ void load(const void *bias, int first_column, int n) {
        const int own = first_column + threadIdx.x % 32 * 2, left = bias ? n - own : 0;
        const auto *data = static_cast<const uint16_t *>(bias) + own;
        if (n % 2 == 0) {
#pragma unroll
            for (int i = 0; i < VO_COUNT(pairs_); i++)
                pairs_[i] = 64 * i < left ? *reinterpret_cast<const uint32_t *>(data + 64 * i) : 0;
        } else {
            const auto at = [=](int column) { return column < left ? data[column] : 0U; };
#pragma unroll
            for (int i = 0; i < VO_COUNT(pairs_); i++)
                pairs_[i] = at(64 * i) | at(64 * i + 1) << 16;
        }
    }

    __device__ __forceinline__ void spread(Accumulator<kN> &d) const {
#pragma unroll
        for (int i = 0; i < kN / 8; i++) {
            const Pack<uint32_t, 1> pair = {
                __shfl_sync(~0U, pairs_[i / 8], i % 8 * 4 + threadIdx.x % 4)};
#pragma unroll
            for (int j = 0; j < 4; j++)
                d.values[4 * i + j] = float_in<T>(pair, j % 2);
        }
    }

  private:
    uint32_t pairs_[(kN + 63) / 64];
};

} // namespace vo::gemm
