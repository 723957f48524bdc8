// Between a byte's level and its value, exact to the bit.
#pragma once

#include "kernels/cuda/pack.cuh"
#include "kernels/ops/rgb/rgb.h"

namespace vo {

struct Levels {
    bool symmetric;

    __device__ explicit Levels(visops_encoding encoding)
        : symmetric(encoding == VISOPS_ENCODING_SYMMETRIC) {}

    // Doubling is exact, so byte / 127.5 is twice byte / 255. After rounding to 16 bits, the
    // reciprocal's high part alone gives the same for every byte.
    template <typename View>
    __device__ __forceinline__ float encode(uint8_t byte) const {
        const float biased = __uint_as_float(__float_as_uint(kRoundingBias) | byte);
        const float range = symmetric ? 2 : 1, least = symmetric ? -1 : 0;
        if constexpr (sizeof(View) == 2)
            return fmaf(biased, range * RGB_RECIPROCAL_HIGH,
                        least - range * RGB_RECIPROCAL_HIGH * kRoundingBias);
        const float level = biased - kRoundingBias;
        return fmaf(fmaf(level, RGB_RECIPROCAL_HIGH, level * RGB_RECIPROCAL_LOW), range, least);
    }

    // Saturating clamps to [0, 1] and makes NaN 0. Halving is exact too, so saturating (x + 1) / 2
    // is the symmetric clamp.
    template <typename Frame>
    __device__ __forceinline__ Frame decode(float x) const {
        const float rounded =
            __saturatef(fmaf(x, symmetric ? 0.5F : 1, symmetric ? 0.5F : 0)) * 255 + kRoundingBias;
        if constexpr (std::is_same_v<Frame, uint8_t>)
            return uint8_t(__float_as_uint(rounded));
        else
            return symmetric ? rounded - kRoundingBias : x * 255;
    }

  private:
    // In a sum with this, the last place is 1: the addition rounds, and the low bits are the
    // integer.
    static constexpr float kRoundingBias = 0x1p23F;
};

} // namespace vo
