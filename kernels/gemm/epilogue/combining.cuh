// The steps in 16 bits that combine a box with other values, in f32: a gate, a gain and an addend.
#pragma once

#include "kernels/gemm/epilogue/addend.cuh"
#include "kernels/gemm/epilogue/store.cuh"

namespace vo::gemm {

// A lane holds a word for two of a box's columns. This is the lane that has those of a slot.
__device__ __forceinline__ int holder_of(int slot) {
    return slot / 2 * 4 + threadIdx.x % 4;
}

// A warp reads a box of the addend in whole packs, a few rows at a time.
constexpr int kRowPacks = kSwizzleBytes / 16, kRowsAtOnce = kWarp / kRowPacks;
constexpr int kLanePacks = kWarpRows / kRowsAtOnce;

__device__ __forceinline__ int row_of_pack(int i) {
    return i * kRowsAtOnce + threadIdx.x % kWarp / kRowPacks;
}

__device__ __forceinline__ void stage_packs(const uint4 (&packs)[kLanePacks], uint32_t buffer) {
#pragma unroll
    for (int i = 0; i < kLanePacks; i++)
        *in_shared<uint4>(buffer + swizzled(row_of_pack(i), threadIdx.x % kRowPacks)) = packs[i];
}

// What a box needs from global memory. It is loaded into registers a box ahead, and the first
// before the main loop. The addend then passes through the warp's buffer, from which ldmatrix
// gives it the accumulator's layout.
template <typename T, bool kUsesTma>
class Lookahead {
  public:
    static constexpr int kColumns = kBoxColumns; // of a fetch

    // The lane's words, for two columns each.
    struct Landed {
        uint32_t gains;
        Limits<T> bounds[2]; // of a gate's halves, if the problem has them in words
    };

    // Nothing waits for these loads until `land`.
    __device__ __forceinline__ void fetch(const Problem &p, Place at) {
        const int lane = threadIdx.x % kWarp;
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (const int column = at.column + 2 * lane + i; p.epilogue.gain && column < at.end)
                gains_[i] = static_cast<const uint16_t *>(p.epilogue.gain)[column];
        if (const int pair = at.column / 2 + lane; p.bounds_have_words && 2 * pair < at.end) {
            const auto *lows = static_cast<const uint32_t *>(p.epilogue.clip.low.data) + pair;
            const auto *highs = static_cast<const uint32_t *>(p.epilogue.clip.high.data) + pair;
            bounds_[0] = {lows[0], highs[0]};
            if (p.epilogue.gates)
                bounds_[1] = {lows[p.n / 2], highs[p.n / 2]};
        }
        const int column = at.column + lane % kRowPacks * kVector<T>;
        if (!p.addend_has_packs || column >= at.end)
            return;
#pragma unroll
        for (int i = 0; i < kLanePacks; i++)
            packs_[i] = *reinterpret_cast<const uint4 *>(addend_row<T>(p, at.row + row_of_pack(i)) +
                                                         column);
    }

    // Puts the addend in the buffer.
    __device__ __forceinline__ Landed land(const Problem &p, Place at, uint32_t buffer) const {
        if (p.epilogue.add) {
            if (kUsesTma)
                tma_store_wait_read();
            __syncwarp();
            if (p.addend_has_packs)
                stage_packs(packs_, buffer);
            else
                copy_elements(p, at, buffer);
            __syncwarp();
        }
        return {gains_[0] | gains_[1] << 16, {bounds_[0], bounds_[1]}};
    }

