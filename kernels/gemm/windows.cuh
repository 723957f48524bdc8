// The A of an implicit GEMM: a row is the window of one output pixel in channels-last images. K
// goes from tap to tap, row by row of the kernel, and each tap's channels are padded with zeros.
//
// A 3x3 convolution of a nearest 2x enlargement is four 2x2 ones of the input, whose weights are
// sums of the original ones. Each of these *phases* gives one pixel of every 2x2 outputs, and has a
// quarter of the columns.
#pragma once

#include "kernels/cuda/divisor.cuh"

namespace vo {

// Tap t of output o lies at o * stride - padding + t * dilation.
struct WindowAxis {
    int input, stride, padding, dilation;
    ExactDivisor<int> output, kernel;
};

// Along one axis, the tap of a phase in which one of the three original taps falls.
__host__ __device__ constexpr int tap_of_phase(int phase, int original) {
    return (phase + original + 1) / 2 - phase;
}

struct Windows {
    WindowAxis y, x;
    int images, channels;
    ExactDivisor<int> tap_depth;
    int enlargement; // 1 if the axes count in the input's nearest 2x enlargement; not for TMA
    const void *original_weight; // with phases only: [out, channels, 3, 3]

    // Of the result.
    ExactDivisor<int> image_rows, phase_columns; // the second is N without phases
    bool is_planar;

    struct Corner {
        int image, y, x;
    };

    __host__ __device__ bool has_phases() const { return original_weight; }

    // Whether the pixels themselves are the rows.
    bool is_matrix() const {
        const auto is_identity = [](const WindowAxis &a) {
            return a.kernel.value == 1 && a.stride == 1 && !a.padding && a.output.value == a.input;
        };
        return is_identity(y) && is_identity(x);
    }

    // Where a row's first tap lies.
    __device__ __forceinline__ Corner corner_of(int row, int phase = 0) const {
        const auto [line, column] = divide(row, x.output);
        const auto [image, within] = divide(line, y.output);
        return {image, within * y.stride - y.padding + phase / 2,
                column * x.stride - x.padding + phase % 2};
    }

    // The input's pixel under a tap, or -1 in the padding and past the last image.
    __device__ __forceinline__ int pixel_at(Corner corner, int down, int across) const {
        const int row = corner.y + down * y.dilation >> enlargement,
                  column = corner.x + across * x.dilation >> enlargement;
        const bool exists = (unsigned(row) < unsigned(y.input)) &
                            (unsigned(column) < unsigned(x.input)) & (corner.image < images);
        return exists ? (corner.image * y.input + row) * x.input + column : -1;
    }

    // The elements from one channel of the result to the next.
    __device__ int64_t channel_stride() const { return is_planar ? image_pixels() : 1; }

    // Where an element of the product lies in the output or the addend, with their pitch in NHWC.
    __device__ __forceinline__ int64_t offset_of(int row, int column, int64_t pitch) const {
        const auto [phase, channel] = divide(column, phase_columns);
        const auto [image, within] = divide(row, image_rows);
        int64_t pixel = within;
        if (has_phases()) {
            const auto [down, across] = divide(within, x.output);
            pixel = 2 * ((2 * int64_t(down) + phase / 2) * x.output.value + across) + phase % 2;
        }
        return is_planar ? (int64_t(image) * phase_columns.value + channel) * image_pixels() + pixel
                         : (image * image_pixels() + pixel) * pitch + channel;
    }

  private:
    __device__ int64_t image_pixels() const {
        return int64_t(image_rows.value) * (has_phases() ? 4 : 1);
    }
};

} // namespace vo
