// NV12's colours from 0 to 1, to which an FMA's saturation clamps them for free.
#pragma once

#include "kernels/ops/resample/cuda/pixels.cuh"

namespace vo {

class UnitColours {
  public:
    UnitColours() = default;
    explicit UnitColours(const yuv_matrix &levels) {
        constexpr double kGain = 1 / (255 * kByteAsFloat);
        m_ = {float(levels.least_luma * kByteAsFloat), float(levels.luma * kGain)};
        for (int c = 0; c < FRAME_CHANNELS; c++) {
            m_.u[c] = float(levels.u[c] * kGain);
            m_.v[c] = float(levels.v[c] * kGain);
            m_.bias[c] = levels.bias[c] / 255;
        }
    }

    // Of one of the four pixels whose bytes these words hold.
    __device__ __forceinline__ float of(uint32_t lumas, uint32_t chromas, int pixel, int c) const {
        const auto byte = [](uint32_t word, int i) {
            return __uint_as_float(__byte_perm(word, 0, 0x4044 + (i << 8)));
        };
        float tint = m_.bias[c];
        if (c != 2)
            tint = fmaf(m_.v[c], byte(chromas, pixel | 1), tint);
        if (c != 0)
            tint = fmaf(m_.u[c], byte(chromas, pixel & 2), tint);
        return __saturatef(fmaf(m_.luma, fmaxf(byte(lumas, pixel), m_.least_luma), tint));
    }

  private:
    // Bytes are not converted. In bits 16 to 23 of a float, one is so much of itself.
    static constexpr double kByteAsFloat = 0x1p-133;

    yuv_matrix m_;
};

} // namespace vo