  private:
    __device__ __forceinline__ static void copy_elements(const Problem &p, Place at,
                                                         uint32_t buffer) {
        const int own = threadIdx.x % kWarp * 2, left = at.end - at.column - own;
#pragma unroll 1
        for (int first = 0; first < kWarpRows; first += kRowsAtOnce) {
            uint32_t words[kRowsAtOnce];
#pragma unroll
            for (int i = 0; i < kRowsAtOnce; i++) {
                const uint16_t *from =
                    addend_row<uint16_t>(p, at.row + first + i) + at.column + own;
                words[i] = (left > 0 ? from[0] : 0U) | (left > 1 ? from[1] : 0U) << 16;
            }
#pragma unroll
            for (int i = 0; i < kRowsAtOnce; i++)
                *in_shared<uint32_t>(buffer + swizzled(first + i, own / 8) + own % 8 * 2) =
                    words[i];
        }
    }

    uint4 packs_[kLanePacks] = {};
    uint32_t gains_[2] = {};
    Limits<T> bounds_[2] = {};
};

template <typename T>
struct AddBox {
    RoundedBox addend;

    template <int kN>
    __device__ __forceinline__ Accumulator<kN> operator()(Accumulator<kN> box, Place) const {
#pragma unroll
        for (int i = 0; i < kN / 2; i++)
            box.at(i % 2, i / 2) +=
                float_in<T>(Pack<uint32_t, 1>{addend.at(i % 2, i / 4)}, i / 2 % 2);
        return box;
    }
};

// Adds what Lookahead has put in the buffer.
template <typename T>
struct Add {
    uint32_t buffer;

    template <int kN>
    __device__ __forceinline__ Accumulator<kN> operator()(Accumulator<kN> box, Place at) const {
        RoundedBox addend = {};
#pragma unroll
        for (int i = 0; i < kN / 16; i++)
            addend.steps[i] = ldmatrix(buffer + fragment_offset() ^ i * kStepBytes);
        return AddBox<T>{addend}(box, at);
    }
};

template <typename T>
struct Scale {
    uint32_t gains;

    template <int kN>
    __device__ __forceinline__ Accumulator<kN> operator()(Accumulator<kN> box, Place) const {
#pragma unroll
        for (int slot = 0; slot < box.kSlots; slot += 2) {
            const Pack<uint32_t, 1> pair = {__shfl_sync(~0U, gains, holder_of(slot))};
#pragma unroll
            for (int i = 0; i < 4; i++)
                box.at(i / 2, slot + i % 2) *= float_in<T>(pair, i % 2);
        }
        return box;
    }
};

// As Clip, before the rounding.
template <typename T>
struct ClipFloats {
    const Problem &p;
    Limits<T> uniform, fetched;
    int first; // the bounds' entry for the output's first column

    template <int kN>
    __device__ __forceinline__ Accumulator<kN> operator()(Accumulator<kN> box, Place at) const {
        const vo_clip &clip = p.epilogue.clip;
        if (!clip.low.data)
            return box;
        const Limits<T> held =
            p.bounds_have_words ? fetched
            : varies_by_column(clip)
                ? Limits<T>::at(clip, first + at.column + threadIdx.x % kWarp * 2, first + at.end)
                : uniform;
#pragma unroll
        for (int slot = 0; slot < box.kSlots; slot += 2) {
            const Limits<T> pair = held.of_lane(holder_of(slot));
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float &value = box.at(i / 2, slot + i % 2);
                value = clip_between(value, float_in<T>(Pack<uint32_t, 1>{pair.low}, i % 2),
                                     float_in<T>(Pack<uint32_t, 1>{pair.high}, i % 2));
            }
        }
        return box;
    }
};

// Multiplies by the same columns of a gate's second half. Those of a narrow tile fill only part of
// a box.
template <typename T, int kColumns>
struct Gate {
    Accumulator<kColumns> second;
    ClipFloats<T> clip;

    template <int kN>
    __device__ __forceinline__ Accumulator<kN> operator()(Accumulator<kN> box, Place at) const {
        if constexpr (kN >= kColumns) {
            const Accumulator<kColumns> factors = clip(second, at);
#pragma unroll
            for (int i = 0; i < kColumns / 2; i++)
                box.values[i] *= factors.values[i];
        }
        return box;
    }
};

} // namespace vo::gemm
