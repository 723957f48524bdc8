// The steps of output = addend + gain * sums in 16 bits, as a transformer has twice in each block.
// They have kernels of their own, whose short code misses the instruction cache least.
#pragma once

#include "kernels/gemm/epilogue/combining.cuh"

namespace vo::gemm {

// As Lookahead, for all of a warp's boxes at once, and for rows of whole packs.
template <typename T, int kN>
class ResidualOperands {
  public:
    static constexpr int kColumns = kN;

    __device__ __forceinline__ void fetch(const Problem &p, Place at) {
        const int lane = threadIdx.x % kWarp;
        const int column = at.column + lane % kRowPacks * kVector<T>, pair = at.column + 2 * lane;
        const uint4 *rows[kLanePacks];
#pragma unroll
        for (int i = 0; i < kLanePacks; i++)
            rows[i] = opaque(reinterpret_cast<const uint4 *>(
                addend_row<T>(p, at.row + row_of_pack(i)) + column));
        const auto *gain = reinterpret_cast<const uint32_t *>(p.epilogue.gain) + pair / 2;
#pragma unroll
        for (int box = 0; box < kBoxes; box++) {
#pragma unroll
            for (int i = 0; i < kLanePacks; i++)
                if (column + box * kBoxColumns < at.end)
                    boxes_[box].packs[i] = __ldcg(rows[i] + box * kRowPacks);
            if (p.epilogue.gain && pair + box * kBoxColumns < at.end)
                boxes_[box].gains = gain[box * kWarp];
        }
    }

    // Takes the next box.
    __device__ __forceinline__ uint32_t land(const Problem &, Place, uint32_t buffer) {
        const Box own = boxes_[0];
        tma_store_wait_read();
        __syncwarp();
        stage_packs(own.packs, buffer);
        __syncwarp();
#pragma unroll
        for (int box = 1; box < kBoxes; box++)
            boxes_[box - 1] = boxes_[box];
        return own.gains;
    }

  private:
    static constexpr int kBoxes = kN / kBoxColumns;

    struct Box {
        uint4 packs[kLanePacks];
        uint32_t gains;
    };

    Box boxes_[kBoxes] = {};
};

template <typename T, int kN>
struct ResidualSteps {
    using Element = T;
    using Operands = ResidualOperands<T, kN>;
    static constexpr bool kCombines = true, kMayGate = false;

    template <typename Second>
    __device__ __forceinline__ static auto of(const Problem &p, Limits<T>, uint32_t buffer,
                                              uint32_t gains, const Second &) {
        return chain(only_if(p.epilogue.gain, Scale<T>{gains}), Add<T>{buffer}, Round<T>(),
                     Store<true, true>{p, buffer});
    }
};

} // namespace vo::gemm
