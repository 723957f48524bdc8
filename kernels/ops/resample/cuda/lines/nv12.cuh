// The first pass of `lines` on NV12. A thread converts four adjacent pixels at each tap, and leaves
// their red, green and blue in the lines, from 0 to 1.
#pragma once

#include "kernels/ops/resample/cuda/lines/down.cuh"

namespace vo::lines {

struct Nv12Quad {
    uint32_t lumas, chromas;
};

template <bool kIsAligned>
__device__ __forceinline__ void sum_quad_down(const Arguments &a, const Shared &shared, int image,
                                              int x, int group,
                                              Group (&sums)[kWide * FRAME_CHANNELS]) {
    constexpr int kTaps = kIsAligned ? 2 : 1;
    const resample_job &job = a.job;
    const uint8_t *const lumas =
        opaque(static_cast<const uint8_t *>(job.input) + image * job.input_image + x);
    const uint8_t *const chromas = opaque(job.chroma + image * job.chroma_image + x);
    const int second = x + 2 < job.x.in ? 2 : 0; // a row may end after the first pair
    const auto word_at = [&](const uint8_t *from, uint32_t row, int64_t pitch) -> uint32_t {
        if (kIsAligned)
            return __ldg(
                reinterpret_cast<const uint32_t *>(from + uint64_t(row) * uint32_t(pitch)));
        from += row * pitch;
        return __ldg(from) | __ldg(from + 1) << 8 | __ldg(from + second) << 16 |
               uint32_t(__ldg(from + second + 1)) << 24;
    };
    int tap = group * a.taps_down;
#pragma unroll 1
    do {
        Nv12Quad quads[kTaps][kGroup];
#pragma unroll
        for (int t = 0; t < kTaps; t++) {
            const auto sources = load(shared.sources + tap + t);
#pragma unroll
            for (int row = 0; row < kGroup; row++)
                quads[t][row] = {word_at(lumas, sources[row], job.input_row),
                                 word_at(chromas, sources[row] / 2, job.chroma_row)};
        }
#pragma unroll
        for (int t = 0; t < kTaps; t++) {
            const Group weights = load(shared.weights + tap + t);
#pragma unroll
            for (int row = 0; row < kGroup; row++)
#pragma unroll
                for (int i = 0; i < kWide * FRAME_CHANNELS; i++)
                    sums[i][row] = fma(weights[row],
                                       a.colours.of(quads[t][row].lumas, quads[t][row].chromas,
                                                    i / FRAME_CHANNELS, i % FRAME_CHANNELS),
                                       sums[i][row]);
        }
    } while ((tap += kTaps) < (group + 1) * a.taps_down);
}

// As fill_lines.
__device__ __forceinline__ int fill_lines_from_nv12(const Arguments &a, const Shared &shared,
                                                    int image, resample_window across, int groups) {
    const int left = across.first & -kWide;
    for_each_run<kWide>((across.end - left + kWide - 1) & -kWide, groups, [&](int group, int x) {
        Group sums[kWide * FRAME_CHANNELS] = {};
        if (a.loads == Loads::kAligned && left + x + kWide <= a.job.x.in)
            sum_quad_down<true>(a, shared, image, left + x, group, sums);
        else
            sum_quad_down<false>(a, shared, image, left + x, group, sums);
#pragma unroll
        for (int i = 0; i < kWide * FRAME_CHANNELS; i++)
            store(shared.lines + group * a.pitch +
                      (swizzled(x * FRAME_CHANNELS + (i & -kWide)) ^ i % kWide),
                  sums[i]);
    });
    return left * FRAME_CHANNELS;
}

} // namespace vo::lines
