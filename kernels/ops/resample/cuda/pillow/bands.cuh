// One of Pillow's passes as a product on the integer tensor cores. Its matrix is a band: a group of
// eight outputs has taps in only a few steps of K. A coefficient has three bytes, so three products
// give the very sum.
//
// A warp takes 32 lines of bytes and one group. A lane gets four adjacent lines of two outputs,
// which are a word of two lines for the other pass.
#pragma once

#include "kernels/cuda/ptx/imma.cuh"
#include "kernels/ops/resample/cuda/pillow/filter.cuh"

namespace vo::pillow {

constexpr int kGroup = 8, kLines = 32, kDigits = 3;

// B in one step, as each lane holds it: a fragment for each byte of the coefficients.
struct Step {
    uint2 digits[kDigits][kWarp];
};

// One axis of the canvas. It has entries for the groups that meet the frame. The outputs of any
// other become the fill, so it borrows the nearest entry.
struct Band {
    resample_window *windows; // of each entry; each starts on a word
    Step *table;              // of each entry and step
    int first_group, entries, steps;

    static Band of(resample_axis axis, int offset, int size) {
        const resample_window visible = resample_visible(axis, offset, size);
        const int first = (visible.first + offset) / kGroup,
                  last = (visible.end - 1 + offset) / kGroup;
        return {nullptr, nullptr, first, last + 1 - first, int(steps_of(axis))};
    }

    __device__ int entry_at(int position) const {
        return min(max(position / kGroup - first_group, 0), entries - 1);
    }

    // The most pixels from a window's start to the end of so many outputs' taps.
    static int64_t span_of(resample_axis axis, int64_t outputs) {
        return resample_most_span(axis, outputs) + 3;
    }

    static int64_t steps_of(resample_axis axis) {
        return vo_ceil_div(span_of(axis, kGroup), kStepBytes);
    }

    // For a whole block, with a warp for each output.
    __device__ void tabulate(resample_axis axis, int offset, int size, int entry) const {
        const resample_window visible = resample_visible(axis, offset, size);
        const auto nearest = [&](int output) {
            return min(max(output, visible.first), visible.end - 1);
        };
        const int first = (first_group + entry) * kGroup - offset, own = threadIdx.x / kWarp,
                  k = threadIdx.x % kWarp;
        resample_window window =
            resample_window_of(axis, nearest(first), nearest(first + kGroup - 1));
        window.first &= -4;
        const Filter filter(axis, nearest(first + own));
        await_turn();
        if (threadIdx.x == 0)
            windows[entry] = window;
        for (int step = 0; step < steps; step++) {
            const int pixel = window.first + step * kStepBytes + k;
            const int32_t coefficient = pixel < window.end ? filter.coefficient(pixel) : 0;
#pragma unroll
            for (int digit = 0; digit < kDigits; digit++) {
                uint2 *fragment = &table[entry * steps + step].digits[digit][4 * own + k % 16 / 4];
                reinterpret_cast<uint8_t *>(fragment)[k / 16 * 4 + k % 4] =
                    uint8_t(coefficient >> 8 * digit);
            }
        }
    }
};

using Levels = int32_t[2][4]; // [output, line], not yet clamped

// A warp's products with one group. Lines are an odd number of words apart, which keeps the lanes
// in banks of their own. What lies beyond their taps may be anything.
class Group {
  public:
    // The lines start at pixel `origin`.
    __device__ Group(const Band &band, int entry, int origin, int pitch)
        : table_(band.table + entry * band.steps), steps_(band.steps), pitch_(4 * pitch),
          offset_(threadIdx.x % kWarp / 4 * 4 * pitch_ + threadIdx.x % 4 * 4 +
                  __ldg(&band.windows[entry].first) - origin),
          first_(digits_of(0)) {}

    __device__ __forceinline__ void multiply(uint32_t lines, Levels &levels) const {
        Sums sums = {{{PILLOW_HALF, PILLOW_HALF, PILLOW_HALF, PILLOW_HALF}},
                     {{PILLOW_HALF, PILLOW_HALF, PILLOW_HALF, PILLOW_HALF}}};
        take_step(sums, lines + offset_, first_);
#pragma unroll 1
        for (int step = 1; __builtin_expect(step < steps_, 0); step++)
            take_step(sums, lines + offset_ + step * kStepBytes, digits_of(step));
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const auto digit = [&](int d) { return uint32_t(sums[i / 4][d][i % 4]) << 8 * d; };
            levels[i % 2][i / 2] = int32_t(digit(0) + digit(1) + digit(2)) >> PILLOW_BITS;
        }
    }

  private:
    using Sums = int32_t[2][kDigits][4];

    struct Digits {
        uint2 fragments[kDigits];
    };

    __device__ __forceinline__ Digits digits_of(int step) const {
        const uint2 *own = table_[step].digits[0] + threadIdx.x % kWarp;
        return {{__ldg(own), __ldg(own + kWarp), __ldg(own + 2 * kWarp)}};
    }

    __device__ __forceinline__ void take_step(Sums &sums, uint32_t first, const Digits &b) const {
#pragma unroll
        for (int pair = 0; pair < 2; pair++) {
            const uint32_t *upper = in_shared<uint32_t>(first + 2 * pair * pitch_),
                           *lower = in_shared<uint32_t>(first + (2 * pair + 1) * pitch_);
            const Fragment a = {upper[0], lower[0], upper[4], lower[4]};
            imma_sync<uint8_t>(sums[pair][0], a, b.fragments[0]);
            imma_sync<uint8_t>(sums[pair][1], a, b.fragments[1]);
            imma_sync<int8_t>(sums[pair][2], a, b.fragments[2]);
        }
    }

    const Step *table_;
    int steps_, pitch_, offset_; // the last two in bytes
    Digits first_;
};

// Clamps them too.
__device__ __forceinline__ uint32_t word_of_levels(const int32_t (&levels)[4]) {
    uint32_t word;
    asm("{ .reg .b32 high; cvt.pack.sat.u8.s32.b32 high, %4, %3, 0;\n"
        "cvt.pack.sat.u8.s32.b32 %0, %2, %1, high; }"
        : "=r"(word)
        : "r"(levels[0]), "r"(levels[1]), "r"(levels[2]), "r"(levels[3]));
    return word;
}

} // namespace vo::pillow
