// The relative bias along one axis, for a warp's 16 queries. The rows of rel_h or rel_w pass
// through the tensor cores as keys do, and each product is filed under the key's coordinate that it
// is for.
#pragma once

#include "kernels/cuda/kept.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/ops/attention/cuda/softmax.cuh"

namespace vo::attention {

// In shared memory, and in units of the unscaled scores, whose accumulator starts from it.
class AxisBias {
  public:
    // The quads of a warp then read from different banks.
    static constexpr int kPitch = kWarpRows + 4, kBytesOfKey = 4 * kPitch;

    __device__ explicit AxisBias(uint32_t memory)
        : own_(in_shared<float>(memory) + threadIdx.x % kWarp / 4 * 2) {}

    // `products` are with the table's rows from `first` on. A query meets key 0 at its row
    // `furthest`, and each later key one row earlier.
    template <int kN>
    __device__ __forceinline__ void file(Accumulator<kN> products, int first,
                                         const int (&furthest)[2], int keys, float gain) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int own_first = furthest[half] - first - products.column_of(0);
            float *own =
                in_shared<float>(kept_by_lane(shared_address(own_ + own_first * kPitch + half)));
#pragma unroll
            for (int slot = 0; slot < products.kSlots; slot++) {
                const int earlier = slot / 2 * 8 + slot % 2;
                if (unsigned(own_first - earlier) < unsigned(keys))
                    own[-earlier * kPitch] = products.at(half, slot) * gain;
            }
        }
    }

    __device__ void mask(int begin, int end) const {
#pragma unroll 1
        for (int key = begin + threadIdx.x % 4; key < end; key += 4)
            store(reinterpret_cast<RowPair *>(own_ + key * kPitch), {-INFINITY, -INFINITY});
    }

    __device__ RowPair at(int key) const {
        return load(reinterpret_cast<const RowPair *>(own_ + key * kPitch));
    }

  private:
    float *own_;
};

} // namespace vo::attention
