// A tile's bias in 16 bits, of which a lane holds two columns in each 64. With a gate, the tile's
// second half has the columns of its first, from the bias's second half.
#pragma once

#include "kernels/cuda/accumulator.cuh"

namespace vo::gemm {

template <typename T, int kN>
class Bias {
  public:
    // A null bias gives zeros. With an even `n`, nothing waits for these loads until `spread`.
    __device__ __forceinline__ void load(const void *bias, int first_column, int n, bool gates) {
        const auto *data = static_cast<const uint16_t *>(bias);
        const uint32_t end = bias ? n : 0;
        const auto load_pairs = [&](auto load_pair) {
#pragma unroll
            for (int i = 0; i < VO_COUNT(pairs_); i++) {
                const int own = 64 * i + threadIdx.x % 32 * 2;
                const bool is_second = gates && own >= kN / 2;
                const uint32_t column = first_column + own - (is_second ? kN / 2 : 0);
                pairs_[i] = load_pair(data + (column + (is_second ? n : 0)), column);
            }
        };
        if (n % 2 == 0)
            load_pairs([=](const uint16_t *pair, uint32_t column) {
                return column < end ? *reinterpret_cast<const uint32_t *>(pair) : 0;
            });
        else
            load_pairs([=](const uint16_t *pair, uint32_t column) {
                return (column < end ? pair[0] : 0U) | (column + 1 < end ? pair[1] : 0U) << 16;
            });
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
